"""The trades of a deployment that has no subgraph, read from the chain's logs and kept for all.

A provider gives the logs of only so many blocks at once, so a day takes many requests. They are
read newest first, as far as one call's quota and time allow, and the next call goes on from there.
After that only new blocks are read.

No time between blocks is assumed. `BlockTimes` holds the blocks whose time is known, and an
estimate from those only chooses which block to ask about next. A trade counts as before or after a
moment only when a known block lies between the two.
"""

import math
import time
from bisect import bisect_left, insort
from collections import defaultdict, deque
from typing import Literal, NamedTuple

from ...base import forks
from ...gate.call import Call
from ...gate.explain import malformed
from ...policy.denials import Failure
from ...policy.networks import Deployment, Route
from ..chain.logs import Block, Trade, read_block, read_trades
from ..chain.reader import may_be_too_much
from ..values import DAY
from .copies import Lifetime, SingleFlight, age, allows_stale, stop_for

MAX_REQUESTS = 160  # in one call: a third of a day at 100 blocks to a request, and a little more
MOST_TRADES = 50_000
KEPT_SECONDS = 7 * DAY  # trades are never fetched from before the last day, but they stay this long
_READ_AGAIN = 30  # the newest blocks, which may since have been replaced
_READ_SECONDS = 8  # then the call answers with what it has
_REPLY_SECONDS = 4
_SECONDS_KEPT = 7  # for the reply in hand and the odds
_REQUESTS_KEPT = 3  # of the caller's quota, for the odds and for their next question
_TOP_UP = 4  # requests: the latest block, the new logs, and two to find where the day now starts
_MOST_REFUSALS = 4
_REST_SECONDS = 30  # after a failure, so that it does not cost every caller their quota
_NARROW_SECONDS = 600  # a refusal may have had another cause, so the whole range is tried again


class BlockTimes:
    """The blocks whose time is known, in order."""

    def __init__(self) -> None:
        self.known: list[Block] = []

    def add(self, block: Block) -> None:
        """Raises ValueError if time would run backwards."""
        at = bisect_left(self.known, block)
        if self.known[at : at + 1] == [block]:
            return
        for other in self.known[max(at - 1, 0) : at + 1]:
            apart = other.number - block.number
            if not apart or apart * (other.time - block.time) < 0:
                raise ValueError("the times of two blocks contradict each other")
        insort(self.known, block)

    def around(self, moment: int) -> tuple[Block | None, Block | None]:
        """The last known block before `moment`, and the first from then on."""
        at = bisect_left(self.known, moment, key=lambda block: block.time)
        return self.known[at - 1] if at else None, self.known[at] if at < len(self.known) else None

    def block_at(self, moment: int) -> int | None:
        """An estimate, if there is any to make."""
        before, after = self.around(moment)
        one, other = (before, after) if before else (after, self.known[-1])
        if one is None or other is None or one.time == other.time:
            return None
        pace = (other.number - one.number) / (other.time - one.time)
        return one.number + math.floor((moment - one.time) * pace)

    def time_of(self, number: int, latest: Block) -> tuple[int, bool]:
        """A block's time, and whether that is known. `latest` bounds an estimate from above."""
        at = bisect_left(self.known, number, key=lambda block: block.number)
        after = self.known[at] if at < len(self.known) else latest
        if not at or after.number == number:
            return after.time, at < len(self.known) and after.number == number
        return time_between(self.known[at - 1], after, number), False


def time_between(before: Block, after: Block, number: int) -> int:
    """An estimate of the time of a block that lies between two others."""
    span = max(after.time - before.time, 0)
    return before.time + span * (number - before.number) // max(after.number - before.number, 1)


# Why the logs do not reach back as far as was asked.
Stop = Literal["quota", "busy", "time", "page_limit", "upstream", "too_many_trades"]


class Logged(NamedTuple):
    """The trades of an unbroken run of blocks that ends at `through`, oldest first."""

    trades: list[Trade]
    through: int
    since: int  # the time from which no trade is missing
    whole: bool  # whether that is the moment that was asked for
    estimated: frozenset[int]  # the blocks whose trades have an estimated time
    stopped_by: Stop | None


