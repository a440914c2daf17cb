"""What a target is, where its generator gets its decisions, and how a failing case is cut down."""

import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from .corpus import Sample

# Where a generator gets its decisions: a seeded generator, atheris's bytes, or Hypothesis.

_T = TypeVar("_T")


class Choices:
    """Zero is always the plainest choice, so a stream that runs dry ends in a small case."""

    def __init__(self, below: Callable[[int], int]) -> None:
        self.below = below

    @classmethod
    def seeded(cls, seed: str) -> Self:
        return cls(random.Random(seed).randrange)  # nosec B311

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        at = 0

        def below(bound: int) -> int:
            nonlocal at
            start, at = at, at + (bound.bit_length() + 7) // 8
            return int.from_bytes(data[start:at], "little") % bound

        return cls(below)

    def between(self, low: int, high: int) -> int:
        return low + self.below(high - low + 1)

    def one_in(self, times: int) -> bool:
        return self.below(times) == times - 1

    def pick(self, options: Sequence[_T]) -> _T:
        return options[self.below(len(options))]

    def several(self, make: Callable[[], _T], low: int, high: int) -> list[_T]:
        return [make() for _ in range(self.between(low, high))]

    def raw(self, most: int) -> bytes:
        return bytes(self.several(lambda: self.below(255), 0, most))


# Cuts a failing case down, for as long as it still fails in the same way.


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


# What a target is, and how it says that a promise was broken.

Data = dict[str, Any]  # plain JSON, so that every case is its own reproducer


class Case(NamedTuple):
    techniques: Sequence[str]
    data: Data


class Broken(Exception):
    """`promise` names the kind of finding, and stays the same while its case shrinks."""

    def __init__(self, promise: str, detail: str) -> None:
        super().__init__(f"{promise}: {detail}")
        self.promise = promise
        self.detail = detail


class CannotRun(Exception):
    """This machine lacks something that the run needs."""


def forbid(promise: str, problem: object) -> None:
    """`problem` is what went wrong, or something false."""
    if problem:
        raise Broken(promise, str(problem))


class Target:
    name: ClassVar[str]
    share: ClassVar[int]  # of the time
    # What atheris instruments, by the start of its path. A generator's branches count too: they
    # keep one input for each technique.
    watches: ClassVar[tuple[str, ...]]
    needs: ClassVar[tuple[str, ...]]  # the keys of each kind of case, with spaces between
    shrinks: ClassVar[tuple[str, ...]]  # the keys of a case that mean the same when cut down

    def __init__(self, corpus: Sequence[Sample]) -> None:
        self.corpus = corpus
        self.stack = ExitStack()

    def __enter__(self) -> Self:
        try:
            self.prepare()
        except BaseException:
            self.stack.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.stack.close()

    def prepare(self) -> None:
        """Starts what the cases need, on `self.stack`."""

    def examples(self) -> Iterable[Case]:
        """Fixed cases, which come before the generated ones."""
        return ()

    def generate(self, choices: Choices) -> Case:
        raise NotImplementedError

    def check(self, data: Data) -> Iterable[str]:
        """Raises `Broken`, or returns words for what the product did with the case."""
        raise NotImplementedError

    def smaller(self, data: Data) -> Iterator[Data]:
        for key in self.shrinks:
            if key in data:
                yield from ({**data, key: value} for value in smaller(data[key]))
