"""Every tool, by name."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from ..tools.compute_edge import COMPUTE_EDGE
from ..tools.declaration import Tool
from ..tools.get_market import GET_MARKET
from ..tools.get_positions import GET_POSITIONS
from ..tools.insights.get_portfolio import GET_PORTFOLIO
from ..tools.insights.get_price_history import GET_PRICE_HISTORY
from ..tools.insights.get_prices import GET_PRICES
from ..tools.insights.quote_budget import QUOTE_BUDGET
from ..tools.insights.search_markets import SEARCH_MARKETS
from ..tools.list_markets import LIST_MARKETS
from ..tools.query_subgraph import QUERY_SUBGRAPH
from ..tools.quotes import QUOTE_BUY, QUOTE_SELL
from .chat_tool import CHAT_HERMES

_ALL: tuple[Tool[Any], ...] = (
    LIST_MARKETS,
    GET_MARKET,
    GET_POSITIONS,
    QUERY_SUBGRAPH,
    COMPUTE_EDGE,
    QUOTE_BUY,
    QUOTE_SELL,
    SEARCH_MARKETS,
    GET_PRICES,
    GET_PORTFOLIO,
    QUOTE_BUDGET,
    GET_PRICE_HISTORY,
    CHAT_HERMES,
)
TOOLS: Mapping[str, Tool[Any]] = MappingProxyType({tool.name: tool for tool in _ALL})
