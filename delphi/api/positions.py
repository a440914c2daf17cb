"""A wallet's rows in the API."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import ValidationError

from ...gate.call import Call
from ...gate.explain import malformed
from ...gate.results import Result
from ...policy.denials import Failure
from ...policy.networks import Route
from .. import upstream
from ..results import Skipped
from ..values import MAX_OUTCOMES, Address, Decimal, Identifier, Status, Uint, to_decimal
from .market_rows import address_of, contradicts, uint_of

PAGE = 50
MOST_ROWS = 150

_COPIED = {
    "id": "id",
    "market_proxy": "marketProxy",
    "wallet": "wallet",
    "outcome_idx": "outcomeIdx",
    "shares": "shares",
    "tokens_redeemed": "tokensRedeemed",
    "redeemed_or_liquidated": "redeemedOrLiquidated",
    "market_status": "marketStatus",
}


class Position(Result):
    id: Identifier
    market_proxy: Address
    wallet: Address
    outcome_idx: Uint
    shares: Uint
    shares_decimal: Decimal
    tokens_redeemed: Uint
    redeemed_or_liquidated: bool
    market_status: Status


def read_positions(
    page: Sequence[Any], wallet: str, redeemed: bool | None, start: int = 0
) -> list[Position | Skipped]:
    read: list[Position | Skipped] = []
    for index, item in enumerate(page, start):
        raw = item if isinstance(item, dict) else {}
        if address_of(raw.get("wallet")) not in (wallet, None):
            raise malformed()
        market = address_of(raw.get("marketProxy"))
        row = {name: raw.get(source) for name, source in _COPIED.items()}
        row["shares_decimal"] = to_decimal(uint_of(row["shares"]) or 0)
        try:
            read.append(Position.model_validate(row))
        except ValidationError:
            read.append(Skipped(index=index, id=market, reason="malformed"))
            continue
        if contradicts(raw, redeemedOrLiquidated=redeemed):
            read[-1] = Skipped(index=index, id=market, reason="contradicts_filter")
    return read


class Pages:
    """Up to MOST_ROWS rows that have not been paid out. Only the first page can fail the call.

    `keep` gives the requests that must be left over once that many positions are known.
    """

    def __init__(self, call: Call, wallet: str, skip: int, keep: Callable[[int], int]) -> None:
        self._call, self._wallet, self._keep = call, wallet, keep
        self.skip = skip
        self.rows: list[Position | Skipped] = []
        self.live: dict[tuple[str, int], Position] = {}  # by market and outcome
        self.more = True  # whether there may be rows after these
        self._longest = 0  # the API sends pages at least this long
        self._proven = False
        self._page()
        self._read_on()

    @property
    def whole(self) -> bool:
        return not (self.skip or self.more)

    @property
    def skipped(self) -> int:
        return len(self.rows) - len(self._sound(self.rows))

    @property
    def spent(self) -> int:
        """Rows that were paid out, or that another row of the same outcome replaces."""
        distinct = {(p.id, p.market_proxy, p.outcome_idx) for p in self._sound(self.rows)}
        return len(distinct) - len(self.live)

    def confirm_end(self) -> None:
        """A first page that was short may have been cut by the API."""
        if not self.more and not self._proven:
            self.more = True
            self._read_on()

    def _read_on(self) -> None:
        while self.more and len(self.rows) < MOST_ROWS:
            expected = len(self.live) + (self._longest if self._longest == PAGE else 0)
            try:
                if not self._call.afford(1 + self._keep(expected)):
                    return
                self._page()
            except Failure:
                return

    def _page(self) -> None:
        limit = min(PAGE, MOST_ROWS - len(self.rows))
        page = upstream.page(
            self._call,
            Route.POSITIONS,
            wallet=self._wallet,
            limit=limit,
            skip=self.skip + len(self.rows),
            redeemedOrLiquidated=False,
        )
        rows = read_positions(page or (), self._wallet, None)
        self._proven = len(rows) < min(self._longest, limit) or not rows
        self.more = len(rows) == limit or bool(self.rows and not self._proven)
        self._longest = max(self._longest, len(rows))
        self.rows += rows
        for row in self._sound(rows):
            # A trade between two pages can make a row come twice.
            key = row.market_proxy, int(row.outcome_idx)
            if not row.redeemed_or_liquidated and (row.shares != "0" or key not in self.live):
                self.live[key] = row

    @staticmethod
    def _sound(rows: Sequence[Position | Skipped]) -> list[Position]:
        return [p for p in rows if isinstance(p, Position) and int(p.outcome_idx) < MAX_OUTCOMES]
