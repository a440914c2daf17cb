"""delphi_query_subgraph"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field, ValidationError

from ..delphi import upstream
from ..delphi.api.market_rows import part
from ..delphi.api.trades import (
    Buy,
    EventReader,
    ResolutionRequest,
    Sell,
    Settled,
    SkippedEvent,
    SubgraphEvent,
    subgraph_of,
)
from ..delphi.chain.reader import LOOKUP, Snapshot
from ..delphi.results import Noticed
from ..delphi.values import (
    MAX_SKIP,
    Address,
    Hash,
    Identifier,
    MarketAlias,
    MarketArguments,
    MarketId,
)
from ..gate.call import Call
from ..gate.declaration import CORE, Tool
from ..gate.explain import malformed
from ..gate.results import Result
from ..policy.grants import Grant, Scope
from ..policy.networks import Route, Schema
from ..policy.reads import Query

_SETTLEMENT: dict[Schema, Query] = {
    "current": Query.SETTLEMENT,
    "competition": Query.COMPETITION_SETTLEMENT,
    "legacy": Query.LEGACY_SETTLEMENT,
}


class SubgraphArguments(MarketArguments):
    main_name: ClassVar[str] = "market_address"

    mode: Literal["meta", "trades", "settlement"] = Field(
        description="meta (indexer health) stands alone; the others need a market."
    )
    market_address: MarketId = None
    market_id: MarketAlias = None
    first: int = Field(10, ge=1, le=20, description="Rows in each list.")
    skip: int = Field(0, ge=0, le=MAX_SKIP, description="Rows to skip in each list; trades only.")

    @property
    def form(self) -> str:
        return self.mode

    @classmethod
    def allowed(cls, given: Mapping[str, Any]) -> Sequence[str]:
        return ["mode"] if given.get("mode") == "meta" else super().allowed(given)

    @classmethod
    def check_form(cls, given: Mapping[str, Any]) -> None:
        if given.get("mode") == "meta" and len(given) > 1:
            raise cls.refuse("input", "unknown_field", "only mode, when that is meta", ["mode"])
        if given.get("mode") in ("trades", "settlement"):
            super().check_form(given)

    def check_values(self) -> None:
        if self.mode == "settlement" and self.skip:
            raise self.refuse("skip", "out_of_range", "0 when mode is settlement")


class Health(Result):
    block_number: int = Field(ge=0)
    block_timestamp: int | None = Field(ge=0)
    block_hash: Hash | None
    deployment: Identifier
    has_indexing_errors: bool


class Meta(Noticed):
    mode: Literal["meta"] = "meta"
    meta: Health


class Trades(Noticed):
    mode: Literal["trades"] = "trades"
    market_address: Address
    buys: list[Buy]
    sells: list[Sell]
    skipped: list[SkippedEvent]


class Settlement(Noticed):
    mode: Literal["settlement"] = "settlement"
    market_address: Address
    settled: list[Settled]
    failed: list[SubgraphEvent]
    resolution_requests: list[ResolutionRequest]
    skipped: list[SkippedEvent]


def _meta(call: Call) -> Meta:
    meta = part(upstream.graph(call, call.network.subgraphs[0], Query.META), "_meta")
    block = part(meta, "block")
    health = {
        "block_number": block.get("number"),
        "block_timestamp": block.get("timestamp"),
        "block_hash": block.get("hash"),
        "deployment": meta.get("deployment"),
        "has_indexing_errors": meta.get("hasIndexingErrors"),
    }
    try:
        return Meta(meta=Health.model_validate(health))
    except ValidationError:
        raise malformed() from None


def run(call: Call, arguments: SubgraphArguments) -> Meta | Trades | Settlement:
    if arguments.mode == "meta":
        return _meta(call)
    market = arguments.market
    subgraph = subgraph_of(Snapshot(call, {market: ()}, keep=1).find(market))
    query = Query.TRADES if arguments.mode == "trades" else _SETTLEMENT[subgraph.schema]
    data = upstream.graph(
        call, subgraph, query, market=market, first=arguments.first, skip=arguments.skip
    )
    events = EventReader(data, market, arguments.first)
    if query is Query.TRADES:
        return Trades(
            market_address=market,
            buys=events.read(Buy, "gatewayBuys", "buys"),
            sells=events.read(Sell, "gatewaySells", "sells"),
            skipped=events.skipped,
        )
    if query is Query.LEGACY_SETTLEMENT:
        return Settlement(
            market_address=market,
            settled=events.read(Settled, "gatewayWinnerSubmitteds", "settled"),
            failed=[],
            resolution_requests=[],
            skipped=events.skipped,
        )
    return Settlement(
        market_address=market,
        settled=events.read(Settled, "gatewayMarketSettleds", "settled"),
        failed=events.read(SubgraphEvent, "gatewayMarketFaileds", "failed"),
        resolution_requests=events.read(
            ResolutionRequest, "marketResolutionRequesteds", "resolution_requests"
        ),
        skipped=events.skipped,
    )


def _grant(*queries: Query) -> Grant:
    routes = (Route.RPC, Route.SUBGRAPH, Route.LEGACY_SUBGRAPH)
    return Grant((Scope.HISTORY,), routes, requests=2, functions=LOOKUP, queries=queries)


QUERY_SUBGRAPH = Tool(
    name="delphi_query_subgraph",
    toolset=CORE,
    description=(
        "Read a Delphi market's raw history, newest first: its trades, or how it was settled. "
        "Tokens are in raw units (10^6 a token), shares in 10^18, times in Unix seconds. "
        "Needs no key."
    ),
    arguments=SubgraphArguments,
    results=(Meta, Trades, Settlement),
    grants={
        "meta": Grant((Scope.HISTORY,), (Route.SUBGRAPH,), requests=1, queries=(Query.META,)),
        "trades": _grant(Query.TRADES),
        "settlement": _grant(*_SETTLEMENT.values()),
    },
    run=run,
)
