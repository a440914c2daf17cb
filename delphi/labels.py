"""Finds the API's rows for many markets in few requests. The API has no look-up by several ids."""

from collections import Counter
from collections.abc import Mapping

from ..gate.call import Call
from ..policy.failure import Failure
from ..policy.routes import Route
from . import catalogue, upstream
from .entries import Row
from .market_rows import market_id
from .sweep import USUAL_PAGE as PAGE

_ANY = ""  # the unfiltered list, which leads with the most liquid markets: the most widely held


def find_rows(call: Call, statuses: Mapping[str, str | None]) -> dict[str, Row]:
    """`statuses` has the markets in order of importance. Those not found are left out.

    Nothing that is read here is shared, since the markets are those that one wallet holds.
    """
    found = {market: row for market in statuses if (row := catalogue.peek(call, market))}
    missing = {market: status or _ANY for market, status in statuses.items() if market not in found}
    pages: Counter[str] = Counter()
    barren: set[str] = set()  # lists that are not worth another page

    while missing and call.afford():
        lists = Counter(status for status in missing.values() if status not in barren)
        if len(lists) > 1 and _ANY not in barren:
            lists[_ANY] = len(missing)
        status, count = lists.most_common(1)[0] if lists else (_ANY, 0)
        # A page may hold none of them, so it has to promise a saving.
        by_list = count >= (2 if len(missing) > call.requests_left else 3)
        try:
            if by_list:
                skip = pages[status] * PAGE
                page = (
                    upstream.page(call, Route.MARKETS, limit=PAGE, skip=skip, status=status or None)
                    or []
                )
                hits = {m: raw for raw in page if (m := market_id(raw)) and m in missing}
                missing = {m: each for m, each in missing.items() if m not in hits}
                found |= hits
                pages[status] += 1
                if len(hits) < 2 or len(page) < PAGE:
                    barren.add(status)
            else:
                address = next(iter(missing))
                del missing[address]
                found[address] = upstream.market(call, address)
        except Failure as failure:
            # The values are in hand, and are worth more than the labels.
            if by_list or failure.error_type not in ("not_found", "invalid_response"):
                break
    return found
