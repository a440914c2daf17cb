"""The stand-in's REST API and subgraphs."""

import operator
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..policy.networks import NETWORKS, Schema, Subgraph
from .market import STATUSES, Market, Row, Whole, digest
from .proxy import Reply, Seen
from .world import World

# The REST API: markets and positions, behind a key.

_ADDRESS = re.compile(r"0x[0-9a-f]{40}")
_CHOICES = {
    "status": STATUSES,
    "orderBy": ("liquidity", "created", "settles_at"),
    "verifiable": ("true", "false"),
    "redeemedOrLiquidated": ("true", "false"),
}


def answer_rest(world: World, request: Seen) -> Reply:
    if request.method != "GET":
        return _error(405, "method not allowed")
    if request.path == "/health":
        return Reply.of({"status": "ok"})
    here = {net.api_mode: name for name, net in NETWORKS.items() if net.api_host == request.host}
    network = here.get(request.headers.get("x-delphi-mode"))
    if network is None:
        return _error(400, "unknown mode")
    if request.headers.get("x-api-key") != world.keys[network]:
        return _error(401, "invalid API key")
    if wrong := _wrong_parameter(request.query):
        return _error(400, f"invalid {wrong}")
    if NETWORKS[network].api_mode and request.path.startswith("/markets"):
        active = world.competition if world.competition_active else None
        if request.query.get("competitionId", active) != world.competition:
            return Reply.of({"markets": None}) if request.path == "/markets" else _error(404)
    if request.path == "/markets":
        return _markets(world, network, request.query)
    if request.path == "/positions":
        return _positions(world, network, request.query)
    folder, _, name = request.path.rpartition("/")
    return _market(world, network, name.lower()) if folder == "/markets" else _error(404)


def _wrong_parameter(query: Mapping[str, str]) -> str | None:
    """A known parameter with a bad value. Unknown ones, a text search among them, are ignored."""
    for name, value in query.items():
        if name in _CHOICES and value not in _CHOICES[name]:
            return name
        if name in ("skip", "limit") and not re.fullmatch(r"[0-9]{1,9}", value):
            return name
    return None


def _market(world: World, network: str, market_id: str) -> Reply:
    for row in world.rows[network]:
        if str(_get(row, "id")).lower() == market_id:
            return Reply.of(row)
    market = world.markets.get(market_id)
    if market and market.listed and market.network.name == network:
        return Reply.of(market.row())
    return _error(404)


def _markets(world: World, network: str, query: Mapping[str, str]) -> Reply:
    listed = [market for market in world.on(network) if market.listed]
    entries = _matching([*listed, *world.rows[network]], query, "status", "category", "verifiable")
    order = query.get("orderBy", "liquidity" if "status" in query else None)
    if order == "liquidity":
        entries.sort(key=lambda entry: -entry.pool if isinstance(entry, Market) else 0)
    elif order == "created":
        entries.sort(key=lambda entry: str(_get(entry, "createdAt")), reverse=True)
    elif order == "settles_at":
        entries.sort(key=lambda entry: str(_get(entry, "settlesAt")))
    else:
        # As on the real testnet, a client that sends no status wades through finished markets.
        entries.sort(key=lambda entry: _get(entry, "status") in ("open", "awaiting_settlement"))
    rows = [
        entry.row() if isinstance(entry, Market) else entry for entry in _rest_page(entries, query)
    ]
    return Reply.of({"markets": rows or None})


def _positions(world: World, network: str, query: Mapping[str, str]) -> Reply:
    wallet = query.get("wallet", "").lower()
    if not _ADDRESS.fullmatch(wallet):
        return _error(400, "invalid wallet")
    rows = [row for market in world.on(network) for row in market.positions(wallet)]
    rows += [row for row in world.positions[network] if str(row.get("wallet")).lower() == wallet]
    matching = _matching(rows, query, "redeemedOrLiquidated")
    return Reply.of({"positions": _rest_page(matching, query) or None})


def _matching(entries: list[Any], query: Mapping[str, str], *filters: str) -> list[Any]:
    for name in filters:
        if name in query:
            wanted = {"true": True, "false": False}.get(query[name], query[name])
            entries = [entry for entry in entries if _get(entry, name) == wanted]
    return entries


def _get(entry: Any, name: str) -> Any:
    if not isinstance(entry, Market):
        return entry.get(name) if isinstance(entry, dict) else None
    if name in ("status", "category"):  # asked of every market on most pages: skip building rows
        return entry.fields.get(name, getattr(entry, name))
    return entry.row()[name]


def _rest_page(entries: Sequence[Any], query: Mapping[str, str]) -> Sequence[Any]:
    skip = int(query.get("skip", 0))
    return entries[skip : skip + int(query.get("limit", 50))]


def _error(status: int, message: str = "not found") -> Reply:
    return Reply.of({"error": message}, status)


# The subgraphs: three schemas, and queries over the markets' events.

