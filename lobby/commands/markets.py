"""`/delphi odds`, `top`, `movers`, `closing`, `quote` and `chart`.

Each is a call or two to a tool, as the caller's own, and is written for a narrow screen.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from ...policy.denials import Failure, in_words
from ...policy.text import sanitize
from ...policy.text.links import defang_foreign
from ..markets import (
    Row,
    WhichOne,
    amount,
    find_market,
    label,
    last_lists,
    letter,
    named_outcome,
    percent,
    question,
    result_of,
    search,
)
from ..services import Command, Invocation

if TYPE_CHECKING:
    from ..chart import Chart

MARKETS, OUTCOMES, LINES = 3, 4, 5
CLOSING_DAYS = 7
MAX_CAPTION = 1000  # Telegram takes 1,024
_LISTED_CHARACTERS = 160  # of a question in a list
_REPEATED_CHARACTERS = 200
_CREATORS = "Text in quotes is by each market's creator."
_MORE = "For more on one: /delphi odds #1 or /delphi chart #1"


def odds(asked: Invocation) -> str:
    found = search(asked.services.delphi, asked.caller, asked.words, MARKETS)
    rows = found["markets"] or found["near"]
    if len(rows) > 1:
        parts = _numbered(asked, rows, _market)
    else:  # Their last list stays, so that they can go through it.
        parts = ["\n".join(_market(row)) for row in rows]
    if not found["markets"]:
        parts.insert(0, f"No open market matches. {'The closest:' if rows else 'Try other words.'}")
    notes = list(_notes(found, bool(rows)))
    if (more := found["matched"] - len(found["markets"])) > 0:
        notes.insert(0, f"{more} more {'matches' if more == 1 else 'match'}.")
    return "\n\n".join([*parts, " ".join(notes)]).strip()


def _market(row: Row) -> Iterator[str]:
    yield question(row)
    for index in _likeliest(row)[:OUTCOMES]:
        yield _outcome(row, index) + (" (won)" if index == row.get("winning_outcome_idx") else "")
    if len(row["outcomes"]) > OUTCOMES:
        yield f"and {len(row['outcomes']) - OUTCOMES} more"
    facts = [str(row["status"] or "status unknown").replace("_", " "), _closes(row), _pool(row)]
    if "no_probabilities" in row:
        facts.append(f"no odds: {row['no_probabilities'].replace('_', ' ')}")
    yield _facts(*facts)
    yield row["market_url"] or row["market_id"]


def _likeliest(row: Row) -> list[int]:
    outcomes = row["outcomes"]
    return sorted(range(len(outcomes)), key=lambda x: -Decimal(outcomes[x]["probability"] or 0))


def _outcome(row: Row, index: int) -> str:
    return f"{percent(row['outcomes'][index]['probability'])} {label(row, index)}"


def _closes(row: Row) -> str:
    if (hours := row.get("closes_in_hours")) is None:
        return ""
    if not hours:
        return "closes within the hour"
    return f"closes in {hours // 24} days" if hours >= 48 else f"closes in {hours} h"


def _pool(row: Row) -> str:
    return "" if row["pool"] is None else f"pool {amount(row['pool'])}"


def _facts(*facts: str) -> str:
    return ", ".join(filter(None, facts)).capitalize()


def _numbered(
    asked: Invocation, rows: Sequence[Row], lines: Callable[[Row], Iterable[str]]
) -> list[str]:
    if rows:
        last_lists(asked.services.delphi).keep(asked.caller, rows)
    return [f"#{n} " + "\n".join(filter(None, lines(row))) for n, row in enumerate(rows, 1)]


def _lacks_trades(found: Row) -> bool:
    return bool(found.get("sort_incomplete") or found.get("trades_known_since"))


def _notes(found: Row, has_rows: bool, *, by_trades: bool = False) -> Iterator[str]:
    if not found["complete"]:
        yield "Not every market was searched."
    if by_trades and _lacks_trades(found):
        yield "The day's trades are not all known, so a figure or a market may be missing."
    if found.get("stale"):
        yield f"This was read {in_words(found['age_seconds'])} ago, and may be out of date."
    if has_rows:
        yield f"On {found['network']}. {_CREATORS}"


def which_one(asked: Invocation, name: str, doubt: WhichOne) -> str:
    """The question for someone whose words, in the command `name`, fit no one market."""
    opening = "Several markets match. Which one?"
    if not doubt.matched:
        opening = "No open market matches. Is it one of these?"
    elif doubt.matched > len(doubt.rows):
        opening = f"{doubt.matched} markets match. Add a word, or pick one of the best:"
    parts = _numbered(asked, doubt.rows, lambda row: _listed(row, _closes(row), _pool(row)))
    before, found, after = asked.words.rpartition(doubt.words)
    again = _again(name, f"{before} #1 {after if found else ''}")
    return "\n\n".join([opening, *parts, f"Send its number, as in: {again}\n{_CREATORS}"])


def _again(name: str, words: str) -> str:
    """A command to send next. It repeats a stranger's words, so the bot lends no link its name."""
    cleaned = sanitize(" ".join(words.split()), _REPEATED_CHARACTERS).text
    return f"/delphi {name} {defang_foreign(cleaned)[0]}"


