"""delphi_get_portfolio"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, takewhile
from typing import Any, Literal

from pydantic import Field

from ..delphi import results
from ..delphi.api.market_rows import label_of, question_of
from ..delphi.api.positions import MOST_ROWS
from ..delphi.chain.reader import LOOKUP, MONEY
from ..delphi.chain.state import Trouble
from ..delphi.portfolio import valuation
from ..delphi.portfolio.ledger import NoProfit
from ..delphi.portfolio.sources import PositionLine, Wallet, find_rows, read_wallet
from ..delphi.portfolio.valuation import Basis
from ..delphi.results import Collateral, Noticed, next_skip
from ..delphi.values import Address, Decimal, Skip, Status, to_decimal
from ..gate.call import Call
from ..gate.declaration import INSIGHTS, Tool
from ..gate.results import ROW_BUDGET, TEXT_LIMITS, Result, Sometimes, size
from ..policy.grants import Grant, Scope
from ..policy.networks import Route
from ..policy.reads import Query
from ..policy.untrusted import Untrusted
from .get_positions import WalletArguments, wallet_grants

MAX_REQUESTS = 10  # a default guest's minute
MOST_CLOSED = 10  # listed, unless `limit` asks for more
BRIEF_TOKENS = 1_220  # for the rows. With the totals, under 1,500


class PortfolioArguments(WalletArguments):
    limit: int | None = Field(
        None, ge=1, le=MOST_ROWS, description="List only this many, largest gain or loss first."
    )
    skip: Skip = 0


class Named(Result):
    market_id: Address
    question: Untrusted | None
    outcome_idx: int
    outcome: Untrusted | None


class Closed(Named):
    cost: Decimal
    proceeds: Decimal
    profit: Decimal


class Held(Named):
    status: Status
    shares: Decimal
    cost: Decimal | None
    proceeds: Decimal | None
    profit: Decimal | None
    no_profit: Sometimes[NoProfit] = None  # why the cost is not known
    several_outcomes: Sometimes[Literal[True]] = None


class Valued(Held):
    value: Decimal
    basis: Basis


class Unvalued(Held):
    reason: Trouble
    payout_if_wins: Sometimes[Decimal] = None


class Totals(Result):
    value: Decimal
    sell_quote: Decimal
    redemption: Decimal
    liquidation: Decimal
    valued: int
    unvalued: int
    # Each is the sum over the positions for which it is known, closed ones included.
    cost: Decimal | None
    proceeds: Decimal | None
    profit: Decimal | None
    closed: int
    without_profit: int


class Portfolio(Noticed):
    wallet: Address
    token: Collateral
    totals: Totals
    positions: list[Valued]
    unvalued: list[Unvalued]
    closed: list[Closed]
    complete: bool  # whether every position was read and valued
    profit_complete: bool  # whether the profit covers all that the wallet ever traded
    no_profit: Sometimes[NoProfit] = None  # why some of its trades may not be known
    next_skip: Sometimes[int] = None
    corrected: Sometimes[int] = None  # rows whose shares the chain contradicted
    empty: int  # rows with no shares left
    unread: Sometimes[bool] = None  # the wallet may have more rows than were read
    unlisted: Sometimes[int] = None  # in the totals, but left out of the lists
    unlabelled: Sometimes[int] = None  # listed without their question
    skipped: Sometimes[int] = None  # rows that were malformed


_Shown = Valued | Unvalued | Closed


def _show(line: PositionLine, raw: Mapping[str, Any], limit: int) -> _Shown:
    def tokens(amount: int | None) -> str | None:
        return None if amount is None else to_decimal(amount, line.decimals)

    row = {
        "market_id": line.market,
        "question": question_of(raw, limit),
        "outcome_idx": line.holding.outcome,
        "outcome": label_of(raw, line.holding.outcome, limit),
        "cost": line.account and tokens(line.account.cost),
        "proceeds": line.account and tokens(line.account.proceeds),
        "profit": tokens(line.profit),
    }
    if not line.holding.shares:
        return Closed.model_validate(row)
    held = {
        **row,
        "status": line.status,
        "shares": to_decimal(line.holding.shares),
        "no_profit": line.no_profit,
        "several_outcomes": line.several or None,
    }
    basis, value, why_not, if_wins = line.worth
    if basis:
        return Valued.model_validate(held | {"value": tokens(value), "basis": basis})
    return Unvalued.model_validate(held | {"reason": why_not, "payout_if_wins": tokens(if_wins)})


def _stake(line: PositionLine) -> int:
    """Its gain or loss, or else the best that is known of its size."""
    cost = line.account.cost if line.account else None
    known = (line.profit, line.worth.tokens, cost, line.worth.if_wins)
    return abs(line.wad(next((amount for amount in known if amount is not None), 0)))


def _chosen(wallet: Wallet, limit: int | None) -> list[PositionLine]:
    """The lines to list. The last are the first to be left out for their size."""
    if limit:
        return sorted([*wallet.held, *wallet.closed], key=_stake, reverse=True)[:limit]
    held = sorted(wallet.held, key=lambda x: (bool(x.worth.basis), -x.wad(x.worth.tokens)))
    return held + sorted(wallet.closed, key=_stake, reverse=True)[:MOST_CLOSED]


def _fitting(lines: Sequence[PositionLine], rows: Mapping[str, Mapping[str, Any]]) -> list[_Shown]:
    for limit in TEXT_LIMITS:
        room = ROW_BUDGET
        shown = (_show(line, rows.get(line.market, {}), limit) for line in lines)
        kept = [item for item in shown if (room := room - size(item)) >= 0]
        if len(kept) == len(lines):
            break
    return kept


def _brief(shown: list[_Shown]) -> list[_Shown]:
    """Without as many closed rows as it takes to be brief, if the open ones allow that at all."""
    spent = accumulate(map(results.tokens, shown))
    count = len(list(takewhile(lambda tokens: tokens <= BRIEF_TOKENS, spent)))
    return (
        shown if any(isinstance(item, Held) for item in shown[count:]) else shown[:count] or shown
    )


def _totals(wallet: Wallet) -> Totals:
    lines = [*wallet.held, *wallet.closed]
    without_profit = sum(line.profit is None for line in lines) + wallet.unaccounted

    def value(*bases: Basis) -> str:
        return to_decimal(sum(x.wad(x.worth.tokens) for x in lines if x.worth.basis in bases))

    def known(amounts: Iterable[int]) -> str | None:
        """The sum of nothing is 0 only for a wallet that is known never to have traded."""
        found = list(amounts)
        return to_decimal(sum(found)) if found or not (without_profit or wallet.gap) else None

    valued = sum(line.worth.basis is not None for line in lines)
    return Totals(
        value=value("sell_quote", "redemption", "liquidation"),
        sell_quote=value("sell_quote"),
        redemption=value("redemption"),
        liquidation=value("liquidation"),
        valued=valued,
        unvalued=len(wallet.held) - valued,
        cost=known(line.wad(line.account.cost) for line in lines if line.account),
        proceeds=known(line.wad(line.account.proceeds) for line in lines if line.account),
        profit=known(line.wad(line.profit) for line in lines if line.profit is not None),
        closed=len(wallet.closed),
        without_profit=without_profit,
    )


def run(call: Call, arguments: PortfolioArguments) -> Portfolio:
    address = str(arguments.wallet or call.own_wallet)
    wallet = read_wallet(call, address, arguments.skip)
    pages, totals, lines = wallet.pages, _totals(wallet), _chosen(wallet, arguments.limit)
    shown = _fitting(lines, find_rows(call, {line.market: line.status for line in lines}))
    shown = shown if arguments.limit else _brief(shown)
    held = [item for item in shown if isinstance(item, Held)]
    complete = pages.whole and not (pages.skipped or totals.unvalued)
    return Portfolio(
        wallet=address,
        token=Collateral.of(call.network),
        totals=totals,
        positions=[item for item in shown if isinstance(item, Valued)],
        unvalued=[item for item in shown if isinstance(item, Unvalued)],
        closed=[item for item in shown if isinstance(item, Closed)],
        complete=complete,
        profit_complete=complete and not (totals.without_profit or wallet.gap),
        no_profit=wallet.gap,
        next_skip=next_skip(pages.skip + len(pages.rows), pages.more),
        corrected=wallet.corrected or None,
        empty=wallet.empty,
        unread=pages.more or None,
        unlisted=len(wallet.held) - len(held) or None,
        unlabelled=sum(item.question is None for item in held) or None,
        skipped=pages.skipped or None,
    )


GET_PORTFOLIO = Tool(
    name="delphi_get_portfolio",
    toolset=INSIGHTS,
    description=(
        "A public wallet's Delphi positions: value now, cost, proceeds and profit, each and in "
        "total. For profit and loss pass limit 5: totals still cover all. Unvalued or null is "
        "unknown, not zero: say so if complete or profit_complete is false. With several_outcomes "
        "the value is understated. Never ask for a private key."
    ),
    arguments=PortfolioArguments,
    results=(Portfolio,),
    grants=wallet_grants(
        Grant(
            (Scope.POSITIONS, Scope.MARKETS, Scope.CHAIN),
            (
                *(Route.POSITIONS, Route.MARKETS, Route.MARKET, Route.RPC),
                *(Route.SUBGRAPH, Route.LEGACY_SUBGRAPH),
            ),
            requests=2,
            extra_requests=MAX_REQUESTS - 2,
            functions=(*LOOKUP, *MONEY, *valuation.FUNCTIONS),
            queries=(Query.WALLET,),
        )
    ),
    run=run,
)
