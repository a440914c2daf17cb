"""`doctor`: audit the install."""

import argparse
import json
from collections import Counter
from itertools import groupby
from pathlib import Path

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from ...doctor import examine, in_force
from ...doctor.allowlist import AllowlistRow, BridgeRow, hosts
from ...doctor.check import Check
from ...doctor.report import Report
from ...gate.settings import Settings
from ...policy.denials import Failure
from ...policy.text import reveal

_STYLES = dict(zip(("fail", "warn", "pass"), ("bold red", "bold yellow", "green"), strict=True))
_INDENT = " " * 6


def configure(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--all", "--verbose", action="store_true", help="also print the passes and every network"
    )
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--sarif", action="store_true", help="print SARIF 2.1.0")
    form.add_argument("--hosts", action="store_true", help="only print the hosts, for a firewall")
    parser.add_argument(
        "--expect", type=Path, metavar="FILE", help="fail on any difference from this lock"
    )
    parser.add_argument("--online", action="store_true", help="also send one request per route")
    parser.add_argument("--strict", action="store_true", help="exit 1 on a warning too")


def run(args: argparse.Namespace, settings: Settings) -> int:
    if args.hosts:
        if args.expect or args.online or args.strict:
            raise Failure("config", "--hosts runs no check, so it takes no other flag.")
        print("\n".join(hosts(*in_force(settings))))
        return 0
    report = examine(settings, online=args.online, strict=args.strict, expect=args.expect)
    if args.json or args.sarif:
        print(json.dumps(report.json() if args.json else report.sarif(), indent=2))
    else:
        console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        _show(report, console, args.all)
        _show_verdict(report, console, args)
    return 0 if report.ok else 1


def _show(report: Report, console: Console, everything: bool) -> None:
    for status in ("fail", "warn"):
        by_fix: dict[str, list[Check]] = {}  # one cause can fail many checks
        for check in (x for x in report.checks if x.status == status):
            by_fix.setdefault(check.fix, []).append(check)
        for *others, last in by_fix.values():
            for check in others:
                _show_finding(check, console)
            show_problem(last, console)
    # What was accepted, what strangers can spend, and what was asked for are worth reading too.
    passes = [
        x
        for x in report.checks
        if x.status == "pass"
        and (everything or x.id in (*report.accepted, "lock") or x.id.endswith(".spend"))
    ]
    for check in passes:
        console.print(_head(check), _lines(check.detail, _INDENT), sep="  ")
    if passes:
        console.print()
    for owner, rows in groupby(report.allowlist, key=_owner):
        if everything or owner == report.network or owner.startswith("bridge "):
            console.print(f"Allowlist: {owner}", style="bold")
            for row in rows:
                _show_route(row, console, everything)
            console.print()


def show_problem(check: Check, console: Console) -> None:
    _show_finding(check, console)
    console.print(f"{_INDENT}fix: {_lines(check.fix, _INDENT + ' ' * 5)}\n")


def _show_finding(check: Check, console: Console) -> None:
    console.print(_head(check), _lines(check.detail, _INDENT), sep="  ")
    place = check.place
    if place and place.line and place.line > 1:
        console.print(f"{_INDENT}at {reveal(str(place.file))}:{place.line}", style="dim")


def _show_verdict(report: Report, console: Console, args: argparse.Namespace) -> None:
    count = Counter(check.status for check in report.checks)
    doubts = {*report.accepted, *(x.id for x in report.checks if x.status == "warn")}
    unproven = any(name.startswith("online.") for name in doubts)
    verdict = "Not healthy" if not report.ok else "No failures" if unproven else "Healthy"
    totals = f"{count['pass']} pass, {count['warn']} warn, {count['fail']} fail"
    note = " (--strict: a warning fails)" if report.strict else ""
    console.print(f"{verdict}: {totals}{note}.", style=_STYLES["pass" if report.ok else "fail"])
    hints = [] if args.all else ["--all shows the passes and the other networks."]
    hints += [] if args.online else ["No key was tried: --online does that."]
    if hints:
        console.print(" ".join(hints), style="dim")
    if count["warn"]:
        accept = f"{report.program} policy add doctor.accept ID"
        console.print(reveal(f"To keep a setting that you have weighed: {accept}"), style="dim")


def _head(check: Check) -> Text:
    status = (check.status.upper(), _STYLES[check.status])
    return Text.assemble(status, "  ", (reveal(check.id), "bold"))


def _owner(row: AllowlistRow) -> str:
    return f"bridge {row.bridge}" if isinstance(row, BridgeRow) else row.network


def _show_route(row: AllowlistRow, console: Console, with_tools: bool) -> None:
    key = ("KEY   ", "bold yellow") if row.key else ("no key", "dim")
    place = f"{row.method:<4} {row.host}{'' if row.port == 443 else f':{row.port}'}{row.path}"
    note = "  (your override)" if row.overridden else ""
    console.print(Text.assemble(f"  {row.route:<15}  ", key, f"  {place}{note}"))
    tools = ", ".join(tool.removeprefix("delphi_") for tool in row.tools) or "no tool"
    for line in row.terms() if isinstance(row, BridgeRow) else [tools] * with_tools:
        padded = Padding(Text(line, style="dim"), (0, 0, 0, 27), expand=False)
        console.print(padded, soft_wrap=False)


def _lines(text: str, indent: str) -> str:
    return f"\n{indent}".join(map(reveal, text.split("\n")))
