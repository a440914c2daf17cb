"""The limits, errors and values of web/chat-contract.md, for server and client alike."""

import re
from dataclasses import dataclass
from typing import Literal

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
class Page:
    awaiting: bool
    messages: tuple[Message, ...]
    cursor: int
    more: bool = False
