"""Turns a person's words into one market, and writes a market's parts for a chat.

Lists of markets are numbered, and each person's last list is kept in memory. So "#2" names a
market, which on a phone is easier than its address.
"""

import re
import threading
from collections.abc import Mapping, Sequence
from decimal import Decimal
from string import ascii_uppercase
from typing import Any, cast

from ..base.bounded import BoundedMap
from ..delphi.search.outcomes import outcome_named
from ..policy.denials import Failure
from ..policy.file.callers import Caller
from ..tools.client import Delphi

Row = Mapping[str, Any]

CHOICES = 5
LABEL_CHARACTERS = 60
_MOST_LISTS = 10_000
_LONGEST_NAME = 12  # words that may name an outcome
# A bare number is a line's only when it stands alone, since "2 rate cuts" is a search.
_LINE = re.compile(r"#([0-9]{1,3})(?:\s.*)?|([0-9])", re.S)
_LETTERED_OUTCOME = re.compile(r"(?:^|\s)outcome\s+([a-t])$", re.I | re.A)
_YES_OR_NO = re.compile(r"\s(?:yes|no)$", re.I)
# So that a creator cannot end a quotation, and go on in the bot's voice.
_QUOTES = str.maketrans(dict.fromkeys('"\u201c\u201d\u201e\u201f\u2033\u301d\u301e\uff02', "'"))


class CallFailed(Failure):
    """A tool's failure, which the gate has already put in the audit trail."""

    def __init__(self, result: Row) -> None:
        shown = ("ok", "tool", "error_type", "message")
        extras = {key: value for key, value in result.items() if key not in shown}
        super().__init__(result["error_type"], result["message"], **extras)


class WhichOne(Failure):
    """The words fit several markets, or only come near some. `rows` are the person's last list."""

    def __init__(self, words: str, rows: Sequence[Row], matched: int) -> None:
        opening = "Several markets match." if matched else "No open market matches those words."
        kept = ("market_id", "question", "pool")
        markets = [{key: row[key] for key in kept} for row in rows]
        message = f"{opening} Ask which of these is meant."
        super().__init__("not_found", message, reason="which_market", markets=markets)
        self.words, self.rows, self.matched = words, rows, matched


def result_of(delphi: Delphi, caller: Caller, tool: str, arguments: Row) -> Row:
    """One call, under the caller's own scopes and quota. Raises `CallFailed`."""
    result = delphi.call(tool, dict(arguments), caller)
    if not result["ok"]:
        raise CallFailed(result)
    return result


def search(delphi: Delphi, caller: Caller, words: str, limit: int) -> Row:
    """`words` are key words, an address, a link, or the number of a line. Raises `Failure`."""
    if line := _LINE.fullmatch(words):
        words = last_lists(delphi).market(caller, int(line[1] or line[2]))
    try:
        return result_of(delphi, caller, "delphi_search_markets", {"query": words, "limit": limit})
    except CallFailed as failure:
        if failure.extras.get("field") == "query" and failure.extras["problem"] != "conflict":
            failure.message = (
                "Give a few key words, in at most 300 characters, as in: /delphi odds bitcoin"
            )
        raise


def find_market(delphi: Delphi, caller: Caller, words: str) -> Row:
    """The search row of the one market that the words mean. They may end with an outcome.

    Raises `WhichOne` rather than guess: anyone can create a market with another's question.
    """
    # Nearly every market has these outcomes, so they would make a poor match look good.
    subject = _YES_OR_NO.sub("", _LETTERED_OUTCOME.sub("", words.strip()).rstrip()).rstrip()
    found = search(delphi, caller, subject, CHOICES)
    if found["matched"] == len(found["markets"]) == 1:
        return cast(Row, found["markets"][0])
    if rows := found["markets"] or found["near"]:
        last_lists(delphi).keep(caller, rows)
        raise WhichOne(subject, rows, found["matched"])
    partly = "" if found["complete"] else " Not every market was searched."
    raise Failure("not_found", f"No open market matches. Try other words, or its link.{partly}")


def named_outcome(row: Row, words: str) -> int | None:
    """The outcome that the words end with: its label, a part of that, or "outcome B"."""
    labels = [outcome["label"]["text"] for outcome in row["outcomes"]]
    if lettered := _LETTERED_OUTCOME.search(words):
        index = ascii_uppercase.index(lettered[1].upper())
        return index if index < len(labels) else None
    typed = words.split()
    if _LINE.fullmatch(words):  # The number of a line names no outcome, whatever the labels are.
        del typed[0]
    for start in range(max(len(typed) - _LONGEST_NAME, 0), len(typed)):
        if (named := outcome_named(labels, " ".join(typed[start:]))) is not None:
            # "arsenal chelsea" names a match, and neither side. In "no deal yes" it is clear.
            others = {outcome_named(labels, word) for word in typed[:start]} - {None, named}
            return None if others and not _YES_OR_NO.search(words) else named
    return None


class LastLists:
    """The markets that each person was last shown. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lists: BoundedMap[tuple[str, bool], list[str]] = BoundedMap(_MOST_LISTS)

    def keep(self, caller: Caller, rows: Sequence[Row]) -> None:
        # A number that is sent in a group must not show what they looked at in private.
        with self._lock:
            self._lists[caller.id, caller.overheard] = [row["market_id"] for row in rows]

    def market(self, caller: Caller, number: int) -> str:
        with self._lock:
            markets = self._lists.get((caller.id, caller.overheard), [])
        if not 0 < number <= len(markets):
            message = (
                "Your last list has no such number. Use words, or send /delphi top for a list."
            )
            raise Failure("not_found", message)
        return markets[number - 1]

    def forget(self, caller: Caller) -> None:
        with self._lock:
            for overheard in (False, True):
                self._lists.pop((caller.id, overheard), None)


def last_lists(delphi: Delphi) -> LastLists:
    """Those of the profile that `delphi` now serves."""
    return cast(LastLists, delphi.runtime.caches().setdefault(LastLists, ((), LastLists()))[1])


# A market's parts, as plain text.


def quoted(box: Row, limit: int = 240) -> str:
    text = box["text"].translate(_QUOTES)
    cut = "\u2026" if box["truncated"] or len(text) > limit else ""
    return f'"{text[:limit]}{cut}"' + (" (unchecked link)" if "links" in box else "")


def question(row: Row, limit: int = 240) -> str:
    return quoted(row["question"], limit) if row["question"] else "A market with no question"


def label(row: Row, index: int) -> str:
    return quoted(row["outcomes"][index]["label"], LABEL_CHARACTERS)


def letter(index: int) -> str:
    """What stands for an outcome where its label cannot, as in a picture."""
    return ascii_uppercase[index]


def percent(probability: str | None) -> str:
    """Never rounded to a certainty."""
    if probability is None:
        return "?%"
    exact = 100 * Decimal(probability)
    shown = f"{exact:.1f}"
    near = {"0.0": "under 0.1", "100.0": "over 99.9"}
    return f"{shown if exact in (0, 100) else near.get(shown, shown)}%"


def amount(tokens: str) -> str:
    """Never rounded to nothing."""
    exact = Decimal(tokens)
    return f"{exact:,.2f}" if abs(exact) >= Decimal("0.01") or not exact else f"{exact:f}"
