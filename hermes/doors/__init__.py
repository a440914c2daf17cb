"""The doors: for each chat platform, the code that hands a non-owner's message to the lobby.

`door` is what each platform's file builds on, and is itself the door of every other platform.
`dispatcher` attaches the doors and decides whose a message is, `outbox` paces the replies, and
`hermes.fallback` decides when one of those has failed. Importing this module loads only the last.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from ...base import forks
from .. import fallback, host

if TYPE_CHECKING:
    from ..profiles import Profile
    from .dispatcher import Dispatcher

log = logging.getLogger(__name__)

# Each of these platforms has a module of its name in this folder, and this class in it.
DOORS = {platform: f"{platform.title()}Door" for platform in sorted(host.CLIENTS)}

_DROPS_STRANGERS = "Hermes's adapter drops everyone outside Hermes's allowlist before a plugin sees"
_UNREACHABLE = {
    **dict.fromkeys(
        ("whatsapp", "whatsapp_cloud", "dingtalk", "feishu", "line", "buzz"),
        f"{_DROPS_STRANGERS} their message",
    ),
    "email": f"{_DROPS_STRANGERS} their message, and a sender's address can be forged",
    **dict.fromkeys(("api_server", "webhook", "msgraph_webhook"), "it has no users to tell apart"),
    "relay": "it decides by itself whom to admit",
}


def why_unreachable(platform: str) -> str | None:
    """Why a stranger's message cannot reach a door while Hermes admits only owners, if so."""
    return _UNREACHABLE.get(platform)


def register(
    ctx: Any, calling_profile: Callable[[], Profile], on_guard: Callable[[Profile], None]
) -> None:
    """`on_guard` is called once for a profile, when a gateway first finds its guard on."""
    doors = _Doors(ctx, calling_profile, on_guard)
    ctx.register_hook("pre_gateway_dispatch", doors.message_arrives)
    if doors.is_per_profile:
        try:
            for platform in DOORS:
                ctx.register_platform_handler(platform, doors.client_is_made)
        except Exception as error:  # An isolated plugin host refuses; the tools still work.
            log.warning("No door can be attached: %r", error)
    if hasattr(ctx, "on_unload"):
        ctx.on_unload(doors.closed.set)
    if host.may_become_gateway():
        threading.Thread(target=doors.await_gateway, name="delphi-start", daemon=True).start()


class _Doors:
    """What Hermes calls. The dispatcher and its libraries load only in a gateway."""

    def __init__(
        self, ctx: Any, calling_profile: Callable[[], Profile], on_guard: Callable[[Profile], None]
    ) -> None:
        # Newer Hermes loads a plugin once for each profile, and inside it. 0.19 loads it once.
        self.is_per_profile = hasattr(ctx, "register_platform_handler")
        self.closed = threading.Event()
        self._calling_profile, self._on_guard = calling_profile, on_guard
        self._loaded_in = copy_context()
        self._lock = forks.Lock()
        self._dispatcher: Dispatcher | None = None

    def await_gateway(self) -> None:
        while host.gateway() is None:
            if self.closed.wait(0.1):
                return
        try:
            self._started()
        except Exception as error:
            log.error("The doors cannot start, so only owners are answered: %r", error)

    def client_is_made(self, client: Any, adapter: Any) -> None:
        self._started().attach(self._loaded_in.copy().run(host.current_home), adapter, client)

    def message_arrives(self, event: Any = None, **_: object) -> dict[str, str] | None:
        """Hermes lets a message through if this raises, so it does not."""
        try:
            return self._started().screen(event)
        except Exception as error:
            return None if fallback.lets_event_in(event, error) else fallback.SKIP

    def _started(self) -> Dispatcher:
        if self._dispatcher is None:
            from .dispatcher import Dispatcher

            home = self._loaded_in.copy().run(host.current_home) if self.is_per_profile else None
            with self._lock:
                self._dispatcher = self._dispatcher or Dispatcher(
                    DOORS, self._calling_profile, self._on_guard, home, self.closed
                )
        return self._dispatcher
