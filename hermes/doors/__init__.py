"""The doors: for each chat platform, the code that hands a non-owner's message to the lobby."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..profiles import Profile


def register(ctx: Any, calling_profile: Callable[[], Profile]) -> None:
    """Not built yet."""


def door_health(profile: Profile) -> list[str]:
    """One line for each guarded platform, which says whether its door is attached."""
    return []
