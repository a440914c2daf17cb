"""How a call fails, and every way in which we say no.

A `Failure` is a failed call, as a value that can be raised. Its message is our own fixed sentence:
never an argument, and never text from upstream. A `Denial` is a failure that we chose.
"""

import math
from typing import Any, Literal, NamedTuple

# A failed call, as a value that can be raised.
#
# Messages are our own fixed sentences: never an argument, and never text from upstream.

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


# Every way in which we say no, in one table. To add one, add a row and raise `Denial(code)`.
#
# The code is what a result and the audit trail show. The manual's table of codes is written from
# this one.

_CLOSED = "This bot cannot answer right now. Please try again later."


class Code(NamedTuple):
    error_type: ErrorType
    meaning: str  # for the operator
    message: str = ""  # for the caller, where it is always the same. It names no setting or path
    needs_rule: bool = False  # a bridge's request that a new rule would allow


CODES = {
    # Any call
    "scope": Code("forbidden", "The caller's role lacks a scope that the tool needs"),
    "key_scope": Code("forbidden", "The role has no key that may be sent for this network"),
    "policy_file": Code("config", "The policy file is broken, empty or gone", _CLOSED),
    "budget": Code("rate_limited", "A budget is used up. The code shown is that budget's own"),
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
    # The lobby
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
    "paused": Code(
        "forbidden",
        "An owner has paused the bot",
        "This bot is paused. Please try again later.",
    ),
    "watch_limit": Code(
        "rate_limited",
        "The person has as many watches as their role's `watches` allows",
        "You have as many watches as you can. Send /delphi watches, and remove one.",
    ),
    "no_watches": Code(
        "forbidden",
        "The role allows no watch or lacks the scope `markets` or `chain`, or the lobby cannot"
        " write to this caller directly",
        "You cannot set a watch here. If you need one, ask the bot's operator.",
    ),
    "watch_store": Code(
        "config",
        "The lobby's `watches.db` cannot be used",
        "Watches do not work right now. Please try again later.",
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
    "too_many_calls": Code(
        "rate_limited",
        "The lobby's model asked for more than 8 calls in one step",
        "That was too many calls at once. Ask for fewer.",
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
    "prompt": Code("config", "The file that `[gateway] prompt` names cannot be read", _CLOSED),
    "history": Code("config", "The lobby's `history.db` cannot be used", _CLOSED),
    "fault": Code("internal", "The lobby met a fault of its own, which the log names", _CLOSED),
    # Hermes's own agent
    "tainted": Code(
        "forbidden", "The conversation has read a stranger's words, and nobody could be asked"
    ),
    "not_approved": Code("forbidden", "The owner was asked in a tainted conversation, and said no"),
    # A call to a bridge's tool
    "bridge": Code("forbidden", "The role's `bridges` do not list this one"),
    "name_taken": Code("config", "The tool's name is too long, or is another tool's"),
    "unpinned": Code("config", "The tool has not been pinned"),
    "changed": Code("config", "The tool has changed since it was pinned"),
    "pin_file": Code("config", "The bridge's pin file cannot be used"),
    # A bridge's request. Where several rules refuse one, the code that is lowest here is reported,
    # since that rule came nearest to allowing it.
    "no_call": Code(
        "forbidden",
        "None of the bridge's calls is in progress",
        "A bridge has a network only while one of its calls is in progress.",
    ),
    "bad_tls": Code("forbidden", "Not TLS, no host name, or the broker is not trusted"),
    "bad_http": Code(
        "forbidden", "Not plain HTTP/1.1: two lengths, a folded line, a bare line feed, trailers"
    ),
    "bad_path": Code(
        "forbidden",
        "`..`, `//`, `;`, a backslash or a double escape; a `_method` parameter; a query on an"
        " `rpc` or `graphql` rule",
    ),
    "bad_header": Code(
        "forbidden",
        "A header that overrides the method, path or host; `Upgrade`; `Content-Encoding`; text"
        " around a placeholder",
    ),
    "bad_body": Code(
        "forbidden",
        "A repeated or unknown key; a state override; a multicall in an unusual layout; a body on"
        " `GET`",
    ),
    "host_mismatch": Code("forbidden", "`Host` is not the name in TLS"),
    "request_too_large": Code("forbidden", "The request is past one of the broker's limits"),
    "read_only": Code("forbidden", "It would write to Delphi, which no rule can allow"),
    "host_not_allowed": Code("forbidden", "No rule names the host", needs_rule=True),
    "path_not_allowed": Code("forbidden", "No rule for the host has the path", needs_rule=True),
    "method_not_allowed": Code("forbidden", "No rule for the path has the method", needs_rule=True),
    "graphql_not_a_query": Code("forbidden", "A `graphql` rule allows only queries"),
    "rpc_not_allowed": Code("forbidden", "No rule has the JSON-RPC method", needs_rule=True),
    "contract_not_allowed": Code("forbidden", "No rule has the contract", needs_rule=True),
}


class Denial(Failure):
    """We would not do it, whereas any other `Failure` says that we could not.

    Unlike the message, `for_owner` may name a setting or a path: it is the same refusal in the
    words that an owner needs. With `alert`, the owner must be told now. `about` is the id of the
    person refused, where a call may be any of several people's.
    """

    def __init__(
        self,
        code: str,
        message: str = "",
        *,
        alert: str = "",
        for_owner: str = "",
        about: str = "",
        **extras: Any,
    ) -> None:
        row = CODES[code]
        named = {"limit" if row.error_type == "rate_limited" else "reason": code}
        super().__init__(row.error_type, message or row.message, **(named | extras))
        self.kind, self.alert, self.for_owner, self.about = code, alert, for_owner, about


def raise_if_spent(denial: Denial | None) -> None:
    """Raises the refusal that `Quotas.reserve` or `Quotas.check` gave, if any."""
    if denial:
        raise denial


def needs_rule(failure: Failure) -> bool:
    return isinstance(failure, Denial) and CODES[failure.kind].needs_rule
