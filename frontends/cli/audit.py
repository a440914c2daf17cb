"""`audit`: who called what, who was refused, what failed, and what the model cost."""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...doctor.audited import audit_settings
from ...gate import money
from ...gate.audit.file import AuditFileError
from ...gate.audit.prometheus import exposition
from ...gate.audit.summary import cost_line, summarize
from ...gate.settings import Settings
from ...gate.whatsapp_ids import joined
from ...policy.denials import Failure
from ...policy.file import DEFAULT, PolicyError, PolicySource
from ...policy.file.callers import CRON, LOCAL, UNKNOWN
from ...policy.file.syntax import folded
from ...policy.text import reveal

ROWS = 20
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DAYS_AGO = {"today": 0, "yesterday": 1}
_GROUP_COLUMNS = ("callers", "calls", "turns", "tokens", "cost")  # of a role, and of a day


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", type=Path, help="default: the policy's [audit] file")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print every row, as JSON")
    form.add_argument("--prometheus", action="store_true", help="print Prometheus's text format")
    parser.add_argument(
        "--by", type=str.lower, choices=["day"], help="print a row for each UTC day"
    )
    parser.add_argument(
        "--since",
        type=_moment,
        metavar="WHEN",
        help="30m, 24h, 7d, today, yesterday, or a date or time (UTC)",
    )
    parser.add_argument(
        "--until", type=_moment, metavar="WHEN", help="the same; leaves out that moment and after"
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
    if (days := _DAYS_AGO.get(text.strip().lower())) is not None:
        return datetime.combine(datetime.now(UTC).date() - timedelta(days), time(), UTC)
    try:
        if ago := re.fullmatch(r"([0-9]+) *([smhdw])", text.strip().lower()):
            return datetime.now(UTC) - timedelta(seconds=int(ago[1]) * _SECONDS[ago[2]])
        moment = datetime.fromisoformat(text.strip().upper())
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        forms = "an age such as 30m, 24h or 7d, or a time such as 2026-01-31 or 2026-01-31T08:00"
        raise argparse.ArgumentTypeError(f"must be today, yesterday, {forms}") from None


def _caller(text: str) -> str:
    caller = folded(text, ("callers",))
    if caller in (LOCAL, CRON, UNKNOWN, "*") or re.fullmatch(r"[\w.-]+:.+", caller):
        return caller
    raise argparse.ArgumentTypeError("must have its platform, as in telegram:123 or telegram:*")


def run(args: argparse.Namespace, settings: Settings) -> int:
    if args.since and args.until and args.until <= args.since:
        hint = "A date is the start of that day, so to include a day, end at the next."
        raise Failure("config", f"--until must be later than --since. {hint}")
    if args.by and args.prometheus:
        raise Failure("config", "--prometheus takes no --by: Prometheus keeps the days itself.")
    try:
        if args.file and not args.file.is_file():
            raise Failure("config", f"{reveal(str(args.file))} is not a file.")
        file = args.file or _in_force(settings)
        people = {joined(DEFAULT, caller, settings.home()).id for caller in args.caller}
        summary = summarize(file, args.since, {*args.caller, *people}, args.until)
    except PolicyError as error:
        hint = "Until it is mended, name the audit file: audit FILE"
        raise Failure("config", f"The policy file cannot be used: {error} {hint}") from None
    except AuditFileError as error:
        raise Failure("config", f"The audit file {reveal(str(error))}.") from None
    if file is None:
        hint = 'Add file = "audit.jsonl" under [audit] in the policy file.'
        if args.prometheus:  # A row of zeros would say that all is quiet.
            raise Failure("config", f"No audit file is set, so there is nothing to count. {hint}")
        print(f"No audit file is set, so events go to Python logging only. {hint}", file=sys.stderr)
    if args.json:
        print(json.dumps({"file": file and str(file), **summary}, indent=2))
    elif args.prometheus:
        print(exposition(summary), end="")
    elif file:
        _show(summary, args)
    return 0


def _in_force(settings: Settings) -> Path | None:
    with suppress(Failure):  # outside Hermes too, its .env may be what names the policy
        settings = audit_settings(settings)
    return PolicySource(*settings.policy_path()).current().audit.file


def _show(summary: dict[str, Any], args: argparse.Namespace) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    is_priced = summary["tokens"] > summary["unpriced_tokens"]
    if not summary["first"]:
        is_narrowed = args.since or args.until or args.caller
        console.print("No event matches." if is_narrowed else "No events yet.")
    else:
        console.print("\n".join(_headline(summary, is_priced)), soft_wrap=True)
    tables = {"By day": _columns(summary["days"], "day", *_GROUP_COLUMNS)}
    for title, rows in (tables if args.by else _tables(summary)).items():
        shown = rows if args.by else rows[:ROWS]
        if rows:
            console.print(f"\n{title}", style="bold")
            console.print(_table(shown, is_priced))
        if len(rows) > len(shown):
            console.print(f"and {len(rows) - len(shown)} more; --json lists them all")
    if summary["damaged_lines"]:
        where = _cell(summary["first_damaged"])
        console.print(f"\nDamaged lines left out: {summary['damaged_lines']}, first at {where}.")


def _headline(summary: dict[str, Any], is_priced: bool) -> Iterator[str]:
    yield f"{summary['calls']} calls from {_cell(summary['first'])} to {_cell(summary['last'])}"
    yield "{ok} ok, {failed} failed, {refused} refused, {requests} upstream requests".format_map(
        summary
    )
    if summary["searches"]:
        yield "{searches} searches, of which {searches_empty} found nothing".format_map(summary)
    if summary["spend"]:
        yield (
            "{turns} turns ({turns_refused} more refused), {steps} model requests,"
            " {tokens:,} tokens"
        ).format_map(summary)
    if is_priced:
        yield cost_line(summary)
    elif summary["tokens"]:
        yield "Cost: unknown, since [gateway.price] was not set in the policy file"


def _tables(summary: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    findings = [
        {"market": market, "class": kind, "count": count}
        for market, found in summary["findings"].items()
        for kind, count in found.items()
    ]
    return {
        "By role": _columns(summary["roles"], "role", *_GROUP_COLUMNS),
        "By caller": summary["callers"],
        "By tool": summary["tools"],
        "Turns and tokens": summary["spend"],
        "Refusals": summary["refusals"],
        "Causes of failures": summary["failures"],
        "Hosts reached": summary["hosts"],
        "What the sanitizer changed": sorted(findings, key=lambda row: -row["count"]),
        "Bans, roles and pauses, newest first": [_change(x) for x in summary["changes"][::-1]],
    }


def _change(change: dict[str, str | None]) -> dict[str, str]:
    forms = {
        "action": "{}",
        "target": "{}",
        "role": "as {}",
        "until": "until {}",
        "was": "(was {})",
    }
    if change["action"] == "block":
        del forms["role"]  # It is always "blocked".
    words = [form.format(change[name]) for name, form in forms.items() if change[name]]
    by = f"{change['by']} ({change['user']})" if change["user"] else str(change["by"])
    return {"time": str(change["time"])[:16], "by": by, "change": " ".join(words)}


def _columns(rows: list[dict[str, Any]], *names: str) -> list[dict[str, Any]]:
    return [{name: row[name] for name in names} for row in rows]


def _table(rows: list[dict[str, Any]], is_priced: bool) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    names = [name for name in rows[0] if is_priced or name != "cost"]
    for name in names:
        is_text = isinstance(rows[0][name], str)
        table.add_column(name, justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(row[name])) for name in names))
    return table


def _cell(value: object) -> str:
    if isinstance(value, float):
        return money.shown(money.millionths(value))
    # Strangers choose parts of their own ids.
    return reveal(str(value)[:400])
