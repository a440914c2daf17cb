"""The limits, errors and values of web/chat-contract.md, for server and client alike."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ..policy.leaks import leaks
from ..policy.text import DEFAULT_LIMIT, is_blank, sanitize

URL_SETTING = "OPERATOR_CHAT_URL"

MAX_TEXT = 4_000  # code points
MAX_REPLY = 16_000
MAX_BODY = 32 * 1024
MAX_CURSOR = 2**53 - 1  # the last whole number that a browser holds exactly
SENDS_PER_THREAD = 20
SENDS_PER_ADDRESS = 40
WINDOW_SECONDS = 600
POLL_SECONDS = 30

TOKEN = re.compile(r"[A-Za-z0-9_-]{32,128}")

_CODES = {
    400: ["bad_request"],
    401: ["bad_token"],
    404: ["not_found"],
    405: ["bad_method"],
    408: ["too_slow"],
    413: ["too_long", "too_large"],
    429: ["rate_limited"],
    503: ["unavailable"],
    507: ["thread_limit", "thread_full"],
}
STATUS = {code: status for status, codes in _CODES.items() for code in codes}


class ChatError(Exception):
    """`code` is one of STATUS, or a local cause such as `config` or `unreachable`."""

    def __init__(self, code: str, message: str, retry_after_ms: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.retry_after_ms = retry_after_ms


@dataclass(frozen=True)
class Receipt:
    id: str
    epoch: int


@dataclass(frozen=True)
class Message:
    id: str
    role: Literal["user", "hermes"]
    text: str
    epoch: int


@dataclass(frozen=True)
class OwnMessage(Message):
    """Lets a sender who got no answer to a send see that it arrived."""

    client_id: str


@dataclass(frozen=True)
class Page:
    awaiting: bool
    messages: tuple[Message, ...]
    cursor: int
    more: bool = False


# What a message may hold on its way in, and what is taken out before a model reads it.

_MAX_CLIENT_ID = 128
_SHORTEST_KEY = 8  # anything shorter is a placeholder, and would match ordinary words
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def checked_text(text: object, limit: int = MAX_TEXT) -> str:
    if not isinstance(text, str):
        raise ChatError("bad_request", 'The message needs a "text", which is a string.')
    if len(text) > limit:
        raise ChatError(
            "too_long",
            f"The text has {len(text):,} characters and the limit is {limit:,}. Shorten it.",
        )
    if _SURROGATE.search(text):
        raise ChatError("bad_request", "The text is not valid Unicode.")
    if is_blank(text):
        raise ChatError("bad_request", "The text is blank.")
    return text


def checked_client_id(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, str) and 0 < len(value) <= _MAX_CLIENT_ID and value.isprintable():
        return value
    raise ChatError(
        "bad_request", f'"client_id" must be 1 to {_MAX_CLIENT_ID} printable characters.'
    )


def refuse_secrets(text: str, keys: Iterable[str]) -> None:
    if leaks(text, [key for key in keys if len(key) >= _SHORTEST_KEY]):
        raise ChatError(
            "secret", "The text contains the API key, and messages are stored as plain text."
        )


def cleaned(text: str) -> str:
    """The whole message with its line breaks, less hidden characters and directives."""
    # The sanitizer adds spaces and widens tabs, which must not push the end of the text out.
    return sanitize(text, 5 * len(text) + DEFAULT_LIMIT, multiline=True).text
