"""`sanitize`: standard input, a line at a time, through the sanitizer."""

import argparse
import json
import sys

from ...base.decoding import NotText, lines
from ...gate.settings import Settings
from ...policy.denials import Failure
from ...policy.text import DEFAULT_LIMIT, INPUT_LIMIT, reveal
from ...policy.text.links import count_links
from ...policy.text.sanitizer import RULES
from ...policy.untrusted import Untrusted
from . import whole

_SHOWN = 1000
_WHY = {rule.name: rule.why for rule in RULES}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one box for each input line")
    parser.add_argument(
        "--limit",
        type=whole(1, INPUT_LIMIT),
        default=DEFAULT_LIMIT,
        metavar="N",
        help="cut each line at N code points (default: %(default)s)",
    )


def _report(number: int, line: str, box: Untrusted, limit: int) -> str:
    links = ", ".join(f"{count} {kind}" for kind, count in count_links(box.text).items())
    label = f" (links: {links})" if links else ""
    if box.text == line or not line:
        return f"line {number}: {'unchanged' if line else 'empty'}{label}"
    more = f" ... and {len(line) - _SHOWN:,} more" if len(line) > _SHOWN else ""
    rows = [
        f"line {number}: changed{label}",
        f"  in   {reveal(line[:_SHOWN])}{more}",
        f"  out  {box.text}",
    ]
    rows += [f"  {count:>4} {name}: {_WHY[name]}" for name, count in box.changes.items()]
    if box.truncated:
        rows.append(f"       cut to at most {limit} code points")
    if box.blank:
        rows.append("       nothing visible was left")
    return "\n".join(rows)


def run(args: argparse.Namespace, settings: Settings) -> int:
    try:
        # More than INPUT_LIMIT is read, so that a longer line is flagged as cut.
        for number, line in enumerate(lines(sys.stdin.buffer, 4 * INPUT_LIMIT), 1):
            box = Untrusted.of(line, args.limit)
            if args.json:
                shown = json.dumps(box.as_dict(), separators=(",", ":"))
            else:
                shown = _report(number, line, box, args.limit)
            print(shown, flush=True)
    except NotText as error:
        raise Failure("invalid_argument", f"{error}.") from None
    return 0
