"""The catalogue: the markets that a profile knows on one network, so that they can be searched.

Delphi's API has no search, so its list is read page by page and kept. `PageCursor` knows which
pages are still to be read, `StatusList` holds the rows of one status, and `PageReader` reads as
many pages as one call can afford. `filled` is the way in.
"""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from ...gate.call import Call
from ...gate.explain import as_failure, malformed
from ...policy.denials import Failure
from ...policy.networks import Route
from ...policy.untrusted import text_allowance
from ...sandbox.confine.worker import WorkerFailed
from .. import upstream
from ..api.market_rows import contradicts, market_id
from .copies import Copy, Lifetime, SingleFlight, age, allows_stale, shared, stop_for
from .entries import MarketEntry, Row, read_entry
from .page_cursor import USUAL_PAGE, PageCursor, PageRequest, Span
from .word_index import Index

# The markets of one status, as far as they have been read. Hold `lock` to use one.
#
# Rows stay through the next cursor, so a list that was whole stays whole while it is read again. A
# row leaves when a cursor ends without it, or when it is too old to count.

MOST_MARKETS = 5_000
MOST_BYTES = 60_000_000  # by `weight`, which ordinary markets stay far below


class CatalogueRow(NamedTuple):
    entry: MarketEntry
    place: int  # in the API's order
    at: float


class StatusList:
    def __init__(self, status: str | None, start: int = 0) -> None:
        self.status = status
        self.lock = threading.RLock()
        self.flight = SingleFlight()
        self.rows: dict[str, CatalogueRow] = {}
        self.by_app_id: dict[str, str] = {}
        self.index = Index()
        # The order of liquidity ranks open markets. Where another list is longer than the
        # catalogue, its newest markets are the ones to keep.
        self.cursor = PageCursor(start, by_creation=status != "open")
        self.ended: PageCursor | None = None  # the last that reached the end, while its rows count
        self.oldest: float | None = None
        self.pace = 0.0  # the seconds that the last page took
        self._weight = 0
        self.unsearchable: set[str] = set()
        self.starved: set[str] = set()  # rows that a whole allowance has not yet been tried on

    @property
    def complete(self) -> bool:
        return self.ended is not None and self.ended.cut_at is None

    @property
    def weight(self) -> int:
        return self._weight + self.index.weight

    def linked(self, app_id: str, life: Lifetime) -> bool:
        """Whether it has a fresh row for this web link."""
        row = self.rows.get(self.by_app_id.get(app_id, ""))
        return bool(row and life.is_fresh(row.at))

    def review(self, life: Lifetime) -> None:
        """Forgets what no longer counts, and begins a cursor if the last is no longer fresh."""
        if self.oldest is not None and not life.counts(self.oldest):
            self._keep({m for m, row in self.rows.items() if life.counts(row.at)})
            self.ended = None
            self._date()
        cursor = self.cursor
        if cursor.began is not None:
            # A cursor that still has its tail goes on, or the last pages would never be reached.
            lasts = life.counts if cursor.tail else life.is_fresh
            if not lasts(cursor.began):
                self.cursor = PageCursor(
                    cursor.start, cursor.page, by_creation=self.status != "open"
                )

    def take(
        self,
        cursor: PageCursor,
        request: PageRequest,
        ids: Sequence[str | None],
        page: Sequence[MarketEntry | None],
        *,
        resumed: bool,
    ) -> None:
        """`resumed` says that the pass's earlier pages were read by another call."""
        pages = cursor.pages
        if cursor is not self.cursor or not cursor.read(request, ids):
            return
        now = time.time()
        cursor.began = cursor.began or now
        # Over so long a time, one market may have risen and another closed, which moves no others.
        # With an earlier pass to compare this one with, `conclude` notices that.
        if resumed and 0 < pages < cursor.pages and not (cursor.by_creation or self.ended):
            cursor.in_doubt = True
        for place, entry in enumerate(page, request.skip):
            if place >= cursor.start + MOST_MARKETS or not self._has_room(entry):
                cursor.cut(place)
                break
            if entry is None:
                cursor.odd.add(place)
            else:
                self.put(CatalogueRow(entry, self._rank(entry.address, place), now))
                cursor.seen.add(entry.address)
        self.conclude()

    def _rank(self, address: str, place: int) -> int:
        """A row that comes twice keeps its better place, and a second pass changes none."""
        cursor, known = self.cursor, self.rows.get(address)
        if known and (cursor.rechecks or address in cursor.seen):
            return known.place
        return len(self.rows) if cursor.rechecks and self.status == "open" else place

    def conclude(self) -> None:
        cursor = self.cursor
        if not cursor.spans:
            # A market that is gone from a list of several pages may only have risen within it.
            lost = not cursor.by_creation and cursor.pages > 1 and self.rows.keys() - cursor.seen
            # Another order is of no use for a part of a list.
            if (cursor.in_doubt or lost) and not cursor.start and cursor.cut_at is None:
                self.cursor = cursor.recheck()
            else:
                self._keep(cursor.seen)
                self.ended = cursor
        self._date()

    def put(self, row: CatalogueRow) -> None:
        entry, before = row.entry, self.rows.get(row.entry.address)
        if not (before and before.entry is entry):
            self._forget(entry.address)
            self.index.add(entry.address, entry.words)
            self._weight += entry.weight
            if entry.app_id:
                self.by_app_id[entry.app_id] = entry.address
            if not entry.searchable:
                self.unsearchable.add(entry.address)
            if entry.starved:
                self.starved.add(entry.address)
        self.rows[entry.address] = row

    def _has_room(self, entry: MarketEntry | None) -> bool:
        return not entry or entry.address in self.rows or self.weight + entry.weight <= MOST_BYTES

    def _date(self) -> None:
        self.oldest = min((row.at for row in self.rows.values()), default=self.cursor.began)

    def _keep(self, markets: set[str]) -> None:
        for address in self.rows.keys() - markets:
            self._forget(address)

    def _forget(self, address: str) -> None:
        if row := self.rows.pop(address, None):
            self.index.remove(address)
            self._weight -= row.entry.weight
            self.by_app_id.pop(row.entry.app_id or "", None)
            self.unsearchable.discard(address)
            self.starved.discard(address)
            self.cursor.seen.discard(address)


