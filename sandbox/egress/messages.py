"""An HTTP request and its reply, as the broker and the transport pass them."""

from collections.abc import Sequence
from typing import NamedTuple

MAX_REPLY_BYTES = 8 * 1024 * 1024  # after decompression


class Request(NamedTuple):
    method: str
    host: str
    port: int = 443
    target: str = "/"
    headers: Sequence[tuple[str, str]] = ()
    body: bytes | None = None
    scheme: str = "https"
    private: bool = False  # the operator chose this host, so its address need not be public
    max_reply_bytes: int = MAX_REPLY_BYTES
    read_errors: bool = False  # whether to read the body of a reply that is not a 200


class Reply(NamedTuple):
    status: int
    headers: Sequence[tuple[str, str]]  # names in lower case
    body: bytes  # decompressed
