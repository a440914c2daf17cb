"""`hermes-gensyn call`"""

import argparse
import json

from ...gate.results import to_text
from ...gate.settings import Settings
from ...tools.catalog import TOOLS
from ...tools.client import Delphi


class _Tools(list[str]):
    """Ours, and whatever may be BRIDGE_TOOL: the policy has not been read yet."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or "_" in str(name)


def _json(text: str) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"{error.msg} at character {error.pos + 1}"
    except (ValueError, RecursionError):
        problem = "a number is too long, or the nesting too deep"
    raise argparse.ArgumentTypeError(f"{problem}. Write it like '{{\"limit\": 5}}'")


def add_caller(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--as",
        dest="caller",
        default="local",
        help="the caller whose role and quota apply, such as telegram:123 (default: local)",
    )


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tool", choices=_Tools(TOOLS), metavar="TOOL", help=f"{', '.join(TOOLS)}, or BRIDGE_TOOL"
    )
    parser.set_defaults(misused=parser.error)
    parser.add_argument("arguments", nargs="?", type=_json, metavar="JSON", help="its arguments")
    add_caller(parser)
    parser.add_argument("--table", action="store_true", help="print a table instead of JSON")


def run(args: argparse.Namespace, settings: Settings) -> int:
    with Delphi(settings) as delphi:
        result = delphi.call(args.tool, args.arguments, args.caller)
        if args.tool not in TOOLS and result["tool"] == "unknown" and "field" in result:
            known = [*TOOLS, *(tool["name"] for tool in delphi.bridges.offered(args.caller))]
            args.misused(
                f"argument TOOL: invalid choice: {args.tool!a} (choose from {', '.join(known)})"
            )
    if args.table:
        from ..tables import render, terminal

        terminal().print(render(result))
    else:
        print(to_text(result))
    return 0 if result["ok"] else 1
