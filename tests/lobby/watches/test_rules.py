"""When a watch fires, with no market and no clock."""

from decimal import Decimal

import pytest
from hermes_gensyn_delphi.lobby.watches.rules import (
    REST_SECONDS,
    MarketReading,
    Threshold,
    WatchState,
    step,
)


def odds(percent):
    first = Decimal(str(percent)) / 100
    return first, 1 - first


def fired(line, path, gap=REST_SECONDS, held=()):
    """The percentages at which a watch fires. It is set at the first, and they are `gap` apart."""
    line = line and Threshold(line[0], odds(line[1])[0])
    state, found = WatchState(0 if line else None, line, odds(path[0])), []
    for number, percent in enumerate(path[1:], 1):
        state, news = step(
            state, MarketReading("open", odds(percent)), number * gap, held=number in held
        )
        found += [percent] * bool(news)
    return found


@pytest.mark.parametrize(
    ("line", "path", "expected"),
    [
        (("above", 80), [70, 79.9, 80, 80.1, 85, 99], [80.1]),
        (("above", 80), [70, 81, 70, 82], [81, 82]),
        (("above", 80), [70, 80.2, 79.5, 80.3, 79.1, 80.4, 79, 80.5], [80.2, 80.5]),
        (("below", 20), [30, 20, 19, 20.5, 18, 21, 17], [19, 17]),
        (("above", 0.5), [0.1, 0.6, 0.2, 0.7], [0.6, 0.7]),
        (("below", 99.5), [99.9, 99.4, 99.8, 99.3], [99.4, 99.3]),
        (None, [50, 55, 59.9, 60, 69, 51, 50], [60, 50]),
    ],
)
def test_watch_fires_once_for_each_crossing(line, path, expected):
    assert fired(line, path) == expected


def test_swings_during_the_rest_are_one_alert_and_what_lasts_is_told_after_it():
    swings = [70, 81, 70, 82, 70, 83, 84, 85, 86]
    assert fired(("above", 80), swings, gap=REST_SECONDS / 6) == [81, 85]
    assert fired(None, [50, 61, 20, 90, 30, 31], gap=REST_SECONDS / 3) == [61, 30]


def test_odds_wait_while_an_alert_is_unsent_and_are_not_lost():
    assert fired(("above", 80), [70, 81, 70, 82, 83], held=(2, 3)) == [81, 83]


def test_each_stage_is_told_once_even_while_resting_and_from_a_server_that_lags():
    state, told = WatchState(None, None, odds(50), rests_until=10**9), []
    closed = "awaiting_settlement"
    for status in (closed, "open", closed, "settled", closed, "settled"):
        state, news = step(state, MarketReading(status, odds(100)), 0, held=True)
        told += [status] * bool(news)
    assert told == [closed, "settled"]
