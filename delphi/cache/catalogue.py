"""The catalogue: the markets that a profile knows on one network, so that they can be searched.

Delphi's API has no search, so its list is read page by page and kept. `PageCursor` knows which
pages are still to be read, `MarketList` holds the rows of one status, and `PageReader` reads as
many pages as one call can afford. `filled` is the way in.
"""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from ...gate.call import Call
from ...gate.explain import as_failure, malformed
from ...policy.denials import Failure
from ...policy.networks import Route
from ...policy.reads import MOST_ROWS
from ...policy.untrusted import text_allowance
from ...sandbox.confine.worker import WorkerFailed
from .. import upstream
from ..api.market_rows import contradicts, market_id
from .copies import Copy, Lifetime, SingleFlight, age, allows_stale, shared
from .entries import Entry, Row, read_entry
from .word_index import Index

# One pass over an API list: which pages are still to be read. No I/O, and not thread-safe.
#
# The *tail* is the next page, and there is one until a page comes back empty: a short page proves
# nothing, since a server may send fewer rows than asked. A page that fails becomes a *gap*, and the
# tail moves past it. A gap that was too large is halved, until the one row at fault is left out.

USUAL_PAGE = 50  # the API's default, for a server that refuses more
_QUICK_TRIES = 3
_RETRY_SECONDS = 30


@dataclass(eq=False)
class Span:
    skip: int
    limit: int
    failures: int = 0
    tried: float = 0

    @property
    def resting(self) -> bool:
        """A page that keeps failing is not tried by every call."""
        return self.failures >= _QUICK_TRIES and time.monotonic() < self.tried + _RETRY_SECONDS


