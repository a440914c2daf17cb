"""Tells the owner of trouble: one line in Hermes's error log, and one direct message."""

import asyncio
import logging
import time
from typing import Any

from ..gate.access import EffectivePolicy
from ..sandbox import forks
from . import host
from .identity import is_direct, named, sender_of

log = logging.getLogger(__name__)

AGAIN_AFTER = 3600.0
_NO_INBOX = ("webhook", "msgraph_webhook", "api_server", "opchat")


class Alerts:
    """Thread-safe. Never waits for the message to be sent."""

    def __init__(self) -> None:
        self._lock = forks.Lock()
        self._told: dict[str, float] = {}

    def tell(self, effective: EffectivePolicy, topic: str, text: str, again_after: float) -> None:
        now = time.monotonic()
        with self._lock:
            if now < self._told.get(topic, 0):
                return
            self._told[topic] = now + again_after
        log.error("%s", text)
        if gateway := host.gateway():
            sending = _send(gateway, effective, f"Delphi plugin. {text}")
            asyncio.run_coroutine_threadsafe(sending, gateway._gateway_loop)


async def _send(gateway: Any, effective: EffectivePolicy, text: str) -> None:
    try:
        for adapter, chat in await asyncio.to_thread(_inboxes, gateway, effective):
            if (await adapter.send(chat, text)).success:
                return
    except Exception as error:
        log.warning("Sending to the owner failed with %s", type(error).__name__)
    log.warning("No owner was reached. An owner must first send the bot a direct message.")


def _inboxes(gateway: Any, effective: EffectivePolicy) -> list[tuple[Any, str]]:
    """Direct chats that an owner has used, newest first. A home channel may be a group."""
    found = []
    for session in gateway.session_store.list_sessions():
        source = session.origin
        if not is_direct(source) or not effective.person(named(*sender_of(source))).is_owner:
            continue
        with host.profile_of(gateway, source):
            if host.home() == effective.home:
                found.append(
                    (sender_of(source)[0], gateway._adapter_for_source(source), source.chat_id)
                )
    # On most platforms a user's id is also the address of their direct chat.
    adapters = {platform.value: adapter for platform, adapter in gateway.adapters.items()}
    for rule in effective.policy.callers:
        platform, _, user = rule.partition(":")
        if user not in ("", "*") and effective.person(rule).is_owner:
            found.append((platform, adapters.get(platform), user))
    return [(adapter, chat) for name, adapter, chat in found if adapter and name not in _NO_INBOX]
