"""Every tool, by name. Each is loaded when it is first used, so that a first call is quick."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from ..gate.declaration import Tool

_MODULES = {
    "delphi_list_markets": "list_markets",
    "delphi_get_market": "get_market",
    "delphi_get_positions": "get_positions",
    "delphi_query_subgraph": "query_subgraph",
    "delphi_compute_edge": "compute_edge",
    "delphi_quote_buy": "quotes",
    "delphi_quote_sell": "quotes",
    "delphi_search_markets": "search_markets",
    "delphi_get_prices": "get_prices",
    "delphi_get_portfolio": "get_portfolio",
    "delphi_quote_budget": "quote_budget",
    "delphi_get_price_history": "get_price_history",
    "chat_hermes": "chat_hermes",
}


@cache
def _load(name: str) -> Tool[Any]:
    declared = vars(import_module(f".{_MODULES[name]}", __package__)).values()
    return next(tool for tool in declared if isinstance(tool, Tool) and tool.name == name)


class _Catalog(Mapping[str, Tool[Any]]):
    def __getitem__(self, name: str) -> Tool[Any]:
        return _load(name)

    def __contains__(self, name: object) -> bool:
        return name in _MODULES

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


TOOLS: Mapping[str, Tool[Any]] = _Catalog()
