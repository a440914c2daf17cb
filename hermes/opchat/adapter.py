"""The gateway platform through which Hermes answers the chat. It opens no port.

A guarded chat is answered by the lobby, and no message of it enters Hermes.

An unguarded one is answered by Hermes's agent. Hermes's usual path merges messages that arrive in
mid-turn, searches a reply for files to attach, and delivers notices and answers alike through
`send`. This adapter takes none of that path. It awaits the gateway's handler itself, so the only
text that can reach a thread is what that returns.

In a gateway that serves several profiles, an adapter belongs to the profile that enabled it. The
database, the policy, the check of the tools and every turn are that profile's.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ...chat.contract import ChatError
from ...chat.database import ChatDatabase
from ...chat.inbox import Inbox, Waiting
from ...policy.denials import Failure
from .. import host
from ..profiles import Profile
from ..settings import HermesSettings
from .config import database_path, objection
from .inbox_worker import InboxWorker
from .turn import PLATFORM

log = logging.getLogger(__name__)

# A slash command, and the words that restart the gateway, count only at the start of a message.
PREFIX = "Message from an anonymous chat client:\n"

api = host.platform_api()  # so only a running gateway imports this module


class OperatorChat(api.BasePlatformAdapter):  # type: ignore[misc, name-defined]
    # Otherwise Hermes streams the answer through `send`, and its handler returns nothing.
    SUPPORTS_MESSAGE_EDITING = False
    supports_async_delivery = False

    def __init__(
        self, config: Any, settings: HermesSettings, calling_profile: Callable[[], Profile]
    ) -> None:
        super().__init__(config, api.Platform(PLATFORM))
        self._settings, self._calling_profile = settings, calling_profile
        self._handler: Callable[[Any], Awaitable[str | None]]
        self._working: asyncio.Task[None] | None = None

    def set_message_handler(self, handler: Callable[[Any], Awaitable[str | None]]) -> None:
        super().set_message_handler(handler)
        self._handler = handler

    async def connect(self, **_: object) -> bool:
        self._profile, self._home = host.connecting_profile()
        try:
            database, profile = await asyncio.to_thread(self._open)
        except ChatError as error:
            log.error("The operator chat refuses to connect. %s", error)
            self._set_fatal_error("opchat_refused", error.message, retryable=True)
            return False
        self._working = asyncio.create_task(self._work(database, profile))
        self._mark_connected()
        return True

    def _open(self) -> tuple[ChatDatabase, Profile]:
        with host.in_profile(self._home):
            profile = self._calling_profile()
            if refusal := self._objection(profile.policies.current().guards(PLATFORM)):
                raise ChatError("config", refusal)
            database = ChatDatabase(database_path(self.config.extra, self._settings), create=True)
        Inbox(database).end_pauses()  # a restart is how an operator retries after a repair
        return database, profile

    def _objection(self, guarded: bool) -> str | None:
        with host.in_profile(self._home):
            try:
                self._settings.require_enabled()
            except Failure as failure:
                return failure.message
            return None if guarded else objection()

    async def _work(self, database: ChatDatabase, profile: Profile) -> None:
        with database:
            await InboxWorker(
                Inbox(database), profile, self._ask, self._objection, self._ready
            ).run()

    def _ready(self) -> bool:
        # While it starts or stops, the gateway puts messages off, which would waste a turn.
        runner = getattr(self, "gateway_runner", None)
        states = ("_startup_restore_in_progress", "_draining")
        return not any(getattr(runner, state, False) for state in states)

    async def _ask(self, message: Waiting) -> str | None:
        source = self.build_source(
            chat_id=message.thread, user_id=message.thread, role_authorized=True
        )
        if host.shares_profiles():
            source.profile = self._profile  # whatever a route says: these are the tools we checked
        # The inbox has sanitized the text, which breaks @file: and the other references.
        text = PREFIX + message.text
        event = api.MessageEvent(text=text, source=source, message_id=message.id)
        event.allow_gateway_control = False  # honoured by newer releases
        with host.in_profile(self._home):
            return await self._handler(event)

    async def disconnect(self) -> None:
        if working := self._working:
            self._working = None
            working.cancel()
            with suppress(asyncio.CancelledError):
                await working
        self._mark_disconnected()

    async def handle_message(self, event: Any) -> None:
        """Drops turns that Hermes starts by itself, which the daily cap would not count."""

    async def send(self, *_: object, **__: object) -> Any:
        """Drops notices, progress and errors. Hermes retries a send that reports failure."""
        return api.SendResult(success=True)

    async def get_chat_info(self, chat_id: str) -> dict[str, str]:
        return {"name": chat_id, "type": "dm"}

    @staticmethod
    def extract_media(content: str) -> tuple[list[Any], str]:
        """Finds nothing to attach. Hermes also asks from outside the usual path."""
        return [], content

    extract_images = extract_local_files = extract_media