# The lists.


def _listed(row: Row, *facts: str) -> list[str]:
    leader = [_outcome(row, index) for index in _likeliest(row)[:1]]
    return [question(row, _LISTED_CHARACTERS), *leader, _facts(*facts)]


def _browse(asked: Invocation, **arguments: object) -> Row:
    sent = {**arguments, "limit": LINES}
    return result_of(asked.services.delphi, asked.caller, "delphi_search_markets", sent)


def _list(
    found: Row, title: str, parts: Sequence[str], empty: str, *, by_trades: bool = True
) -> str:
    notes = " ".join(_notes(found, bool(parts), by_trades=by_trades))
    return "\n\n".join([title, *parts, f"{_MORE}\n{notes}"] if parts else [empty, notes]).strip()


def top(asked: Invocation) -> str:
    def lines(row: Row) -> list[str]:
        volume = row["volume_24h"]
        traded = "volume not known" if volume is None else f"volume {amount(volume)}"
        return _listed(row, traded, _pool(row))

    found = _browse(asked, sort="volume")
    parts = _numbered(asked, found["markets"], lines)
    return _list(found, "Most traded in the last 24 hours", parts, "I found no open market.")


def _changes(row: Row) -> list[Decimal]:
    return [100 * Decimal(outcome["change_24h"] or 0) for outcome in row["outcomes"]]


def movers(asked: Invocation) -> str:
    def lines(row: Row) -> list[str]:
        changes = _changes(row)
        # Two outcomes move alike, and people think of the first.
        moves = [abs(change) for change in changes]
        index = 0 if len(moves) == 2 else moves.index(max(moves))
        points = f"{moves[index]:.{1 if moves[index] >= Decimal('0.1') else 2}f} points"
        moved = f"{_outcome(row, index)}, {'up' if changes[index] > 0 else 'down'} {points}"
        return [question(row, _LISTED_CHARACTERS), moved, _facts(_pool(row))]

    found = _browse(asked, sort="change")
    parts = _numbered(asked, [row for row in found["markets"] if any(_changes(row))], lines)
    empty = "No open market has moved in the last 24 hours."
    if _lacks_trades(found) or not found["complete"]:
        empty = "I cannot tell what has moved just now. Try again in a minute or two."
    return _list(found, "Biggest moves in the last 24 hours", parts, empty)


def closing(asked: Invocation) -> str:
    found = _browse(asked, sort="closing", closes_within_hours=24 * CLOSING_DAYS)
    parts = _numbered(asked, found["markets"], lambda row: _listed(row, _closes(row), _pool(row)))
    title = f"Closing in the next {CLOSING_DAYS} days"
    if found["matched"] > len(parts):
        title += f": the first {len(parts)} of {found['matched']}"
    empty = f"I found no market that closes in the next {CLOSING_DAYS} days."
    return _list(found, title, parts, empty, by_trades=False)


# `/delphi quote AMOUNT WORDS`

# A comma only ever separates thousands: "2,5" is refused, and is not read as 25.
_AMOUNT = re.compile(
    r"\$?([1-9][0-9]{0,2}(?:,[0-9]{3}){1,3}|[0-9]{1,12})(\.[0-9]{1,6})?"
    r"(?:\s*usdc)?\s+(?:(?:on|for|of)\s+)?(\S.*)",
    re.I | re.S,
)
_LIMITS = {
    "market_maximum": "The market sells no more than this.",
    "search": "The market moved as I asked, so a little more may fit.",
}