_COMMON = {"id", "block_number", "timestamp_", "transactionHash_", "contractId_", "marketProxy"}
_WINNER = {"winningOutcomeIdx"}
_PAYOUTS = {"marketCreatorReward", "refund", "marketCreatorTradingFeesCut"}
_TRADING = {
    "gatewayBuys": {"buyer", "outcomeIdx", "tokensIn", "sharesOut"},
    "gatewaySells": {"seller", "outcomeIdx", "sharesIn", "tokensOut"},
    "gatewayRedemptions": {"redeemer", "sharesIn", "tokensOut"},
    "gatewayLiquidations": {"liquidator", "outcomeIndices", "sharesIn", "totalTokensOut"},
}
_ORACLE: dict[str, set[str]] = {
    "gatewayMarketFaileds": set(),
    "marketResolutionRequesteds": {"keeper"},
}
_SCHEMAS: dict[Schema, dict[str, set[str]]] = {
    "current": {**_TRADING, **_ORACLE, "gatewayMarketSettleds": _WINNER | _PAYOUTS},
    "competition": {**_TRADING, **_ORACLE, "gatewayMarketSettleds": _WINNER},
    "legacy": {**_TRADING, "gatewayWinnerSubmitteds": _WINNER | _PAYOUTS},
}
# A collection, its arguments and its columns. That is all the GraphQL that a trade list needs.
_COLLECTION = re.compile(r"(\w+)\s*\(([^()]*)\)\s*\{([\w\s]+)\}")
_ARGUMENT = re.compile(r'(\w+)\s*:\s*"?(\$?[\w-]+)')
_PAGING = ("first", "skip", "orderBy", "orderDirection")
_FILTER = re.compile(r"(\w+?)(?:_(gte?|lte?|in))?")
_ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def answer_subgraph(world: World, subgraph: Subgraph, request: Seen) -> Reply:
    if request.method != "POST":
        return Reply(405)
    try:
        message = request.json()
        data = _data(world, subgraph, message["query"], message.get("variables") or {})
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        return Reply.of({"errors": [{"message": f"Unknown or invalid: {error}"}]})
    return Reply.of({"data": data})


def _data(world: World, subgraph: Subgraph, document: str, variables: Row) -> Row:
    data: Row = {}
    head = world.block if world.indexed_to is None else world.indexed_to
    if "_meta" in document:
        data["_meta"] = {
            "block": {
                "number": head,
                "timestamp": world.blocks.time_of(head),
                "hash": digest(head),
            },
            "deployment": f"sample-{subgraph.name}",
            "hasIndexingErrors": world.indexing_errors,
        }
    for name, arguments, selection in _COLLECTION.findall(document):
        columns, schema = selection.split(), _COMMON | _SCHEMAS[subgraph.schema][name]
        # As on the real service, an unknown column fails the query even when no row matches.
        if unknown := set(columns) - schema:
            raise KeyError(min(unknown))
        given = {k: variables[v[1:]] if v[0] == "$" else v for k, v in _ARGUMENT.findall(arguments)}
        paging = {key: given.pop(key) for key in _PAGING if key in given}
        indexed = (m for m in list(world.markets.values()) if m.deployment.subgraph == subgraph)
        if "marketProxy" in given:  # by the market that a row is kept under: a test may spoil it
            only = given.pop("marketProxy")
            indexed = (market for market in indexed if market.id == only)
        rows = [row for market in indexed for row in market.events.get(name, ())]
        if world.indexed_to is not None:
            rows = _where(rows, schema, "block_number_lte", head)
        for condition, value in given.items():
            rows = _where(rows, schema, condition, value)
        rows = _page(rows, **paging)
        data[name] = [{column: row.get(column) for column in columns} for row in rows]
    if not data:
        raise ValueError("the query")
    return data


def _where(rows: list[Row], schema: Collection[str], condition: str, value: Any) -> list[Row]:
    """Addresses are plain strings here, so one in mixed case matches nothing."""
    parts = _FILTER.fullmatch(condition)
    if not parts or parts[1] not in schema:
        raise KeyError(condition)
    column, relation = parts.groups()
    if relation in _ORDERINGS:
        return [row for row in rows if _ORDERINGS[relation](_number(row.get(column)), int(value))]
    wanted = set(value) if relation else {value}
    return [row for row in rows if str(row.get(column)) in wanted]


def _page(
    rows: list[Row], first: Whole, orderBy: str, orderDirection: str, skip: Whole = 0
) -> list[Row]:
    """Only the newest-first order is modelled."""
    if (orderBy, orderDirection) != ("timestamp_", "desc"):
        raise ValueError("the order")
    if not 0 <= int(first) <= 1000 or int(skip) < 0:
        raise ValueError("first or skip")
    return sorted(rows, key=_age, reverse=True)[int(skip) :][: int(first)]


def _age(row: Row) -> tuple[int, str]:
    return _number(row.get("timestamp_")), str(row["id"])


def _number(cell: object) -> int:
    text = str(cell)  # a test may have spoilt it
    return int(text) if re.fullmatch(r"[0-9]{1,99}", text) else -1
