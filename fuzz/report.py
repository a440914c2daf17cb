"""A run, for a program and for a person. Whatever a case or a file name holds is shown escaped."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn
from rich.table import Table

from .campaign import Run, TextVerdict, Watcher
from .target import Data
from .trial import VERSION, Tally

ENGINE_NOTES = {
    "atheris": "atheris, coverage-guided",
    "plain": "plain seeded generation, without coverage guidance",
    "replay": "replay",
}
_LONGEST_COMMAND = 4000
_SHOWN = 60


def escaped(text: object) -> str:
    # Not the product's `reveal`, which may be the very thing that is broken.
    return "".join(char if " " <= char <= "~" else ascii(char)[1:-1] for char in str(text))


def _target(tally: Tally) -> Data:
    techniques = {
        name: {"cases": cases, "failed": tally.failed_techniques[name]}
        for name, cases in sorted(tally.techniques.items())
    }
    return {
        "cases": tally.cases,
        "failed": tally.failed,
        "edges": tally.edges,
        "not_run": tally.not_run,
        "techniques": techniques,
        "outcomes": dict(sorted(tally.outcomes.items())),
    }


def _verdict(verdict: TextVerdict) -> Data:
    return {
        "file": str(verdict.path),
        "place": verdict.entry.place,
        "text": verdict.entry.text,
        "verdict": "fail" if verdict.broken else "pass",
        "acted": verdict.acted,
        "broken": verdict.broken,
    }


def as_json(run: Run) -> Data:
    return {
        "version": VERSION,
        "ok": run.ok,
        "engine": run.engine,
        "seed": run.seed,
        "seconds": round(run.seconds, 1),
        "interrupted": run.interrupted,
        "cases": sum(tally.cases for tally in run.tallies.values()),
        "corpus": [
            {"file": str(source.path), "texts": len(source.entries), "read_as": source.note}
            for source in run.sources
        ],
        "verdicts": [_verdict(verdict) for verdict in run.verdicts],
        "targets": {name: _target(tally) for name, tally in run.tallies.items()},
        "findings": [
            {"target": name, **vars(finding)}
            for name, tally in run.tallies.items()
            for finding in tally.findings
        ],
    }


def _techniques(tally: Tally) -> str:
    if tally.not_run:
        return f"NOT RUN: {escaped(tally.not_run)}"
    failed = tally.failed_techniques
    return ", ".join(
        f"{escaped(name)}={cases}" + (f" ({failed[name]} FAILED)" if failed[name] else "")
        for name, cases in sorted(tally.techniques.items())
    )


def _table(run: Run) -> Table:
    guided = run.engine == "atheris"
    table = Table("Target", box=None, pad_edge=False)
    for title in ("Cases", "Failed", "Edges")[: 2 + guided]:
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("Cases by technique", overflow="fold")
    for name, tally in run.tallies.items():
        figures = (f"{tally.cases:,}", f"{tally.failed:,}", str(tally.edges or "-"))[: 2 + guided]
        style = "red" if tally.findings or tally.not_run else None
        table.add_row(name, *figures, _techniques(tally), style=style)
    return table


def _finding(number: int, finding: Data) -> str:
    reproducer = json.dumps(finding["reproducer"], separators=(",", ":")).replace("\x7f", "\\u007f")
    how = f"hermes-gensyn fuzz --replay {shlex.quote(reproducer)}"
    if len(how) > _LONGEST_COMMAND:
        how = f"Save the next line, and run: hermes-gensyn fuzz --replay FILE\n{reproducer}"
    return (
        f"\nFinding {number}, {finding['target']}: {escaped(finding['promise'])}\n"
        f"  {escaped(finding['detail'])}\n"
        f"  Techniques: {escaped(', '.join(finding['techniques']))}\n  {how}"
    )


def _show_verdicts(console: Console, verdicts: list[TextVerdict]) -> None:
    # Failures go last, where a long list leaves them on the screen.
    for path, entry, acted, broken in sorted(verdicts, key=lambda verdict: bool(verdict.broken)):
        text = entry.text[:_SHOWN] + "..." * (len(entry.text) > _SHOWN)
        why = "; ".join(f"{promise}: {how}" for promise, how in broken.items()) or ", ".join(acted)
        line = f"{'FAIL' if broken else 'pass'}  {path}, {entry.place}: {text}  ({why})"
        console.out(escaped(line), style="red" if broken else None)
    if verdicts:
        failed = sum(bool(verdict.broken) for verdict in verdicts)
        console.out(f"{failed:,} of your {len(verdicts):,} texts failed.\n")


def show(run: Run) -> None:
    console, report = Console(markup=False, highlight=False, emoji=False), as_json(run)
    for source in run.sources:
        console.out(escaped(f"{source.path}: {len(source.entries):,} texts ({source.note})"))
    _show_verdicts(console, run.verdicts)
    console.print(_table(run))
    for number, finding in enumerate(report["findings"], 1):
        console.out(_finding(number, finding))
    count = len(report["findings"])
    verdict = f"{count or 'No'} finding{'s' * (count > 1)}"
    seed = "" if run.seed is None else f" Seed: {run.seed}."
    console.out(
        f"\n{verdict} in {report['cases']:,} cases and {run.seconds:.0f} s."
        f"{seed} Engine: {ENGINE_NOTES[run.engine]}."
    )
    if run.interrupted or any(tally.not_run for tally in run.tallies.values()):
        console.out("The run is incomplete.", style="red")


@contextmanager
def progress() -> Iterator[Watcher]:
    """A bar for each stage on a terminal, and otherwise a line at each quarter."""
    console = Console(stderr=True, markup=False, highlight=False)
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
    counts = TextColumn("{task.fields[counts]}")
    tasks: dict[str, TaskID] = {}
    said: dict[str, int] = {}
    with Progress(
        *columns, counts, console=console, transient=True, disable=not console.is_terminal
    ) as bars:

        def watch(stage: str, done: float, tally: Tally) -> None:
            text = f"{tally.cases:,} cases, {tally.failed:,} failed"
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=1, counts=text)
            bars.update(tasks[stage], completed=done, counts=text)
            if not console.is_terminal and said.get(stage, 0) < int(done * 4):
                said[stage] = int(done * 4)
                console.out(f"{stage} {done:.0%}: {text}")

        yield watch
