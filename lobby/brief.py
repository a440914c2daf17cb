"""Delphi's tools and their results, as briefly as the lobby's model can use them.

Every request of a turn carries every schema, so these are most of what a question costs. The gate
still checks each call against the tool's own declaration, and its refusal states the rule that a
brief schema leaves out.
"""

import json
from decimal import Decimal
from functools import cache
from typing import Any

from ..gate.declaration import Tool
from ..policy.grants import Scope
from ..tools.catalog import TOOLS
from .model import Json

# What the prompt says already is not said again. A tool that is not here keeps its own text.
_DESCRIPTIONS = {
    "delphi_list_markets": "Raw market rows, with no odds.",
    "delphi_get_market": "A market's rules, sources and dates.",
    "delphi_get_positions": "A wallet's shares, with no values.",
    "delphi_query_subgraph": "Raw trades or settlement. A token is 10^6, a share 10^18.",
    "delphi_compute_edge": "The user's edge over implied_probability, or over a market's outcome.",
    "delphi_quote_buy": "Cost of shares. Report amount and per_share_display.",
    "delphi_quote_sell": "What a sale of shares fetches. Report amount.",
    "delphi_search_markets": (
        "Odds, pool, 24 h volume and change. Omit query to browse. An outcome's position is its"
        " outcome_idx. near rows are no match. A tiny pool may be a copycat."
    ),
    "delphi_get_prices": "Probabilities and spot prices.",
    "delphi_get_portfolio": "A wallet's value and profit. Use limit 5. No wallet: the user's own.",
    "delphi_quote_budget": "What a budget buys. Give query and outcome, or id and outcome_idx.",
    "delphi_get_price_history": "Odds, traded prices and volume over time.",
}
# For the arguments that their names do not explain.
_HINTS = {
    "query": "Key words or a link",
    "outcome": "Its label",
    "since": "As 24h or 7d",
    "sort": "volume: top. change: movers",
}
_ALIAS = "market_address"  # of market_id


@cache
def tools_for(scopes: frozenset[Scope]) -> list[Tool[Any]]:
    """Our own tools of which some form needs no more than these scopes."""
    return [
        tool
        for tool in TOOLS.values()
        if any(scopes.issuperset(grant.scopes) for grant in tool.grants.values())
    ]


@cache
def schemas_for(scopes: frozenset[Scope]) -> list[Json]:
    return [_schema(tool) for tool in tools_for(scopes)]


def _schema(tool: Tool[Any]) -> Json:
    whole = tool.arguments.parameters()
    if tool.name not in _DESCRIPTIONS:
        return {"name": tool.name, "description": tool.description, "parameters": whole}
    fields = {
        name: _field(field) | ({"description": _HINTS[name]} if name in _HINTS else {})
        for name, field in whole["properties"].items()
        if name != _ALIAS
    }
    required = {"required": whole["required"]} if whole["required"] else {}
    parameters = {"type": "object", "properties": fields, **required}
    return {"name": tool.name, "description": _DESCRIPTIONS[tool.name], "parameters": parameters}


def _field(whole: Json) -> Json:
    field = {key: whole[key] for key in ("type", "enum") if key in whole}
    return field | ({"items": _field(whole["items"])} if "items" in whole else {})


# A result. It keeps its shape and every figure, less what the model can do without.

# Odds have 18 places. Amounts are left whole, since the model may send one back.
_ROUNDED = frozenset({"probability", "probabilities"})
_PLACES = Decimal("0.0001")


def as_text(result: Json) -> str:
    """Other scripts are written as they are: as escapes they would cost several times as much."""
    return json.dumps(_shortened("", result), separators=(",", ":"), ensure_ascii=False)


def _shortened(key: str, value: Any) -> Any:
    match value:
        case {"untrusted_text": True}:
            return {name: x for name, x in value.items() if name != "source" and x is not False}
        case dict():
            return {name: _shortened(name, x) for name, x in value.items()}
        case list():
            return [_shortened(key, x) for x in value]
        case str() if key in _ROUNDED and value.replace(".", "", 1).isdecimal():
            # A market that is not decided must not read as 0 or 1.
            rounded = Decimal(value).quantize(_PLACES) if Decimal(value) < 1 else 1
            return str(rounded).rstrip("0") if 0 < rounded < 1 else value
    return value
