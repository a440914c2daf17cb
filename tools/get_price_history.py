"""delphi_get_price_history"""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ..delphi.api.trades import MAX_PAGES, deployment_of
from ..delphi.cache import log_cache
from ..delphi.chain.deployment_cache import DeploymentCache
from ..delphi.chain.logs import Trade
from ..delphi.chain.pricing import price_of
from ..delphi.chain.reader import LOOKUP, MONEY, STATE, Snapshot
from ..delphi.chain.state import OnChain
from ..delphi.history import Missing, NoProbabilities, OddsOverTime, history_of, odds_over_time
from ..delphi.results import Collateral
from ..delphi.values import (
    MAX_OUTCOMES,
    Address,
    Decimal,
    MarketAlias,
    MarketArguments,
    MarketId,
    OutcomeIndex,
    Status,
    Time,
    divide_up,
    to_decimal,
    to_four_places,
    to_time,
)
from ..gate.call import Call
from ..gate.declaration import INSIGHTS, Tool
from ..gate.explain import malformed
from ..gate.results import Result, Sometimes
from ..policy.contracts import Function
from ..policy.grants import Grant, Scope
from ..policy.networks import Pricing, Route
from ..policy.reads import Query

MAX_POINTS = 120  # in all the series together
MAX_PROBABILITIES = 480  # of all outcomes together, besides their first
_BARS = "▁▂▃▄▅▆▇█"
_NO_TRADES = "·"
_UNITS = {"h": 3600, "d": 86_400}


def _start(since: str) -> int:
    """In Unix seconds. A time without a zone is in UTC."""
    if unit := _UNITS.get(since[-1]):
        return max(int(time.time()) - int(since[:-1]) * unit, 0)
    moment = datetime.fromisoformat(since)
    return max(math.ceil(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()), 0)


def _a_time(since: str) -> str:
    _start(since)
    return since


Since = Annotated[
    str,
    Field(
        pattern=r"^[0-9]{1,4}([hd]|-[0-9T:.Z+-]{5,30})$",
        title='hours or days ago, such as "24h" or "7d", or ISO 8601, such as "2026-05-01T12:00Z"',
    ),
    AfterValidator(_a_time),
]


class HistoryArguments(MarketArguments):
    market_id: MarketId = None
    market_address: MarketAlias = None
    outcome_idx: OutcomeIndex | None = Field(None, description="All if absent.")
    points: int = Field(12, ge=1, le=MAX_POINTS, description="Equal steps of time.")
    wallet: Address | None = Field(None, description="Only this address's trades.")
    since: Since | None = Field(None, description='Such as "24h", "7d" or an ISO date or time.')


class Point(Result):
    time: Time  # when its step starts
    traded_price: Decimal
    volume: Decimal
    trades: int


class Series(Result):
    outcome_idx: int
    sparkline: Annotated[str, Field(pattern=f"^[{_BARS}{_NO_TRADES}]+$")]
    volume: Decimal
    points: list[Point]


class OutcomeProbabilities(Result):
    outcome_idx: int
    values: list[Decimal]  # one for each of the times


class Probabilities(Result):
    times: list[Time]
    outcomes: list[OutcomeProbabilities]


class PriceHistory(Result):
    market_id: Address
    status: Status
    pricing: Pricing
    winning_outcome_idx: Sometimes[int] = None
    token: Collateral
    trades: int
    volume: Decimal
    first_trade_at: Time | None
    last_trade_at: Time | None
    step_seconds: int | None
    series: list[Series]
    complete: bool
    probabilities: Probabilities | None
    probabilities_unavailable: Sometimes[NoProbabilities] = None
    source: Literal["subgraph", "logs"]
    stopped_by: Sometimes[Missing] = None  # why some trades were not read
    known_since: Sometimes[Time] = None  # if older trades were not read
    times_estimated: Sometimes[Literal[True]] = None
    skipped: Sometimes[int] = None  # rows that were malformed
    is_probability: Literal[False] = False


def _volume(trades: Sequence[Trade]) -> int:
    return sum(trade.tokens for trade in trades)


