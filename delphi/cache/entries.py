"""One market in the catalogue: its sanitized text, its words, and its API row, packed."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from ...gate.results import TEXT_LIMITS
from ...policy.networks import Network
from ...policy.untrusted import Untrusted, one_market
from ..api.market_rows import MarketRow, address_of, outcomes_of, part, read_row
from ..values import MAX_OUTCOMES, Status
from .word_index import spelled

Row = Mapping[str, Any]

_LABEL_CHARACTERS = 800  # a market's labels share these, which bounds the text to search
_LONGEST_JSON = 300_000
_MOST_PACKED = 4_000  # bytes for a whole row
_MOST_PACKED_TEXT = 32_000  # for the question and labels alone
# Rough bytes of memory: for any entry, for a label's box, and for its place under a word.
_FIXED, _LABEL, _WORD = 1_400, 300, 50


class Texts(NamedTuple):
    question: Untrusted | None
    labels: tuple[Untrusted, ...]


@dataclass(frozen=True, slots=True)
class MarketEntry:
    address: str
    app_id: str | None
    url: str | None
    creator: str | None
    status: Status | None
    category: str | None
    resolves_at: str | None
    created: float | None
    closes: float | None
    settled: float | None
    winner: int | None
    outcomes: int
    words: str  # for the index; only what a person would be shown
    searchable: bool
    starved: bool  # a spent allowance cut its text, which is therefore not kept
    texts: Texts | None
    packed: bytes | None
    whole: bool  # `packed` is the whole row, and not only its question and labels

    @property
    def weight(self) -> int:
        """Roughly the memory that it takes, or more."""
        text = len(self.words) * (3 if self.words.isascii() else 12)
        boxes = _LABEL * min(self.outcomes, MAX_OUTCOMES)
        return _FIXED + boxes + text + _WORD * self.words.count(" ") + len(self.packed or b"")

    def row(self) -> Row:
        """Unsanitized. It is our own JSON, of values that the worker's frame was checked for."""
        return dict(json.loads(zlib.decompress(self.packed))) if self.packed else {}

    def shown(self, limit: int) -> Texts:
        """Text that is not kept as it is wanted is sanitized again, from this call's allowance."""
        kept = self.texts
        if kept and limit == TEXT_LIMITS[0] and not any(box.truncated for box in kept.labels):
            return kept
        return _texts(self.row(), limit, limit)[0] if self.packed or not kept else kept

    def is_hidden(self, hidden: frozenset[str]) -> bool:
        return self.address in hidden or self.creator in hidden


@one_market()
def _texts(raw: Row, limit: int, label_limit: int) -> tuple[Texts, bool]:
    """The boxes, and whether any was starved."""
    asked = part(raw, "metadata").get("question")
    question = Untrusted.of(asked if isinstance(asked, str) else "", limit)
    outcomes = outcomes_of(raw)[:MAX_OUTCOMES]
    # A blank label keeps its place, since the position is the outcome's index.
    labels = tuple(Untrusted.of(o if isinstance(o, str) else "", label_limit) for o in outcomes)
    starved = any(box.starved for box in (question, *labels))
    return Texts(None if question.blank else question, labels), starved


def _pack(raw: Row, most: int) -> bytes | None:
    text = json.dumps(raw, separators=(",", ":"))
    packed = zlib.compress(text.encode()) if len(text) <= _LONGEST_JSON else None
    return packed if packed and len(packed) <= most else None


def _was_cut(value: object) -> bool:
    """The worker leaves {} where a crowded page had no room. Asked for alone, the row is whole."""
    if isinstance(value, dict):
        return not value or any(map(_was_cut, value.values()))
    return isinstance(value, list) and any(map(_was_cut, value))


def _seconds(time: str | None) -> float | None:
    try:
        return datetime.fromisoformat(time).timestamp() if time else None
    except ValueError:  # such as a 13th month
        return None


def read_entry(raw: Row, network: Network, before: MarketEntry | None = None) -> MarketEntry:
    """`raw` must have a valid id. `before` is used again if the row has not changed."""
    whole = None if _was_cut(raw) else _pack(raw, _MOST_PACKED)
    if before and whole and before.packed == whole:
        return before
    outcomes, metadata = outcomes_of(raw), part(raw, "metadata")
    bare = {**raw, "metadata": None, "proof": None, "error": None}
    row = read_row(MarketRow, bare, network)
    label_limit = min(TEXT_LIMITS[0], _LABEL_CHARACTERS // (len(outcomes[:MAX_OUTCOMES]) or 1))
    texts, starved = _texts(raw, TEXT_LIMITS[0], label_limit)
    brief = {**bare, "dataSources": None}
    brief["metadata"] = {"question": metadata.get("question"), "outcomes": outcomes}
    packed = whole or _pack(brief, _MOST_PACKED_TEXT)
    if starved and not packed:
        texts, starved = Texts(None, ()), False
    winner = int(row.winning_outcome_idx or len(outcomes))
    labels = [box.text for box in texts.labels if not box.blank]
    return MarketEntry(
        address=row.id,
        app_id=row.app_market_id,
        url=row.market_url,
        creator=address_of(raw.get("deployer")),
        status=row.status,
        category=row.category,
        resolves_at=row.resolves_at,
        created=_seconds(row.created_at),
        closes=_seconds(row.resolves_at),
        settled=_seconds(row.settled_at),
        winner=winner if winner < len(outcomes) else None,
        outcomes=len(outcomes),
        words=spelled(texts.question.text if texts.question else "", labels, row.category),
        searchable=texts.question is not None,
        starved=starved,
        texts=None if starved else texts,
        packed=packed,
        whole=whole is not None,
    )
