"""One line of `doctor`'s report."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from ..policy.text import reveal

Status = Literal["pass", "warn", "fail"]


class Place(NamedTuple):
    """The file to look at, and the names that lead to the setting in it, outermost first."""

    file: Path | None  # None: the policy file
    names: tuple[str, ...] = ()
    line: int | None = None  # where it is known already


@dataclass(frozen=True)
class Check:
    id: str
    status: Status
    detail: str
    fix: str  # on a pass, what to do should it ever fail, or that nothing is needed
    place: Place | None = field(default=None, compare=False)  # None: the policy file
    accepted: bool = False  # a warning that passes by `[doctor] accept`

    def accept(self) -> "Check":
        if self.status != "warn":
            return self
        detail = f"Accepted in the policy. {self.detail}"
        return replace(self, status="pass", detail=detail, accepted=True)


def some(items: Collection[str], most: int = 8) -> str:
    shown = ", ".join(reveal(item[:80]) for item in list(items)[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"
