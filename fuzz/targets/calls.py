"""Honest calls on the stand-in's sample world: each tool, in each form and on each deployment."""

from typing import Any, NamedTuple

from ...demo import samples

NO_LIMITS = "[limits]\nper_minute = 1_000_000_000\nper_day = 1_000_000_000\n"


class Honest(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    network: str = "testnet"


def _history(mode: str, market: str, network: str = "testnet") -> Honest:
    return Honest("delphi_query_subgraph", {"mode": mode, "market_address": market}, network)


def _quote(side: str, market: str, network: str = "testnet") -> Honest:
    arguments = {"market_address": market, "outcome_idx": 1, "shares": "2.5"}
    return Honest(f"delphi_quote_{side}", arguments, network)


_EDGE = {"your_probability": "0.65"}
_BUDGET = {"outcome_idx": 0, "budget": "25"}

CALLS = (
    Honest("delphi_list_markets", {"limit": 3, "status": "settled"}),
    Honest("delphi_list_markets", {"limit": 50}),
    Honest("delphi_get_market", {"market_id": samples.FED_CUT}),
    Honest("delphi_get_market", {"market_id": samples.RECEIPT}),
    Honest("delphi_get_positions", {"wallet": samples.WALLET}),
    Honest("delphi_query_subgraph", {"mode": "meta"}),
    _history("trades", samples.INFLATION),
    _history("settlement", samples.SETTLED),
    _history("settlement", samples.LEGACY_SETTLED),
    _history("settlement", samples.COMPETITION_SETTLED, "competition-testnet"),
    Honest("delphi_compute_edge", {**_EDGE, "implied_probability": "0.5"}),
    Honest("delphi_compute_edge", {**_EDGE, "market_id": samples.FED_RANGE, "outcome_idx": 2}),
    _quote("buy", samples.FED_CUT),
    _quote("buy", samples.MAINNET_LMSR, "mainnet"),
    _quote("sell", samples.LEGACY),
    _quote("sell", samples.COMPETITION, "competition-testnet"),
    Honest("delphi_search_markets", {"query": "Fed", "status": "any"}),
    Honest("delphi_search_markets", {"query": "will"}),
    Honest("delphi_get_prices", {"market_ids": [samples.FED_RANGE, samples.SETTLED]}),
    Honest("delphi_get_prices", {"market_ids": [samples.MAINNET_LMSR]}, "mainnet"),
    Honest("delphi_get_portfolio", {}),
    Honest("delphi_get_portfolio", {"wallet": samples.WALLET}, "competition-testnet"),
    Honest("delphi_quote_budget", {**_BUDGET, "market_id": samples.FED_CUT}),
    Honest("delphi_quote_budget", {**_BUDGET, "market_id": samples.MAINNET_LMSR}, "mainnet"),
    Honest("delphi_get_price_history", {"market_id": samples.INFLATION, "wallet": samples.WALLET}),
    Honest("delphi_get_price_history", {"market_id": samples.COMPETITION}, "competition-testnet"),
)
