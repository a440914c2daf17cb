"""`hermes-gensyn`, which `hermes gensyn` also runs.

Each command is a module here with `configure(parser)` and `run(args, settings)`, imported only
when it is used. Exit status: 0 for success, 1 for a failed call or check, 2 for wrong usage.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from ... import __version__
from ...gate.settings import Settings
from ...policy.denials import Failure
from . import streams

COMMANDS = {
    "call": "call one tool and print its result",
    "demo": "show the tools and the guards on sample data, offline",
    "doctor": "audit the install, the allowlist and the sandbox",
    "public": "let others use the bot, and keep Hermes for its owners",
    "policy": "write, check or explain the policy file",
    "config": "change one value in Hermes's config.yaml or .env",
    "bridge": "run other people's programs confined: list, pin, run, import, suggest",
    "audit": "sum up the audit trail",
    "sanitize": "show what the sanitizer does to standard input",
    "fuzz": "fuzz the installed package",
    "chat": "the operator chat: server, client and inbox",
    "mcp": "serve the tools over MCP on standard input and output",
}


def whole(least: int, most: int = 10**9) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be a whole number from {least} to {most}")
        return int(text)

    return number


def _run(words: list[str], settings: Settings) -> int:
    parser = argparse.ArgumentParser(
        prog="hermes-gensyn", description="Read-only tools over Gensyn's Delphi markets."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="_command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            import_module(f".{name}", __package__).configure(command)
    args = parser.parse_args(words)
    status: int = import_module(f".{args._command}", __package__).run(args, settings)
    return status


def main(argv: Sequence[str] | None = None, settings: Settings | None = None) -> int:
    streams.prepare()
    try:
        try:
            return _run(list(sys.argv[1:] if argv is None else argv), settings or Settings())
        finally:
            sys.stdout.flush()
    except Failure as failure:
        print(f"hermes-gensyn: {streams.short(failure.message)}", file=sys.stderr)
        return 1
    except OSError as error:
        streams.report(error)
        return 1
    except KeyboardInterrupt:
        return 130
