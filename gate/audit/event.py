"""An event has no field for arguments, results or messages, so it holds no key or creator text."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from .file import VERSION

TURN = "turn"  # what an event of the lobby's has in place of a tool's name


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
    count: int = 1  # the refusals that this one stands for

    @property
    def is_turn(self) -> bool:
        return self.tool == TURN and self.tokens is not None

    def line(self) -> str:
        """One line of ASCII, whatever the caller's id holds."""
        return json.dumps(
            {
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
                **({"request": dict(self.request)} if self.request else {}),
                **({} if self.tokens is None else {"steps": self.steps, "tokens": self.tokens}),
                **({"count": self.count} if self.count > 1 else {}),
            },
            separators=(",", ":"),
        )
