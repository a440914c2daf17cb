"""Trades as a gateway emits them, the times of blocks, and the odds before a run of trades."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ...gate.call import Call
from ...gate.explain import malformed, too_large
from ...policy.contracts import events_of
from ...policy.networks import Deployment
from ...policy.reads import MOST_LOGS, BlockRead, LogRead
from ..values import MAX_OUTCOMES, YEAR_10000

_QUANTITY = re.compile("0x[0-9a-fA-F]{1,13}")
_WORDS = re.compile("0x(?:[0-9a-fA-F]{64})+")
MAX_AMOUNT = 2**128


class Trade(NamedTuple):
    """In raw units, from a subgraph or from the logs."""

    market: str
    block: int
    time: int | None  # None for a log that does not say
    outcome: int
    tokens: int
    shares: int  # below zero for a sale
    wallet: str | None = None
    probability: float | None = None  # of its outcome afterwards, which only an LMSR log gives


class Block(NamedTuple):
    number: int
    time: int


def _quantity(value: object, below: int = 2**53) -> int:
    if not (isinstance(value, str) and _QUANTITY.fullmatch(value) and int(value, 16) < below):
        raise malformed()
    return int(value, 16)


def _words(value: object, count: int) -> list[int]:
    if not (isinstance(value, str) and len(value) == 2 + 64 * count and _WORDS.fullmatch(value)):
        raise malformed()
    return [int(value[at : at + 64], 16) for at in range(2, len(value), 64)]


def read_block(call: Call, number: int | None, seconds: float) -> Block:
    """That block, or with None the latest."""
    header = call.read(BlockRead(number), seconds).get("result")
    if not isinstance(header, dict):
        raise malformed()
    block = Block(_quantity(header.get("number")), _quantity(header.get("timestamp"), YEAR_10000))
    if number not in (None, block.number):
        raise malformed()
    return block


def _trade(raw: dict[str, Any], read: LogRead) -> Trade:
    """A log that was not asked for, or cannot be read, puts the whole reply in doubt."""
    deployment, topics = read.deployment, raw.get("topics")
    if str(raw.get("address")).lower() != deployment.gateway:
        raise malformed()
    if not isinstance(topics, list) or len(topics) != 4:
        raise malformed()
    topic, market, wallet, outcome = (_words(each, 1)[0] for each in topics)
    event = next((e for e in events_of(deployment.pricing) if int(e.topic, 16) == topic), None)
    block = _quantity(raw.get("blockNumber"))
    if event is None or not read.first <= block <= read.last:
        raise malformed()
    first, second, *after = _words(raw.get("data"), 4 if deployment.pricing == "lmsr" else 2)
    if max(market, wallet) >= 2**160 or outcome >= MAX_OUTCOMES or max(first, second) >= MAX_AMOUNT:
        raise malformed()
    tokens, shares = (first, second) if event.is_buy else (second, -first)
    if not shares or (after and not 0 < after[0] <= after[1]):
        raise malformed()
    # Some nodes write a time of zero where they know none.
    time = _quantity(raw.get("blockTimestamp") or "0x0", YEAR_10000) or None
    probability = after[0] / after[1] if after else None
    return Trade(
        f"0x{market:040x}", block, time, outcome, tokens, shares, f"0x{wallet:040x}", probability
    )


def read_trades(
    call: Call, deployment: Deployment, first: int, last: int, seconds: float
) -> list[Trade]:
    """Every trade of the deployment from block `first` to block `last`, oldest first."""
    read = LogRead(deployment, first, last)
    logs = call.read(read, seconds).get("result")
    if not isinstance(logs, list) or not all(isinstance(raw, dict) for raw in logs):
        raise malformed()
    if len(logs) > MOST_LOGS:
        raise too_large()
    found: dict[tuple[int, int], Trade] = {}  # by its place in the chain, so that none counts twice
    for raw in logs:
        if raw.get("removed") is not True:  # or else its block has been replaced
            trade = _trade(raw, read)
            found[trade.block, _quantity(raw.get("logIndex"))] = trade
    return [found[place] for place in sorted(found)]


# A traded price is not a probability, and no public RPC is known to answer for an old block. So
# earlier odds are worked out from earlier supplies: those of now, less what each trade added.


class Inconsistent(Exception):
    """The trades cannot have led to the supplies, so some are missing or false."""


def _lmsr_probability(supplies: Sequence[int], b: int, outcome: int) -> float:
    top = max(supplies)
    weights = [math.exp(max((supply - top) / b, -700)) for supply in supplies]
    return weights[outcome] / sum(weights)


def undone(
    supplies: Iterable[int], liquidity: int, trades: Sequence[Trade]
) -> Iterator[tuple[int, ...]]:
    """The supplies now, then before the last of `trades`, and so on back to before the first.

    An LMSR log states the probability that it left behind, so a gap among such logs is noticed.
    """
    held = list(supplies)
    yield tuple(held)
    for trade in reversed(trades):
        if trade.outcome >= len(held):
            raise Inconsistent
        if trade.probability is not None:
            ours = _lmsr_probability(held, liquidity, trade.outcome)
            if not math.isclose(ours, trade.probability, rel_tol=1e-6, abs_tol=1e-12):
                raise Inconsistent
        held[trade.outcome] -= trade.shares
        if held[trade.outcome] < 0:
            raise Inconsistent
        yield tuple(held)
