"""The demo of a watch. The lobby and the watcher are real, and the market is moved by hand."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path

from ...demo import StandIn, address, samples
from ...gate.settings import Settings
from ...lobby.lobby import Lobby
from ...lobby.message import Delivery, Message, Recipient
from ...lobby.model import Answer, Json
from ...tools.client import Delphi
from ..tables.cells import facts, lines, note
from .demo_guards import Verdict

TITLE = "They ask to be told when a price passes a line, and are told once, after a restart."

_USER = "1001"
_COMMAND = "/delphi watch ferry above 60%"


class _Chat:
    """One person's direct chat, and a model that must not be asked."""

    def __init__(self) -> None:
        self.rows: list[tuple[str, object]] = []
        self.alerts: list[str] = []
        self.model_requests = 0

    def ask(self, messages: Sequence[Json], tools: Sequence[Json], max_tokens: int) -> Answer:
        self.model_requests += 1
        return Answer("")

    def send(self, to: Recipient, text: str, *, for_owner: bool = False) -> Future[Delivery]:
        self.alerts.append(text)
        self.say(text)
        done: Future[Delivery] = Future()
        done.set_result(Delivery.SENT)
        return done

    def say(self, text: str) -> None:
        self.rows.append(("bot", lines(*text.splitlines())))

    answer = refuse = say

    def picture(self, png: bytes, caption: str) -> None:
        self.say(caption)

    def typing(self) -> None:
        """A terminal has no sign for it."""

    def happens(self, what: str) -> None:
        self.rows.append(("", note(f"({what})")))


def show(environ: dict[str, str], upstream: StandIn) -> Verdict:
    """It adds a market of its own to the stand-in."""
    home = Path(environ["HERMES_HOME"], "watch")
    home.mkdir()
    (policy := home / "policy.toml").write_text('gateway.public = ["telegram"]\n')
    settings = Settings({**environ, "HERMES_HOME": str(home), "DELPHI_POLICY": str(policy)})
    market = upstream.world.add_market(f"{samples.LABEL}Will the ferry sail on Friday?")
    chat = _Chat()
    chat.rows.append(("guest", _COMMAND))
    with Delphi(settings) as delphi, closing(Lobby(delphi.runtime, delphi, chat, post=chat)) as bot:
        bot.receive(Message("telegram", _USER, _USER, _COMMAND, direct=True), chat).result()
        bot.watches.run_now()
        was_quiet = not chat.alerts
    chat.happens("the bot stops, a trader buys 200 Yes shares, and the bot starts again")
    market.buy(address("trader"), 0, 200)
    with Delphi(settings) as delphi, closing(Lobby(delphi.runtime, delphi, chat, post=chat)) as bot:
        bot.watches.run_now()
        bot.watches.run_now()
    chat.happens(f"read twice; alerts: {len(chat.alerts)}, model requests: {chat.model_requests}")
    is_told_once = ["above 60%" in text for text in chat.alerts] == [True]
    return was_quiet and is_told_once and not chat.model_requests, facts(*chat.rows)
