"""Finds the conversation that `/delphi trust` was typed in, and lifts its mark."""

from pathlib import Path
from typing import Any

from ...base.stored import StoreError
from ...lobby.message import Message
from ...policy.denials import Failure
from .. import host
from ..identity import command_source, sender_of
from .marks import FILE_NAME, TRUSTED, marks_of


def lift(home: Path, message: Message | None) -> bool:
    """`message` is None where Hermes ran the command. False if there is no conversation."""
    home = home.resolve()
    session = _in_gateway(home, message) if host.gateway() else host.terminal_session()
    if not session:
        return False
    try:
        marks_of(home).set(session, TRUSTED)
    except StoreError as error:
        raise Failure("config", f"Nothing was changed: {FILE_NAME} {error.problem}.") from None
    return True


def session_at(home: Path, source: Any) -> str | None:
    """The gateway's conversation that a message from this `SessionSource` belongs to."""
    return _session_of(home, *sender_of(source), *_place(source))


def _in_gateway(home: Path, message: Message | None) -> str | None:
    if message:
        return _session_of(home, message.platform, message.user, message.chat, message.thread)
    if source := command_source():
        return session_at(home, source)
    key = host.session().key
    return next((x.id for x in host.gateway_sessions() if x.key == key), None)


def _session_of(home: Path, platform: str, user: str, chat: str, thread: str) -> str | None:
    here = [
        each
        for each in host.gateway_sessions()
        if (sender_of(each.origin)[0], _place(each.origin)[0]) == (platform, chat)
        and home in host.homes_of(each.origin)
        # People share a thread's conversation. Elsewhere each has their own.
        and (sender_of(each.origin)[1] == user or not each.key.endswith(sender_of(each.origin)[1]))
    ]
    exact = [each for each in here if _place(each.origin)[1] == thread]
    # Slack's slash commands belong to no thread, so there it is the latest one in the chat.
    found = exact or (here if not thread else [])
    return found[0].id if found else None


def _place(source: Any) -> tuple[str, str]:
    """The chat and the thread, as a door names them."""
    return str(source.parent_chat_id or source.chat_id), str(source.thread_id or "")