class GatewayLog:
    """What is known of one gateway's logs. Hold `lock` to use it."""

    def __init__(self) -> None:
        self.lock = forks.Lock()
        self.flight = SingleFlight()
        self.failed_at = 0.0
        self.narrowed = (0, 0.0)  # a smaller range that the provider took, and when
        self.was_whole = False
        self.pooled: deque[float] = deque(maxlen=1000)  # when non-owners sent requests
        self.clear()

    def clear(self) -> None:
        self.times = BlockTimes()
        self.head = -1
        self.head_at = 0.0  # when the latest block was asked for
        self.floor = 0  # no block before this one is kept or read
        self.unread: list[range] = []  # of the blocks from `floor` to `head`, in order
        self.trades: dict[int, list[Trade]] = {}  # by block

    @property
    def first(self) -> int:
        """The block from which all have been read, up to the head."""
        return self.unread[-1].stop if self.unread else self.floor

    def reach(self, head: int) -> None:
        if head > self.head:
            start = max(self.head + 1 - _READ_AGAIN, self.floor)
            self._mark_read(range(start, head + 1))
            if self.unread and self.unread[-1].stop == start:
                start = self.unread.pop().start
            self.unread.append(range(start, head + 1))
            self.head = head

    def note(self, block: Block) -> None:
        try:
            self.times.add(block)
        except ValueError:
            self.clear()  # There is no telling which of the two replies was false.
            raise malformed() from None

    def take(self, blocks: range, trades: list[Trade]) -> None:
        for number in [number for number in self.trades if number in blocks]:
            del self.trades[number]
        for trade in trades:
            self.trades.setdefault(trade.block, []).append(trade)
            if trade.time is not None:
                self.note(Block(trade.block, trade.time))
        self._mark_read(blocks)
        self._prune()

    def _mark_read(self, blocks: range) -> None:
        self.unread = [
            rest
            for gap in self.unread
            for rest in (
                range(gap.start, min(gap.stop, blocks.start)),
                range(max(gap.start, blocks.stop), gap.stop),
            )
            if rest
        ]

    def _prune(self) -> None:
        if old := self.times.around(int(time.time()) - KEPT_SECONDS)[0]:
            self.floor = max(self.floor, old.number + 1)
        room = MOST_TRADES
        for number in sorted(self.trades, reverse=True):
            room -= len(self.trades[number])
            if room < 0 or number < self.floor:
                del self.trades[number]
                self.floor = max(self.floor, number + 1)
        self._mark_read(range(self.floor))
        self.times.known = [block for block in self.times.known if block.number >= self.floor - 1]

    def covers(self, moment: int) -> bool:
        before = self.times.around(moment)[0]
        return self.first <= (before.number + 1 if before else 0)

    def undecided(self, moment: int) -> list[int]:
        """The blocks with trades that may be from before `moment` or from after it."""
        before, after = self.times.around(moment)
        low, high = before.number if before else -1, after.number if after else math.inf
        return sorted(number for number in self.trades if low < number < high)

    def since(self, moment: int, stopped_by: Stop | None) -> Logged | None:
        """The trades from `moment` on, as far as they are known."""
        covered = self.covers(moment)
        if not self.times.known or (self.first > self.head and not covered):
            return None
        latest, whole = Block(self.head, int(time.time())), covered and not self.undecided(moment)
        before, after = self.times.around(moment)
        if whole:
            first, start = before.number + 1 if before else 0, moment
        else:
            # The block of the moment is not known yet, so an estimate of it has to do.
            guess = self.times.block_at(moment) if before else None
            known = after.number if after else self.head + 1
            first = max(self.first, known if guess is None else guess + 1)
            start = max(self.times.time_of(first, latest)[0], moment)
        times = {n: self.times.time_of(n, latest) for n in sorted(self.trades) if n >= first}
        trades = [t._replace(time=at) for n, (at, _) in times.items() for t in self.trades[n]]
        estimated = frozenset(number for number, (_, known) in times.items() if not known)
        return Logged(trades, self.head, start, whole, estimated, None if whole else stopped_by)


