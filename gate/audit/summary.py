"""Sum up audit files by caller, tool, refusal and failure, and what turns cost."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ...base.decoding import NotText, lines
from .event import TURN
from .file import VERSION, AuditFileError, generations

MAX_LINE = 1 << 20

_CALLS = ("calls", "ok", "failed", "refused", "requests")
_SPEND = ("turns", "turns_refused", "steps", "tokens")


class _Versioned(BaseModel):
    model_config = ConfigDict(strict=True)

    version: int


class _Event(_Versioned):
    time: str
    caller: str
    role: str
    tool: str
    decision: Literal["allowed", "refused"]
    reason: str
    outcome: str
    hosts: list[str]
    requests: int = Field(ge=0, le=10**12)
    findings: dict[str, dict[str, int]]
    steps: int = Field(0, ge=0, le=10**12)
    tokens: int | None = Field(None, ge=0, le=10**15)
    count: int = Field(1, ge=1, le=10**12)


class _Summary:
    def __init__(self) -> None:
        self.total: Counter[str] = Counter()
        self.callers: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.tools: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.findings: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.refusals: Counter[str] = Counter()
        self.failures: Counter[tuple[str, str, str]] = Counter()
        self.spend: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.hosts: Counter[str] = Counter()
        self.roles: dict[str, str] = {}
        self.first: str | None = None
        self.last: str | None = None

    def add(self, event: _Event) -> None:
        if event.tool == TURN and event.tokens is not None:
            self._add_turn(event)
        else:
            self._add_call(event)
        if event.decision == "refused":
            self.refusals[event.reason] += event.count
        self.roles[event.caller] = event.role
        self.first = min(self.first or event.time, event.time)
        self.last = max(self.last or event.time, event.time)

    def _add_turn(self, event: _Event) -> None:
        ran = event.decision == "allowed" or event.steps  # one that was cut short ran too
        for tally in (self.total, self.spend[event.caller]):
            tally["turns" if ran else "turns_refused"] += event.count
            tally["steps"] += event.steps
            tally["tokens"] += event.tokens or 0
        if event.decision == "allowed" and event.outcome != "ok":
            self.failures[event.tool, event.outcome, event.reason] += event.count

    def _add_call(self, event: _Event) -> None:
        refused = event.decision == "refused"
        kind = "refused" if refused else "ok" if event.outcome == "ok" else "failed"
        for tally in (self.total, self.callers[event.caller], self.tools[event.tool]):
            tally["calls"] += event.count
            tally[kind] += event.count
            tally["requests"] += event.requests
        if kind == "failed":
            self.failures[event.tool, event.outcome, event.reason] += event.count
        for host in event.hosts:
            self.hosts[host] += 1
        for market, found in event.findings.items():
            self.findings[market].update(found)

    def result(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "first": self.first,
            "last": self.last,
            **_figures(self.total, (*_CALLS, *_SPEND)),
            "callers": [
                {"caller": caller, "role": self.roles[caller], **_figures(tally)}
                for caller, tally in _busiest(self.callers)
            ],
            "tools": [{"tool": tool, **_figures(tally)} for tool, tally in _busiest(self.tools)],
            "refusals": [{"reason": r, "calls": n} for r, n in self.refusals.most_common()],
            "failures": [
                {"tool": tool, "outcome": outcome, "reason": reason, "calls": n}
                for (tool, outcome, reason), n in self.failures.most_common()
            ],
            "spend": [
                {"caller": caller, "role": self.roles[caller], **_figures(tally, _SPEND)}
                for caller, tally in _busiest(self.spend, "tokens")
            ],
            "hosts": [{"host": host, "calls": n} for host, n in self.hosts.most_common()],
            "findings": {market: dict(found) for market, found in self.findings.items()},
        }


def _figures(tally: Counter[str], names: Collection[str] = _CALLS) -> dict[str, int]:
    return {name: tally[name] for name in names}


def _busiest(tallies: dict[str, Counter[str]], by: str = "calls") -> list[tuple[str, Counter[str]]]:
    return sorted(tallies.items(), key=lambda item: (-item[1][by], item[0]))


def summarize(
    path: Path | None, since: datetime | None = None, callers: Collection[str] = ()
) -> dict[str, Any]:
    """Read the file and its rotated copies, oldest first. Damaged lines are only counted.

    Each of `callers` is an id, or `<platform>:*`.
    """
    summary, damaged, first_damaged = _Summary(), 0, None
    for file in reversed(generations(path) if path else []):
        for number, line in enumerate(_lines(file, None if file == path else since), 1):
            try:
                event = _event(line, f"{file.name}, line {number}")
                if _is_wanted(event, since, callers):
                    summary.add(event)
            except ValueError:
                if line.strip():
                    damaged += 1
                    first_damaged = first_damaged or f"{file.name}, line {number}"
    return {**summary.result(), "damaged_lines": damaged, "first_damaged": first_damaged}


def _is_wanted(event: _Event, since: datetime | None, callers: Collection[str]) -> bool:
    if since and datetime.fromisoformat(event.time).timestamp() < since.timestamp():
        return False
    platform, colon, _ = event.caller.partition(":")
    return not callers or event.caller in callers or f"{platform}{colon}*" in callers


def _event(line: str, place: str) -> _Event:
    line = line.removeprefix("\ufeff")  # where two files were joined
    try:
        event = _Event.model_validate_json(line)
        version = event.version
    except ValidationError:
        version = _Versioned.model_validate_json(line).version
        if version <= VERSION:
            raise
    if version > VERSION:
        raise AuditFileError(f"was written by a newer version of this plugin ({place})")
    return event


def _lines(path: Path, since: datetime | None) -> Iterator[str]:
    """None of a file that was last written before `since`."""
    try:
        if path.is_file() and not (since and path.stat().st_mtime < since.timestamp()):
            with path.open("rb") as file:
                yield from lines(file, MAX_LINE)
    except OSError as error:
        raise AuditFileError(f"cannot be read ({error.strerror})") from None
    except NotText as error:
        raise AuditFileError(f"cannot be read ({path.name}, {error})") from None
