"""The daily digest: the markets that moved most in a day, and those that close in the next."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from ...delphi.cache.entries import MarketEntry
from ...delphi.chain.odds import Odds
from ...delphi.search import selection
from ...delphi.search.rows import Figures, Match, match_of
from ...gate.arguments import Arguments
from ...gate.budgets import DAY
from ...gate.call import Call
from ...gate.declaration import INSIGHTS, Tool
from ...gate.results import Result
from ...tools.search_markets import SEARCH_MARKETS
from ..markets import Row, percent
from .wording import cleaned, market_of

# A few tokens can move a smaller market at will, and so buy a place in the digest.
LEAST_POOL = 20
LEAST_MOVE = 10**16  # one point
MOVERS, CLOSING = 4, 3  # With more, it would not fit into one message on Discord.
LATEST_SECONDS = DAY / 2  # A digest that is later than this is left out.

_QUESTION_CHARACTERS = 100
_MOST_CLOSING_READ = 50


class _Lists(Result):
    movers: list[Match]
    closing: list[Match]
    complete: bool


def _run(call: Call, _: Arguments) -> _Lists:
    """A search would not do: enough small markets would fill its rows before the pool is seen."""
    hidden, figures = call.policy.hidden, Figures(call)
    every = selection.by_words(call, "open", None, selection.Filter(hidden))
    moves = figures.changes(every.matched)
    moved = [entry for entry in every.matched if moves.get(entry.address, 0) >= LEAST_MOVE]
    moved.sort(key=lambda entry: -moves[entry.address])
    movers = [match_of(x, figures, _QUESTION_CHARACTERS) for x in _real(moved, figures)[:MOVERS]]
    # The most liquid come first.
    soon = [x for x in every.matched if 0 < (x.closes or 0) - call.began <= DAY]
    figures.read(soon := soon[:_MOST_CLOSING_READ])
    closing = sorted(_real(soon, figures)[:CLOSING], key=lambda entry: entry.closes or 0)
    are_priced = all(isinstance(figures.odds(entry), Odds) for entry in soon)
    return _Lists(
        movers=movers,
        closing=[match_of(entry, figures, _QUESTION_CHARACTERS) for entry in closing],
        complete=every.stopped_by is None and figures.unranked is None and are_priced,
    )


def _real(entries: Iterable[MarketEntry], figures: Figures) -> list[MarketEntry]:
    """Those that still trade, and have more than next to nothing in their pool."""
    return [
        entry
        for entry in entries
        if isinstance(odds := figures.odds(entry), Odds)
        and odds.state.status == "open"
        and odds.decimals is not None
        and odds.state.pool >= LEAST_POOL * 10**odds.decimals
    ]


READ_DIGEST: Tool[Any] = Tool(
    "digest", INSIGHTS, "", Arguments, (_Lists,), SEARCH_MARKETS.grants, _run, copies=True
)


def text(result: Row) -> str:
    lines = ["Delphi's daily digest", ""]
    lines += ["Moved most in 24 hours:" if result["movers"] else "I found no big move in 24 hours."]
    for row in result["movers"]:
        lines += _entry(row, result["network"], "change_24h")
    lines += ["", "Closing within 24 hours:" if result["closing"] else "I found none closing soon."]
    for row in result["closing"]:
        lines += _entry(row, result["network"], "probability")
    notes = [f"On {result['network']}. Markets with under {LEAST_POOL} in the pool are left out."]
    if not result["complete"]:
        notes.append("Some markets could not be read.")
    if result["movers"] or result["closing"]:
        notes.append("Text in quotes is by each market's creator.")
    return cleaned(*lines, "", " ".join(notes))


def _entry(row: Row, network: str, by: str) -> Iterator[str]:
    """The market, and the outcome that is largest `by` that figure."""
    market, outcomes = market_of(row, network, _QUESTION_CHARACTERS), row["outcomes"]
    index = max(range(len(outcomes)), key=lambda x: abs(Decimal(outcomes[x][by] or 0)))
    if by == "change_24h":
        aside = f"{100 * Decimal(outcomes[index][by] or 0):+.1f} points"
    else:
        aside = f"closes in {hours} h" if (hours := row["closes_in_hours"]) else "closes within 1 h"
    yield ""
    yield market.question
    yield f"{percent(outcomes[index]['probability'])} {market.labels[index]}, {aside}"
    yield market.url or market.address
