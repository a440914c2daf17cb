"""Where a generator gets its decisions: a seeded generator, atheris's bytes, or Hypothesis."""

import random
from collections.abc import Callable, Sequence
from typing import Self, TypeVar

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
