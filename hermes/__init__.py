"""All that knows Hermes: registration, who is calling, the doors, the chat adapter and `public`.

Nothing of Hermes's is replaced, and only `host` imports it. Hermes loads this package at every
start, so its other imports wait until they are needed.
"""

from typing import Any


def register(ctx: Any) -> None:
    from .plugin import Plugin

    Plugin(ctx).register()
