"""What a watch waits for, and when a market's new state is news to it. No I/O.

A watch with a line fires when its outcome passes the line. It is then spent until the odds have
gone back a little way, so odds that tremble on the line are one crossing. A watch with no line
fires when an outcome is ten points from where its setter last saw it.

After either, the watch rests, and is compared with the odds again when the rest is over. Every
watch also fires when trading closes, and once more when the market ends, which ends the watch.
"""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal, NamedTuple

from ...delphi.values import Status

MOVE = Decimal("0.10")
MARGIN = Decimal("0.01")  # how far back from its line the odds must go before it counts again
REST_SECONDS = 15 * 60

ENDED = ("settled", "expired", "failed")


class Threshold(NamedTuple):
    side: Literal["above", "below"]
    probability: Decimal

    def is_passed(self, now: Decimal) -> bool:
        return now > self.probability if self.side == "above" else now < self.probability

    def is_left_behind(self, now: Decimal) -> bool:
        """Near 0% or 100% there is no room for the whole margin."""
        if self.side == "above":
            return now <= self.probability - min(MARGIN, self.probability / 2)
        return now >= self.probability + min(MARGIN, (1 - self.probability) / 2)


class MarketReading(NamedTuple):
    """A market, as the chain had it."""

    status: Status
    probabilities: tuple[Decimal, ...]
    winner: int | None = None


@dataclass(frozen=True)
class WatchState:
    """All that decides whether a watch fires."""

    outcome: int | None  # None is any outcome, which needs no line
    line: Threshold | None
    told: tuple[Decimal, ...]  # the odds that its setter last saw, or at which it was armed again
    armed: bool = True  # whether passing the line would be a new crossing
    status: Status = "open"
    rests_until: float = 0


class News(NamedTuple):
    kind: Literal["crossed", "moved", "status"]
    outcome: int | None
    before: WatchState


def step(
    state: WatchState, now: MarketReading, at: float, *, held: bool
) -> tuple[WatchState, News | None]:
    """`held` says that an earlier alert is still unsent, so that the odds must wait their turn."""
    if now.status != "open":
        # A server that lags behind can show a market as open, or as closed, once more.
        if state.status in (now.status, *ENDED):
            return state, None
        return replace(state, status=now.status), News("status", state.outcome, state)
    if state.status != "open":
        return state, None
    fired = replace(state, told=now.probabilities, rests_until=at + REST_SECONDS)
    may_fire = not held and at >= state.rests_until
    if state.line is None or state.outcome is None:
        watched = range(len(state.told)) if state.outcome is None else [state.outcome]
        # Rounded, so that of two outcomes that move as one, the first is named.
        moves = {x: round(abs(now.probabilities[x] - state.told[x]), 6) for x in watched}
        most = max(moves, key=moves.__getitem__)
        if may_fire and moves[most] >= MOVE:
            return fired, News("moved", most, state)
    elif not state.armed:
        if state.line.is_left_behind(now.probabilities[state.outcome]):
            return replace(state, armed=True, told=now.probabilities), None
    elif may_fire and state.line.is_passed(now.probabilities[state.outcome]):
        return replace(fired, armed=False), News("crossed", state.outcome, state)
    return state, None
