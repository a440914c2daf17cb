"""Hermes's agent makes no model request for a non-owner of a guarded platform."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .identity import Callers
    from .profiles import Profile


def register(ctx: Any, callers: Callers, calling_profile: Callable[[], Profile]) -> None:
    """Not built yet."""
