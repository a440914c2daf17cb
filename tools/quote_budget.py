"""delphi_quote_budget

Our own arithmetic only proposes amounts of shares. The answer is the largest one that the chain
itself quotes within the budget.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from ..delphi.cache.catalogue import MAX_PAGES
from ..delphi.cache.entries import MarketEntry
from ..delphi.cache.word_index import terms
from ..delphi.chain import pricing
from ..delphi.chain.reader import LOOKUP, MONEY, STATE, OnChain, Snapshot
from ..delphi.chain.state import not_quotable
from ..delphi.results import Collateral, Noticed
from ..delphi.search.outcomes import outcome_named
from ..delphi.values import (
    WAD,
    Address,
    Decimal,
    MarketAlias,
    MarketArguments,
    MarketId,
    MarketUrl,
    OutcomeIndex,
    Quantity,
    ratio,
    to_decimal,
    to_raw,
)
from ..gate.call import Call
from ..gate.declaration import INSIGHTS, Tool
from ..gate.explain import malformed
from ..gate.results import ROW_BUDGET, TEXT_LIMITS, Result, size
from ..policy.contracts import Function
from ..policy.denials import Failure
from ..policy.grants import Grant, Scope
from ..policy.networks import Pricing, Route
from ..policy.untrusted import Untrusted
from .search_markets import SearchArguments, select

# In raw shares. Where an LMSR estimate is off, a billionth of a share is not worth a request.
_CLOSE_ENOUGH = {"dpm": 1, "lmsr": 10**9}
_MOST_SHARES = 2**128  # where the contracts overflow
_STEPS = 48
_FRACTION_DIGITS = 6
_PER_OUTCOME = (Function.SUPPLY, Function.SPOT_PRICE, Function.PROBABILITY)
_CANDIDATES = 5
_CANDIDATES_TEXT = TEXT_LIMITS[2]  # for each label, since five markets can have a hundred


class BudgetArguments(MarketArguments):
    market_id: MarketId = None
    market_address: MarketAlias = None
    outcome_idx: OutcomeIndex | None = Field(None, description="Counted from 0.")
    budget: Quantity = Field(description='Tokens, such as "50".')
    query: str | None = Field(
        None, min_length=1, max_length=300, description="Key words or a link, for no market_id."
    )
    outcome: str | None = Field(
        None, min_length=1, max_length=300, description="With query: the outcome's label."
    )

    @property
    def form(self) -> str:
        return "by words" if self.query else "default"

    @property
    def index(self) -> int:
        """For the form with an address, which must have one."""
        return self.outcome_idx or 0

    @classmethod
    def check_form(cls, given: Mapping[str, Any]) -> None:
        if "query" in given:
            if cls.market_name(given):
                raise cls.refuse("input", "conflict", "query or market_id, not both")
            if "outcome" in given and "outcome_idx" in given:
                raise cls.refuse("input", "conflict", "outcome or outcome_idx, not both")
            return
        super().check_form(given)
        if "outcome" in given:
            raise cls.refuse("outcome", "conflict", "sent with query; an address takes outcome_idx")
        if "outcome_idx" not in given:
            raise cls.refuse("outcome_idx", "missing")

    def check_values(self) -> None:
        if self.query is not None and not terms(self.query):
            raise self.refuse("query", "bad_format", "text with at least one word in it")


class BudgetQuote(Result):
    market_id: Address
    outcome_idx: int
    pricing: Pricing
    token: Collateral
    budget: Quantity
    shares: Decimal
    cost: Decimal
    fee: Decimal
    limited_by: Literal["budget", "market_maximum", "search"]
    probability: Decimal
    spot_price: Decimal
    average_price: Decimal
    price_impact: Decimal | None
    payout_if_wins: Decimal
    break_even_probability: Decimal | None


class NamedQuote(BudgetQuote, Noticed):
    """It says what the words were taken to mean."""

    question: Untrusted | None
    outcome: Untrusted


class Candidate(Result):
    market_id: Address
    market_url: MarketUrl | None
    question: Untrusted | None
    outcomes: list[Untrusted]


class NotQuoted(Noticed):
    quoted: Literal[False] = False
    reason: Literal["several_markets", "no_market", "which_outcome"]
    markets: list[Candidate]  # the best matches; with no_market, those that come near
    matched: int
    complete: bool  # whether every open market was searched


def _look(call: Call, arguments: BudgetArguments, amounts: Iterable[int]) -> OnChain:
    index = arguments.index
    questions = [
        *STATE,
        *((function, index) for function in _PER_OUTCOME),
        *((Function.QUOTE_BUY, index, shares) for shares in amounts),
    ]
    snapshot = Snapshot(call, {arguments.market: questions}, also=MONEY)
    market = snapshot.market(arguments.market)
    state = market.state()
    if state.status != "open":
        raise not_quotable("market_not_open")
    if index >= state.outcomes:
        raise not_quotable("outcome_out_of_range")
    return market


def _at_the_cap(market: OnChain, arguments: BudgetArguments, shares: int) -> bool:
    """Whether the market, and not the budget, is what holds the purchase to `shares`."""
    supply = market.word(Function.SUPPLY, arguments.index)
    lmsr = market.deployment.pricing == "lmsr"
    return lmsr and shares >= pricing.lmsr_room(market.state(), supply)


def _estimate(market: OnChain, arguments: BudgetArguments) -> int:
    state, decimals = market.state(), market.known_decimals()
    budget = to_raw(arguments.budget, decimals)
    supply = market.word(Function.SUPPLY, arguments.index)
    if market.deployment.pricing == "dpm":
        shares = pricing.dpm_shares_for(budget, state, supply, decimals)
    else:
        shares = pricing.lmsr_shares_for(budget, state, supply, decimals)
    if shares <= 0:
        full = _at_the_cap(market, arguments, shares)
        raise not_quotable("shares_too_large" if full else "amount_below_minimum")
    return min(shares, _MOST_SHARES)


def _around(estimate: int) -> list[int]:
    """The estimate, and ever wider steps to either side, in case it is off or the market moves."""
    steps = [8**power for power in range(estimate.bit_length() // 3 + 1) if 8**power < estimate]
    return sorted({estimate, estimate + 1, *(estimate + s * k for s in steps for k in (-1, 1))})


def _between(low: int, high: int) -> list[int]:
    return sorted({low + (high - low) * step // _STEPS for step in range(_STEPS + 1)})


def _describe(
    call: Call, arguments: BudgetArguments, market: OnChain, shares: int, limited_by: str
) -> BudgetQuote:
    index, state, decimals = arguments.index, market.state(), market.known_decimals()
    cost = market.word(Function.QUOTE_BUY, index, shares)
    supply, spot, probability = (market.word(function, index) for function in _PER_OUTCOME)
    if probability > WAD:
        raise malformed()
    net = pricing.after_fee(cost, state.fee)
    if market.deployment.pricing == "dpm":
        payout = pricing.dpm_payout(shares, state.pool + net, supply + shares)
        at_spot = spot * shares
    else:
        payout = pricing.lmsr_payout(shares, decimals)
        at_spot = pricing.lmsr_cost_at(probability, shares, decimals)
    return BudgetQuote.model_validate(
        {
            "market_id": market.address,
            "outcome_idx": index,
            "pricing": market.deployment.pricing,
            "token": Collateral.of(call.network),
            "budget": arguments.budget,
            "shares": to_decimal(shares),
            "cost": to_decimal(cost, decimals),
            "fee": to_decimal(cost - net, decimals),
            "limited_by": limited_by,
            "probability": to_decimal(probability),
            "spot_price": to_decimal(spot, decimals),
            "average_price": to_decimal(pricing.price_of(cost, shares, up=True), decimals),
            "price_impact": _fraction(net * WAD - at_spot, at_spot),
            "payout_if_wins": to_decimal(payout, decimals),
            "break_even_probability": _fraction(cost, payout),
        }
    )


def _fraction(part: int, whole: int) -> str | None:
    return ratio(part, whole, up=True, digits=_FRACTION_DIGITS) if whole else None


def _quote(call: Call, arguments: BudgetArguments) -> BudgetQuote:
    market = _look(call, arguments, ())
    estimate = _estimate(market, arguments)
    amounts = _around(estimate)
    while True:
        market = _look(call, arguments, amounts)
        budget = to_raw(arguments.budget, market.known_decimals())
        costs = {n: market.returned(Function.QUOTE_BUY, arguments.index, n) for n in amounts}
        affordable = [n for n, cost in costs.items() if cost.values and cost.values[0] <= budget]
        best = max(affordable, default=0)
        above = min((n for n in amounts if n > best), default=None)
        if best and above and above - best <= _CLOSE_ENOUGH[market.deployment.pricing]:
            bound = "budget" if costs[above].values else "market_maximum"
            return _describe(call, arguments, market, best, bound)

        previous, estimate = estimate, _estimate(market, arguments)
        moved = estimate != previous
        if not (moved or (best and above)) or not call.afford():
            break
        amounts = _around(estimate) if moved or not above else _between(best, above)

    if best:
        return _describe(call, arguments, market, best, "search")
    if _at_the_cap(market, arguments, estimate):
        # The contract would call what little is left "below the minimum", whatever the budget.
        raise not_quotable("shares_too_large")
    if previous in costs:
        market.word(Function.QUOTE_BUY, arguments.index, previous)  # raises on a revert
    raise Failure("upstream", "The chain confirmed no quote within the budget.", reason="moved")


def _by_words(call: Call, arguments: BudgetArguments) -> NamedQuote | NotQuoted:
    """It never picks among markets that match, since anyone can copy a question."""
    found, _ = select(call, SearchArguments.parse({"query": arguments.query}))
    call.trace.matched = len(found.matched)
    reason = "several_markets" if found.matched else "no_market"
    if len(found.matched) == 1:
        entry, index, reason = found.matched[0], arguments.outcome_idx, "which_outcome"
        question, labels = entry.shown(TEXT_LIMITS[0])
        if arguments.outcome:
            index = outcome_named([label.text for label in labels], arguments.outcome)
        if index is not None:
            arguments.check_outcome(index, len(labels))
            exact = arguments.model_copy(update={"market_id": entry.address, "outcome_idx": index})
            return NamedQuote(**dict(_quote(call, exact)), question=question, outcome=labels[index])
    return NotQuoted.model_validate(
        {
            "reason": reason,
            "markets": _candidates(found.matched or found.near),
            "matched": len(found.matched),
            "complete": found.stopped_by in (None, "found"),
        }
    )


def _candidates(entries: Sequence[MarketEntry]) -> list[Candidate]:
    """The best few, less any whose text is so costly that it would crowd out the rest."""
    listed, room = [], ROW_BUDGET
    for entry in entries[:_CANDIDATES]:
        candidate = Candidate(
            market_id=entry.address,
            market_url=entry.url,
            question=entry.shown(TEXT_LIMITS[0]).question,
            outcomes=list(entry.shown(_CANDIDATES_TEXT).labels),
        )
        if size(candidate) <= room:
            room -= size(candidate)
            listed.append(candidate)
    return listed


def run(call: Call, arguments: BudgetArguments) -> BudgetQuote | NotQuoted:
    return _by_words(call, arguments) if arguments.query else _quote(call, arguments)


_FUNCTIONS = (*LOOKUP, *MONEY, *_PER_OUTCOME, Function.STATUS, Function.STATE, Function.QUOTE_BUY)

QUOTE_BUDGET = Tool(
    name="delphi_quote_budget",
    toolset=INSIGHTS,
    description=(
        "The most shares of a Delphi outcome that a budget buys now, fee included, with average "
        "price, price impact (0.02 is 2%), payout if it wins and break-even probability. Later "
        "trades change a dpm payout. With query and outcome it needs no search first; if quoted "
        "is false, ask which. Places no order; not investment advice. An address needs no key."
    ),
    arguments=BudgetArguments,
    results=(BudgetQuote, NamedQuote, NotQuoted),
    grants={
        "default": Grant(
            (Scope.CHAIN,), (Route.RPC,), requests=2, extra_requests=2, functions=_FUNCTIONS
        ),
        "by words": Grant(
            (Scope.MARKETS, Scope.CHAIN),
            (Route.MARKETS, Route.MARKET, Route.RPC),
            requests=2,
            extra_requests=MAX_PAGES + 2,
            functions=_FUNCTIONS,
        ),
    },
    run=run,
)
