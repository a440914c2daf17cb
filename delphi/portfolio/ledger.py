"""What one wallet paid and received for each outcome, from the subgraphs.

A subgraph can lag, and knows nothing of shares that were transferred. So an account is only
believed if its shares add up to what the chain says that the wallet holds.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from ...gate.call import Call
from ...gate.explain import malformed
from ...policy.denials import Failure
from ...policy.grants import Scope
from ...policy.networks import Subgraph
from ...policy.reads import MOST_EVENTS, WALLET_EVENTS, Query
from .. import upstream
from ..api.market_rows import address_of, uint_of
from ..cache.copies import stop_for
from ..values import MAX_OUTCOMES
from .valuation import Holding

PAGE = MOST_EVENTS
MAX_PAGES = 3
_SECONDS = 5.0  # for each reply: a slow subgraph must not cost the values

NoProfit = Literal[
    "no_history_scope",
    "no_subgraph",
    "no_quota",
    "history_unavailable",
    "history_too_long",
    "history_differs",
]
Key = tuple[str, int]  # a market and an outcome
_Events = dict[str, dict[object, dict[str, Any]]]  # by collection, then by id


@dataclass
class Account:
    """In raw units. Fees are in the cost, and already taken off the proceeds."""

    cost: int = 0
    proceeds: int = 0
    shares: int = 0


class Liquidation(NamedTuple):
    """Of several outcomes at once. Its event has one sum for them all."""

    holdings: list[Holding]
    tokens: int


def _amount(value: object, below: int = 2**128) -> int:
    amount = uint_of(value)
    if amount is None or amount >= below:
        raise ValueError("not an amount")
    return amount


def _amounts(text: object, below: int = 2**128) -> list[int]:
    return [_amount(part.strip(), below) for part in str(text).strip("[]").split(",")]


class Ledger:
    """Reads every subgraph of the network, as far as the call can while it `keep`s requests."""

    def __init__(self, call: Call, wallet: str, keep: int) -> None:
        self.accounts: dict[Key, Account] = {}
        self.unplaced: defaultdict[str, list[Account]] = defaultdict(list)  # see `_redeem`
        self.undivided: defaultdict[str, list[Liquidation]] = defaultdict(list)  # see `divide`
        self._spoilt: set[str] = set()  # markets with a row that could not be read
        self._scoped = call.may(Scope.HISTORY)
        self._gaps: dict[Subgraph | None, NoProfit] = {}
        if any(deployment.subgraph is None for deployment in call.network.deployments):
            self._gaps[None] = "no_subgraph"
        for subgraph in call.network.subgraphs if self._scoped else ():
            try:
                events = _read(call, subgraph, wallet, keep)
            except Failure as failure:
                events = "history_unavailable" if stop_for(failure) != "quota" else "no_quota"
            if isinstance(events, str):
                self._gaps[subgraph] = events
            else:
                self._book(events)

    @property
    def gap(self) -> NoProfit | None:
        """Why the wallet may have traded in markets that are not among the accounts."""
        return next(reversed(self._gaps.values()), None) if self._scoped else "no_history_scope"

    def gap_in(self, subgraph: Subgraph | None) -> NoProfit | None:
        if not self._scoped:
            return "no_history_scope"
        return self._gaps.get(subgraph) if subgraph else "no_subgraph"

    def account(self, key: Key, shares: int) -> Account | None:
        """None unless its trades come to exactly these shares."""
        account = self.accounts.get(key)
        doubtful = any(key[0] in each for each in (self._spoilt, self.unplaced, self.undivided))
        return account if account and account.shares == shares and not doubtful else None

    def settle(self, market: str, winner: int) -> None:
        for redemption in self.unplaced.pop(market, ()):
            self._pay((market, winner), redemption.proceeds, redemption.shares)

    def divide(self, market: str, worth: Callable[[Sequence[Holding]], int]) -> None:
        """Gives each outcome its part of a joint liquidation. `worth` is the contract's formula.

        The contract rounds once, so each outcome gets what it adds to the joint figure.
        """
        for holdings, tokens in self.undivided.get(market, ()):
            sums = [worth(holdings[:count]) for count in range(len(holdings) + 1)]
            if abs(sums[-1] - tokens) > len(holdings):  # more than rounding can explain
                self._spoilt.add(market)
            for holding, (before, after) in zip(
                holdings, pairwise([*sums[:-1], tokens]), strict=True
            ):
                self._pay((market, holding.outcome), after - before, 0)
        self.undivided.pop(market, None)

    def _book(self, events: _Events) -> None:
        # Trades come first, as they do in a market's life.
        for collection in WALLET_EVENTS:
            for raw in events[collection].values():
                market = raw["marketProxy"].lower()
                try:
                    self._book_one(collection, market, raw)
                except ValueError:
                    self._spoilt.add(market)
                    self.accounts.setdefault((market, 0), Account())  # so that it is counted

    def _book_one(self, collection: str, market: str, raw: Mapping[str, Any]) -> None:
        if collection == "gatewayRedemptions":
            self._redeem(market, _amount(raw.get("tokensOut")), _amount(raw.get("sharesIn")))
            return
        if collection == "gatewayLiquidations":
            self._liquidate(market, raw)
            return
        key = market, _amount(raw.get("outcomeIdx"), MAX_OUTCOMES)
        if collection == "gatewaySells":
            self._pay(key, _amount(raw.get("tokensOut")), _amount(raw.get("sharesIn")))
        else:
            account = self.accounts.setdefault(key, Account())
            account.cost += _amount(raw.get("tokensIn"))
            account.shares += _amount(raw.get("sharesOut"))

    def _redeem(self, market: str, tokens: int, shares: int) -> None:
        """The event names no outcome, but takes all its shares. A tie waits for `settle`."""
        keys = ((market, outcome) for outcome in range(MAX_OUTCOMES))
        fitting = [k for k in keys if k in self.accounts and self.accounts[k].shares == shares]
        if len(fitting) == 1:
            self._pay(fitting[0], tokens, shares)
        else:
            self.unplaced[market].append(Account(proceeds=tokens, shares=shares))

    def _liquidate(self, market: str, raw: Mapping[str, Any]) -> None:
        outcomes = _amounts(raw.get("outcomeIndices"), MAX_OUTCOMES)
        amounts, tokens = _amounts(raw.get("sharesIn")), _amount(raw.get("totalTokensOut"))
        holdings = [Holding(*each) for each in zip(outcomes, amounts, strict=True)]
        if len(set(outcomes)) < len(outcomes):
            raise ValueError("an outcome is named twice")
        joint = len(holdings) > 1
        for outcome, shares in holdings:
            self._pay((market, outcome), 0 if joint else tokens, shares)
        if joint:
            self.undivided[market].append(Liquidation(holdings, tokens))

    def _pay(self, key: Key, tokens: int, shares: int) -> None:
        account = self.accounts.setdefault(key, Account())
        account.proceeds += tokens
        account.shares -= shares


def _read(call: Call, subgraph: Subgraph, wallet: str, keep: int) -> _Events | NoProfit:
    """All of the wallet's events or none: a part would give a false cost."""
    events: _Events = {collection: {} for collection in WALLET_EVENTS}
    for page in range(MAX_PAGES):
        if not call.afford(1 + keep):
            return "no_quota"
        if call.seconds_left < 2 * _SECONDS:
            return "history_unavailable"
        data = upstream.graph(
            call, subgraph, Query.WALLET, _SECONDS, wallet=wallet, first=PAGE, skip=page * PAGE
        )
        lists = {name: upstream.rows(data.get(name), PAGE) for name in WALLET_EVENTS}
        for collection, rows in lists.items():
            who = WALLET_EVENTS[collection].split()[0]
            for raw in rows:
                if not isinstance(raw, dict) or address_of(raw.get(who)) != wallet:
                    raise malformed()
                if not address_of(raw.get("marketProxy")) or not isinstance(raw.get("id"), str):
                    raise malformed()
                # By id, since a trade between two pages makes a row come twice.
                events[collection][raw["id"]] = raw
        if all(len(rows) < PAGE for rows in lists.values()):
            return events
    return "history_too_long"
