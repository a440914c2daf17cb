"""The sender's `chat` commands: the shell client."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING

from ...base.decoding import NotText, decode
from ...chat import lines
from ...chat.client_state import FOLDER_NAME, SHELL, tool_name
from ...chat.contract import (
    MAX_BODY,
    MAX_REPLY,
    URL_SETTING,
    ChatError,
    checked_client_id,
    refuse_secrets,
)
from ...gate.settings import Settings

if TYPE_CHECKING:
    from ...chat.client import ChatClient


_GLANCE_SECONDS = 3.0


def send(args: argparse.Namespace, settings: Settings) -> None:
    if args.text == ["-"]:  # a wrong setting must show before the text is typed, not after
        _sender(settings, args.wait, policy_keys(settings))
    text = message_text(args.text)
    _progress(lines.SENDING)
    keys = policy_keys(settings)
    refuse_secrets(text, keys)  # before the text reaches the disk
    _send(_sender(settings, args.wait, keys), text, checked_client_id(args.client_id))


def resend(args: argparse.Namespace, settings: Settings) -> None:
    client = _sender(settings, args.wait, policy_keys(settings))
    unsent = client.outbox.messages()
    if not unsent:
        print(lines.NOTHING_HELD)
    failures = []
    for message in unsent:
        if message.is_kept():
            print(lines.mine(message.text), lines.SENDING, sep="\n")
            try:
                _send(client, message.text, message.client_id)
            except ChatError as error:
                if error.code not in ("too_long", "too_large"):
                    raise  # the rest wait, so that they keep their order
                failures.append(error)
    if failures:
        raise failures[0]


def _sender(settings: Settings, patience: float | None, keys: tuple[str, ...]) -> ChatClient:
    return _client(settings, patience, keys, on_wait=lambda *wait: _progress(lines.held(*wait)))


def _progress(line: str) -> None:
    """A reader who has left, as `head` does, must not stop a message on its way."""
    with suppress(OSError):
        print(line)


def _send(client: ChatClient, text: str, client_id: str | None) -> None:
    def go_on() -> None:
        if message.path and not message.is_kept():
            raise ChatError("cancelled", "The message was cancelled.")

    with client.outbox.sending(text, client_id) as message:
        try:
            receipt = client.send(text, message.client_id, while_held=go_on)
        except ChatError as error:
            if error.code == "bad_request":  # blank, or not Unicode: no retry can help
                message.drop()
            raise lines.Kept(error) if message.is_kept() else error from None
        except KeyboardInterrupt:
            if message.is_kept():
                _progress(lines.KEPT)
            raise
    print(lines.sent(receipt))


def cancel(args: argparse.Namespace, settings: Settings) -> None:
    unsent = _client(settings).outbox.messages()
    for message in unsent:
        print(lines.cancelled(message.text))
        message.drop()
    if not unsent:
        print(lines.NOTHING_HELD)


def poll(args: argparse.Namespace, settings: Settings) -> None:
    replies, awaiting = _print_replies(_client(settings))
    if awaiting or not replies:
        print(lines.WAITING if awaiting else lines.NOTHING_NEW)


def watch(args: argparse.Namespace, settings: Settings) -> None:
    client, last = _client(settings).with_own_cursor(), ""
    while True:
        try:
            replies, awaiting = _print_replies(client)
            state = lines.WAITING if awaiting else ""
        except ChatError as error:
            if error.code in ("config", "bad_token"):
                raise
            replies, state = 0, lines.failed(error)
        if state and (replies or state != last):
            print(state)
        last = state
        time.sleep(args.every)


def _print_replies(client: ChatClient) -> tuple[int, bool]:
    count = 0
    while True:
        with client.reading() as reading:
            for message in reading.page.messages:
                if message.role == "hermes":
                    print(lines.reply(message.text))
                    count += 1
        if not reading.page.more:
            return count, reading.page.awaiting


def history(args: argparse.Namespace, settings: Settings) -> None:
    client, last = _client(settings, name=_name(args)), None
    try:
        # What the operator reads here of a tool's thread stays unread for its model.
        for last in client.history(mark_read=not args.caller):
            print((lines.reply if last.role == "hermes" else lines.mine)(last.text))
        if last is None:
            print(lines.PRUNED if client.has_read() else lines.NO_THREAD)
        elif last.role == "user":
            print(lines.WAITING)
    finally:
        for message in client.outbox.messages():
            print(lines.unsent(message.text))


def reset(args: argparse.Namespace, settings: Settings) -> None:
    client = _client(settings, 0, name=_name(args), timeout=_GLANCE_SECONDS)
    if not (args.yes or args.caller):
        if not sys.stdin.isatty():
            # A script cannot answer, but this is its last chance to see what it has not read.
            with redirect_stdout(sys.stderr):
                for doubt in _doubts(client):
                    print(doubt)
        elif not _agrees(client):
            print(lines.STAYING)
            return
    client.reset()
    print(lines.FRESH)
    if count := len(client.outbox.messages()):
        print(f"Unsent messages: {count}. {lines.KEPT}", file=sys.stderr)


def _doubts(client: ChatClient) -> list[str]:
    """Prints the unread replies, and says what else a reset may leave behind on the server."""
    try:
        if _print_replies(client)[1]:
            return ["A reply is pending, and you would never see it."]
    except ChatError as error:
        if error.code != "bad_token":
            return ["The server cannot say whether a reply is pending."]
    return []


def _agrees(client: ChatClient) -> bool:
    doubts = _doubts(client)
    if count := len(client.outbox.messages()):
        doubts.append(f"Messages that are held or unsent: {count}. They would be kept, unsent.")
    if not doubts:
        return True
    print(*doubts, "Start a fresh thread? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _name(args: argparse.Namespace) -> str:
    from ...policy.file.callers import canonical

    return tool_name(canonical(args.caller)) if args.caller else SHELL


def _print_pause(cause: ChatError, seconds: float) -> None:
    print(lines.pausing(cause, seconds))


def _client(
    settings: Settings,
    patience: float | None = None,
    keys: tuple[str, ...] = (),
    *,
    name: str = SHELL,
    timeout: float | None = None,
    on_wait: Callable[[ChatError, float], None] = _print_pause,
) -> ChatClient:
    from ...chat.client import PATIENCE_SECONDS, ChatClient
    from ...chat.request import TIMEOUT_SECONDS

    return ChatClient(
        settings.get(URL_SETTING) or "",
        settings.data_dir() / FOLDER_NAME,
        name=name,
        keys=keys,
        environ=settings.environ,
        timeout=timeout or TIMEOUT_SECONDS,
        patience=PATIENCE_SECONDS if patience is None else patience,
        on_wait=on_wait,
    )


# The text of a `chat send` or a `chat reply`, and the keys that it must not hold.


def policy_keys(settings: Settings) -> tuple[str, ...]:
    from ...policy.decide import key_variables
    from ...policy.file import PolicyError, PolicySource

    try:
        variables = key_variables(PolicySource(*settings.policy_path()).current())
    except PolicyError as error:
        raise ChatError(
            "config", f"Cannot tell which keys to keep out of the text. {error}"
        ) from None
    return tuple((settings.get(name) or "").strip() for name in variables)


def message_text(words: list[str]) -> str:
    if words != ["-"]:
        return " ".join(words)
    limit = max(MAX_BODY, 4 * MAX_REPLY)
    data = sys.stdin.buffer.read(limit + 1)
    if len(data) > limit:
        raise ChatError("too_long", "Standard input is far over the limit. Shorten it.")
    try:
        return decode(data).replace("\r\n", "\n").rstrip("\n")
    except NotText as error:
        raise ChatError("bad_request", f"Standard input, {error}.") from None
