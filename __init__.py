"""Read-only tools over Gensyn's Delphi markets, and an operator chat, for Hermes Agent.

The public names are `Delphi`, `register` and the chat client. Every other module is internal and
may change between releases.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .tools.client import Delphi

__all__ = ["Delphi", "register"]
__version__ = "2.0.0"


def register(ctx: Any) -> None:
    """Hermes calls this to load the plugin."""
    from . import hermes

    hermes.register(ctx)


def __getattr__(name: str) -> type[Delphi]:
    # Hermes imports this module at every start, so heavy imports wait for the first call.
    if name == "Delphi":
        from .tools.client import Delphi

        return Delphi
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
