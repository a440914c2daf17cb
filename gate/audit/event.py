"""An event has no field for arguments, results or messages, so it holds no key or creator text."""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from ..money import MILLION
from .file import VERSION

TURN = "turn"  # what an event of the lobby's has in place of a tool's name
CHANGE = "change"  # the same for a ban, a role that was given or taken back, and a pause

_encode = json.JSONEncoder(separators=(",", ":")).encode


@dataclass(frozen=True, slots=True)
class AuditEvent:
    caller: str
    role: str
    tool: str
    decision: str  # "allowed" or "refused"
    reason: str  # a fixed code
    network: str | None = None
    routes: Sequence[str] = ()
    hosts: Sequence[str] = ()
    requests: int = 0
    findings: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # market, class, count
    duration_ms: float = 0.0
    outcome: str = "ok"  # or the error type
    request: Mapping[str, str | None] | None = None  # the host and method that a bridge tried
    steps: int | None = None  # model requests; only the lobby's events have these two
    tokens: int | None = None
    cached_tokens: int = 0  # both are part of `tokens`
    output_tokens: int = 0
    cost: int | None = None  # in millionths, at the prices of that moment. None with no prices
    matched: int | None = None  # the markets that a search by words found
    change: Mapping[str, str | None] | None = None  # action, target, role, until, was, user
    count: int = 1  # the refusals that this one stands for

    @property
    def is_turn(self) -> bool:
        return self.tool == TURN and self.tokens is not None

    def line(self) -> str:
        """One line of ASCII, whatever the caller's id holds."""
        fields: dict[str, object] = {
            "version": VERSION,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "caller": self.caller,
            "role": self.role,
            "tool": self.tool,
            "decision": self.decision,
            "reason": self.reason,
            "outcome": self.outcome,
            "network": self.network,
            "routes": list(self.routes),
            "hosts": list(self.hosts),
            "requests": self.requests,
            "findings": {market: dict(found) for market, found in self.findings.items()},
            "duration_ms": round(self.duration_ms, 3),
        }
        if self.request:
            fields["request"] = dict(self.request)
        if self.tokens is not None:
            fields |= {"steps": self.steps, "tokens": self.tokens}
        if self.tokens:
            fields |= {"cached_tokens": self.cached_tokens, "output_tokens": self.output_tokens}
        if self.cost is not None:
            fields["cost"] = self.cost / MILLION
        if self.matched is not None:
            fields["matched"] = self.matched
        if self.change:
            fields["change"] = dict(self.change)
        if self.count > 1:
            fields["count"] = self.count
        return _encode(fields)


# Refusals cost a stranger nothing, so past a bound they share lines of the audit file.
#
# In an hour, `EACH` refusals that are alike and `ALL` in total get a line of their own. The rest
# are counted, and written as one line for each kind: after a second at first, then ever more
# rarely.

EACH, ALL = 60, 200
KINDS = 20  # counted apart at one time; further callers are counted together, as `MANY`
MANY = "*"
HOUR, LONGEST_WAIT = 3600.0, 600.0


class Flood:
    """One file's refusals in one process. Thread-safe."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._lock = threading.RLock()
        self._written: Counter[object] = Counter()
        self._hour_ends, self._wait = 0.0, 1.0
        self._held: dict[object, AuditEvent] = {}
        self._counts: Counter[object] = Counter()  # of what is held
        self._timer: threading.Timer | None = None

    def absorbs(self, event: AuditEvent) -> bool:
        """True if the event was counted, and so needs no line."""
        if event.decision != "refused" or event.requests or event.steps or event.tokens:
            return False
        with self._lock:
            if (now := time.monotonic()) >= self._hour_ends:
                self._written.clear()
                self._hour_ends, self._wait = now + HOUR, self._wait if self._held else 1.0
            kind = _kind(event)
            if self._written[kind] < EACH and self._written.total() < ALL:
                self._written[kind] += 1
                return False
            if kind not in self._held and len(self._held) >= KINDS:
                tool = event.tool if event.is_turn else MANY
                event = replace(event, caller=MANY, role=MANY, tool=tool, request=None)
                kind = _kind(event)
            self._held[kind] = event
            self._counts[kind] += 1
            if self._timer is None:
                self._timer = threading.Timer(self._wait, self.flush)
                self._timer.daemon, self._wait = True, min(2 * self._wait, LONGEST_WAIT)
                self._timer.start()
        return True

    def flush(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            held, self._held, self._timer = self._held, {}, None
            counts, self._counts = self._counts, Counter()
            for kind, event in held.items():
                self._write(replace(event, count=counts[kind]).line())


def _kind(event: AuditEvent) -> object:
    tried = tuple((event.request or {}).values())
    return event.caller, event.role, event.tool, event.reason, event.outcome, event.network, tried