class _LogReader:
    """Reads what a `GatewayLog` lacks, as far as one call may."""

    def __init__(self, call: Call, deployment: Deployment, log: GatewayLog, *, needed: bool):
        self._call, self._deployment, self._log = call, deployment, log
        self._began = time.monotonic()
        self._sent = self._probes = self._refusals = 0
        self._needed = needed
        narrow, at = log.narrowed
        self._usual = self._range = narrow if age(at) < _NARROW_SECONDS else call.network.log_blocks

    def run(self, moments: tuple[int, int], through: int) -> Stop | None:
        """Reads back to the first of `moments`, and then sorts the trades around the second."""
        call, log = self._call, self._log
        has_head = Lifetime.of(call, "markets").is_fresh(log.head_at)
        while True:
            with log.lock:
                has_head = has_head and bool(log.times.known)  # Another call may have cleared it.
                if has_head:
                    log.reach(through)
                step = self._next(*moments) if has_head else None
                if has_head and step is None:
                    return None if log.covers(moments[0]) else "too_many_trades"
            if stop := self._must_stop():
                return stop
            call.reserve(Route.RPC)
            self._sent += 1
            if not call.allow.is_owner:
                log.pooled.append(time.monotonic())
            if isinstance(step, range):
                self._read_logs(step)
            else:
                self._read_block(step)
                has_head = True
            log.flight.advance()

    def _must_stop(self) -> Stop | None:
        call = self._call
        if self._sent >= MAX_REQUESTS or call.requests_left <= _REQUESTS_KEPT:
            return "page_limit"
        if call.seconds_left < _SECONDS_KEPT or time.monotonic() > self._began + _READ_SECONDS:
            return "time"
        if age(self._log.failed_at) < _REST_SECONDS:
            return "upstream"
        return None if self._is_urgent() or self._has_spare_quota() else "quota"

    def _is_urgent(self) -> bool:
        """Whether a few requests will give an answer where there would be none."""
        log = self._log
        has_nothing = log.first > log.head or not self._sent
        return self._sent < _TOP_UP and (log.was_whole or (self._needed and has_nothing))

    def _has_spare_quota(self) -> bool:
        """The logs get half of a pool at most, so that reading the day shuts nobody out."""
        call, log = self._call, self._log
        if not call.allow.is_owner:
            pools = (
                call.policy.pool(call.allow.role, "per_minute"),
                call.policy.non_owners.per_minute,
            )
            pool = min(filter(None, pools), default=math.inf)
            minute_ago = time.monotonic() - 60
            if sum(at > minute_ago for at in log.pooled.copy()) >= pool / 2:
                return False
        return call.could_afford(1 + _REQUESTS_KEPT)

    def _next(self, start: int, moment: int) -> range | int | None:
        """The blocks whose logs to read next, or the one whose time to ask for."""
        log = self._log
        if log.unread and not log.covers(start):
            return self._further(start, log.unread[-1])
        if not log.covers(start) and log.times.known[0].number >= log.floor > 0:
            return log.floor - 1  # so that it is noticed when the day no longer reaches that far
        if not (log.covers(moment) and (blocks := log.undecided(moment))):
            return None
        guess = log.times.block_at(moment)
        if guess is None or self._halves():
            return blocks[len(blocks) // 2]
        return min(blocks, key=lambda number: abs(number - guess))

    def _further(self, moment: int, gap: range) -> range | int:
        log, last = self._log, gap[-1]
        (before, after), guess = log.times.around(moment), log.times.block_at(moment)
        lowest = max(gap.start, before.number + 1 if before else 0)
        page = range(max(lowest, last + 1 - self._range), last + 1)
        if last == log.head or page.start == lowest or after is None:
            return page
        margin = self._call.network.log_blocks // 8
        if guess is None:
            # Nothing is known of the chain's pace, so ask about the oldest block that was read.
            return page if after.number <= last + 1 else last + 1
        # A block from just before the moment says where to stop. An early one misleads the guess.
        if before is None or (before.time < moment - DAY // 24 and self._probes < 4):
            target = max(guess - margin, before.number + 1 if before else log.floor - 1, 0)
            if target < after.number:
                return target
        return page if last >= min(guess, after.number) else last

    def _halves(self) -> bool:
        """Where the pace is uneven an estimate can miss again and again, and halving cannot."""
        return self._probes > 4 and self._probes % 2 == 1

    def _read_block(self, number: int | None) -> None:
        block, log = read_block(self._call, number, _REPLY_SECONDS), self._log
        self._probes += number is not None
        with log.lock:
            if number is None and block.number < log.head - self._call.network.log_blocks:
                log.clear()  # A server may lag a little, but not so far: the old head was false.
            log.note(block)
            if number is None:
                log.reach(block.number)
                log.head_at = time.time()

    def _read_logs(self, blocks: range) -> None:
        log = self._log
        try:
            trades = read_trades(
                self._call, self._deployment, blocks.start, blocks[-1], _REPLY_SECONDS
            )
        except Failure as failure:
            self._refusals += 1
            if len(blocks) == 1 or self._refusals > _MOST_REFUSALS or not may_be_too_much(failure):
                raise
            self._range = max(len(blocks) // 4, 1)
            # Too many logs is the fault of those blocks. A refusal may be the provider's rule.
            if failure.extras.get("reason") != "too_large":
                self._usual = self._range
            return
        with log.lock:
            log.take(blocks, trades)
            if self._refusals and self._usual < self._call.network.log_blocks:
                log.narrowed = self._usual, time.time()
        self._refusals, self._range = 0, min(2 * self._range, self._usual)


def _logs() -> defaultdict[Deployment, GatewayLog]:
    return defaultdict(GatewayLog)


def logged_since(
    call: Call, deployment: Deployment, moment: int, through: int, *, needed: bool = False
) -> Logged | Stop:
    """The trades from `moment` up to block `through` at least, or why none are known.

    Nothing older than a day is fetched. `needed` says that the call has no answer without them: it
    may then use up the caller's quota, and a failure is raised if nothing at all is known.
    """
    # Kept even with copies off: a mined block does not grow stale, and the newest are read again.
    log, stop = call.cache(_logs)[deployment], None
    start = max(moment, int(time.time()) - DAY)
    failed: Failure | None = None
    try:
        with log.flight.taken(call):
            stop = _LogReader(call, deployment, log, needed=needed).run((start, moment), through)
    except Failure as failure:
        if not allows_stale(failure):
            raise
        stop, failed = stop_for(failure), failure
        if failure.error_type != "rate_limited":
            log.failed_at = time.time()
    with log.lock:
        recent = log.head_at >= call.began or Lifetime.of(call, "markets").is_fresh(log.head_at)
        found = log.since(moment, stop) if (log.head >= through if through else recent) else None
        log.was_whole |= bool(found and found.since <= start <= time.time() - DAY)
    if found is None and needed and failed:
        raise failed
    return found or stop or "upstream"
