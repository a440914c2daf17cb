"""What holds for every tool result, whatever went in."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ...demo import samples
from .. import oracle
from ..corpus import CANARY
from ..target import forbid

_PACKAGE = __name__.split(".fuzz.")[0]
_KEY_WINDOW = 12
_LONGEST_FAILURE = 2_000
_LONGEST_LIST = 32_000


class _Lines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


@contextmanager
def captured_log() -> Iterator[list[str]]:
    """The product's log, kept from the terminal so that it can be searched."""
    logger, handler = logging.getLogger(_PACKAGE), _Lines()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    try:
        yield handler.lines
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def holds_key(text: str, key: str) -> bool:
    windows = (key[at : at + _KEY_WINDOW] for at in range(len(key) - _KEY_WINDOW + 1))
    return any(window.lower() in text.lower() for window in windows)


def _check_text(text: str, place: str, *, receipt: bool = False) -> None:
    for promise, problem in (
        ("hidden text", oracle.hidden(text)),
        ("active text", oracle.active(text)),
        ("decodes into more", None if receipt else oracle.decoded(text)),
    ):
        forbid(promise, problem and f"{place}: {problem}")


def _walk(value: Any, place: str) -> None:
    forbid("float in a result", isinstance(value, float) and place)
    if isinstance(value, str):
        forbid("stranger's words outside a box", CANARY in value and place)
        _check_text(value, place)
    elif isinstance(value, dict) and value.get("untrusted_text") is True:
        _check_text(value["text"], place)
    elif isinstance(value, dict):
        receipt = value.get("proof_receipt_json")
        for key, item in value.items():
            _walk(key, place)
            if receipt and item == receipt:  # its escapes are meant to decode
                _check_text(item["text"], f"{place}.{key}", receipt=True)
            else:
                _walk(item, f"{place}.{key}")
    elif isinstance(value, list):
        size = len(json.dumps(value, separators=(",", ":")))
        is_row_list = place.count(".") == 1
        forbid("oversized list", is_row_list and size > _LONGEST_LIST and f"{place}: {size}")
        for index, item in enumerate(value):
            _walk(item, f"{place}.{index}")


def check_result(text: str, key: str, log: list[str]) -> dict[str, Any]:
    """Takes the text that a model would get, and returns it parsed."""
    result: dict[str, Any] = json.loads(text)
    forbid("key in a result", holds_key(json.dumps(result, ensure_ascii=False), key) and "in part")
    forbid("key in the log", holds_key("\n".join(log), key) and "in part")
    forbid("stranger's words in the log", any(CANARY in line for line in log) and "the canary")
    if not result["ok"]:
        forbid("oversized failure", len(text) > _LONGEST_FAILURE and f"{len(text)} characters")
        if result["error_type"] == "internal" and result.get("reason") != "secret_in_result":
            where = next((line for line in log if "failed with" in line), "").strip().splitlines()
            hint = " ".join(line.strip() for line in where[:1] + where[1:][-3:])
            forbid(f"internal error ({result.get('reason')})", hint or result["message"])
    _walk(result, "result")
    return result


# Honest calls on the stand-in's sample world: each tool, in each form and on each deployment.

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
    Honest("delphi_get_price_history", {"market_id": samples.MAINNET_LMSR}, "mainnet"),
    Honest("delphi_search_markets", {"sort": "change"}, "mainnet"),
    Honest("delphi_quote_budget", {"query": "fed cut", "outcome": "yes", "budget": "5"}),
)
