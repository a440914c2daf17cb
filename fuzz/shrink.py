"""Cuts a failing case down, for as long as it still fails in the same way."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

_T = TypeVar("_T")


def shorter(whole: Any) -> Iterator[Any]:
    """A string or a list with a stretch left out: halves first, then ever smaller ones."""
    size = len(whole)
    while size:
        for start in range(0, len(whole), size):
            yield whole[:start] + whole[start + size :]
        size //= 2
    if isinstance(whole, str) and len(whole) < 64:
        for size in (6, 3, 2):  # an escape goes whole or not at all
            yield from (whole[:at] + whole[at + size :] for at in range(len(whole) - size))


def smaller(value: Any) -> Iterator[Any]:
    if isinstance(value, str):
        yield from shorter(value)
    elif isinstance(value, list):
        yield from shorter(value)
        for at, item in enumerate(value):
            yield from ([*value[:at], less, *value[at + 1 :]] for less in smaller(item))
    elif isinstance(value, dict):
        yield from ({k: v for k, v in value.items() if k != key} for key in value)
        for key, item in value.items():
            yield from ({**value, key: less} for less in smaller(item))


def shrink(
    case: _T, candidates: Callable[[_T], Iterable[_T]], fails: Callable[[_T], bool], seconds: float
) -> _T:
    deadline = time.monotonic() + seconds
    while True:
        for candidate in candidates(case):
            if time.monotonic() > deadline:
                return case
            if fails(candidate):
                case = candidate
                break
        else:
            return case
