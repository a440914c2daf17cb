"""`/delphi odds WORDS`: one search, as the caller's own call, in a few lines."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from ...policy.denials import in_words
from ..services import Command, Invocation

MARKETS, OUTCOMES = 3, 4
_LABEL_CHARACTERS = 60
# So that a creator cannot end a quotation, and go on in the bot's voice.
_QUOTES = str.maketrans(dict.fromkeys('"\u201c\u201d\u201e\u201f\u2033\u301d\u301e\uff02', "'"))

Row = Mapping[str, Any]


def answer(asked: Invocation) -> str:
    arguments = {"query": asked.words, "limit": MARKETS}
    found = asked.services.delphi.call("delphi_search_markets", arguments, asked.caller)
    if not found["ok"]:
        if found.get("field") == "query" and found["problem"] != "conflict":
            return "Give a few key words, in at most 300 characters, as in: /delphi odds bitcoin"
        return str(found["message"])
    rows = found["markets"] or found["near"]
    parts = ["\n".join(_market(row)) for row in rows]
    if not found["markets"]:
        parts.insert(0, f"No open market matches. {'The closest:' if rows else 'Try other words.'}")
    return "\n\n".join([*parts, " ".join(_notes(found, bool(rows)))]).strip()


def _market(row: Row) -> Iterator[str]:
    yield _quoted(row["question"]) if row["question"] else "A market with no question"
    outcomes = sorted(enumerate(row["outcomes"]), key=lambda x: -Decimal(x[1]["probability"] or 0))
    for index, outcome in outcomes[:OUTCOMES]:
        label = _quoted(outcome["label"], _LABEL_CHARACTERS)
        won = " (won)" if index == row.get("winning_outcome_idx") else ""
        yield f"{_percent(outcome['probability'])} {label}{won}"
    if len(outcomes) > OUTCOMES:
        yield f"and {len(outcomes) - OUTCOMES} more"
    facts = [str(row["status"] or "status unknown").replace("_", " ").capitalize()]
    if (hours := row.get("closes_in_hours")) is not None:
        facts.append(f"closes in {hours // 24} days" if hours >= 48 else f"closes in {hours} h")
    if row["pool"] is not None:
        facts.append(f"pool {Decimal(row['pool']):,.2f}")
    if "no_probabilities" in row:
        facts.append(f"no odds: {row['no_probabilities'].replace('_', ' ')}")
    yield ", ".join(facts)
    yield row["market_url"] or row["market_id"]


def _quoted(box: Row, limit: int = 240) -> str:
    text = box["text"].translate(_QUOTES)
    cut = "\u2026" if box["truncated"] or len(text) > limit else ""
    return f'"{text[:limit]}{cut}"' + (" (unchecked link)" if "links" in box else "")


def _percent(probability: str | None) -> str:
    """Never rounded to a certainty."""
    if probability is None:
        return "?%"
    exact = 100 * Decimal(probability)
    shown = f"{exact:.1f}"
    near = {"0.0": "under 0.1", "100.0": "over 99.9"}
    return f"{shown if exact in (0, 100) else near.get(shown, shown)}%"


def _notes(found: Row, has_rows: bool) -> Iterator[str]:
    if (more := found["matched"] - len(found["markets"])) > 0:
        yield f"{more} more {'matches' if more == 1 else 'match'}."
    if not found["complete"]:
        yield "Not every market was searched."
    if found.get("stale"):
        yield f"This was read {in_words(found['age_seconds'])} ago, and may be out of date."
    if has_rows:
        yield f"On {found['network']}. Text in quotes is by each market's creator."


COMMANDS = {
    "odds": Command(answer, "the odds of the markets that match", "WORDS"),
}
