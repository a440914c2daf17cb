"""One pass over an API list: which pages are still to be read. No I/O, and not thread-safe.

The list is paged by position and changes while it is read, so no page is taken on trust:

- The *tail* is the next page. It begins with the last few rows that were read, the *overlap*. The
  list has ended when nothing follows those: a short page proves nothing, and nor does an empty one.
- If a page does not begin with a row that was read, markets have left the list and others may have
  slid past unseen. The cursor steps back.
- In the order of liquidity, a market can also rise from the unread part into the read one, which
  no overlap makes good. A pass that saw the list move is `in_doubt`, and is followed by one in the
  order of creation, in which no market passes another.
- A page that fails becomes a *gap*, and the tail moves past it. A gap that was too large is halved,
  until the one row at fault is left out.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...policy.reads import MOST_ROWS

USUAL_PAGE = 50  # the API's default, for a server that refuses more
_OVERLAP = 5
_QUICK_TRIES = 3
_RETRY_SECONDS = 30


@dataclass(eq=False)
class Span:
    skip: int
    limit: int
    failures: int = 0
    tried: float = 0
    was_empty: bool = False

    @property
    def resting(self) -> bool:
        """A page that keeps failing is not tried by every call."""
        return self.failures >= _QUICK_TRIES and time.monotonic() < self.tried + _RETRY_SECONDS


class PageRequest(NamedTuple):
    """What to ask the API for, to read a span with its overlap."""

    span: Span
    skip: int
    limit: int

    @property
    def overlap(self) -> int:
        return self.span.skip - self.skip


class PageCursor:
    def __init__(self, start: int = 0, page: int = MOST_ROWS, *, by_creation: bool) -> None:
        self.start, self.page, self.by_creation = start, page, by_creation
        self.tail: Span | None = Span(start, page)
        self.gaps: list[Span] = []
        self.began: float | None = None  # when its first page was read
        self.seen: set[str] = set()
        self.odd: set[int] = set()  # places of rows that cannot be used
        self.cut_at: int | None = None  # where it ended for want of room
        self.in_doubt = False
        self.rechecks = False  # it follows a pass that was in doubt
        self.pages = 0  # those that added rows
        self._ids: dict[int, str | None] = {}  # by place
        self._longest = 0  # the most rows that the server has sent at once
        self._failing = self._had_gaps = False
        self._furthest, self._steps_back = start, 0  # the steps since it last got further

    @property
    def spans(self) -> list[Span]:
        """In the order to read them: the likeliest to succeed first, then the largest."""
        spans = [*self.gaps, *filter(None, [self.tail])]
        return sorted(spans, key=lambda span: (span.failures, -span.limit, span.skip))

    def request(self, span: Span) -> PageRequest:
        most = max(min(_OVERLAP, self._longest // 4, span.limit // 4), 1)
        skip = span.skip
        while span.skip - skip < most and skip - 1 in self._ids:
            skip -= 1
        return PageRequest(span, skip, min(span.limit + span.skip - skip, self.page))

    def read(self, request: PageRequest, ids: Sequence[str | None]) -> bool:
        """Takes the ids of a page's rows, and says whether the page can be used."""
        span, overlap, end = request.span, request.overlap, request.skip + len(ids)
        if span not in self.spans:  # An owner has read it alongside.
            return False
        self._failing = False
        if not ids and not overlap and not span.was_empty:
            self._replace(span, Span(span.skip, span.limit, was_empty=True))
            return False
        if list(ids[:overlap]) != [self._ids.get(at) for at in range(request.skip, span.skip)]:
            # Nothing ties a gap to the page after it, so there the order of creation is no help.
            self.in_doubt |= bool(ids) and (not self.by_creation or self._had_gaps)
            if not self._joins(request, ids):
                self._step_back(span)
                return False
        self._ids.update(enumerate(ids, request.skip))
        self._longest = max(self._longest, len(ids))
        if end > self._furthest:
            self._furthest, self._steps_back = end, 0
        if len(ids) <= overlap:
            self.gaps = [gap for gap in self.gaps if gap.skip < span.skip]
            if self.tail and self.tail.skip >= span.skip:
                self.tail = None
            return True
        self.pages += 1
        left = self.page if span is self.tail else span.skip + span.limit - end
        self._replace(span, *([Span(end, left)] if left > 0 else []))
        return True

    def _joins(self, request: PageRequest, ids: Sequence[str | None]) -> bool:
        """Whether the page starts within what was read before it."""
        if ids and request.skip == self.start:
            return True
        earlier = {market for at, market in self._ids.items() if at < request.span.skip}
        first = next(filter(None, ids), None)
        return first is not None and first in earlier

    def _step_back(self, span: Span) -> None:
        skip = max(self.start, span.skip - self.page // 2)
        self._ids = {at: market for at, market in self._ids.items() if not skip <= at < span.skip}
        self.odd = {at for at in self.odd if not skip <= at < span.skip}
        self._steps_back += 1
        limit = self.page if span is self.tail else span.limit + span.skip - skip
        self._replace(span, Span(skip, limit, self._steps_back - 1, time.monotonic()))

    def _replace(self, span: Span, *others: Span) -> None:
        if span is self.tail:
            (self.tail,) = others
        else:
            self.gaps = [*(gap for gap in self.gaps if gap is not span), *others]

    def failed(self, request: PageRequest, how: Literal["too_large", "refused", "other"]) -> None:
        span = request.span
        if span is self.tail and how == "refused" and self.page > USUAL_PAGE:
            self.page, self.tail = USUAL_PAGE, Span(span.skip, USUAL_PAGE)
            return
        span.failures, span.tried = span.failures + 1, time.monotonic()
        if span is self.tail:
            # In an outage the gaps are tried again first, so the tail does not run away.
            span.limit = request.limit - request.overlap
            self.tail = Span(span.skip + span.limit, self.page, (span.failures + 1) * self._failing)
            self.gaps.append(span)
        self._failing = self._had_gaps = True
        if how == "too_large" and span in self.gaps:
            self.gaps.remove(span)
            if half := span.limit // 2:
                self.gaps += [Span(span.skip, half), Span(span.skip + half, span.limit - half)]
            else:
                self.odd.add(span.skip)

    def cut(self, skip: int) -> None:
        self.cut_at, self.tail = skip, None
        self.gaps = [gap for gap in self.gaps if gap.skip < skip]

    def recheck(self) -> "PageCursor":
        """The pass that follows this one when it is in doubt."""
        cursor = PageCursor(self.start, self.page, by_creation=True)
        cursor.rechecks = True
        return cursor
