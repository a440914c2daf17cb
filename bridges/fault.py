"""How a bridge's process can fail a call. After any of these it is ended, and started afresh."""

import re
from typing import Literal

from ..policy.failure import ErrorType, Failure

Reason = Literal["timeout", "crashed", "flood", "protocol", "version", "memory", "cpu", "threads"]

# Only what may go differently in a new process is retryable.
_FAULTS: dict[Reason, tuple[ErrorType, bool, str]] = {
    "timeout": ("timeout", True, "did not answer in time"),
    "crashed": ("upstream", True, "ended without answering"),
    "flood": ("invalid_response", False, "wrote too much"),
    "protocol": ("invalid_response", False, "wrote something that is not MCP"),
    "version": ("invalid_response", False, "speaks no version of MCP that is known here"),
    "memory": ("upstream", False, "used too much memory"),
    "cpu": ("upstream", False, "used too much processor time"),
    "threads": ("upstream", False, "started too many threads"),
}
_LIMITS: dict[str, Reason] = {
    "memory": "memory",
    "cpu": "cpu",
    "threads": "threads",
    "time": "timeout",
}
# The kernel's limit ends in a plain crash, which only the runtime's last words tell from another.
_OUT_OF_MEMORY = re.compile(r"out of memory|allocation failed|bad_alloc|MemoryError")


class BridgeFault(Failure):
    def __init__(self, reason: Reason) -> None:
        error_type, retryable, what = _FAULTS[reason]
        message = f"The bridge's program {what}. The next call starts it afresh."
        super().__init__(error_type, message, retryable=retryable, reason=f"bridge_{reason}")
        self.reason, self.what = reason, what

    def because(self, exceeded: str | None, last_words: str) -> "BridgeFault":
        """A crash, named after the limit that caused it if one did."""
        if self.reason != "crashed":
            return self
        if exceeded is None and _OUT_OF_MEMORY.search(last_words):
            exceeded = "memory"
        return BridgeFault(_LIMITS.get(exceeded or "", "crashed"))