# Reads the pages that a listing lacks, as far as one call's quota and time allow.

MAX_PAGES = 20  # in one call
_PAGE_SECONDS = 5  # then it has stalled, unless the last page was slow too
_SECONDS_KEPT = 10  # for the page in hand and the odds
_REQUESTS_KEPT = 2  # for the odds
_MOST_FAILURES = 8

Stop = Literal["page_limit", "quota", "time", "upstream", "found"]


class PageReader:
    def __init__(
        self, call: Call, listing: StatusList, life: Lifetime, found: Callable[[], bool]
    ) -> None:
        self._call, self._listing, self._life, self._found = call, listing, life, found
        self._failures: list[Failure] = []
        self._tried: set[Span] = set()
        self._pages = 0
        self._failed_last = False
        self._last: tuple[int, list[str | None]] = (0, [])  # the last page's skip and ids

    def run(self) -> Stop | None:
        """Why it stopped short, if it did. Raises only if there is nothing to search."""
        listing = self._listing
        with listing.lock:
            listing.review(self._life)
            if self._found():
                return "found"
            if not self._next():
                return "upstream" if listing.cursor.spans else None
        try:
            with listing.flight.taken(self._call):
                stop = self._read_on()
        except Failure as failure:
            if not allows_stale(failure):
                raise
            self._failures.append(failure)
            stop = "upstream" if stop_for(failure) == "upstream" else "quota"
        if self._failures and not listing.rows and not listing.complete:
            raise self._failures[0]
        return stop

    def _next(self) -> Span | None:
        spans = (span for span in self._listing.cursor.spans if span not in self._tried)
        return next((span for span in spans if not (span.resting and self._listing.rows)), None)

    def _read_on(self) -> Stop | None:
        while True:
            with self._listing.lock:
                cursor, span = self._listing.cursor, self._next()
                if span is None:
                    return "upstream" if cursor.spans else None
                request = cursor.request(span)
            if stop := self._must_stop():
                return stop
            self._call.reserve(Route.MARKETS)
            self._tried.add(span)
            try:
                self._read(cursor, request)
            except (Failure, WorkerFailed) as error:
                if not self._goes_on(cursor, request, error):
                    return "upstream"

    def _must_stop(self) -> Stop | None:
        call, listing = self._call, self._listing
        if self._found():
            return "found"
        if call.requests_sent >= MAX_PAGES:
            return "page_limit"
        if self._tried and call.seconds_left < _SECONDS_KEPT:
            return "time"
        # The odds come before more rows, unless the rows would otherwise soon cease to count.
        urgent = not self._pages and age(listing.oldest or 0) > self._life.stale_seconds / 2
        enough = urgent or not listing.rows or call.could_afford(1 + _REQUESTS_KEPT)
        return None if enough else "quota"

    def _read(self, cursor: PageCursor, request: PageRequest) -> None:
        call, listing = self._call, self._listing
        began = time.monotonic()
        rows = upstream.page(
            call,
            Route.MARKETS,
            limit=request.limit,
            seconds=self._patience(),
            skip=request.skip,
            status=listing.status,
            orderBy="created" if cursor.by_creation else None,
        )
        listing.pace = time.monotonic() - began
        ids, (last_skip, last_ids) = list(map(market_id, rows or ())), self._last
        if any(ids) and ids == last_ids and request.skip > last_skip:
            raise malformed()  # the server ignores `skip`, so its list has no end to find
        listing.flight.advance()
        page = [self._entry(raw) for raw in rows or ()]
        with listing.lock:
            listing.take(cursor, request, ids, page, resumed=not self._pages)
        listing.flight.advance()
        self._pages, self._failed_last, self._last = self._pages + 1, False, (request.skip, ids)

    def _patience(self) -> float:
        most = max(self._call.seconds_left - _PAGE_SECONDS, _PAGE_SECONDS)
        if not self._listing.rows:
            return most  # With nothing to show yet, a page is given all the time that there is.
        return min(max(_PAGE_SECONDS, 2 * self._listing.pace), most)

    def _entry(self, raw: Any) -> MarketEntry | None:
        address = market_id(raw)
        if address is None or contradicts(raw, status=self._listing.status):
            return None
        before = self._listing.rows.get(address)
        return read_entry(raw, self._call.network, before.entry if before else None)

    def _goes_on(
        self, cursor: PageCursor, request: PageRequest, error: Failure | WorkerFailed
    ) -> bool:
        """Notes a page's failure, and says whether another page is worth a request."""
        failure = as_failure(error)
        too_large = upstream.is_too_large(failure)
        if failure.error_type == "rate_limited" or not (too_large or allows_stale(failure)):
            raise failure
        refused = (
            failure.extras.get("http_status") in (400, 413, 422) and request.limit > USUAL_PAGE
        )
        with self._listing.lock:
            cursor.failed(request, "too_large" if too_large else "refused" if refused else "other")
            self._listing.conclude()
        self._failures.append(failure)
        again, self._failed_last = self._failed_last, True
        if too_large or refused:
            return len(self._failures) < _MOST_FAILURES
        return not again and bool(self._pages or failure.error_type == "timeout")