class PageCursor:
    def __init__(self, start: int = 0, page: int = MOST_ROWS) -> None:
        self.start, self.page = start, page
        self.tail: Span | None = Span(start, page)
        self.gaps: list[Span] = []
        self.began: float | None = None  # when its first page was read
        self.seen: set[str] = set()
        self.odd: set[int] = set()  # places of rows that cannot be used
        self.cut_at: int | None = None  # where it ended for want of room
        self.overlap = 0  # rows to read again on resuming, to see whether the list has shifted
        self._failing = False

    @property
    def spans(self) -> list[Span]:
        """In the order to read them: the likeliest to succeed first, then the largest."""
        spans = [*self.gaps, *filter(None, [self.tail])]
        return sorted(spans, key=lambda span: (span.failures, -span.limit, span.skip))

    def read(self, span: Span, end: int, rows: int) -> None:
        """`span` gave this many rows, the last of them just before `end`."""
        self._failing = False
        if not rows:
            self.gaps = [gap for gap in self.gaps if gap.skip < span.skip]
            if self.tail and self.tail.skip >= span.skip:
                self.tail = None
        elif span is self.tail:
            self.tail, self.overlap = Span(end, self.page), min(rows // 4, 10)
        elif span in self.gaps:
            self.gaps.remove(span)
            if (left := span.skip + span.limit - end) > 0:
                self.gaps.append(Span(end, left))

    def shifted(self, skip: int) -> None:
        """Rows that were after `skip` may have moved before it, as earlier markets closed."""
        first = max(self.start, skip - self.page)
        if first < skip:
            self.gaps.append(Span(first, skip - first))

    def failed(self, span: Span, how: Literal["too_large", "refused", "other"]) -> None:
        if span is self.tail and how == "refused" and self.page > USUAL_PAGE:
            self.page, self.tail = USUAL_PAGE, Span(span.skip, USUAL_PAGE)
            return
        span.failures, span.tried = span.failures + 1, time.monotonic()
        if span is self.tail:
            # In an outage the gaps are tried again first, so the tail does not run away.
            self.tail = Span(span.skip + span.limit, self.page, (span.failures + 1) * self._failing)
            self.gaps.append(span)
            self.overlap = 0
        self._failing = True
        if how == "too_large" and span in self.gaps:
            self.gaps.remove(span)
            if half := span.limit // 2:
                self.gaps += [Span(span.skip, half), Span(span.skip + half, span.limit - half)]
            else:
                self.odd.add(span.skip)

    def cut(self, skip: int) -> None:
        self.cut_at, self.tail = skip, None
        self.gaps = [gap for gap in self.gaps if gap.skip < skip]


# The markets of one status, as far as they have been read. Hold `lock` to use one.
#
# Rows stay through the next cursor, so a list that was whole stays whole while it is read again. A
# row leaves when a cursor ends without it, or when it is too old to count.

MOST_MARKETS = 5_000
MOST_BYTES = 60_000_000  # by `weight`, which ordinary markets stay far below


class CatalogueRow(NamedTuple):
    entry: Entry
    place: int  # in the API's order
    at: float


class MarketList:
    def __init__(self, status: str | None, start: int = 0) -> None:
        self.status = status
        self.lock = threading.RLock()
        self.flight = SingleFlight()
        self.rows: dict[str, CatalogueRow] = {}
        self.by_app_id: dict[str, str] = {}
        self.index = Index()
        self.cursor = PageCursor(start)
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
                self.cursor = PageCursor(cursor.start, cursor.page)

    def take(self, cursor: PageCursor, span: Span, skip: int, page: Sequence[Entry | None]) -> None:
        """A page from `skip`, which is before the span's own where it overlaps the last one."""
        if cursor is not self.cursor:
            return
        now = time.time()
        cursor.began = cursor.began or now
        if skip < span.skip and not (page and page[0] and page[0].address in cursor.seen):
            cursor.shifted(skip)
        cursor.read(span, skip + len(page), len(page))
        for place, entry in enumerate(page, skip):
            if place >= cursor.start + MOST_MARKETS or not self._has_room(entry):
                cursor.cut(place)
                break
            if entry is None:
                cursor.odd.add(place)
            else:
                known = entry.address in cursor.seen  # then it keeps its better place
                self.put(
                    CatalogueRow(entry, self.rows[entry.address].place if known else place, now)
                )
                cursor.seen.add(entry.address)
        self.conclude()

    def conclude(self) -> None:
        if not self.cursor.spans:
            self._keep(self.cursor.seen)
            self.ended = self.cursor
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

    def _has_room(self, entry: Entry | None) -> bool:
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
        self, call: Call, listing: MarketList, life: Lifetime, found: Callable[[], bool]
    ) -> None:
        self._call, self._listing, self._life, self._found = call, listing, life, found
        self._failures: list[Failure] = []
        self._tried: set[Span] = set()
        self._pages = 0
        self._failed_last = False
        self._last: list[str | None] = []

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
            stop = "quota" if failure.extras.get("limit", "upstream") != "upstream" else "upstream"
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
            if stop := self._must_stop():
                return stop
            self._call.reserve(Route.MARKETS)
            self._tried.add(span)
            try:
                self._read(cursor, span)
            except (Failure, WorkerFailed) as error:
                if not self._goes_on(cursor, span, error):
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

    def _read(self, cursor: PageCursor, span: Span) -> None:
        call, listing = self._call, self._listing
        skip = span.skip - (cursor.overlap if span is cursor.tail and not self._pages else 0)
        began = time.monotonic()
        rows = upstream.page(
            call,
            Route.MARKETS,
            limit=span.limit,
            seconds=self._patience(span),
            skip=skip,
            status=listing.status,
            # Where a list is longer than the catalogue, its newest markets are the ones to keep.
            orderBy=None if listing.status == "open" else "created",
        )
        listing.pace = time.monotonic() - began
        ids = list(map(market_id, rows or ()))
        if len(ids) > cursor.overlap and any(ids) and ids == self._last and span is cursor.tail:
            raise malformed()  # the server ignores `skip`, so its list has no end to find
        listing.flight.advance()
        page = [self._entry(raw) for raw in rows or ()]
        with listing.lock:
            listing.take(cursor, span, skip, page)
        listing.flight.advance()
        self._pages, self._failed_last, self._last = self._pages + 1, False, ids

    def _patience(self, span: Span) -> float:
        most = max(self._call.seconds_left - _PAGE_SECONDS, _PAGE_SECONDS)
        if not self._listing.rows:
            return most  # With nothing to show yet, a page is given all the time that there is.
        return min(max(_PAGE_SECONDS, 2 * self._listing.pace), most)

    def _entry(self, raw: Any) -> Entry | None:
        address = market_id(raw)
        if address is None or contradicts(raw, status=self._listing.status):
            return None
        before = self._listing.rows.get(address)
        return read_entry(raw, self._call.network, before.entry if before else None)

    def _goes_on(self, cursor: PageCursor, span: Span, error: Failure | WorkerFailed) -> bool:
        """Notes a page's failure, and says whether another page is worth a request."""
        failure = as_failure(error)
        # Either would recur for the same page, and may not for a smaller one.
        too_large = failure.extras.get("reason") in ("too_large", "worker_memory", "worker_cpu")
        if failure.error_type == "rate_limited" or not (too_large or allows_stale(failure)):
            raise failure
        refused = failure.extras.get("http_status") in (400, 413, 422) and span.limit > USUAL_PAGE
        with self._listing.lock:
            cursor.failed(span, "too_large" if too_large else "refused" if refused else "other")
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
        self._listings: dict[str | None, MarketList] = {}  # the last was used last

    def listing(self, status: str | None) -> MarketList:
        with self._lock:
            listings = self._listings
            listing = listings.pop(status) if status in listings else MarketList(status)
            listings[status] = listing
            while sum(each.weight for each in listings.values()) > _MOST_BYTES:
                del listings[next(iter(listings))]
            return listing

    def listings(self) -> list[MarketList]:
        with self._lock:
            return list(self._listings.values())


