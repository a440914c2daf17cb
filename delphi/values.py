"""The strict types that arguments and results share.

A type's title states its rule, and is what a refusal tells the caller.
"""

from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field, StringConstraints

from ..policy.text import sanitize
from ..policy.text.links import UUID
from .amounts import MAX_UINT, to_raw

MAX_OUTCOMES = 20  # the contracts' own bound

ADDRESS = r"^0x[0-9a-fA-F]{40}$"
UINT = r"^(0|[1-9][0-9]{0,77})$"


def _fits_a_word(text: str) -> str:
    if int(text) > MAX_UINT:
        raise ValueError
    return text


def _inert(text: str) -> str:
    # An id has no box, so one that spells a directive, such as SILENT, is refused.
    if sanitize(text, len(text)).changes:
        raise ValueError
    return text


def _positive(text: str) -> str:
    if not 0 < to_raw(text) <= MAX_UINT:
        raise ValueError
    return text


Address = Annotated[
    str,
    StringConstraints(pattern=ADDRESS, to_lower=True),
    Field(title="an address: 0x and 40 hex digits, not the app's UUID or link"),
]
Hash = Annotated[str, StringConstraints(pattern=r"^0x[0-9a-fA-F]{64}$", to_lower=True)]
Uuid = Annotated[str, StringConstraints(pattern=f"^{UUID}$", to_lower=True)]
Uint = Annotated[str, Field(pattern=UINT), AfterValidator(_fits_a_word)]
Decimal = Annotated[str, Field(pattern=r"^-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?$")]
Time = Annotated[
    str, Field(pattern=r"^[0-9]{4}(-[0-9]{2}){2}T[0-9]{2}(:[0-9]{2}){2}(\.[0-9]{1,100})?Z$")
]
Identifier = Annotated[
    str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:-]{0,255}$"), AfterValidator(_inert)
]
MarketUrl = Annotated[str, Field(pattern=rf"^https://[a-z.-]+/market/{UUID}$")]
Slug = Annotated[
    str,
    Field(
        pattern=r"^[a-z0-9][a-z0-9_-]{0,31}$",
        title="1 to 32 of a-z, 0-9, _ and -, starting with a letter or digit",
    ),
]
Probability = Annotated[
    str,
    Field(
        pattern=r"^(0(\.[0-9]{1,18})?|1(\.0{1,18})?)$",
        title='a string from "0" to "1" with at most 18 decimal places, such as "0.65"',
    ),
]
Quantity = Annotated[
    str,
    Field(
        pattern=r"^(0|[1-9][0-9]{0,59})(\.[0-9]{1,18})?$",
        title='a string above "0" with at most 18 decimal places, such as "2.5"',
    ),
    AfterValidator(_positive),
]

# In the order of the contracts' own enum.
Status = Literal["open", "awaiting_settlement", "settled", "expired", "failed"]
STATUSES: tuple[Status, ...] = get_args(Status)
NetworkName = Literal["testnet", "mainnet", "competition-testnet"]
