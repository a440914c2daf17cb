"""`hermes-gensyn fuzz`"""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ...gate.settings import Settings
from ...policy.denials import Failure
from . import streams

if TYPE_CHECKING:
    from ...fuzz.campaign import Run

# Spelt out, so that --help works where the fuzzer is not installed.
TARGETS = (
    *("sanitizer", "arguments", "frames", "broker", "parser", "replies", "policy"),
    *("mcp", "bridge-http", "bridge-rules", "lobby", "identity", "chat"),
)
_PACKAGE = Path(__file__).parents[2] / "fuzz"


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = 0
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError("must be a number above 0")
    return seconds


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seconds", type=_seconds, default=60, metavar="N", help="time budget (default: 60)")
    add("--seed", type=int, metavar="N", help="repeat a run (default: a new seed, which is shown)")
    add(
        "--corpus",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="your own texts: a text, JSON Lines or CSV file, or a folder; may be repeated",
    )
    add("--json", action="store_true", help="print the report as JSON")
    add("--target", choices=TARGETS, action="append", help="only this target; may be repeated")
    add("--engine", choices=("atheris", "plain"), help="default: atheris, if it is installed")
    add("--replay", metavar="JSON|FILE", help="run a reproducer, or those of a --json report")


def _fuzz(args: argparse.Namespace) -> "Run":
    import secrets

    from ...fuzz import campaign, corpus, guided, report

    sources = [source for path in args.corpus for source in corpus.load(path)]
    engine = args.engine or ("atheris" if guided.is_available() else "plain")
    if not guided.is_available() and args.engine != "plain":
        advice = "For coverage guidance: pip install 'hermes-gensyn-delphi[fuzz]'"
        if args.engine:
            raise Failure("config", f"atheris is not installed. {advice}")
        print(advice, file=sys.stderr)
    seed = secrets.randbelow(10**6) if args.seed is None else args.seed
    print(f"Seed: {seed}. Engine: {report.ENGINE_NOTES[engine]}.", file=sys.stderr)
    result = campaign.Run(engine, seed, sources)
    with report.progress() as watch:
        names = [name for name in TARGETS if name in (args.target or TARGETS)]
        campaign.conduct(result, names, args.seconds, watch)
    return result


def run(args: argparse.Namespace, settings: Settings) -> int:
    if not (_PACKAGE / "__init__.py").is_file():
        raise Failure(
            "config",
            "This copy has no fuzzer: a directory plugin leaves it out, since Hermes's install "
            "scanner would reject its corpus. Install the package with pip, then run "
            "hermes-gensyn fuzz.",
        )
    from ...fuzz import campaign, corpus, report

    try:
        result = (
            _fuzz(args)
            if args.replay is None
            else campaign.replay(campaign.read_reproducers(args.replay))
        )
    except (corpus.BadCorpus, campaign.BadReproducer) as error:
        option = "--corpus" if isinstance(error, corpus.BadCorpus) else "--replay"
        print(f"hermes-gensyn: {option}: {streams.short(report.escaped(error))}.", file=sys.stderr)
        return 2
    if args.json:
        print(json.dumps(report.as_json(result), indent=2))
    else:
        report.show(result)
    return 0 if result.ok else 130 if result.interrupted else 1
