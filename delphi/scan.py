"""Reads the pages that a listing lacks, as far as one call's quota and time allow."""

import time
from collections.abc import Callable
from typing import Any, Literal

from ..gate.call import Call
from ..gate.explain import as_failure, malformed
from ..policy.failure import Failure
from ..policy.routes import Route
from ..sandbox.confine.worker import WorkerFailed
from . import upstream
from .copies import Lifetime, age, allows_stale
from .entries import Entry, read_entry
from .listing import Listing
from .market_rows import contradicts, market_id
from .sweep import USUAL_PAGE, Span, Sweep

MAX_PAGES = 20  # in one call
_PAGE_SECONDS = 5  # then it has stalled, unless the last page was slow too
_SECONDS_KEPT = 10  # for the page in hand and the odds
_REQUESTS_KEPT = 2  # for the odds
_MOST_FAILURES = 8

Stop = Literal["page_limit", "quota", "time", "upstream", "found"]


class Scan:
    def __init__(
        self, call: Call, listing: Listing, life: Lifetime, found: Callable[[], bool]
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
                return "upstream" if listing.sweep.spans else None
        try:
            with listing.turn.taken(self._call):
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
        spans = (span for span in self._listing.sweep.spans if span not in self._tried)
        return next((span for span in spans if not (span.resting and self._listing.rows)), None)

    def _read_on(self) -> Stop | None:
        while True:
            with self._listing.lock:
                sweep, span = self._listing.sweep, self._next()
                if span is None:
                    return "upstream" if sweep.spans else None
            if stop := self._must_stop():
                return stop
            self._call.reserve(Route.MARKETS)
            self._tried.add(span)
            try:
                self._read(sweep, span)
            except (Failure, WorkerFailed) as error:
                if not self._goes_on(sweep, span, error):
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

    def _read(self, sweep: Sweep, span: Span) -> None:
        call, listing = self._call, self._listing
        skip = span.skip - (sweep.overlap if span is sweep.tail and not self._pages else 0)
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
        if len(ids) > sweep.overlap and any(ids) and ids == self._last and span is sweep.tail:
            raise malformed()  # the server ignores `skip`, so its list has no end to find
        listing.turn.advance()
        page = [self._entry(raw) for raw in rows or ()]
        with listing.lock:
            listing.take(sweep, span, skip, page)
        listing.turn.advance()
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

    def _goes_on(self, sweep: Sweep, span: Span, error: Failure | WorkerFailed) -> bool:
        """Notes a page's failure, and says whether another page is worth a request."""
        failure = as_failure(error)
        # Either would recur for the same page, and may not for a smaller one.
        too_large = failure.extras.get("reason") in ("too_large", "worker_memory", "worker_cpu")
        if failure.error_type == "rate_limited" or not (too_large or allows_stale(failure)):
            raise failure
        refused = failure.extras.get("http_status") in (400, 413, 422) and span.limit > USUAL_PAGE
        with self._listing.lock:
            sweep.failed(span, "too_large" if too_large else "refused" if refused else "other")
            self._listing.conclude()
        self._failures.append(failure)
        again, self._failed_last = self._failed_last, True
        if too_large or refused:
            return len(self._failures) < _MOST_FAILURES
        return not again and bool(self._pages or failure.error_type == "timeout")
