"""The exact amounts, strict types and arguments that several Delphi tools share."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import AfterValidator, Field, StringConstraints

from ..gate.arguments import Arguments
from ..policy.text import sanitize
from ..policy.text.links import UUID

# Exact decimals, as integers and strings. No float is ever involved.

WAD_DIGITS = 18
WAD = 10**18
MAX_UINT = 2**256 - 1


def to_decimal(raw: int, digits: int = WAD_DIGITS) -> str:
    """`raw / 10**digits` in plain notation, without trailing zeros."""
    whole, fraction = divmod(abs(raw), 10**digits)
    text = f"{whole}.{fraction:0{digits}d}".rstrip("0").rstrip(".")
    return f"-{text}" if raw < 0 else text


def to_four_places(wad: int) -> str:
    """A probability or a change in one, rounded to the nearest."""
    return to_decimal((wad + WAD // 20_000) // (WAD // 10_000), 4)


def to_time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def to_raw(text: str, digits: int = WAD_DIGITS) -> int:
    """A validated plain decimal times `10**digits`, rounded down."""
    whole, _, fraction = text.partition(".")
    return int(whole + fraction[:digits].ljust(digits, "0"))


def divide_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def ratio(numerator: int, denominator: int, *, up: bool = False, digits: int = WAD_DIGITS) -> str:
    """The quotient, rounded once to `digits` places."""
    scaled = numerator * 10**digits
    return to_decimal(divide_up(scaled, denominator) if up else scaled // denominator, digits)


# The strict types that arguments and results share.
#
# A type's title states its rule, and is what a refusal tells the caller.

MAX_OUTCOMES = 20  # the contracts' own bound
DAY = 86_400
YEAR_10000 = 253_402_300_800  # in Unix seconds: the first time that cannot be written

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


# Arguments that several Delphi tools take.

MAX_SKIP = 10_000

Skip = Annotated[int, Field(ge=0, le=MAX_SKIP, description="Rows to skip.")]
MarketId = Annotated[Address | None, Field(description="The market's 0x address.")]
MarketAlias = Annotated[Address | None, Field(description="An alias: send only one.")]
OutcomeIndex = Annotated[int, Field(ge=0, le=2**31 - 1)]


class MarketArguments(Arguments):
    """For tools that declare both names of a market's address."""

    synonyms = ("market_id", "market_address")
    main_name: ClassVar[str] = "market_id"

    @property
    def market(self) -> str:
        return str(self.__dict__["market_id"] or self.__dict__["market_address"])

    @staticmethod
    def market_name(given: Collection[str]) -> str | None:
        return next((name for name in ("market_id", "market_address") if name in given), None)

    @classmethod
    def check_form(cls, given: Mapping[str, Any]) -> None:
        if not cls.market_name(given):
            raise cls.refuse(cls.main_name, "missing", allowed=cls.allowed(given))

    @classmethod
    def check_outcome(cls, index: int, count: int) -> None:
        """Refuses an outcome that the market lacks, which is known only once it has been read."""
        if index >= count:
            expected = f"from 0 to {count - 1}, since the market has {count} outcomes"
            raise cls.refuse("outcome_idx", "out_of_range", expected)
