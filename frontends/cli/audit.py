"""`audit`: who called what, who was refused, what failed, and what the model cost."""

import argparse
import json
import re
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...doctor.audited import audit_settings
from ...gate.audit.file import AuditFileError
from ...gate.audit.summary import summarize
from ...gate.settings import Settings
from ...gate.whatsapp_ids import joined
from ...policy.denials import Failure
from ...policy.file import DEFAULT, PolicyError, PolicySource
from ...policy.file.callers import CRON, LOCAL, UNKNOWN
from ...policy.file.syntax import folded
from ...policy.text import reveal

ROWS = 20
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", type=Path, help="default: the policy's [audit] file")
    parser.add_argument("--json", action="store_true", help="print every row, as JSON")
    parser.add_argument(
        "--since", type=_moment, metavar="WHEN", help="30m, 24h, 7d, or a date or time (UTC)"
    )
    parser.add_argument(
        "--caller",
        type=_caller,
        action="append",
        default=[],
        metavar="ID",
        help="<platform>:<user id> or <platform>:*; may be given again",
    )


def _moment(text: str) -> datetime:
    try:
        if ago := re.fullmatch(r"([0-9]+) *([smhdw])", text.strip().lower()):
            return datetime.now(UTC) - timedelta(seconds=int(ago[1]) * _SECONDS[ago[2]])
        moment = datetime.fromisoformat(text.strip().upper())
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        forms = "an age such as 30m, 24h or 7d, or a time such as 2026-01-31 or 2026-01-31T08:00"
        raise argparse.ArgumentTypeError(f"must be {forms}") from None


def _caller(text: str) -> str:
    caller = folded(text, ("callers",))
    if caller in (LOCAL, CRON, UNKNOWN, "*") or re.fullmatch(r"[\w.-]+:.+", caller):
        return caller
    raise argparse.ArgumentTypeError("must have its platform, as in telegram:123 or telegram:*")


def run(args: argparse.Namespace, settings: Settings) -> int:
    try:
        if args.file and not args.file.is_file():
            raise Failure("config", f"{reveal(str(args.file))} is not a file.")
        file = args.file or _in_force(settings)
        people = {joined(DEFAULT, caller, settings.home()).id for caller in args.caller}
        summary = summarize(file, args.since, {*args.caller, *people})
    except PolicyError as error:
        hint = "Until it is mended, name the audit file: audit FILE"
        raise Failure("config", f"The policy file cannot be used: {error} {hint}") from None
    except AuditFileError as error:
        raise Failure("config", f"The audit file {reveal(str(error))}.") from None
    if file is None:
        hint = 'Add file = "audit.jsonl" under [audit] in the policy file.'
        print(f"No audit file is set, so events go to Python logging only. {hint}", file=sys.stderr)
    if args.json:
        print(json.dumps({"file": file and str(file), **summary}, indent=2))
    elif file:
        _show(summary, "No event matches." if args.since or args.caller else "No events yet.")
    return 0


def _in_force(settings: Settings) -> Path | None:
    with suppress(Failure):  # outside Hermes too, its .env may be what names the policy
        settings = audit_settings(settings)
    return PolicySource(*settings.policy_path()).current().audit.file


def _show(summary: dict[str, Any], if_empty: str) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    headline = (
        "{calls} calls from {first} to {last}\n"
        "{ok} ok, {failed} failed, {refused} refused, {requests} upstream requests"
    )
    if summary["spend"]:
        headline += (
            "\n{turns} turns ({turns_refused} more refused), {steps} model requests,"
            " {tokens:,} tokens"
        )
    shown = {**summary, "first": _cell(summary["first"]), "last": _cell(summary["last"])}
    console.print(headline.format_map(shown) if summary["first"] else if_empty)
    findings = [
        {"market": market, "class": kind, "count": count}
        for market, found in summary["findings"].items()
        for kind, count in found.items()
    ]
    findings.sort(key=lambda row: -row["count"])
    for title, rows in (
        ("By caller", summary["callers"]),
        ("By tool", summary["tools"]),
        ("Turns and tokens", summary["spend"]),
        ("Refusals", summary["refusals"]),
        ("Causes of failures", summary["failures"]),
        ("Hosts reached", summary["hosts"]),
        ("What the sanitizer changed", findings),
    ):
        if rows:
            console.print(f"\n{title}", style="bold")
            console.print(_table(rows[:ROWS]))
        if len(rows) > ROWS:
            console.print(f"and {len(rows) - ROWS} more; --json lists them all")
    if summary["damaged_lines"]:
        where = _cell(summary["first_damaged"])
        console.print(f"\nDamaged lines left out: {summary['damaged_lines']}, first at {where}.")


def _table(rows: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for name, value in rows[0].items():
        table.add_column(
            name, justify="right" if isinstance(value, int) else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row.values()))
    return table


def _cell(value: object) -> str:
    # Strangers choose parts of their own ids.
    return reveal(str(value)[:400])