# The markets that a profile knows on one network: a listing for each status that was asked for.

_MOST_BYTES = 3 * MOST_BYTES // 2  # beyond this, the listing that was used longest ago is dropped
_MOST_HEALED = 20  # in one call


class Catalogue:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listings: dict[str | None, StatusList] = {}  # the last was used last

    def listing(self, status: str | None) -> StatusList:
        with self._lock:
            listings = self._listings
            listing = listings.pop(status) if status in listings else StatusList(status)
            listings[status] = listing
            while sum(each.weight for each in listings.values()) > _MOST_BYTES:
                del listings[next(iter(listings))]
            return listing

    def listings(self) -> list[StatusList]:
        with self._lock:
            return list(self._listings.values())


def _catalogue(call: Call) -> Catalogue:
    return shared(call, Catalogue, Lifetime.of(call, "markets"))


class Searched(NamedTuple):
    listing: StatusList
    stopped_by: Stop | None  # None if the listing is complete
    resume_at: int | None


def filled(
    call: Call, status: str | None, skip: int = 0, until: Callable[[StatusList], bool] | None = None
) -> Searched:
    """The listing, after this call has read what it can of it from `skip` on."""
    life = Lifetime.of(call, "markets")
    listing = _catalogue(call).listing(status)
    with listing.lock:
        listing.review(life)
        if skip and not _reaches(listing, skip):
            listing = StatusList(status, skip)  # for this call alone
    _heal(call, listing)
    stop = PageReader(call, listing, life, lambda: bool(until and until(listing))).run()
    with listing.lock:
        if listing.complete:
            return Searched(listing, None, None)
        cursor = listing.ended or listing.cursor
        unread = [span.skip for span in cursor.spans if span.skip > skip and not cursor.rechecks]
        resume_at = min(unread, default=cursor.cut_at)
        return Searched(listing, "page_limit" if listing.ended or not stop else stop, resume_at)


def _reaches(listing: StatusList, skip: int) -> bool:
    cursor = listing.ended or listing.cursor
    if cursor.cut_at is not None:
        return skip < cursor.cut_at
    return cursor.rechecks or cursor.tail is None or skip <= cursor.tail.skip


def _heal(call: Call, listing: StatusList) -> None:
    """Reads again the rows whose text was cut because other rows had spent the allowance."""
    with listing.lock:
        rows = [listing.rows[address] for address in list(listing.starved)[:_MOST_HEALED]]
    with text_allowance():
        for count, row in enumerate(rows):
            entry = read_entry(row.entry.row(), call.network) if row.entry.packed else row.entry
            if entry.starved and count:
                return  # the next call begins with this one
            with listing.lock:
                if listing.rows.get(entry.address) is row:
                    listing.put(row._replace(entry=replace(entry, whole=row.entry.whole)))
                    listing.starved.discard(entry.address)


def find(call: Call, address: str) -> Copy[MarketEntry] | None:
    """The newest entry that still counts. It sends nothing, and leaves no trace."""
    rows = (listing.rows.get(address) for listing in _catalogue(call).listings())
    row = max(filter(None, rows), key=lambda row: row.at, default=None)
    return Copy(row.entry, row.at) if row and Lifetime.of(call, "markets").counts(row.at) else None


def peek(call: Call, address: str) -> Row | None:
    """The API's row, unsanitized, with at least its question and outcomes."""
    copy = find(call, address)
    return copy.value.row() if copy and copy.value.packed else None


def open_markets(call: Call) -> list[MarketEntry]:
    """The most liquid first."""
    for listing in _catalogue(call).listings():
        if listing.status == "open":
            with listing.lock:
                return [row.entry for row in sorted(listing.rows.values(), key=lambda r: r.place)]
    return []
