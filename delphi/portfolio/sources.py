"""A wallet's positions from all three sources: where to look, what is held, and what it cost."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ...gate.call import Call
from ...policy.denials import Failure
from ...policy.networks import Route
from .. import upstream
from ..api.market_rows import market_id
from ..api.positions import MOST_ROWS, Pages
from ..cache import catalogue
from ..cache.entries import Row
from ..cache.page_cursor import USUAL_PAGE as PAGE
from ..values import WAD_DIGITS, Status
from .ledger import Account, Key, Ledger, NoProfit
from .valuation import Appraisal, Holding, Worth, appraise, liquidation, requests_for

# A wallet's positions from all three sources: where to look, what is held, and what it cost.
#
# Values come first. The subgraphs are read only with requests that the chain will not need.


_UNREAD: dict[object, NoProfit] = {"no_known_deployment": "no_subgraph", "no_quota": "no_quota"}


class PositionLine(NamedTuple):
    """One position. A closed one has no shares."""

    market: str
    status: Status | None
    holding: Holding
    worth: Worth
    decimals: int
    account: Account | None
    no_profit: NoProfit | None = None  # why there is no account
    several: bool = False  # other outcomes of its open market are held too

    @property
    def profit(self) -> int | None:
        if self.account is None or self.worth.tokens is None:
            return None
        return self.worth.tokens + self.account.proceeds - self.account.cost

    def wad(self, tokens: int | None) -> int:
        return (tokens or 0) * int(10 ** (WAD_DIGITS - self.decimals))


@dataclass(frozen=True)
class Wallet:
    pages: Pages
    held: list[PositionLine]
    closed: list[PositionLine]  # those with an account
    unaccounted: int  # positions that are neither
    corrected: int  # rows whose shares the chain contradicted
    empty: int
    gap: NoProfit | None


def _listed(call: Call, wallet: str, skip: int) -> tuple[Pages, Ledger]:
    pages = Pages(call, wallet, skip, requests_for)
    ledger = Ledger(call, wallet, keep=requests_for(len(pages.live)))
    # A short page is no proof of the end, unless the trades show that nothing else is held.
    if ledger.gap or not pages.live.keys() >= set(_bought(ledger)):
        pages.confirm_end()
    return pages, ledger


def _bought(ledger: Ledger) -> Iterator[Key]:
    return (key for key, account in ledger.accounts.items() if account.shares > 0)


def _claims(pages: Pages, ledger: Ledger) -> dict[str, dict[int, int]]:
    """The shares to ask the chain about, by market and outcome."""
    shares = {key: int(row.shares) for key, row in pages.live.items()}
    if pages.whole:
        # The API may lag, or mark a lost outcome as paid out along with the winner.
        for key in _bought(ledger):
            if len(shares) < MOST_ROWS:
                shares.setdefault(key, ledger.accounts[key].shares)
    claims: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for (market, outcome), count in shares.items():
        claims[market][outcome] = count
    # These need their winner or their closing prices, and any one market gives the decimals for
    # the closed positions.
    others = [*ledger.unplaced, *ledger.undivided][:MOST_ROWS] + [
        market for market, _ in ledger.accounts
    ][:1]
    return {**claims, **{market: {} for market in others if market not in claims}}


def _held(
    address: str, appraisal: Appraisal, pages: Pages, ledger: Ledger
) -> Iterator[PositionLine]:
    holdings, market, state = appraisal
    several = bool(state and state.status == "open" and len(holdings) > 1)
    for holding, worth in holdings.items():
        row = pages.live.get((address, holding.outcome))
        status = state.status if state else row.market_status if row else None
        if market is None:
            why = _UNREAD.get(worth.why_not, "history_unavailable")
            yield PositionLine(address, status, holding, worth, 0, None, why)
            continue
        account = ledger.account((address, holding.outcome), holding.shares)
        gap = None if account else ledger.gap_in(market.deployment.subgraph) or "history_differs"
        yield PositionLine(
            address, status, holding, worth, market.known_decimals(), account, gap, several
        )


def _closed(
    keys: list[Key], ledger: Ledger, found: Mapping[str, Appraisal]
) -> Iterator[PositionLine]:
    markets = [each.market for each in found.values() if each.market]
    for market, outcome in keys if markets else ():
        if account := ledger.account((market, outcome), 0):
            decimals = markets[0].known_decimals()
            yield PositionLine(
                market, None, Holding(outcome, 0), Worth(tokens=0), decimals, account
            )


def read_wallet(call: Call, wallet: str, skip: int) -> Wallet:
    """Closed positions belong to the first page, so that the totals of all pages add up."""
    pages, ledger = _listed(call, wallet, skip)
    liquidated = {
        market: {holding.outcome for each in joint for holding in each.holdings}
        for market, joint in ledger.undivided.items()
    }
    found = appraise(call, wallet, _claims(pages, ledger), liquidated)
    for market, appraisal in found.items():
        if appraisal.state and appraisal.state.winner is not None:
            ledger.settle(market, appraisal.state.winner)
        if appraisal.market:
            with suppress(Failure):  # Its positions then count as without a profit.
                ledger.divide(market, partial(liquidation, appraisal.market))
    lines = [line for market, each in found.items() for line in _held(market, each, pages, ledger)]
    held = {(line.market, line.holding.outcome): line.holding.shares for line in lines}

    ended = {key for key, account in ledger.accounts.items() if account.shares <= 0}
    keys = {*pages.live, *(ledger.accounts if pages.whole else ())} - ended
    gone = sorted((keys if skip else keys | ended) - held.keys())
    closed = list(_closed(gone, ledger, found))
    wrong = [key for key, row in pages.live.items() if int(row.shares) != held.get(key, 0)]
    empty = pages.spent + len(pages.live.keys() - held.keys())
    # A line has a status to show, and one that is known only from the trades has none.
    shown = [line for line in lines if line.status]
    unaccounted = len(gone) - len(closed) + len(lines) - len(shown)
    return Wallet(pages, shown, closed, unaccounted, len(wrong), empty, ledger.gap)


# Finds the API's rows for many markets in few requests. The API has no look-up by several ids.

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
            if by_list and failure.extras.get("reason") == "too_large":
                barren.add(status)  # Some other market is oversized, so ask for these singly.
            elif by_list or failure.error_type not in ("not_found", "invalid_response"):
                break
    return found
