"""Which markets a search is about: by words, by address, by web link, or all that pass a filter."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from ...gate.call import Call
from ...policy.denials import Failure
from .. import upstream
from ..cache import catalogue
from ..cache.catalogue import CatalogueRow, Stop
from ..cache.copies import Copy, Lifetime
from ..cache.entries import MarketEntry, read_entry
from ..cache.response_cache import read_once
from .matching import rank


class Filter(NamedTuple):
    hidden: frozenset[str]
    category: str | None = None
    closes_within_hours: int | None = None
    skip: int = 0

    def admits(self, row: CatalogueRow) -> bool:
        entry = row.entry
        if row.place < self.skip or entry.is_hidden(self.hidden):
            return False
        if self.closes_within_hours is not None:
            left = (entry.closes or 0) - time.time()
            if not 0 < left <= self.closes_within_hours * 3600:
                return False
        return self.category in (None, entry.category)


@dataclass
class Selection:
    """Each list has the best first. Ties keep the API's order, so a small copycat comes last."""

    matched: list[MarketEntry] = field(default_factory=list)
    near: list[MarketEntry] = field(default_factory=list)
    searched: int = 0
    unreadable: int = 0
    stopped_by: Stop | None = None
    resume_at: int | None = None
    read_at: float | None = None  # of the oldest row
    empty: bool = False  # the API listed no market at all


def _summary(found: catalogue.Searched, only: Filter) -> Selection:
    listing = found.listing
    rows, wide = listing.rows, only._replace(closes_within_hours=None)
    return Selection(
        searched=sum(map(wide.admits, rows.values())) if any(wide) else len(rows),
        unreadable=len((listing.ended or listing.cursor).odd)
        + sum(wide.admits(rows[market]) for market in listing.unsearchable | listing.starved),
        stopped_by=found.stopped_by,
        resume_at=found.resume_at,
        read_at=listing.oldest,
        empty=listing.complete and not rows and not only.skip,
    )


def by_words(call: Call, status: str | None, query: str | None, only: Filter) -> Selection:
    found = catalogue.filled(call, status, only.skip)
    with found.listing.lock:
        rows, selection = found.listing.rows, _summary(found, only)

        def ordered(scores: dict[str, float]) -> list[MarketEntry]:
            best = sorted(scores, key=lambda market: (-scores[market], rows[market].place))
            return [rows[market].entry for market in best]

        if query is None:
            selection.matched = ordered({m: 0 for m, row in rows.items() if only.admits(row)})
        else:
            admits = (lambda market: only.admits(rows[market])) if any(only) else rows.__contains__
            selection.matched, selection.near = map(
                ordered, rank(found.listing.index, query, admits)
            )
    return selection


def by_address(call: Call, address: str) -> Selection:
    listed = catalogue.find(call, address)
    try:
        if listed and Lifetime.of(call, "markets").is_fresh(listed.at):
            copy = listed
        else:
            copy = read_once(
                call,
                ("entry", address),
                lambda: upstream.market(call, address),
                lambda raw: read_entry(raw, call.network),
                lambda entry: entry.weight,
                Copy(listed.value.row(), listed.at) if listed and listed.value.packed else None,
            )
    except Failure as failure:
        if failure.error_type != "not_found":
            raise
        return Selection(empty=True)
    shown = [] if copy.value.is_hidden(call.policy.hidden) else [copy.value]
    return Selection(shown, searched=len(shown), read_at=copy.at)


def by_link(call: Call, statuses: list[str | None], app_id: str, only: Filter) -> Selection:
    """Looks in each list in turn, and reads no further than the market."""
    life, selection = Lifetime.of(call, "markets"), Selection()
    for turn, status in enumerate(statuses):
        try:
            found = catalogue.filled(
                call, status, only.skip, lambda each: each.linked(app_id, life)
            )
        except Failure as failure:
            if not turn or failure.error_type != "rate_limited":
                raise
            selection.stopped_by, selection.resume_at = "quota", None
            break
        with found.listing.lock:
            selection = _summary(found, only)
            if market := found.listing.by_app_id.get(app_id):
                row = found.listing.rows[market]
                selection.matched = [row.entry] if only.admits(row) else []
                selection.stopped_by = selection.stopped_by and "found"
                selection.resume_at, selection.read_at = None, row.at
                break
    return selection
