"""Sum up audit files by caller, role, day, tool, refusal and failure, and what turns cost."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ...base.decoding import NotText, lines
from ..money import MILLION, millionths, shown
from .event import MANY, TURN
from .file import VERSION, AuditFileError, generations

MAX_LINE = 1 << 20

_CALLS = ("calls", "ok", "failed", "refused", "requests")
_SPEND = ("turns", "turns_refused", "steps", "tokens", "cost")
_TOKENS = ("input_tokens", "cached_tokens", "output_tokens", "unpriced_tokens")
_ALL = (*_CALLS, *_SPEND, *_TOKENS, "searches", "searches_empty")
_CHANGE = ("action", "target", "role", "until", "was", "user")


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
    cached_tokens: int = Field(0, ge=0, le=10**15)
    output_tokens: int = Field(0, ge=0, le=10**15)
    cost: float | None = Field(None, ge=0, le=10**15)
    matched: int | None = None
    change: dict[str, str | None] | None = None
    count: int = Field(1, ge=1, le=10**12)


class _Group:
    """The figures of one role, or of one day."""

    def __init__(self) -> None:
        self.tally: Counter[str] = Counter()
        self.callers: set[str] = set()

    def row(self) -> dict[str, float]:
        return {"callers": len(self.callers), **_figures(self.tally, _ALL)}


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
        self.by_role: defaultdict[str, _Group] = defaultdict(_Group)
        self.by_day: defaultdict[str, _Group] = defaultdict(_Group)
        self.changes: list[dict[str, str | None]] = []
        self.roles: dict[str, str] = {}  # each caller's latest
        self.first: str | None = None
        self.last: str | None = None

    def add(self, event: _Event) -> None:
        self.first = min(self.first or event.time, event.time)
        self.last = max(self.last or event.time, event.time)
        if event.change:
            what = {name: event.change.get(name) for name in _CHANGE}
            self.changes.append({"time": event.time, "by": event.caller, **what})
            return
        groups = self.by_role[event.role], self.by_day[event.time.partition("T")[0]]
        if event.tool == TURN and event.tokens is not None:
            figures, tallies = _of_turn(event, event.tokens), [self.spend[event.caller]]
        else:
            figures, tallies = _of_call(event), [self.callers[event.caller], self.tools[event.tool]]
        for tally in (self.total, *tallies, *(group.tally for group in groups)):
            for name, figure in figures.items():
                tally[name] += figure
        if event.caller != MANY:
            for group in groups:
                group.callers.add(event.caller)
        if event.decision == "refused":
            self.refusals[event.reason] += event.count
        elif event.outcome != "ok":
            self.failures[event.tool, event.outcome, event.reason] += event.count
        for host in event.hosts:
            self.hosts[host] += 1
        for market, found in event.findings.items():
            self.findings[market].update(found)
        self.roles[event.caller] = event.role

    def result(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "first": self.first,
            "last": self.last,
            **_figures(self.total, _ALL),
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
            "roles": [{"role": role, **x.row()} for role, x in sorted(self.by_role.items())],
            "days": [{"day": day, **x.row()} for day, x in sorted(self.by_day.items())],
            "changes": self.changes,
            "hosts": [{"host": host, "calls": n} for host, n in self.hosts.most_common()],
            "findings": {market: dict(found) for market, found in self.findings.items()},
        }


def _of_turn(event: _Event, tokens: int) -> dict[str, int]:
    ran = event.decision == "allowed" or event.steps  # one that was cut short ran too
    figures = {"turns" if ran else "turns_refused": event.count, "steps": event.steps}
    if not tokens:
        return figures
    return figures | {
        "tokens": tokens,
        "input_tokens": tokens - event.cached_tokens - event.output_tokens,
        "cached_tokens": event.cached_tokens,
        "output_tokens": event.output_tokens,
        **({"unpriced_tokens": tokens} if event.cost is None else {"cost": millionths(event.cost)}),
    }


def _of_call(event: _Event) -> dict[str, int]:
    kind = "refused" if event.decision == "refused" else "ok" if event.outcome == "ok" else "failed"
    figures = {"calls": event.count, kind: event.count, "requests": event.requests}
    if kind == "ok" and event.matched is not None:
        figures |= {"searches": 1, "searches_empty": not event.matched}
    return figures


def _figures(tally: Counter[str], names: Collection[str] = _CALLS) -> dict[str, float]:
    """A cost is added up in millionths, and only then turned into a fraction."""
    return {name: tally[name] / MILLION if name == "cost" else tally[name] for name in names}


def _busiest(tallies: dict[str, Counter[str]], by: str = "calls") -> list[tuple[str, Counter[str]]]:
    return sorted(tallies.items(), key=lambda item: (-item[1][by], item[0]))


def summarize(
    path: Path | None,
    since: datetime | None = None,
    callers: Collection[str] = (),
    until: datetime | None = None,
) -> dict[str, Any]:
    """Read the file and its rotated copies, oldest first. Damaged lines are only counted.

    Each of `callers` is an id, or `<platform>:*`. The moment `until` is the first that is left out.
    """
    summary, damaged, first_damaged = _Summary(), 0, None
    for file in reversed(generations(path) if path else []):
        for number, line in enumerate(_lines(file, None if file == path else since), 1):
            try:
                event = _event(line, f"{file.name}, line {number}")
                if _is_within(event, since, until) and _is_about(event, callers):
                    summary.add(event)
            except ValueError:
                if line.strip():
                    damaged += 1
                    first_damaged = first_damaged or f"{file.name}, line {number}"
    return {**summary.result(), "damaged_lines": damaged, "first_damaged": first_damaged}


def cost_line(summary: Mapping[str, Any]) -> str:
    """The cost, with what it leaves out."""
    line, unpriced = f"Cost: {shown(millionths(summary['cost']))}", summary["unpriced_tokens"]
    return f"{line}, without {unpriced:,} tokens that had no price" if unpriced else line


def _is_within(event: _Event, since: datetime | None, until: datetime | None) -> bool:
    at = datetime.fromisoformat(event.time).timestamp() if since or until else 0
    return not (since and at < since.timestamp()) and not (until and at >= until.timestamp())


def _is_about(event: _Event, callers: Collection[str]) -> bool:
    """A change is about the one who made it, and the one whom it names."""
    people = filter(None, (event.caller, (event.change or {}).get("target")))
    return not callers or any(x in callers or f"{x.partition(':')[0]}:*" in callers for x in people)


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