def _catalogue(call: Call) -> Catalogue:
    return shared(call, Catalogue, Lifetime.of(call, "markets"))


class Searched(NamedTuple):
    listing: MarketList
    stopped_by: Stop | None  # None if the listing is complete
    resume_at: int | None


def filled(
    call: Call, status: str | None, skip: int = 0, until: Callable[[MarketList], bool] | None = None
) -> Searched:
    """The listing, after this call has read what it can of it from `skip` on."""
    life = Lifetime.of(call, "markets")
    listing = _catalogue(call).listing(status)
    with listing.lock:
        listing.review(life)
        if skip and not _reaches(listing, skip):
            listing = MarketList(status, skip)  # for this call alone
    _heal(call, listing)
    stop = PageReader(call, listing, life, lambda: bool(until and until(listing))).run()
    with listing.lock:
        if listing.complete:
            return Searched(listing, None, None)
        cursor = listing.ended or listing.cursor
        unread = [span.skip for span in cursor.spans if span.skip > skip]
        resume_at = min(unread, default=cursor.cut_at)
        return Searched(listing, "page_limit" if listing.ended or not stop else stop, resume_at)


def _reaches(listing: MarketList, skip: int) -> bool:
    cursor = listing.ended or listing.cursor
    if cursor.cut_at is not None:
        return skip < cursor.cut_at
    return cursor.tail is None or skip <= cursor.tail.skip


def _heal(call: Call, listing: MarketList) -> None:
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


def find(call: Call, address: str) -> Copy[Entry] | None:
    """The newest entry that still counts. It sends nothing, and leaves no trace."""
    rows = (listing.rows.get(address) for listing in _catalogue(call).listings())
    row = max(filter(None, rows), key=lambda row: row.at, default=None)
    return Copy(row.entry, row.at) if row and Lifetime.of(call, "markets").counts(row.at) else None


def peek(call: Call, address: str) -> Row | None:
    """The API's row, unsanitized, with at least its question and outcomes."""
    copy = find(call, address)
    return copy.value.row() if copy and copy.value.packed else None


def open_markets(call: Call) -> list[Entry]:
    """The most liquid first."""
    for listing in _catalogue(call).listings():
        if listing.status == "open":
            with listing.lock:
                return [row.entry for row in sorted(listing.rows.values(), key=lambda r: r.place)]
    return []
