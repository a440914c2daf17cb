"""What a target is, and how it says that a promise was broken."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, ClassVar, NamedTuple, Self

from .choices import Choices
from .corpus import Entry
from .shrink import smaller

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

    def __init__(self, corpus: Sequence[Entry]) -> None:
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
