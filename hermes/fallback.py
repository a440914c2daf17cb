"""Who reaches Hermes when a door has failed: the owners of the last good policy, and nobody else.

This reads the record that `gate.access` keeps, and shares no code with it, since the fault may be
there or in a library that it needs.
"""

import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..gate.settings import Settings
from . import host
from .identity import is_direct, named, sender_of

log = logging.getLogger(__name__)

SKIP = {"action": "skip", "reason": "the Delphi plugin's door"}


def lets_in(homes: Iterable[Path], caller: str, chat: str, *, direct: bool) -> bool:
    """Whether each of these profiles would let the message reach Hermes. Never raises."""
    try:
        return all(_lets_in(home, caller, chat, direct) for home in homes)
    except Exception:
        return False


def lets_event_in(event: Any, fault: Exception) -> bool:
    """The same for a message in `pre_gateway_dispatch`."""
    log.error("A door failed with %s", type(fault).__name__)
    try:
        source = event.source
        homes = {host.current_home(), *host.homes_of(source)}
        caller, direct = named(*sender_of(source)), is_direct(source)
        chat = source.parent_chat_id or source.chat_id
    except Exception:
        return False
    return lets_in(homes, caller, str(chat), direct=direct)


def _lets_in(home: Path, caller: str, chat: str, direct: bool) -> bool:
    try:
        file = Settings({"HERMES_HOME": str(home)}).data_dir() / "guard.json"
        record = json.loads(file.read_bytes())
    except FileNotFoundError:
        return True  # No platform is guarded.
    platform, _, user = caller.partition(":")
    if platform not in record["platforms"]:
        return True
    is_listed = caller in record["others"] or caller in record["blocked"]
    is_owner = caller in record["owners"] or (f"{platform}:*" in record["owners"] and not is_listed)
    is_overheard = not direct and platform in record.get("public", ())
    if is_overheard and f"{platform}:{chat}" not in record["owner_chats"]:
        return False
    return is_owner and user != "?"
