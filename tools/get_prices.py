"""delphi_get_prices"""

from pydantic import Field

from ..delphi.cache import catalogue
from ..delphi.cache.copies import Aged, Lifetime, stamp
from ..delphi.cache.odds_cache import live_odds, shared_odds
from ..delphi.chain.odds import FUNCTIONS, Odds
from ..delphi.chain.state import Trouble, trouble
from ..delphi.results import Collateral
from ..delphi.values import Address, Decimal, Status, to_decimal
from ..gate.arguments import Arguments
from ..gate.call import Call
from ..gate.declaration import INSIGHTS, Tool
from ..gate.results import Result, Sometimes
from ..policy.denials import Failure
from ..policy.grants import Grant, Scope
from ..policy.networks import Pricing, Route


class PricesArguments(Arguments):
    market_ids: list[Address] = Field(
        min_length=1, max_length=20, description="The markets' 0x addresses."
    )


class MarketPrices(Result):
    market_id: Address
    status: Status
    pricing: Pricing
    probabilities: list[Decimal]
    spot_prices: list[Decimal]
    winning_outcome_idx: Sometimes[int] = None


class Unpriced(Result):
    market_id: Address
    reason: Trouble


class Prices(Aged):
    block_number: int | None
    token: Collateral
    markets: list[MarketPrices]
    unavailable: list[Unpriced]


def _prices(odds: Odds) -> MarketPrices:
    decimals = odds.known_decimals()
    return MarketPrices(
        market_id=odds.address,
        status=odds.state.status,
        pricing=odds.deployment.pricing,
        probabilities=[to_decimal(value) for value in odds.probabilities],
        spot_prices=[to_decimal(value, decimals) for value in odds.spot_prices],
        winning_outcome_idx=odds.state.winner,
    )


def run(call: Call, arguments: PricesArguments) -> Prices:
    listed = {address: catalogue.find(call, address) for address in arguments.market_ids}
    wanted = {address: copy.value.outcomes if copy else None for address, copy in listed.items()}
    owner = call.allow.is_owner
    read = live_odds(call, wanted) if owner else shared_odds(call, wanted, exact=True)
    markets, failures = [], {}
    for address in wanted:
        odds = read[address].value
        try:
            if isinstance(odds, Failure):
                failures[address] = odds
            else:
                markets.append(_prices(odds))
        except Failure as failure:
            failures[address] = failure
    # With nothing to show, trouble upstream is the call's failure, not a fact about the markets.
    outages = [failure for failure in failures.values() if failure.error_type == "upstream"]
    if outages and not markets:
        raise outages[0]
    blocks = [c.value.block for c in read.values() if isinstance(c.value, Odds) and c.value.block]
    life = Lifetime.of(call, "prices")
    return Prices(
        block_number=min(blocks, default=None),
        token=Collateral.of(call.network),
        markets=markets,
        unavailable=[Unpriced(market_id=m, reason=trouble(f)) for m, f in failures.items()],
        **stamp(call, [(copy.at, life) for copy in read.values()]),
    )


GET_PRICES = Tool(
    name="delphi_get_prices",
    toolset=INSIGHTS,
    description=(
        "Exact probabilities and spot prices for up to 20 Delphi markets, from one block; position "
        "in each list = outcome_idx. The odds are the probabilities. A spot price is tokens a "
        "share before fees, and in a dpm market it is not a probability. Read status: a settled "
        "lmsr market gives 1 and 0. Needs no key."
    ),
    arguments=PricesArguments,
    results=(Prices,),
    grants={
        "default": Grant(
            (Scope.CHAIN,),
            (Route.RPC,),
            requests=1,
            extra_requests=7,
            functions=FUNCTIONS,
        )
    },
    run=run,
    copies=True,
)
