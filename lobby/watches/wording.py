"""The words of a watch and of its alerts.

Nobody has just asked for an alert, and it comes in the bot's name. So whatever `[text] links` says,
no link, handle or command in a creator's text is left clickable.
"""

import time
from decimal import Decimal

from ...policy.text import sanitize
from ...policy.text.links import defang
from ..markets import LABEL_CHARACTERS, Row, percent, quoted
from .rules import ENDED, MarketReading, News
from .store import Watch, WatchedMarket

MAX_CHARACTERS = 4000
CREATORS = "Text in quotes is by the market's creator."

_ENDINGS = {
    "awaiting_settlement": "Trading has closed.",
    "expired": "The market has expired, with no winner.",
    "failed": "The market has failed, with no winner.",
}


def inert(box: Row, limit: int) -> str:
    """A creator's text, in quotes."""
    return defang(quoted({"text": box["text"], "truncated": box["truncated"]}, limit))[0]


def market_of(row: Row, network: str, limit: int = 240) -> WatchedMarket:
    """From a row of a search."""
    question = inert(row["question"], limit) if row["question"] else "A market with no question"
    labels = [inert(outcome["label"], LABEL_CHARACTERS) for outcome in row["outcomes"]]
    return WatchedMarket(network, row["market_id"], row["market_url"], question, labels)


def cleaned(*lines: str) -> str:
    return sanitize("\n".join(lines), MAX_CHARACTERS, multiline=True).text


def waits_for(watch: Watch) -> str:
    """Completes "I will tell you ..."."""
    state = watch.state
    if state.status != "open":
        return "how it ended" if state.status in ENDED else "when it settles"
    subject = "an outcome" if state.outcome is None else watch.market.labels[state.outcome]
    if state.line is None:
        return f"when {subject} moves by 10 points"
    again = "" if state.armed else " again"
    return f"when {subject} goes {state.line.side} {exactly(state.line.probability)}{again}"


def confirmation(watch: Watch) -> str:
    state, market = watch.state, watch.market
    lines = [f"Watch {watch.number} is set.", market.question]
    promise = f"I will tell you {waits_for(watch)}"
    if state.status == "open":
        shown = _leader(state.told) if state.outcome is None else state.outcome
        already = "" if state.armed else " already"
        lines.append(f"{market.labels[shown]} is{already} at {_percent(state.told[shown])}.")
        promise += ", and when the market closes or settles"
    return "\n".join([*lines, f"{promise}.", _how_to_stop(watch)])


def alert(watch: Watch, news: News, now: MarketReading) -> str:
    market = watch.market
    last = "This watch has ended." if now.status in ENDED else _how_to_stop(watch)
    return cleaned(
        f"Watch {watch.number}: {_what_changed(market, news, now)}",
        market.question,
        market.url or market.address,
        f"{CREATORS} {last}",
    )


def moment(seconds: float) -> str:
    return time.strftime("%d %b at %H:%M UTC", time.gmtime(seconds)).lstrip("0")


def exactly(probability: Decimal) -> str:
    """A line, as its setter wrote it."""
    return f"{(100 * probability).normalize():f}%"


def _what_changed(market: WatchedMarket, news: News, now: MarketReading) -> str:
    if now.winner is not None:
        return f"The market has settled. {market.labels[now.winner]} won."
    if now.status in ENDED:
        return _ENDINGS.get(now.status, "The market has settled.")
    outcome = _leader(now.probabilities) if news.outcome is None else news.outcome
    label, line = market.labels[outcome], news.before.line
    new, old = now.probabilities[outcome], news.before.told[outcome]
    if news.kind == "status":
        return f"{_ENDINGS[now.status]} {label} ended at {_percent(new)}."
    change = f"{_percent(new)}, from {_percent(old)}"
    if line:
        return f"{label} has gone {line.side} {exactly(line.probability)}. It is at {change}."
    return f"{label} has {'risen' if new > old else 'fallen'} to {change}."


def _how_to_stop(watch: Watch) -> str:
    return f"To stop: /delphi unwatch {watch.number}"


def _leader(probabilities: tuple[Decimal, ...]) -> int:
    return probabilities.index(max(probabilities))


def _percent(probability: Decimal) -> str:
    return percent(str(probability))
