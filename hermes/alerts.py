"""Tells the owner of trouble: one line in Hermes's error log, and one direct message."""

import asyncio
import logging
from typing import Any

from ..gate.access import EffectivePolicy
from . import host
from .identity import is_direct, named, sender_of

log = logging.getLogger(__name__)

RETRIES = (2, 10, 60)  # seconds; as the gateway starts, the owner's platform may connect last
_NO_INBOX = ("webhook", "msgraph_webhook", "api_server", "opchat")


def tell_owner(effective: EffectivePolicy, text: str) -> None:
    """Never waits for the message to be sent."""
    log.error("%s", text)
    if loop := host.gateway_loop():
        asyncio.run_coroutine_threadsafe(_send(effective, f"Delphi plugin. {text}"), loop)


async def _send(effective: EffectivePolicy, text: str) -> None:
    for pause in (0, *RETRIES):
        await asyncio.sleep(pause)
        try:
            for adapter, chat in await asyncio.to_thread(_inboxes, effective):
                with host.in_profile(effective.home):
                    if (await adapter.send(chat, text)).success:
                        return
        except Exception as error:
            log.warning("Sending to the owner failed with %s", type(error).__name__)
        if not pause:
            log.warning("No owner was reached. An owner must first send the bot a direct message.")


def _inboxes(effective: EffectivePolicy) -> list[tuple[Any, str]]:
    """Direct chats that an owner has used, newest first. A home channel may be a group."""
    home, found = effective.home.resolve(), []
    for source in host.session_origins():
        is_owners = is_direct(source) and effective.person(named(*sender_of(source))).is_owner
        if is_owners and home in host.homes_of(source):
            found.append((sender_of(source)[0], host.adapter_of(source), source.chat_id))
    # On most platforms a user's id is also the address of their direct chat.
    adapters = {x.platform.value: x for theirs, x in host.adapters() if theirs == home}
    for rule in effective.policy.callers:
        platform, _, user = rule.partition(":")
        if user not in ("", "*") and effective.person(rule).is_owner:
            found.append((platform, adapters.get(platform), user))
    return [(adapter, chat) for name, adapter, chat in found if adapter and name not in _NO_INBOX]
