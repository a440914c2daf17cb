"""Every way in which we say no, in one table. To add one, add a row and raise `Denial(code)`.

The code is what a result and the audit trail show. The manual's table of codes is written from
this one.
"""

from typing import Any, NamedTuple

from .budgets import BUDGETS, PERIODS
from .failure import TELL_OPERATOR, ErrorType, Failure

_CLOSED = "This bot cannot answer right now. Please try again later."


class Code(NamedTuple):
    error_type: ErrorType
    meaning: str  # for the operator
    message: str = ""  # for the caller, where it is always the same. It names no setting or path


CODES = {
    **{
        x.code: Code(
            "rate_limited", f"The {PERIODS[x.span]}'s budget is used up. It is set by {x.setting}"
        )
        for x in BUDGETS
    },
    "pool_tokens_pace": Code(
        "rate_limited",
        "The role is spending its pool of tokens so fast that none would be left for later",
    ),
    "store_down": Code(
        "rate_limited",
        "The counts cannot be read: Valkey does not answer, or `budgets.db` cannot be used",
        f"The quota store does not answer. {TELL_OPERATOR}",
    ),
    "busy": Code(
        "rate_limited",
        "Too many others are waiting already",
        "I am answering many people just now. Please come back in a minute.",
    ),
    "still_answering": Code(
        "rate_limited",
        "The person has several messages waiting already",
        "I am still answering. Please send that again when I have finished.",
    ),
    "steps_per_turn": Code(
        "rate_limited",
        "The model made `steps_per_turn` requests, and still had no answer",
        "That took too many steps. Please ask for one thing at a time.",
    ),
    "blocked": Code("forbidden", "The caller is banned, and gets no reply"),
    "not_admitted": Code(
        "forbidden", "The platform is guarded but not public, and `[callers]` does not name them"
    ),
    "backstop": Code(
        "forbidden", "Hermes began a turn for a non-owner of a guarded platform, and got no model"
    ),
    "command": Code(
        "forbidden",
        "The lobby has no such command, or the role's `commands` do not list it",
        "That command is not available here. Send /help to see what is.",
    ),
    **dict.fromkeys(
        ("not_owner", "not_direct"),
        Code(
            "forbidden",
            "An owner's command came from someone else, or not in a direct message",
            "Only an owner can do that, in a direct message. Send /delphi help for what you can.",
        ),
    ),
    "tool": Code(
        "forbidden",
        "The lobby's model asked for a tool that it was not given",
        "This tool is not available to this user. Do not try another way.",
    ),
    "attachment": Code(
        "invalid_argument",
        "The message had a file and no text",
        "I can only read text. Please type your question.",
    ),
    "too_long": Code(
        "invalid_argument",
        "The message is over 4,000 characters",
        "That is too long for me. Please keep a message under 4,000 characters.",
    ),
    "policy": Code("config", "The policy file is broken, empty or gone", _CLOSED),
    "prompt": Code("config", "The file that `[gateway] prompt` names cannot be read", _CLOSED),
    "history": Code("config", "The lobby's `history.db` cannot be used", _CLOSED),
    "fault": Code("internal", "The lobby met a fault of its own, which the log names", _CLOSED),
}


class Denial(Failure):
    """We would not do it, whereas any other `Failure` says that we could not.

    `alert` is what the owner must be told, if anything. It may name a setting or a path.
    """

    def __init__(self, code: str, message: str = "", *, alert: str = "", **extras: Any) -> None:
        row = CODES[code]
        named = {"limit" if row.error_type == "rate_limited" else "reason": code}
        super().__init__(row.error_type, message or row.message, **named, **extras)
        self.code, self.alert = code, alert
