"""Random calls whose right answers are known from the stand-in's world, not from the product."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..demo import World, samples, wad
from .rig import Call
from .upstream import BIG_WALLET

_OPEN = (samples.FED_CUT, samples.FED_RANGE, samples.BITCOIN, samples.MARATHON, samples.LEGACY)


@dataclass(frozen=True)
class KnownCall:
    call: Call
    read: Callable[[dict[str, Any]], object]
    expected: object

    def holds(self, result: dict[str, Any]) -> bool:
        return self.read(result) == self.expected


class Oracle:
    """Amounts and pages vary, so that one caller's answer handed to another would show."""

    def __init__(self, world: World, dice: random.Random) -> None:
        self._world, self._dice = world, dice

    def any(self) -> KnownCall:
        kinds = (self.quote, self.quote, self.market, self.positions, self.trades, self.edge)
        return self._dice.choice(kinds)()

    def quote(self) -> KnownCall:
        market = self._world.markets[self._dice.choice(_OPEN)]
        side, outcome = self._dice.choice(("buy", "sell")), self._dice.randrange(2)
        shares = f"{self._dice.randrange(1, 200)}.{self._dice.randrange(10**6):06}"
        trade = market.curve.buy if side == "buy" else market.curve.sell
        arguments = {"market_id": market.id, "outcome_idx": outcome, "shares": shares}
        return KnownCall(
            (f"delphi_quote_{side}", arguments),
            lambda result: (result["market_address"], int(result["amount_raw"])),
            (market.id, trade(outcome, wad(shares)).tokens),
        )

    def market(self) -> KnownCall:
        market = self._world.markets[self._dice.choice(_OPEN)]
        return KnownCall(
            ("delphi_get_market", {"market_id": market.id}),
            lambda result: (result["market"]["id"], result["market"]["question"]["text"]),
            (market.id, market.question),
        )

    def positions(self) -> KnownCall:
        rows = [row for market in self._world.on("testnet") for row in market.positions(BIG_WALLET)]
        skip = self._dice.randrange(len(rows))
        return KnownCall(
            ("delphi_get_positions", {"wallet": BIG_WALLET, "skip": skip, "limit": 5}),
            lambda result: [(row["id"], row["shares"]) for row in result["positions"]],
            [(row["id"], row["shares"]) for row in rows[skip : skip + 5]],
        )

    def trades(self) -> KnownCall:
        market = self._world.markets[self._dice.choice(_OPEN)]
        buys = sorted(market.events["gatewayBuys"], key=lambda buy: -int(buy["timestamp_"]))
        first = self._dice.randrange(1, 10)
        return KnownCall(
            (
                "delphi_query_subgraph",
                {"mode": "trades", "market_address": market.id, "first": first},
            ),
            lambda result: [(buy["id"], buy["tokens_in"]) for buy in result["buys"]],
            [(buy["id"], buy["tokensIn"]) for buy in buys[:first]],
        )

    def edge(self) -> KnownCall:
        market = self._world.markets[self._dice.choice(_OPEN)]
        outcome, belief = self._dice.randrange(2), f"0.{self._dice.randrange(10**6):06}"
        arguments = {"market_id": market.id, "outcome_idx": outcome, "your_probability": belief}
        return KnownCall(
            ("delphi_compute_edge", arguments),
            lambda result: wad(result["edge"]),
            wad(belief) - market.curve.probability(outcome),
        )
