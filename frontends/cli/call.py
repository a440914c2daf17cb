"""`hermes-gensyn call`"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from ...base.files import replace_file
from ...gate.results import to_text
from ...gate.settings import Settings
from ...policy.denials import Failure
from ...tools.catalog import TOOLS
from ...tools.client import Delphi

_HISTORY = "delphi_get_price_history"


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
    parser.add_argument(
        "--chart",
        type=Path,
        metavar="FILE",
        help=f"with {_HISTORY}: also draw the odds, as a PNG. Line A is outcome 0",
    )


def run(args: argparse.Namespace, settings: Settings) -> int:
    if args.chart:
        from ...lobby.chart import POINTS

        if args.tool != _HISTORY:
            args.misused(f"argument --chart: only {_HISTORY} has a chart")
        if isinstance(args.arguments, dict):
            args.arguments.setdefault("points", POINTS)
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
    if result["ok"] and args.chart:
        return 0 if _draw(result, args.chart) else 1
    return 0 if result["ok"] else 1


def _draw(history: dict[str, Any], file: Path) -> bool:
    from ...lobby.chart import Chart

    try:
        return write_chart(Chart.of(history).png(), file)
    except Failure as failure:
        print(failure.message, file=sys.stderr)
        return False


def write_chart(png: bytes, file: Path) -> bool:
    """False once it has said why the file could not be written."""
    try:
        replace_file(file, png)
    except OSError as error:
        print(f"The chart cannot be written to {str(file)!r}: {error.strerror}", file=sys.stderr)
        return False
    return True
