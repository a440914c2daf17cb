"""A policy with 10,000 members: how soon a change holds, and what the list costs a message."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from ..lobby.lobby import Lobby
from ..lobby.message import Message, Outcome
from ..lobby.model import Answer, Json, Usage
from ..policy.file import BLOCKED
from ..policy.file.callers import Caller
from ..tools.client import Delphi
from .figures import Row, Timings, Unmeasurable, figure
from .rig import Rig

MEMBERS, FEW = 10_000, 10
_FIRST = 10**17  # Discord's ids are the longest in common use.
_GAP = 0.005  # seconds between messages

_POLICY = """
gateway = { public = ["discord"], history_days = 0 }
audit.file = "audit.jsonl"

[roles.member]
turns_per_minute = 1_000_000
turns_per_day = 1_000_000
tokens_per_day = 1_000_000_000
pool_tokens_per_day = 1_000_000_000

[callers]
"discord:1" = "owner"
"""


class _Instant:
    """A model that answers at once, and a chat that takes the answer. The rest is real."""

    def ask(self, messages: Sequence[Json], tools: Sequence[Json], max_tokens: int) -> Answer:
        return Answer("Yes.", usage=Usage(10, 0, 1))

    def answer(self, text: str) -> None:
        pass

    say = refuse = answer

    def picture(self, png: bytes, caption: str) -> None:
        pass

    def typing(self) -> None:
        pass


class _Bot:
    def __init__(self, rig: Rig, members: int) -> None:
        home = Path(rig.home, f"members-{members}")
        home.mkdir()
        file = home / "policy.toml"
        entry = '"discord:{}" = {{ role = "member", until = 2999-01-01 }}\n'
        file.write_text(_POLICY + "".join(entry.format(_FIRST + n) for n in range(members)))
        self.environ = {**rig.environ, "HERMES_HOME": str(home), "DELPHI_POLICY": str(file)}
        self._delphi, self._instant = Delphi.from_env(self.environ), _Instant()
        self.policies = self._delphi.runtime.policies
        self.lobby = Lobby(self._delphi.runtime, self._delphi, self._instant)
        self.policies.current()

    async def ask(self, on_loop: Timings, whole: Timings) -> None:
        """One question, as a door hands it over."""
        message = Message("discord", str(_FIRST), "dm", "Will it rain?", True)
        await asyncio.sleep(_GAP)
        began = time.perf_counter()
        self.policies.current().reaches_hermes(message.caller, message.chat, direct=True)
        done = self.lobby.receive(message, self._instant)
        on_loop.seconds.append(time.perf_counter() - began)
        if await asyncio.wrap_future(done) is not Outcome.ANSWERED:
            raise Unmeasurable("A member was not answered.")
        whole.seconds.append(time.perf_counter() - began)

    def from_shell(self, *words: str) -> None:
        program = str(Path(sys.executable).with_name("hermes-gensyn"))
        done = subprocess.run([program, "policy", *words], env=self.environ, capture_output=True)  # nosec B603
        if done.returncode:
            raise Unmeasurable(f"policy {words[0]} failed: {done.stderr.decode()}")

    def close(self) -> None:
        self.lobby.close()
        self._delphi.close()


async def _steady(bots: Sequence[_Bot], count: int) -> list[Timings]:
    """The bots take turns, so that a busy moment costs both the same."""
    timings = [Timings() for _ in bots]
    for number in range(count + 5):
        for bot, whole in zip(bots, timings, strict=True):
            await bot.ask(Timings(), whole if number >= 5 else Timings())
    return timings


async def _ban(bot: _Bot, user: str, by_chat: bool, on_loop: Timings, whole: Timings) -> float:
    """Seconds from the command until a door sees the ban. A member asks all the while."""

    def command() -> None:
        if by_chat:
            bot.lobby.command(Caller("discord:1"), f"block {user}", direct=True)
        else:
            bot.from_shell("assign", user, BLOCKED)

    began, running = time.perf_counter(), asyncio.create_task(asyncio.to_thread(command))
    while bot.policies.current().person(user).role != BLOCKED:
        if time.perf_counter() - began > 60:
            await running
            raise Unmeasurable("The ban never held.")
        await bot.ask(on_loop, whole)
    took = time.perf_counter() - began
    await running
    return took


def members(rig: Rig) -> Iterator[Row]:
    with closing(_Bot(rig, FEW)) as small, closing(_Bot(rig, MEMBERS)) as large:
        few, many = asyncio.run(_steady([small, large], rig.count(500, 30)))
        times = many.median / few.median
        yield Row(
            f"A turn with an instant model, among {MEMBERS:,} members",
            f"{many}: {figure(times)} times that among {FEW}",
            "at most 1.1 times",
            times <= 1.1,
        )
        on_loop, whole = Timings(), Timings()
        users = (f"discord:{_FIRST + n}" for n in range(1, MEMBERS))
        for where, by_chat in (("the chat", True), ("a shell", False)):
            took = max(
                asyncio.run(_ban(large, next(users), by_chat, on_loop, whole))
                for _ in range(rig.count(5, 1))
            )
            measure = f"From a ban in {where} until it holds, at worst"
            yield Row(measure, f"{figure(took)} s", "under 5 s", took < 5)
        for what, timings in (("The event loop's time for a message", on_loop), ("A turn", whole)):
            worst = figure(1000 * max(timings.seconds))
            yield Row(f"{what} during those changes", f"{timings}; at worst {worst} ms")
