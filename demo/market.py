"""One market. Its API row, its chain state and its events all come from the same trades."""

import hashlib
import itertools
import json
import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fractions import Fraction
from typing import Any, NamedTuple, Self

from ..policy.networks import Deployment, Network
from .abi import Revert
from .pricing import DECIMALS, WAD, Curve, Parimutuel

DAY = 86_400
STATUSES = ("open", "awaiting_settlement", "settled", "expired", "failed")
_GENESIS = 1_735_689_600
_LOG_ORDER = itertools.count()

Whole = int | str
Row = dict[str, Any]


def wad(whole: Whole) -> int:
    """A decimal such as "2.5", scaled by 1e18."""
    return int(Fraction(whole) * WAD)


def digest(*parts: object) -> str:
    return "0x" + hashlib.sha256(ascii(parts).encode()).hexdigest()


def address(*parts: object) -> str:
    """A made-up address that depends only on `parts`."""
    return digest(*parts)[:42]


class Blocks:
    """The chain's blocks. New ones appear only as trades need them, so a quiet chain stands still.

    `seconds` is the time between two blocks.
    """

    def __init__(self, now: int, seconds: Whole = 2) -> None:
        self._paces = [(_GENESIS, 0, Fraction(seconds))]  # each from a time and a block on
        self._latest = now
        self._head = self.at(now)
        self._shown = -1

    def change_pace(self, moment: int, seconds: Whole) -> None:
        """Blocks take this long from `moment` on. Call it before any trade."""
        block = self.at(moment)
        self._paces.append((self.time_of(block), block, Fraction(seconds)))
        self._head = self.at(self._latest)

    def at(self, moment: int) -> int:
        start, first, pace = max((p for p in self._paces if p[0] <= moment), default=self._paces[0])
        return first + (moment - start) // pace

    def time_of(self, block: int) -> int:
        start, first, pace = max((p for p in self._paces if p[1] <= block), default=self._paces[0])
        return start + math.ceil((block - first) * pace)

    def head(self) -> int:
        self._shown = self._head
        return self._head

    def include(self, moment: int) -> int:
        """The block of a trade. A new trade never joins a block that a client has been shown."""
        if moment < self._latest:
            return self.at(moment)
        self._latest, self._head = moment, max(self.at(moment), self._head, self._shown + 1)
        return self._head


class Log(NamedTuple):
    """A trade as its gateway emits it."""

    block: int
    order: int  # among all logs
    buy: bool
    indexed: tuple[int, int, int]  # the market, the trader and the outcome
    data: tuple[int, ...]


