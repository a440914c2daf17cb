"""One market's trades up to the block at which it was read, and the odds that they imply."""

import time
from bisect import bisect_right
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..gate.call import Call
from ..policy.contracts import Function
from ..policy.denials import Failure
from ..policy.networks import Route, Subgraph
from .api.trades import read_history
from .cache.copies import allows_stale, stop_for
from .cache.log_cache import Stop, logged_since, time_between
from .chain.logs import Block, Inconsistent, Trade, read_trades, undone
from .chain.pricing import probabilities
from .chain.state import OnChain
from .values import YEAR_10000, divide_up

_REPLY_SECONDS = 4

# Why trades are missing: older ones, or with `subgraph_behind` perhaps the newest.
Missing = Literal[Stop, "log_window", "subgraph_behind"]
NoProbabilities = Literal[
    "no_trades", "subgraph_behind", "inconsistent", "no_quota", "chain_unavailable"
]


class KnownTrades(NamedTuple):
    trades: list[Trade]  # oldest first, each with a time
    since: int  # no trade after this time is missing. 0 for the market's whole life
    stopped_by: Missing | None  # None if it is all that was asked for
    skipped: int = 0
    estimated: bool = False  # whether the time of any trade is an estimate
    behind: NoProbabilities | None = None  # why the newest trades may be missing


def _from_logs(call: Call, market: OnChain, since: int) -> KnownTrades:
    logged = logged_since(call, market.deployment, since, market.block or 0, needed=True)
    if isinstance(logged, str):
        message = "The chain's logs could not be read just now. Try again shortly."
        raise Failure("upstream", message, reason="rpc_error")
    trades = [trade for trade in logged.trades if trade.market == market.address]
    readable = [trade for trade in trades if trade.outcome < market.state().outcomes]
    return KnownTrades(
        readable,
        logged.since,
        None if logged.whole else logged.stopped_by or "log_window",
        len(trades) - len(readable),
        any(trade.block in logged.estimated for trade in readable),
    )


def _unindexed(call: Call, market: OnChain, head: Block | None) -> list[Trade] | NoProbabilities:
    """The market's trades after the subgraph's last block, from the logs."""
    block, outcomes = market.block or 0, market.state().outcomes
    if head is None or block > head.number + call.network.log_blocks:
        return "subgraph_behind"
    try:
        call.reserve(Route.RPC)
        trades = read_trades(call, market.deployment, head.number + 1, block, _REPLY_SECONDS)
    except Failure as failure:
        if not allows_stale(failure):
            raise
        return "subgraph_behind" if stop_for(failure) == "upstream" else "no_quota"
    return [t for t in trades if t.market == market.address and t.outcome < outcomes]


def _from_subgraph(call: Call, market: OnChain, subgraph: Subgraph, since: int) -> KnownTrades:
    read = read_history(call, subgraph, market.address, market.state().outcomes, since)
    history, head = KnownTrades(read.trades, read.since, read.stopped_by, read.skipped), read.head
    if head and head.number >= (market.block or 0):
        return history
    if head and market.state().status != "open" and head.time > market.state().closes:
        return history  # It has indexed all the time in which the market traded.
    newer = _unindexed(call, market, head)
    if isinstance(newer, str):
        return history._replace(stopped_by=read.stopped_by or "subgraph_behind", behind=newer)
    now = Block(market.block or 0, int(time.time()))
    head = head if head and head.time else now
    timed = (t._replace(time=t.time or time_between(head, now, t.block)) for t in newer)
    trades = [trade for trade in timed if (trade.time or 0) >= since]
    estimated = any(trade.time is None for trade in newer)
    return history._replace(trades=read.trades + trades, estimated=estimated)


def history_of(call: Call, market: OnChain, since: int) -> KnownTrades:
    """`market` must have been asked for its state and its block."""
    if subgraph := market.deployment.subgraph:
        return _from_subgraph(call, market, subgraph, since)
    return _from_logs(call, market, since)


class OddsOverTime(NamedTuple):
    times: list[int]
    probabilities: list[tuple[int, ...]]  # at each time, of each outcome; scaled by 1e18


def _is_untouched(market: OnChain, supplies: Sequence[int]) -> bool:
    """An LMSR market starts with no shares, and a parimutuel one with as many of each outcome."""
    return len(set(supplies)) == 1 and (market.deployment.pricing == "dpm" or not supplies[0])


def odds_over_time(
    market: OnChain, history: KnownTrades, steps: int
) -> OddsOverTime | NoProbabilities:
    """In equal steps up to now, or to the close of trading. `market` must have its supplies."""
    state, pricing = market.state(), market.deployment.pricing
    if history.behind or history.skipped:
        return history.behind or "inconsistent"
    if market.block is None:
        return "chain_unavailable"
    trades = [trade for trade in history.trades if trade.block <= market.block]
    try:
        now = [market.word(Function.SUPPLY, outcome) for outcome in range(state.outcomes)]
        # Position n holds the supplies after n of the trades.
        supplies = list(undone(now, state.liquidity, trades))[::-1]
    except Failure:
        return "chain_unavailable"
    except Inconsistent:
        return "inconsistent"
    times, start = [trade.time or 0 for trade in trades], history.since
    if _is_untouched(market, supplies[0]):
        # The market may not have existed any earlier, so the line starts just before it traded.
        if not trades:
            return "no_trades"
        start = max(times[0] - 1, 0)
    elif not start:
        return "inconsistent"  # These should be all its trades, yet they do not explain its shares.
    end = int(time.time()) if state.status == "open" else min(int(time.time()), state.closes)
    end = min(max([end, *times[-1:]]), YEAR_10000 - 1)
    if end <= start:
        return "no_trades"
    moments = [*range(start, end, divide_up(end - start, steps)), end]
    counts = [bisect_right(times, moment) for moment in moments]
    odds = {n: probabilities(pricing, state.liquidity, supplies[n]) for n in set(counts)}
    return OddsOverTime(moments, [odds[count] for count in counts])
