"""A failed call, as a value that can be raised.

Messages are our own fixed sentences: never an argument, and never text from upstream.
"""

import math
from typing import Any, Literal

ErrorType = Literal[
    "invalid_argument",
    "config",
    "forbidden",
    "auth",
    "not_found",
    "unsupported_market",
    "market_not_quotable",
    "invalid_response",
    "internal",
    "rate_limited",
    "timeout",
    "upstream",
]

# What a guest is told to do. The policy's keys are named to an owner alone.
ASK_OPERATOR = "If you need this, ask the bot's operator."
TELL_OPERATOR = "Try again later. If it goes on, tell the bot's operator."

_MAY_PASS = frozenset({"rate_limited", "timeout", "upstream"})


class Failure(Exception):
    """`extras` become keys of the result. `retryable=` among them overrides the type's default."""

    def __init__(self, error_type: ErrorType, message: str, **extras: Any) -> None:
        super().__init__(message)
        self.error_type = error_type
        self.message = message
        self.extras = extras

    @property
    def code(self) -> str:
        """The fixed word for the cause, which the audit trail records."""
        return str(self.extras.get("limit") or self.extras.get("reason") or self.error_type)

    def result(self, tool: str) -> dict[str, Any]:
        return {
            "ok": False,
            "tool": tool,
            "error_type": self.error_type,
            "message": self.message,
            "retryable": self.error_type in _MAY_PASS,
            **self.extras,
        }


def in_words(seconds: float) -> str:
    """A wait, rounded up."""
    size, unit = (1, "second") if seconds <= 90 else (60, "minute")
    size, unit = (3600, "hour") if seconds > 5400 else (size, unit)
    count = max(1, math.ceil(seconds / size))
    return f"{count} {unit}{'' if count == 1 else 's'}"