@dataclass(eq=False)
class Market:
    """Made by `World.add_market`. Trades take whole shares; everything else is in raw units."""

    id: str
    network: Network
    deployment: Deployment
    question: str
    outcomes: Sequence[str]
    curve: Curve
    category: str
    created: int
    closes: int
    blocks: Blocks
    listed: bool = True  # False: on the chain, but unknown to the API
    metadata: Row = field(default_factory=dict)  # laid over the row's metadata
    fields: Row = field(default_factory=dict)  # laid over the row
    status: str = "open"
    winner: int | None = None
    fees: int = 0
    refund: int = 0
    balances: dict[tuple[str, int], int] = field(default_factory=dict)
    paid_out: dict[tuple[str, int], tuple[int, int]] = field(default_factory=dict)
    events: dict[str, list[Row]] = field(default_factory=dict)
    logs: list[Log] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.creator_shares = self.curve.supplies[0]
        self.pool = self.initial_pool = self.curve.funding()
        self.settles = self.closes + DAY
        self._clock = self.created
        self._logs = 0
        self._settled_at: int | None = None

    @property
    def app_id(self) -> str:
        return str(uuid.UUID(digest("app", self.id)[2:34], version=4))

    @property
    def url(self) -> str:
        return f"https://{self.network.app_host}/market/{self.app_id}"

    def balance(self, holder: str, outcome: int) -> int:
        if holder == self.id:
            # The market itself holds the creator's shares, and those handed in.
            handed_in = (shares for (_, i), (shares, _) in self.paid_out.items() if i == outcome)
            return self.creator_shares + sum(handed_in)
        return self.balances.get((holder, outcome), 0)

    def probability(self, outcome: int) -> int:
        """Once settled, an LMSR market answers 1 and 0. Any other keeps its closing odds."""
        closing = self.curve.probability(outcome)
        if self.winner is None or isinstance(self.curve, Parimutuel):
            return closing
        return WAD if outcome == self.winner else 0

    def price(self, outcome: int) -> int:
        if isinstance(self.curve, Parimutuel):
            return self.curve.price(outcome)
        return int(self.probability(outcome) * 10**DECIMALS // WAD)

    def buy(self, wallet: str, outcome: int, shares: Whole, at: int | None = None) -> int:
        """Buy, and return the tokens paid. Without `at`, an hour after the last event."""
        raw = wad(shares)
        fill = self.curve.buy(outcome, raw)
        self._book(wallet, outcome, raw, fill.pool, fill.tokens - fill.pool)
        trade = {"outcomeIdx": outcome, "tokensIn": fill.tokens, "sharesOut": raw}
        row = self.emit("gatewayBuys", at, buyer=wallet.lower(), **trade)
        self._log(row, wallet, (fill.tokens, raw, *fill.extra))
        return fill.tokens

    def sell(self, wallet: str, outcome: int, shares: Whole, at: int | None = None) -> int:
        raw = wad(shares)
        if raw > self.balance(wallet.lower(), outcome):
            raise ValueError("the wallet does not hold that many shares")
        fill = self.curve.sell(outcome, raw)
        self._book(wallet, outcome, -raw, -fill.pool, fill.pool - fill.tokens)
        trade = {"outcomeIdx": outcome, "sharesIn": raw, "tokensOut": fill.tokens}
        row = self.emit("gatewaySells", at, seller=wallet.lower(), **trade)
        self._log(row, wallet, (raw, fill.tokens, *fill.extra))
        return fill.tokens

    def close(self, status: str = "awaiting_settlement") -> Self:
        """End trading without a winner: `awaiting_settlement`, `expired` or `failed`."""
        if status not in ("awaiting_settlement", "expired", "failed"):
            raise ValueError(f"cannot close a market as {status}")
        self._end(status)
        if status == "failed":
            self.emit("gatewayMarketFaileds")
        return self

    def settle(self, winner: int) -> Self:
        supply = self.curve.supply(winner)
        self._end("settled")
        if isinstance(self.curve, Parimutuel):
            reward = self.pool * self.creator_shares // supply
        else:
            reward = self.pool - supply * 10**DECIMALS // WAD
        self.emit(
            "gatewayWinnerSubmitteds" if self.legacy else "gatewayMarketSettleds",
            winningOutcomeIdx=winner,
            marketCreatorReward=reward,
            refund=self.refund,
            marketCreatorTradingFeesCut=self.fees // 2,
        )
        self.winner, self._settled_at = winner, self._clock
        self.pool, self.fees, self.refund = self.pool - reward, 0, 0
        return self

    def redemption(self, holder: str) -> tuple[int, int]:
        """The shares that `holder` would hand in, and the tokens paid for them."""
        if self.winner is None:
            raise ValueError("the market is not settled")
        shares = self.balances[holder, self.winner]
        if isinstance(self.curve, Parimutuel):
            outstanding = self.curve.supply(self.winner) - self.balance(self.id, self.winner)
            return shares, self.pool * shares // outstanding
        return shares, shares * 10**DECIMALS // WAD

    def redeem(self, wallet: str) -> int:
        wallet = wallet.lower()
        shares, tokens = self.redemption(wallet)
        self.emit("gatewayRedemptions", redeemer=wallet, sharesIn=shares, tokensOut=tokens)
        return self._hand_in(wallet, self.winner or 0, tokens)

    def liquidate(self, wallet: str, payouts: Mapping[int, int]) -> int:
        """Hand in the shares of each of these outcomes, for that many raw tokens."""
        self.emit(
            "gatewayLiquidations",
            liquidator=wallet,
            outcomeIndices=",".join(map(str, payouts)),
            sharesIn=",".join(str(self.balances[wallet, outcome]) for outcome in payouts),
            totalTokensOut=sum(payouts.values()),
        )
        return sum(self._hand_in(wallet, *payout) for payout in payouts.items())

    def pay_out(self, wallet: str, outcome: int, tokens: int) -> int:
        return self.liquidate(wallet, {outcome: tokens})

    def _hand_in(self, wallet: str, outcome: int, tokens: int) -> int:
        self.paid_out[wallet, outcome] = (self.balances[wallet, outcome], tokens)
        self.balances[wallet, outcome] = 0
        self.pool -= tokens
        return tokens

    def emit(self, collection: str, at: int | None = None, **values: object) -> Row:
        """Add a row to the market's subgraph, and nothing to the chain. It can be edited after."""
        self._clock = self._clock + 3600 if at is None else at
        self._logs += 1
        transaction = digest("transaction", self.id, self._logs)
        traded = collection in ("gatewayBuys", "gatewaySells")
        event = {
            "id": f"{transaction}-{self._logs % 7}",
            "block_number": (self.blocks.include if traded else self.blocks.at)(self._clock),
            "timestamp_": self._clock,
            "transactionHash_": transaction,
            "contractId_": self.deployment.gateway,
            "marketProxy": self.id,
            **values,
        }
        row = {name: None if value is None else str(value) for name, value in event.items()}
        self.events.setdefault(collection, []).append(row)
        return row

    @property
    def legacy(self) -> bool:
        return self.deployment.name == "legacy"

    def row(self) -> Row:
        """The market as the REST API gives it."""
        metadata = {
            "question": self.question,
            "outcomes": list(self.outcomes),
            "model": {
                "model_identifier": "sample/judge-1",
                "prompt_context": "Sample rules: the outcome that the named source publishes "
                "first wins. This market is made up, and nobody can trade in it.",
            },
            "version": "1.0.0" if self.legacy else "2.0.0",
            **({} if self.legacy else {"mechanism_type": self.deployment.pricing}),
            **self.metadata,
        }
        compact = json.dumps(metadata, separators=(",", ":"), ensure_ascii=False)
        content_hash = hashlib.sha256(compact.encode("utf-8", "backslashreplace")).hexdigest()
        return {
            "id": self.id,
            "appMarketId": self.app_id,
            "deployer": address("creator", self.id),
            "implementation": address("implementation", self.deployment.factory),
            "metadataUri": f"https://samples.invalid/{content_hash}.json",
            "metadataUriContentHash": f"0x{content_hash}",
            "status": self.status,
            "winningOutcomeIdx": None if self.winner is None else str(self.winner),
            "createdAt": _iso(self.created),
            "settledAt": None if self._settled_at is None else _iso(self._settled_at),
            "fetchedAt": _iso(self.created),
            "fetchResponseStatus": "success",
            "error": None,
            "metadata": metadata,
            "category": self.category,
            "verifiable": False,
            "dataSources": ["The Sample Gazette"],
            "proof": None,
            "tradingFee": str(self.curve.fee),
            "settlesAt": _iso(self.settles),
            "resolvesAt": _iso(self.closes),
            **self.fields,
        }

    def positions(self, wallet: str) -> list[Row]:
        """The wallet's rows in the REST API. A row stays after its shares are gone."""
        return [
            {
                "id": f"{self.id}-{holder}-{outcome}",
                "marketProxy": self.id,
                "wallet": holder,
                "outcomeIdx": str(outcome),
                "shares": str(shares),
                "tokensRedeemed": str(self.paid_out.get((holder, outcome), (0, 0))[1]),
                "redeemedOrLiquidated": (holder, outcome) in self.paid_out,
                "marketStatus": self.fields.get("status", self.status),
            }
            for (holder, outcome), shares in self.balances.items()
            if holder == wallet
        ]

    def _book(self, wallet: str, outcome: int, shares: int, pool: int, fee: int) -> None:
        if self.status != "open":
            raise Revert.named("MarketNotOpen")
        self.curve.supplies[outcome] += shares
        self.balances[wallet.lower(), outcome] = self.balance(wallet.lower(), outcome) + shares
        self.pool += pool
        self.fees += fee

    def _log(self, row: Row, wallet: str, data: tuple[int, ...]) -> None:
        indexed = (int(self.id, 16), int(wallet, 16), int(row["outcomeIdx"]))
        block = int(row["block_number"])
        self.logs.append(Log(block, next(_LOG_ORDER), "buyer" in row, indexed, data))

    def _end(self, status: str) -> None:
        self.status = status
        self.closes = max(self._clock, min(self.closes, self._clock + DAY))
        self.settles, self._clock = self.closes + DAY, self.closes
        if status != "expired" and not self.legacy:
            self.emit("marketResolutionRequesteds", keeper=address("keeper"))


def _iso(moment: int) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