def sparkline(prices: Mapping[int, int], steps: int) -> str:
    """From the lowest price to the highest. A price that never moves sits in the middle."""
    low, span = min(prices.values()), max(prices.values()) - min(prices.values())
    top = len(_BARS) - 1

    def bar(price: int) -> str:
        return _BARS[(2 * top * (price - low) + span) // (2 * span) if span else top // 2]

    return "".join(bar(prices[step]) if step in prices else _NO_TRADES for step in range(steps))


def _series(trades: Sequence[Trade], times: range, decimals: int) -> Series:
    steps: defaultdict[int, list[Trade]] = defaultdict(list)
    for trade in trades:
        steps[((trade.time or 0) - times.start) // times.step].append(trade)
    prices = {
        step: price_of(_volume(within), sum(abs(trade.shares) for trade in within))
        for step, within in steps.items()
    }
    return Series(
        outcome_idx=trades[0].outcome,
        sparkline=sparkline(prices, len(times)),
        volume=to_decimal(_volume(trades), decimals),
        points=[
            Point(
                time=to_time(times[step]),
                traded_price=to_decimal(prices[step], decimals),
                volume=to_decimal(_volume(within), decimals),
                trades=len(within),
            )
            for step, within in steps.items()
        ],
    )


def _probabilities(odds: OddsOverTime, shown: Sequence[int]) -> Probabilities:
    outcomes = [
        OutcomeProbabilities(
            outcome_idx=outcome, values=[to_four_places(at[outcome]) for at in odds.probabilities]
        )
        for outcome in shown
    ]
    return Probabilities(times=list(map(to_time, odds.times)), outcomes=outcomes)


def _read_market(call: Call, address: str, *, learn: bool) -> OnChain:
    """With the supply of each outcome that it may have, as the count comes in the same reply."""
    facts = call.cache(DeploymentCache).facts(address)
    outcomes = range((facts and facts.outcomes) or MAX_OUTCOMES)
    questions = {address: [*STATE, *((Function.SUPPLY, outcome) for outcome in outcomes)]}
    snapshot = Snapshot(call, questions, also=(*MONEY, Function.BLOCK_NUMBER), keep=1, learn=learn)
    deployment_of(snapshot.find(address))
    market = snapshot.market(address)
    if market.state().outcomes > len(outcomes):
        raise malformed()
    return market


def run(call: Call, arguments: HistoryArguments) -> PriceHistory:
    market = _read_market(call, arguments.market, learn=not arguments.wallet)
    state, decimals = market.state(), market.known_decimals()
    arguments.check_outcome(arguments.outcome_idx or 0, state.outcomes)

    since = _start(arguments.since) if arguments.since else 0
    history = history_of(call, market, since)
    trades = [
        trade
        for trade in history.trades
        if arguments.outcome_idx in (None, trade.outcome)
        and arguments.wallet in (None, trade.wallet)
    ]
    outcomes = sorted({trade.outcome for trade in trades})
    times = range(0)
    if trades:
        start, end = min(t.time or 0 for t in trades), max(t.time or 0 for t in trades) + 1
        points = min(arguments.points, MAX_POINTS // len(outcomes))
        times = range(start, end, divide_up(end - start, points))
    shown = range(state.outcomes) if arguments.outcome_idx is None else [arguments.outcome_idx]
    odds = odds_over_time(market, history, min(arguments.points, MAX_PROBABILITIES // len(shown)))
    return PriceHistory(
        market_id=market.address,
        status=state.status,
        pricing=market.deployment.pricing,
        winning_outcome_idx=state.winner,
        token=Collateral.of(call.network),
        trades=len(trades),
        volume=to_decimal(_volume(trades), decimals),
        first_trade_at=to_time(times.start) if times else None,
        last_trade_at=to_time(times.stop - 1) if times else None,
        step_seconds=times.step if times else None,
        series=[_series([t for t in trades if t.outcome == o], times, decimals) for o in outcomes],
        complete=not (history.stopped_by or history.skipped),
        probabilities=None if isinstance(odds, str) else _probabilities(odds, shown),
        probabilities_unavailable=odds if isinstance(odds, str) else None,
        source="subgraph" if market.deployment.subgraph else "logs",
        stopped_by=history.stopped_by,
        known_since=to_time(history.since) if history.since > since else None,
        times_estimated=history.estimated or None,
        skipped=history.skipped or None,
    )


GET_PRICE_HISTORY = Tool(
    name="delphi_get_price_history",
    toolset=INSIGHTS,
    description=(
        "A Delphi market's probabilities, traded prices and volume over time. A traded price "
        "includes fees and is not a probability; a sparkline shows traded prices (a dot: none). If "
        "complete is false, trades are missing: see known_since. Needs no key."
    ),
    arguments=HistoryArguments,
    results=(PriceHistory,),
    grants={
        "default": Grant(
            (Scope.HISTORY,),
            (Route.RPC, Route.SUBGRAPH, Route.LEGACY_SUBGRAPH),
            requests=2,
            extra_requests=MAX_PAGES + log_cache.MAX_REQUESTS,
            functions=(
                *LOOKUP,
                *MONEY,
                Function.STATUS,
                Function.STATE,
                Function.SUPPLY,
                Function.BLOCK_NUMBER,
            ),
            queries=(Query.HISTORY, Query.HISTORY_SINCE),
            logs=True,
        )
    },
    run=run,
)
