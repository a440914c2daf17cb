"""The kinds of upstream read: what goes on the wire, and the shape of what is kept."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar, NamedTuple, TypeAlias
from urllib.parse import quote, urlencode

from .abi import encode_multicall
from .contracts import ContractCall, events_of
from .networks import MULTICALL, Deployment, Route

# Which parts of an upstream reply the worker keeps. Everything else is dropped unseen.
#
# A shape is one of three things:
#
#     a number   a plain value; a string is cut to this many code points
#     Listed     a list, cut to `most` items; a value that is no list is read as one item would be
#     Fields     an object, of which only these keys are kept
#
# An array or object where none is listed becomes {}, and so does a number that is not an exact
# integer. Each cap is above the longest valid value, so that what was cut never passes for whole.

MAX_FRAME_BYTES = 4 * 1024 * 1024  # of all that is kept of one reply
MAX_TEXT = 65_536  # code points: the longest receipt, and more than a call reads of other text
MOST_ROWS = 100
MOST_LOGS = 3000  # of one reply, which then fits into a frame


class Listed(NamedTuple):
    most: int
    item: "Shape"


Fields: TypeAlias = Mapping[str, "Shape"]
Shape: TypeAlias = int | Listed | Fields

_PLAIN = 300  # ids, times and amounts
_TEXT = MAX_TEXT + 1
_TEXTS = Listed(32, _TEXT)  # a result shows 20 at most


def fields(plain: str = "", /, **others: Shape) -> Fields:
    return {**dict.fromkeys(plain.split(), _PLAIN), **others}


ERRORS = fields(error=0, errors=Listed(1, 0))  # only whether there are any
RPC = fields("id", error=fields("code"), result=MAX_FRAME_BYTES)
_LOG = fields(
    "address blockNumber blockTimestamp logIndex removed", topics=Listed(5, _PLAIN), data=_PLAIN
)
LOGS = fields("id", error=fields("code"), result=Listed(MOST_LOGS + 1, _LOG))
BLOCK = fields("id", error=fields("code"), result=fields("number timestamp"))
MARKET = fields(
    "id appMarketId status category verifiable deployer createdAt settlesAt resolvesAt settledAt "
    "winningOutcomeIdx tradingFee",
    proof=_TEXT,
    error=_TEXT,
    dataSources=_TEXTS,
    metadata=fields(
        "mechanism_type",
        question=_TEXT,
        outcomes=_TEXTS,
        version=_TEXT,
        data_sources=_TEXTS,
        model=fields(model_identifier=_TEXT, prompt_context=_TEXT),
    ),
)
_POSITION = fields(
    "id marketProxy wallet outcomeIdx shares tokensRedeemed redeemedOrLiquidated marketStatus"
)
MARKETS = fields(**ERRORS, markets=Listed(MOST_ROWS + 1, MARKET))
POSITIONS = fields(**ERRORS, positions=Listed(MOST_ROWS + 1, _POSITION))


# The only GraphQL documents that are ever sent. A caller's values travel as variables.

MOST_EVENTS = 1000  # in one list: the most that a subgraph gives

_EVENT = "id block_number timestamp_ transactionHash_ contractId_ marketProxy"
_PAYOUT = "winningOutcomeIdx marketCreatorReward refund marketCreatorTradingFeesCut"
_BUY = "buyer outcomeIdx tokensIn sharesOut"
_SELL = "seller outcomeIdx sharesIn tokensOut"
_UNSETTLED = {"gatewayMarketFaileds": _EVENT, "marketResolutionRequesteds": f"{_EVENT} keeper"}
_NEWEST = "first: $first, skip: $skip, orderBy: timestamp_, orderDirection: desc"
_PAGE = f"{_NEWEST}, where: {{ marketProxy: $market }}"
# A thousand rows a page, so without the hashes.
_HISTORY = {
    "gatewayBuys": f"id block_number timestamp_ marketProxy {_BUY}",
    "gatewaySells": f"id block_number timestamp_ marketProxy {_SELL}",
}
_DAY = {
    "gatewayBuys": "id block_number timestamp_ marketProxy outcomeIdx tokensIn sharesOut",
    "gatewaySells": "id block_number timestamp_ marketProxy outcomeIdx sharesIn tokensOut",
}
# In each, the first name is the wallet's.
WALLET_EVENTS = {
    "gatewayBuys": _BUY,
    "gatewaySells": _SELL,
    "gatewayRedemptions": "redeemer sharesIn tokensOut",
    "gatewayLiquidations": "liquidator outcomeIndices sharesIn totalTokensOut",
}
_LISTED_AMOUNTS = 2000  # characters: a liquidation lists the shares of up to 20 outcomes


def _events(name: str, collections: Mapping[str, str]) -> tuple[str, Fields]:
    body = " ".join(f"{key}({_PAGE}) {{ {names} }}" for key, names in collections.items())
    document = f"query {name}($market: String!, $first: Int!, $skip: Int!) {{ {body} }}"
    return document, {
        key: Listed(MOST_EVENTS + 1, fields(names)) for key, names in collections.items()
    }


def _wallet() -> tuple[str, Fields]:
    body = " ".join(
        f"{key}({_NEWEST}, where: {{ {names.split()[0]}: $wallet }}) {{ id marketProxy {names} }}"
        for key, names in WALLET_EVENTS.items()
    )
    return f"query Wallet($wallet: String!, $first: Int!, $skip: Int!) {{ {body} }}", {
        key: Listed(MOST_EVENTS + 1, fields(f"id marketProxy {names}", sharesIn=_LISTED_AMOUNTS))
        for key, names in WALLET_EVENTS.items()
    }


def _trades(
    name: str, variables: str, where: str, columns: Mapping[str, str]
) -> tuple[str, Fields]:
    """A page of buys and one of sells, and how far the subgraph has got."""
    page = f"{_NEWEST}, where: {{ {where} }}"
    body = " ".join(f"{key}({page}) {{ {names} }}" for key, names in columns.items())
    head = "_meta { block { number timestamp } hasIndexingErrors }"
    lists = {key: Listed(MOST_EVENTS + 1, fields(names)) for key, names in columns.items()}
    meta = fields("hasIndexingErrors", block=fields("number timestamp"))
    document = f"query {name}({variables}, $first: Int!, $skip: Int!) {{ {head} {body} }}"
    return document, {"_meta": meta, **lists}


class Query(Enum):
    META = (
        "query Meta { _meta { block { number timestamp hash } deployment hasIndexingErrors } }",
        {"_meta": fields("deployment hasIndexingErrors", block=fields("number timestamp hash"))},
    )
    TRADES = _events(
        "Trades", {"gatewayBuys": f"{_EVENT} {_BUY}", "gatewaySells": f"{_EVENT} {_SELL}"}
    )
    HISTORY = _trades("History", "$market: String!", "marketProxy: $market", _HISTORY)
    HISTORY_SINCE = _trades(
        "History",
        "$market: String!, $since: BigInt!",
        "marketProxy: $market, timestamp__gte: $since",
        _HISTORY,
    )
    WALLET = _wallet()
    DAY = _trades("Day", "$since: BigInt!", "timestamp__gte: $since", _DAY)
    # One unknown field fails a whole query, so each schema has its own.
    SETTLEMENT = _events(
        "Settlement", {"gatewayMarketSettleds": f"{_EVENT} {_PAYOUT}", **_UNSETTLED}
    )
    COMPETITION_SETTLEMENT = _events(
        "Settlement", {"gatewayMarketSettleds": f"{_EVENT} winningOutcomeIdx", **_UNSETTLED}
    )
    LEGACY_SETTLEMENT = _events(
        "Settlement", {"gatewayWinnerSubmitteds": f"{_EVENT} winningOutcomeIdx"}
    )

    def __init__(self, document: str, data: Fields) -> None:
        self.document = document
        self.shape = fields(**ERRORS, data=data)


_REST_SHAPES = {
    Route.MARKETS: MARKETS,
    Route.MARKET: MARKET,
    Route.POSITIONS: POSITIONS,
}


def request_id() -> int:
    """For JSON-RPC: as large as a server written in JavaScript can repeat exactly."""
    return secrets.randbits(53)


@dataclass(frozen=True)
class RestRead:
    route: Route
    params: Mapping[str, str]
    body: ClassVar[None] = None

    @property
    def shape(self) -> Fields:
        return _REST_SHAPES[self.route]

    def target(self, path: str) -> str:
        if self.route is Route.MARKET:
            path = path.format(address=quote(self.params["address"], safe=""))
            query = {name: value for name, value in self.params.items() if name != "address"}
            return f"{path}?{urlencode(query)}" if query else path
        return f"{path}?{urlencode(self.params)}"


class _Posted:
    def target(self, path: str) -> str:
        return path


@dataclass(frozen=True)
class ChainRead(_Posted):
    """One `eth_call` to Multicall3, so every answer comes from the same block."""

    calls: Sequence[ContractCall]
    # The reply must repeat this. It is random, as a counter would be copied by a fork.
    id: int = field(default_factory=request_id)
    route: ClassVar[Route] = Route.RPC
    shape: ClassVar[Fields] = RPC

    @property
    def body(self) -> dict[str, Any]:
        call = {"to": MULTICALL, "data": encode_multicall(self.calls)}
        return {"jsonrpc": "2.0", "id": self.id, "method": "eth_call", "params": [call, "latest"]}


@dataclass(frozen=True)
class LogRead(_Posted):
    """One `eth_getLogs`: the trades on one gateway from block `first` to block `last`."""

    deployment: Deployment
    first: int
    last: int
    id: int = field(default_factory=request_id)
    route: ClassVar[Route] = Route.RPC
    shape: ClassVar[Fields] = LOGS
    method: ClassVar[str] = "eth_getLogs"

    @property
    def body(self) -> dict[str, Any]:
        wanted = {
            "address": self.deployment.gateway,
            "topics": [[event.topic for event in events_of(self.deployment.pricing)]],
            "fromBlock": hex(self.first),
            "toBlock": hex(self.last),
        }
        return {"jsonrpc": "2.0", "id": self.id, "method": self.method, "params": [wanted]}


@dataclass(frozen=True)
class BlockRead(_Posted):
    """The number and time of one block, or of the latest. A log need not say when it was made."""

    number: int | None
    id: int = field(default_factory=request_id)
    route: ClassVar[Route] = Route.RPC
    shape: ClassVar[Fields] = BLOCK
    method: ClassVar[str] = "eth_getBlockByNumber"

    @property
    def body(self) -> dict[str, Any]:
        block = "latest" if self.number is None else hex(self.number)
        return {"jsonrpc": "2.0", "id": self.id, "method": self.method, "params": [block, False]}


@dataclass(frozen=True)
class GraphRead(_Posted):
    route: Route
    query: Query
    variables: Mapping[str, str | int]

    @property
    def shape(self) -> Fields:
        return self.query.shape

    @property
    def body(self) -> dict[str, Any]:
        return {"query": self.query.document, "variables": self.variables}


RpcRead = ChainRead | LogRead | BlockRead
Read = RestRead | RpcRead | GraphRead
