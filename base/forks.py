"""Keeps a forked child and its parent apart.

A child gets a copy of the parent's memory and descriptors, but none of its other threads. So
anything that outlives a call needs one of these:

- `Lock` guards what the child should inherit, such as quota counts.
- `PerProcess` holds what the child must make anew: connections, workers, threads and queues.
- `private` marks a socket or a pipe that the child must not keep open.
- `cached` is a cached property that holds no lock.

A fork also waits for our lazy imports, since Python leaves a module locked while it loads.
"""

import _imp
import logging  # noqa: F401 - It must register its fork handler before we do.
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakSet


class _Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T")
C = TypeVar("C", bound=_Closable)

_PACKAGE = __name__.removesuffix("base.forks")
# What loads things on first use: imports, pydantic's deferred models, and cached properties.
_LOADERS = ("importlib._bootstrap", "pydantic._internal._mock", "functools")
_IMPORT_SECONDS = 5  # the import may itself be waiting for the thread that forks

_registry = threading.RLock()  # guards the three collections below
_locks: "WeakSet[threading.RLock]" = WeakSet()
_held: "list[threading.RLock]" = []
_private: WeakSet[_Closable] = WeakSet()
_generation = 0  # tells a process from a dead ancestor that had the same id


def Lock() -> "threading.RLock":
    """A lock that a fork waits for, so the child finds it free and what it guards whole.

    Never hold one while waiting for the network.
    """
    lock = threading.RLock()
    with _registry:
        _locks.add(lock)
    return lock


class PerProcess(Generic[T]):
    """Call it for this process's own value. `make` must start nothing: a race can run it twice."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        # A child keeps its parent's value, unused, so that no finalizer shuts anything down.
        self._values: dict[tuple[int, int], T] = {}

    def __call__(self) -> T:
        process = os.getpid(), _generation
        if process not in self._values:
            self._values.setdefault(process, self._make())
        return self._values[process]


class cached(Generic[T]):
    """Python 3.11's `cached_property` has one lock for all instances, which a child could inherit
    while it is held. Without a lock, a race may run `make` twice."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, instance: object, _: type | None = None) -> T:
        value: T = vars(instance).setdefault(self._make.__name__, self._make(instance))
        return value


def private(opened: C) -> C:
    """A child closes its copy of this socket or unbuffered file. The parent's stays open."""
    with _registry:
        _private.add(opened)
    return opened


def _loading() -> bool:
    """Whether another thread is loading something for our code."""
    for thread, top in sys._current_frames().items():
        loading = False
        for frame, _ in traceback.walk_stack(top) if thread != threading.get_ident() else ():
            module = str(frame.f_globals.get("__name__"))
            if loading and module.startswith(_PACKAGE):
                return True
            loading |= module.startswith(_LOADERS)
    return False


def _take_locks() -> None:
    # All or none: waiting for one lock while holding another could deadlock with their users.
    give_up = time.monotonic() + _IMPORT_SECONDS
    while True:
        _registry.acquire()
        _imp.acquire_lock()  # no import can begin
        locks = list(_locks)
        _held.extend(lock for lock in locks if lock.acquire(blocking=False))
        if len(_held) == len(locks) and (time.monotonic() > give_up or not _loading()):
            return
        _release_locks()
        time.sleep(0.001)


def _release_locks() -> None:
    while _held:
        _held.pop().release()
    _imp.release_lock()
    _registry.release()


def _enter_child() -> None:
    global _generation
    _generation += 1
    for opened in _private:
        with suppress(OSError):
            opened.close()
    _release_locks()


# The handler that was registered last runs first. Ours must run before logging's takes its lock,
# since a module that we wait for may ask for a logger.
os.register_at_fork(before=_take_locks, after_in_parent=_release_locks, after_in_child=_enter_child)
