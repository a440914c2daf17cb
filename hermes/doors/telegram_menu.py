"""Telegram's menus of commands: the lobby's for everyone, and Hermes's in each owner's own chat.

Hermes writes its menu, which may name the owner's skills, for everyone some time after it connects,
and for a forum when an owner first writes there. It tells nobody. So each menu is read back, at
first every second and then ever less often, and replaced when it is not ours.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

from telegram import (
    BotCommand,
    BotCommandScopeAllGroupChats,
    BotCommandScopeAllPrivateChats,
    BotCommandScopeChat,
    BotCommandScopeDefault,
)
from telegram.error import BadRequest

from ...gate.access import EffectivePolicy

log = logging.getLogger(__name__)

COMMANDS = {
    "delphi": "Delphi's odds, your role and your quota",
    "help": "What I can do",
    "start": "Say hello",
    "new": "Start a new conversation",
    "stop": "Stop the answer that is being written",
}
SOONEST, SLOWER, LATEST = 1.0, 1.3, 300.0  # seconds between looks at one menu, and their growth
MOST_FORUMS = 100
MOST_COMMANDS = 100  # Telegram's limit

_OURS = tuple(BotCommand(*entry) for entry in COMMANDS.items())
_EVERYONE = 0  # in place of a forum's id
_SCOPES = BotCommandScopeDefault(), BotCommandScopeAllPrivateChats(), BotCommandScopeAllGroupChats()


class Menus:
    """Use it on the event loop only."""

    def __init__(self) -> None:
        self._looks: dict[int, tuple[float, float]] = {}  # the next one, and the wait after that
        self._forums: dict[int, bool] = {}  # whether Hermes has had a message from each
        self._full: tuple[BotCommand, ...] = ()  # Hermes's menu, as it was last found
        self._given: dict[int, tuple[BotCommand, ...]] = {}  # to each owner
        self._wanted: tuple[bool, frozenset[int]] | None = None
        self._looking: asyncio.Task[None] | None = None

    def connected(self) -> None:
        self._wanted = None
        self._forums.clear()

    def used_in_forum(self, forum: int, *, by_hermes: bool) -> None:
        is_news = forum not in self._forums or (by_hermes and not self._forums[forum])
        if is_news and (by_hermes or len(self._forums) < MOST_FORUMS):
            self._forums[forum] = by_hermes
            self._looks[forum] = time.monotonic(), SOONEST if by_hermes else LATEST

    def follow(self, bot: Any, effective: EffectivePolicy) -> None:
        """Looks at one menu at most, so that many forums cannot cause many requests at once."""
        rules = (rule.partition(":") for rule in effective.policy.owners)
        users = {user for platform, _, user in rules if platform == "telegram" and user.isdecimal()}
        owners = frozenset(int(x) for x in users if effective.person(f"telegram:{x}").is_owner)
        wanted, now = (effective.guards("telegram"), owners), time.monotonic()
        if wanted != self._wanted:
            self._wanted, self._looks[_EVERYONE] = wanted, (0, SOONEST)
        if not self._looks or (self._looking and not self._looking.done()):
            return
        chat = min(self._looks, key=self._looks.__getitem__)
        if self._looks[chat][0] <= now:
            wait = self._looks.pop(chat)[1]
            if wanted[0] and (chat == _EVERYONE or wait < LATEST):
                self._looks[chat] = now + wait, min(wait * SLOWER, LATEST)
            self._looking = asyncio.create_task(self._look(bot, chat, *wanted))

    async def _look(self, bot: Any, chat: int, guarded: bool, owners: frozenset[int]) -> None:
        try:
            if chat != _EVERYONE:
                if guarded:
                    await self._replace(bot, BotCommandScopeChat(chat))
            elif guarded:
                await self._for_everyone(bot, owners)
            else:
                await self._give_back(bot, owners)
        except Exception as error:
            log.warning("Setting Telegram's menu failed with %s", type(error).__name__)

    async def _replace(self, bot: Any, scope: Any) -> None:
        found = tuple(await bot.get_my_commands(scope=scope))
        if found != _OURS:
            self._full = found or self._full
            await bot.set_my_commands(_OURS, scope=scope)

    async def _for_everyone(self, bot: Any, owners: frozenset[int]) -> None:
        for scope in _SCOPES:
            await self._replace(bot, scope)
        for former in self._given.keys() - owners:
            await bot.delete_my_commands(scope=BotCommandScopeChat(former))
            del self._given[former]
        menu = (_OURS[0], *(x for x in self._full if x.command != "delphi"))[:MOST_COMMANDS]
        for owner in owners:
            if self._full and self._given.get(owner) != menu:
                with suppress(BadRequest):  # They have not yet written to the bot.
                    await bot.set_my_commands(menu, scope=BotCommandScopeChat(owner))
                    self._given[owner] = menu

    async def _give_back(self, bot: Any, owners: frozenset[int]) -> None:
        """Undoes all this, in case the platform was guarded before, in an earlier run too."""
        for scope in _SCOPES if self._full else ():
            await bot.set_my_commands(self._full, scope=scope)
        for owner in owners | self._given.keys():
            with suppress(BadRequest):
                if _OURS[0] in await bot.get_my_commands(scope=BotCommandScopeChat(owner)):
                    await bot.delete_my_commands(scope=BotCommandScopeChat(owner))
        self._full, self._given = (), {}
