"""Sanitized answers to single API requests, such as one market or one page, kept for everyone."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ...gate.call import Call
from ...gate.results import size
from ...policy import untrusted
from ...policy.denials import Failure
from .copies import Aged, Copy, Lifetime, SingleFlight, allows_stale, shared, stamp

MOST_CHARACTERS = 1_500_000  # of JSON; the least recently used answers make way

_Raw = TypeVar("_Raw")
_Made = TypeVar("_Made")
_Answer = TypeVar("_Answer", bound=Aged)


class ResponseCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._copies: OrderedDict[Hashable, tuple[Copy[Any], int]] = OrderedDict()
        self._flights: WeakValueDictionary[Hashable, SingleFlight] = WeakValueDictionary()
        self.characters = 0

    def get(self, key: Hashable) -> Copy[Any] | None:
        with self._lock:
            if key not in self._copies:
                return None
            self._copies.move_to_end(key)
            return self._copies[key][0]

    def put(self, key: Hashable, copy: Copy[Any], characters: int) -> None:
        with self._lock:
            self.characters += characters - self._copies.pop(key, (None, 0))[1]
            self._copies[key] = copy, characters
            while self.characters > MOST_CHARACTERS:
                self.characters -= self._copies.popitem(last=False)[1][1]

    def flight(self, key: Hashable) -> SingleFlight:
        with self._lock:
            return self._flights.setdefault(key, SingleFlight())


def read_once(
    call: Call,
    key: Hashable,
    fetch: Callable[[], _Raw],
    build: Callable[[_Raw], _Made],
    weigh: Callable[[_Made], int],
    listed: Copy[_Raw] | None = None,
) -> Copy[_Made]:
    """`listed` is the same reply from the catalogue. An owner is given no copy, but leaves one."""
    life = Lifetime.of(call, "markets")
    cache = shared(call, ResponseCache, life)
    texts = untrusted.current.get() or untrusted.Allowance()

    def made(raw: Copy[_Raw]) -> Copy[_Made]:
        starved = texts.starved
        copy = Copy(build(raw.value), raw.at)
        if texts.starved == starved:  # or else another call could show more of the text
            cache.put(key, copy, weigh(copy.value))
        return copy

    def kept(good: Callable[[float], bool]) -> Copy[_Made] | None:
        copy = cache.get(key)
        if call.allow.is_owner:
            return None
        if listed and good(listed.at) and not (copy and copy.at >= listed.at):
            return made(listed)
        return copy if copy and good(copy.at) else None

    if copy := kept(life.is_fresh):
        return copy
    try:
        with nullcontext() if call.allow.is_owner else cache.flight(key).taken(call):
            return kept(life.is_fresh) or made(Copy(fetch(), time.time()))
    except Failure as failure:
        if allows_stale(failure) and (copy := kept(life.counts)):
            return copy
        raise


def answer(
    call: Call,
    key: Hashable,
    fetch: Callable[[], _Raw],
    build: Callable[[_Raw], _Answer],
    listed: Copy[_Raw] | None = None,
) -> _Answer:
    """A tool's whole result, with its age if it is a copy."""
    copy = read_once(call, key, fetch, build, size, listed)
    return copy.value.model_copy(update=stamp(call, [(copy.at, Lifetime.of(call, "markets"))]))
