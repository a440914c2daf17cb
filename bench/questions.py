"""What a guest's question costs in tokens, through the real lobby on the default policy.

The model is a script that makes the one call which answers. Each of a turn's requests is counted
as the JSON of a Chat Completions body, at four bytes a token.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from ..demo import StandIn, World
from ..gate.settings import Settings
from ..lobby.lobby import Lobby
from ..lobby.message import Message
from ..lobby.model import Answer, Json, ToolCall
from ..tools.client import Delphi
from .figures import Row, Unmeasurable
from .rig import Rig
from .upstream import many_markets

MOST_TOKENS = 4_500
_SEARCH = "delphi_search_markets"
# Each fills a page of five rows.
QUESTIONS: dict[str, Json] = {
    "What are the odds on the presidential election?": {"query": "presidential election"},
    "What are the top markets?": {"sort": "volume"},
    "What moved most today?": {"sort": "change"},
    "What closes this week?": {"closes_within_hours": 168},
    "What just settled?": {"sort": "settled"},
}


class _Meter:
    """The model, and the chat."""

    def __init__(self) -> None:
        self.bytes, self.result = 0, Json()

    def ask(self, messages: Sequence[Json], tools: Sequence[Json], max_tokens: int) -> Answer:
        functions = [{"type": "function", "function": tool} for tool in tools]
        body = {"model": "scripted", "messages": messages, "tools": functions}
        self.bytes += len(json.dumps(body, ensure_ascii=False).encode())
        last = messages[-1]
        if last["role"] == "tool":
            self.result = json.loads(last["content"])
            return Answer("Here they are.")
        return Answer("", [ToolCall("call_1", _SEARCH, json.dumps(QUESTIONS[last["content"]]))])

    def answer(self, text: str) -> None:
        """Only the requests are counted."""

    say = refuse = answer

    def picture(self, png: bytes, caption: str) -> None:
        """No question asks for one."""

    def typing(self) -> None:
        """Nobody is watching."""


def _world(markets: int) -> World:
    world = many_markets(markets)
    for number, market in enumerate(list(world.markets.values())[-12:]):
        if number % 2:
            market.settle(0)
        else:
            market.closes = world.now + 3 * 86_400
    return world


def costs(environ: dict[str, str], home: Path, markets: int) -> Iterator[tuple[str, int, int]]:
    """Each question, its tokens, and how many markets its answer had. Each is another guest's."""
    policy = home / "questions.toml"
    # The requests upstream are not what is measured, so their quota is out of reach.
    policy.write_text(
        'gateway.public = ["telegram"]\nlimits.per_minute = 9000\n'
        "roles.guest = { per_minute = 100, pool_per_minute = 1000 }\n"
    )
    with StandIn(_world(markets), record=False) as upstream:
        settings = Settings({**environ, **upstream.environ(), "DELPHI_POLICY": str(policy)})
        meter = _Meter()
        with Delphi(settings) as delphi, closing(Lobby(delphi.runtime, delphi, meter)) as lobby:
            for user, question in enumerate(QUESTIONS, 1):
                meter.bytes, meter.result = 0, {}
                message = Message("telegram", str(user), str(user), question, direct=True)
                lobby.receive(message, meter).result()
                # A refusal would be short, and would flatter the figure.
                if not meter.result.get("markets"):
                    raise Unmeasurable(f"{question} found nothing: {meter.result.get('message')}")
                yield question, -(-meter.bytes // 4), len(meter.result["markets"])


def questions(rig: Rig) -> Iterator[Row]:
    for question, tokens, rows in costs(rig.environ, rig.home, rig.count(300, 60)):
        result = f"{tokens:,} tokens, for {rows} markets"
        yield Row(
            f'A guest asks "{question}"', result, f"at most {MOST_TOKENS:,}", tokens <= MOST_TOKENS
        )
