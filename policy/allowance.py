"""Bounds the text that one call sanitizes, so that creators cannot make it spend seconds on a page.

Every field is read to twice its limit, which is all that honest text needs. What lies beyond is
read only while the call's allowance lasts.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .text import INPUT_LIMIT

CODE_POINTS = 300_000

_left: ContextVar[int] = ContextVar("text_allowance")


@contextmanager
def text_allowance() -> Iterator[None]:
    reset = _left.set(CODE_POINTS)
    try:
        yield
    finally:
        _left.reset(reset)


def readable(length: int, limit: int) -> int:
    """How much of a field to read. Outside a call, as much as the sanitizer ever reads."""
    if length <= 2 * limit or (left := _left.get(None)) is None:
        return INPUT_LIMIT
    extra = min(length - 2 * limit, left)
    _left.set(left - extra)
    return 2 * limit + extra