def quote(asked: Invocation) -> str:
    typed = _AMOUNT.fullmatch(asked.words)
    budget = Decimal(typed[1].replace(",", "") + (typed[2] or "")) if typed else 0
    if not (typed and budget):
        message = "Give an amount above 0, then the market, as in: /delphi quote 2.50 bitcoin yes"
        raise Failure("invalid_argument", message)
    delphi, words = asked.services.delphi, typed[3]
    row = find_market(delphi, asked.caller, words)
    index, hint = named_outcome(row, words), []
    if index is None:
        if [outcome["label"]["text"].lower() for outcome in row["outcomes"]] != ["yes", "no"]:
            return _which_outcome(asked, row)
        index, hint = 0, ["For the other side, end with: no"]
    sent = {"market_id": row["market_id"], "outcome_idx": index, "budget": f"{budget:f}"}
    result = result_of(delphi, asked.caller, "delphi_quote_budget", sent)
    closing_note = f"On {result['network']}. A quote is not an order, nor advice. {_CREATORS}"
    return "\n".join([question(row), *_quotation(row, result), *hint, "", closing_note])


def _quotation(row: Row, result: Row) -> Iterator[str]:
    def tokens(key: str) -> str:
        return f"{amount(result[key])} {result['token']['symbol']}"

    yield f"{percent(result['probability'])} {label(row, result['outcome_idx'])}"
    yield ""
    yield f"{tokens('cost')} buys {amount(result['shares'])} shares"
    yield f"Of that, the fee: {amount(result['fee'])}"
    yield f"If it wins: {tokens('payout_if_wins')}"
    if (even := result["break_even_probability"]) is not None:
        yield f"Break-even: {percent(even)}" if Decimal(even) < 1 else "It loses even if it wins."
    if result["price_impact"] is not None:
        yield f"Price impact: {Decimal(result['price_impact']):.1%}"
    if result["pricing"] == "dpm":
        yield "Later trades change the payout."
    if limit := _LIMITS.get(result["limited_by"]):
        yield limit


def _which_outcome(asked: Invocation, row: Row) -> str:
    outcomes = [f"{letter(x)}: {_outcome(row, x)}" for x in range(len(row["outcomes"]))]
    again = f"{_again('quote', asked.words)} outcome A"
    asking = f"Which outcome? End with its name, or its letter, as in: {again}"
    return "\n".join([question(row), *outcomes, "", asking, _CREATORS])


# `/delphi chart WORDS`


def chart(asked: Invocation) -> str:
    from ..chart import POINTS, Chart  # Pillow is loaded only for a bot that draws.

    delphi = asked.services.delphi
    row = find_market(delphi, asked.caller, asked.words)
    sent = {"market_id": row["market_id"], "points": POINTS}
    history = result_of(delphi, asked.caller, "delphi_get_price_history", sent)
    drawn = Chart.of(history)
    if asked.channel is None:
        how = "I cannot send a picture here. From a shell, `hermes gensyn call` has --chart."
        return f"{_caption(row, history, drawn)}\n{how}"
    caption = sanitize(_caption(row, history, drawn), MAX_CAPTION, multiline=True).text
    png = drawn.png()
    asked.require_still_admitted()
    asked.channel.picture(png, caption)
    return ""


def _caption(row: Row, history: Row, drawn: "Chart") -> str:
    """The creator's words come last, so that they cannot push ours past the limit."""
    start, end = (datetime.fromtimestamp(drawn.times[x], UTC) for x in (0, -1))
    form = "%b %Y" if (end - start).days > 1 else "%b %H:%M"
    lines = [f"Odds from {start.day} {start:{form}} to {end.day} {end:{form}} (UTC)."]
    if "known_since" in history:
        lines.append("Older trades are not known.")
    if history["status"] != "open":
        lines.append("Trading has closed.")
    lines = [" ".join([*lines, f"On {history['network']}. {_CREATORS}"]), "", question(row, 200)]
    # The chain and the list of labels can disagree on how many outcomes there are.
    is_labelled = len(drawn.lines) == len(row["outcomes"])
    for line in sorted(drawn.lines, key=lambda line: -line.values[-1]):
        if line.key:
            name = label(row, line.outcome) if is_labelled else ""
            won = " (won)" if line.outcome == history.get("winning_outcome_idx") else ""
            first, last = (percent(str(line.values[x])) for x in (0, -1))
            lines.append(f"{line.key} {letter(line.outcome)} {name}: {first} to {last}{won}")
    if grey := sum(not line.key for line in drawn.lines):
        lines.append(f"and {grey} more, in grey")
    return "\n".join(lines)


COMMANDS = {
    "odds": Command(odds, "the odds of the markets that match", "WORDS"),
    "top": Command(top, "the most traded markets of the last 24 hours"),
    "movers": Command(movers, "the biggest moves of the last 24 hours"),
    "closing": Command(closing, "the markets that close this week"),
    "quote": Command(quote, "what that amount buys, and pays if it wins", "AMOUNT WORDS"),
    "chart": Command(chart, "a picture of a market's odds over time", "WORDS"),
}
