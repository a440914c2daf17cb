"""delphi_quote_buy and delphi_quote_sell"""

from functools import partial
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from ..delphi.chain.reader import LOOKUP, MONEY, Snapshot
from ..delphi.results import Collateral
from ..delphi.values import (
    WAD,
    Address,
    Decimal,
    MarketAlias,
    MarketArguments,
    MarketId,
    OutcomeIndex,
    Quantity,
    Uint,
    ratio,
    to_decimal,
    to_raw,
)
from ..gate.call import Call
from ..gate.declaration import CORE, Tool
from ..gate.results import Result, Sometimes
from ..policy.contracts import Function
from ..policy.grants import Grant, Scope
from ..policy.networks import Route

Side = Literal["buy", "sell"]

_FUNCTIONS = {"buy": Function.QUOTE_BUY, "sell": Function.QUOTE_SELL}
_MAX_FRACTION_DIGITS = 80
_MAX_AMOUNT_CHARACTERS = 120

Outcome = Annotated[OutcomeIndex, Field(description="Counted from 0.")]


class QuoteArguments(MarketArguments):
    main_name: ClassVar[str] = "market_address"

    market_address: MarketId = None
    market_id: MarketAlias = None
    outcome_idx: Outcome
    shares: Quantity = Field(description='Shares, such as "2.5".')


class Decimals(Result):
    status: Literal["known", "unavailable"]
    value: Sometimes[int] = None


class Quote(Result):
    market_address: Address
    outcome_idx: int
    shares: Quantity
    side: Side
    token: Collateral | None
    amount_raw: Uint
    decimals: Decimals
    amount: Sometimes[Decimal] = None
    per_share: Decimal
    per_share_truncated: bool
    per_share_display: Sometimes[Decimal] = None
    is_probability: Literal[False] = False


def _amount(raw: int, decimals: int | None) -> str | None:
    if decimals is None:
        return None
    text = to_decimal(raw, decimals)
    fits = len(text) <= _MAX_AMOUNT_CHARACTERS
    return text if fits and len(text.partition(".")[2]) <= _MAX_FRACTION_DIGITS else None


def run(side: Side, call: Call, arguments: QuoteArguments) -> Quote:
    shares = to_raw(arguments.shares)
    question = (_FUNCTIONS[side], arguments.outcome_idx, shares)
    market = Snapshot(call, {arguments.market: [question]}, also=MONEY).market(arguments.market)
    raw = market.word(*question)
    amount = _amount(raw, market.decimals)
    decimals = None if amount is None else market.decimals
    up = side == "buy"  # rounding goes against the trader, as on chain
    return Quote(
        market_address=arguments.market,
        outcome_idx=arguments.outcome_idx,
        shares=arguments.shares,
        side=side,
        token=None if market.foreign_collateral else Collateral.of(call.network),
        amount_raw=str(raw),
        decimals=Decimals(status="unavailable" if amount is None else "known", value=decimals),
        amount=amount,
        per_share=ratio(raw * WAD, shares, up=up),
        per_share_truncated=raw * WAD * WAD % shares != 0,
        per_share_display=(
            None if decimals is None else ratio(raw * WAD, shares * 10**decimals, up=up)
        ),
    )


def _declare(side: Side, gives: str) -> Tool[QuoteArguments]:
    functions = (*LOOKUP, *MONEY, _FUNCTIONS[side])
    return Tool(
        name=f"delphi_quote_{side}",
        toolset=CORE,
        description=(
            f"What {gives} now, fee and price movement included. Places no order. Report amount "
            "and per_share_display; amount_raw and per_share are raw units. A price is "
            "not a probability: never pass it as implied_probability. Needs no key."
        ),
        arguments=QuoteArguments,
        results=(Quote,),
        grants={"default": Grant((Scope.CHAIN,), (Route.RPC,), requests=1, functions=functions)},
        run=partial(run, side),
    )


QUOTE_BUY = _declare("buy", "buying shares of a Delphi outcome would cost")
QUOTE_SELL = _declare("sell", "selling shares of a Delphi outcome would fetch")
