"""Which parts of an upstream JSON reply are read. Everything else is dropped unseen."""

from collections.abc import Mapping
from typing import Any

# Maps each kept key to the shape of its object (or list of objects), or to None for plain values.
Shape = Mapping[str, "Shape | None"]


def fields(plain: str = "", **nested: Shape) -> Shape:
    return {**dict.fromkeys(plain.split()), **nested}


def narrow(value: Any, shape: Shape | None) -> Any:
    """Keeps the listed keys. What nests deeper than listed, or is no exact number, becomes {}."""
    if isinstance(value, list):
        return [_narrow_one(item, shape) for item in value]
    return _narrow_one(value, shape)


def _narrow_one(value: Any, shape: Shape | None) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if shape and isinstance(value, dict):
        return {key: narrow(value[key], inner) for key, inner in shape.items() if key in value}
    return {}


MARKET = fields(
    "id appMarketId status category verifiable deployer createdAt settlesAt resolvesAt settledAt "
    "winningOutcomeIdx tradingFee proof error dataSources",
    metadata=fields(
        "question outcomes version mechanism_type data_sources",
        model=fields("model_identifier prompt_context"),
    ),
)
MARKETS = fields("error errors", markets=MARKET)
POSITIONS = fields(
    "error errors",
    positions=fields(
        "id marketProxy wallet outcomeIdx shares tokensRedeemed redeemedOrLiquidated marketStatus"
    ),
)
