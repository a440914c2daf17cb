"""The bridges' pinned tools, as Hermes is given them. Only files are read: nothing is started."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from ..gate.settings import PINS_FOLDER, Settings
from ..policy.denials import Failure
from . import host

log = logging.getLogger(__name__)

TOOLSET = f"{host.PLUGIN}-bridges"  # every pinned tool of every bridge

_registered: dict[str, str] = {}  # a tool's name -> its bridge


def bridge_of(tool: str) -> str | None:
    """None for any tool that this process did not register for a bridge."""
    return _registered.get(tool)


def taken() -> frozenset[str]:
    """The names that Hermes has for tools of its own and of plugins."""
    return host.tool_names().difference(_registered)


def register(ctx: Any, settings: Settings, handle: Callable[..., str]) -> None:
    """Whatever is wrong with a bridge, the plugin's other tools still load."""
    try:
        if (
            settings.data_dir() / PINS_FOLDER
        ).is_dir():  # Without one, the heavy imports are skipped.
            _register(ctx, settings, handle)
    except Exception as error:
        fix = "Run: hermes gensyn doctor"
        log.warning("No bridge's tool was registered (%s). %s", type(error).__name__, fix)


def _register(ctx: Any, settings: Settings, handle: Callable[..., str]) -> None:
    from ..bridges import pins
    from ..policy.file import PolicyError, PolicySource

    def is_open(name: str) -> bool:
        """Hermes asks this now and then, so a tool that the policy drops leaves the prompt too."""
        try:
            now = PolicySource(*settings.policy_path()).current()
            return any(
                entry.name == name for entry, _ in pins.offered(now, settings.data_dir(), ())
            )
        except (PolicyError, Failure):
            return False

    policy, in_use = PolicySource(*settings.policy_path()).current(), taken()
    for entry in pins.listed(policy.bridges.values(), in_use):
        if entry.problem:
            log.warning(
                "A tool of the bridge %s is not offered. %s", entry.bridge.name, entry.problem
            )
    for entry, schema in pins.offered(policy, settings.data_dir(), in_use):
        ctx.register_tool(
            name=entry.name,
            toolset=TOOLSET,
            schema=schema,
            handler=partial(handle, entry.name),
            check_fn=partial(is_open, entry.name),
        )
        _registered[entry.name] = entry.bridge.name
