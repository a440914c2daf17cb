"""The Hermes plugin: registration, caller identity, per-profile settings and the skills.

May import anything of ours, lazily: Hermes loads this at every start. Only `host` imports Hermes.
"""

from typing import Any


def register(ctx: Any) -> None:
    from .plugin import Plugin

    Plugin(ctx).register()
