"""A market row from the API. A field that cannot be read becomes null, and the row says so."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from ...gate.results import Result, Sometimes
from ...policy.networks import Network, Pricing
from ...policy.reads import MAX_TEXT
from ...policy.text import DEFAULT_LIMIT
from ...policy.text.links import UUID
from ...policy.untrusted import Untrusted, one_market
from ..values import (
    ADDRESS,
    MAX_OUTCOMES,
    MAX_UINT,
    UINT,
    Address,
    Decimal,
    MarketUrl,
    Slug,
    Status,
    Time,
    Uint,
    Uuid,
    to_decimal,
)

# The keys that describe a market's proof. Nothing here verifies one.


class Validate(Result):
    tool: Literal["ree_validate_receipt"] = "ree_validate_receipt"
    note: Literal["Not verified. Save the JSON to a file first. That tool is another plugin's."] = (
        "Not verified. Save the JSON to a file first. That tool is another plugin's."
    )


class ReadWhole(Result):
    tool: Literal["delphi_get_market"] = "delphi_get_market"
    note: Literal["The receipt was cut to keep this list small. That tool gives it whole."] = (
        "The receipt was cut to keep this list small. That tool gives it whole."
    )


def _receipt(proof: str) -> tuple[Untrusted, dict[str, Any]] | None:
    box = Untrusted.receipt(proof) if proof.startswith("{") else None
    if box is None:
        return None
    # Numbers are not looked at, and converting a long one is slow or refused.
    parsed = json.loads(proof, parse_int=len, parse_float=len)
    parts = (parsed.get(name) for name in ("model", "input", "output", "hashes"))
    if isinstance(parsed.get("version"), str) and all(isinstance(part, dict) for part in parts):
        return box, parsed
    return None


def proof_keys(
    proof: object, market_model: Untrusted | None, limit: int, receipt_room: int | None
) -> dict[str, Any]:
    """`receipt_room` is how long a receipt may be and still come whole; None for any length."""
    text = Untrusted.optional(proof, limit)
    too_large = isinstance(proof, str) and len(proof) > MAX_TEXT and text is not None
    keys = {
        "proof_kind": "creator_free_text" if text else "empty",
        "proof_text": text,
        "proof_truncated": too_large or bool(text and text.truncated),
        "proof_too_large": too_large or None,
        "looks_like_ree_receipt": False,
    }
    receipt = _receipt(proof) if isinstance(proof, str) and not too_large else None
    if receipt is None:
        return keys

    box, parsed = receipt
    names = (parsed["model"].get(name) for name in ("name", "model_identifier", "id"))
    model = next((name for name in names if isinstance(name, str)), None)
    keys |= {
        "proof_kind": "ree_receipt_json",
        "looks_like_ree_receipt": True,
        "shape_only": True,
        "receipt_version": Untrusted.optional(parsed["version"], limit),
        "receipt_model": Untrusted.optional(model, limit),
        "market_model": market_model,
        "receipt_model_matches_market": bool(market_model and model == market_model.text),
    }
    if receipt_room is not None and len(box.text) > receipt_room:
        return keys | {"next": ReadWhole()}
    return keys | {
        "proof_text": box,
        "proof_truncated": False,
        "proof_receipt_json": box,
        "next": Validate(),
    }


_COPIED = {
    "app_market_id": "appMarketId",
    "status": "status",
    "category": "category",
    "created_at": "createdAt",
    "settles_at": "settlesAt",
    "resolves_at": "resolvesAt",
    "settled_at": "settledAt",
    "winning_outcome_idx": "winningOutcomeIdx",
    "trading_fee": "tradingFee",
    "verifiable": "verifiable",
}
# An honest row never has null here.
_EXPECTED = ("app_market_id", "status", "question", "created_at", "verifiable")


class MarketRow(Result):
    id: Address
    app_market_id: Uuid | None
    market_url: MarketUrl | None
    status: Status | None
    category: Slug | None
    mechanism_type: Pricing | None
    question: Untrusted | None
    outcomes: list[Untrusted]
    outcomes_truncated: Sometimes[Literal[True]] = None
    created_at: Time | None
    settles_at: Time | None
    resolves_at: Time | None
    settled_at: Time | None
    winning_outcome_idx: Uint | None
    trading_fee: Uint | None
    trading_fee_percent: Decimal | None
    verifiable: bool | None
    model_identifier: Untrusted | None
    metadata_version: Untrusted | None
    sdk_error: bool
    error: Untrusted | None
    proof_text: Untrusted | None
    proof_kind: Literal["empty", "creator_free_text", "ree_receipt_json"]
    proof_truncated: bool
    proof_too_large: Sometimes[Literal[True]] = None
    looks_like_ree_receipt: bool
    is_ree_receipt: Literal[False] = False
    proof_receipt_json: Sometimes[Untrusted] = None
    shape_only: Sometimes[Literal[True]] = None
    receipt_version: Sometimes[Untrusted] = None
    receipt_model: Sometimes[Untrusted] = None
    market_model: Sometimes[Untrusted] = None
    receipt_model_matches_market: Sometimes[bool] = None
    next: Sometimes[Validate | ReadWhole] = None
    # The keys of this row that are null or incomplete because upstream's value was unusable.
    unreadable: Sometimes[list[Slug]] = None


_Row = TypeVar("_Row", bound=MarketRow)


def part(value: object, name: str) -> Mapping[str, Any]:
    """An object inside another, or an empty one."""
    inner = value.get(name) if isinstance(value, dict) else None
    return inner if isinstance(inner, dict) else {}


def address_of(value: object) -> str | None:
    return value.lower() if isinstance(value, str) and re.fullmatch(ADDRESS, value) else None


def uint_of(value: object) -> int | None:
    valid = isinstance(value, str) and re.fullmatch(UINT, value) and int(value) <= MAX_UINT
    return int(str(value)) if valid else None


def market_id(raw: object) -> str | None:
    return address_of(raw.get("id")) if isinstance(raw, dict) else None


def market_url(raw: Mapping[str, Any], network: Network) -> str | None:
    uuid = raw.get("appMarketId")
    if isinstance(uuid, str) and re.fullmatch(UUID, uuid):
        return f"https://{network.app_host}/market/{uuid.lower()}"
    return None


def contradicts(raw: Mapping[str, Any], **filters: object) -> bool:
    return any(value is not None and raw.get(name) != value for name, value in filters.items())


def outcomes_of(raw: Mapping[str, Any]) -> list[Any]:
    outcomes = part(raw, "metadata").get("outcomes")
    return outcomes if isinstance(outcomes, list) else []


def question_of(raw: Mapping[str, Any], limit: int = DEFAULT_LIMIT) -> Untrusted | None:
    return Untrusted.optional(part(raw, "metadata").get("question"), limit)


def label_of(raw: Mapping[str, Any], index: int, limit: int = DEFAULT_LIMIT) -> Untrusted | None:
    outcomes = outcomes_of(raw)
    return Untrusted.optional(outcomes[index], limit) if index < len(outcomes) else None


@one_market()
def read_row(
    model: type[_Row],
    raw: Mapping[str, Any],
    network: Network,
    *,
    limit: int = DEFAULT_LIMIT,
    receipt_room: int | None = None,
    **more: Any,
) -> _Row:
    """`raw` must have a valid id, the one thing that a row cannot do without."""
    metadata, outcomes = part(raw, "metadata"), outcomes_of(raw)
    texts = {
        "question": metadata.get("question"),
        "model_identifier": part(metadata, "model").get("model_identifier"),
        "metadata_version": metadata.get("version"),
        "error": raw.get("error"),
    }
    boxes = {name: Untrusted.optional(value, limit) for name, value in texts.items()}
    # A blank label keeps its place, since the position is the outcome's index.
    labels = [Untrusted.of(o if isinstance(o, str) else "", limit) for o in outcomes[:MAX_OUTCOMES]]
    fee, winner = uint_of(raw.get("tradingFee")), uint_of(raw.get("winningOutcomeIdx"))
    row = {
        **{name: raw.get(source) for name, source in _COPIED.items()},
        **boxes,
        **proof_keys(raw.get("proof"), boxes["model_identifier"], limit, receipt_room),
        **more,
        "id": raw["id"],
        "market_url": market_url(raw, network),
        "mechanism_type": metadata.get("mechanism_type"),
        "outcomes": labels,
        "outcomes_truncated": len(outcomes) > MAX_OUTCOMES or None,
        "trading_fee_percent": None if fee is None else to_decimal(fee * 100),
        "sdk_error": isinstance(raw.get("error"), str),
    }

    texts["proof_text"] = raw.get("proof")
    odd = {name for name, value in texts.items() if not isinstance(value, str | None)}
    odd.update(name for name in _EXPECTED if row[name] is None)
    if not labels or any(label.blank for label in labels):
        odd.add("outcomes")
    if winner is not None and labels and winner >= len(outcomes):
        row["winning_outcome_idx"] = None
        odd.add("winning_outcome_idx")
    try:
        return model.model_validate(row | {"unreadable": sorted(odd) or None})
    except ValidationError as error:
        failed = dict.fromkeys(str(item["loc"][0]) for item in error.errors())
        return model.model_validate(row | failed | {"unreadable": sorted(odd.union(failed))})
