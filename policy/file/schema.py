"""Every key of the file, and what each value may be. Defaults that depend on others: `resolve`."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from .. import secrets
from ..bridges import request
from ..bridges.model import DELPHI_PRESET, Bridge
from ..grants import Scope
from ..networks import NETWORKS, Pricing
from . import values
from .model import BLOCKED, MEMORY, Backend, Entry, Gateway, Links, TaintMode
from .syntax import Document, PolicyError, unknown

VERSION = 1
MAX_COUNT = 10**12


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("must be text in quotes")
    return value.strip()


def _word(value: object) -> str:
    return unicodedata.normalize("NFKC", _text(value)).lower()


def _choice(kind: str, choices: Iterable[str], value: object) -> str:
    if (word := _word(value)) not in choices:
        raise PydanticCustomError("word", "{text}", {"text": unknown(kind, word, choices)})
    return word


def _one_of(kind: str, choices: Iterable[str]) -> PlainValidator:
    return PlainValidator(partial(_choice, kind, tuple(map(str, choices))))


def _unquoted(value: object) -> object:
    """Templates put quotes around every value, and "30" can mean nothing else."""
    return (
        int(value) if isinstance(value, str) and re.fullmatch(r" *[0-9]{1,13} *", value) else value
    )


def _count(value: object) -> int:
    value = _unquoted(value)
    if type(value) is not int or not 0 <= value <= MAX_COUNT:
        raise ValueError("must be a whole number from 0 to 10^12")
    return value


def _between(least: int, most: int) -> PlainValidator:
    def check(value: object) -> int:
        value = _unquoted(value)
        if type(value) is not int or not least <= value <= most:
            raise ValueError(f"must be a whole number from {least} to {most}")
        return value

    return PlainValidator(check)


def _address(value: object) -> str:
    if not re.fullmatch(r"0x[0-9a-f]{40}", address := _word(value)):
        raise ValueError("must be an address: 0x and 40 hex digits")
    return address


def _variable(value: object) -> str:
    if not secrets.is_variable_name(name := _text(value).upper()):
        raise ValueError('must name a variable, as in "DELPHI_GUEST_KEY", and never hold the key')
    if not secrets.may_go_to_delphi(name):
        raise ValueError("names a variable that is not a Delphi key. Its value would go to Delphi")
    return name


def _names(value: object) -> tuple[str, ...]:
    return tuple(map(_word, value if isinstance(value, list) else [value]))


def _name(value: object) -> str:
    if not (name := _word(value)) or not name.isprintable() or len(name) > 128:
        raise ValueError("must be a name")
    return name


def _platform(value: object) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", name := _word(value)):
        raise ValueError('must name one platform, as in "telegram"')
    return name


def _chat(value: object) -> str:
    """The chat's id keeps its case, which tells chats apart on some platforms."""
    if not (found := re.fullmatch(r"([\w.-]{1,64}) *: *([^\s*]{1,256})", _text(value))):
        raise ValueError('must name one chat with its platform, as in "telegram:-100123"')
    return f"{_platform(found[1])}:{found[2]}"


def _file(value: object) -> str:
    if not (name := _text(value)) or not name.isprintable() or name.endswith("/"):
        raise ValueError("must be the name of a file")
    return name


def _money(value: object) -> Decimal:
    text = str(value).strip() if type(value) in (int, float, str) else ""
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,18})?(e-0[1-9])?", text):
        raise ValueError("must be an amount, as in 2.5, with no sign or currency")
    return Decimal(text)


def _announcement(value: object) -> str:
    if not 0 < len(text := _text(value)) <= 2000:
        raise ValueError("must be text of 1 to 2,000 characters")
    return text


def _day(value: object) -> date:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", value.strip()):
        with suppress(ValueError):
            return date.fromisoformat(value.strip())
    if type(value) is not date:
        raise ValueError("must give until as a day with no time, as in until = 2027-02-01")
    return value


def _entry(value: object, keys: tuple[str, ...] = ("role", "until", "was")) -> Entry:
    if not isinstance(value, dict):
        return Entry(_word(value))
    for key in value:
        if key not in keys:
            raise PydanticCustomError("word", "{text}", {"text": unknown("key", key, keys)})
    if not isinstance(value.get("role"), str):
        raise ValueError('must name a role, as in { role = "member", until = 2027-02-01 }')
    role = _word(value["role"])
    if "was" in value and role != BLOCKED:
        raise ValueError('may have was only with role = "blocked"')
    return Entry(
        role,
        _day(value["until"]) if "until" in value else None,
        _entry(value["was"], ("role", "until")) if "was" in value else None,
    )


Money = Annotated[Decimal, PlainValidator(_money)]
Count = Annotated[int, PlainValidator(_count)]
Address = Annotated[str, PlainValidator(_address)]
Name = Annotated[str, PlainValidator(_name)]
Command = Annotated[str, PlainValidator(lambda value: _name(_text(value).removeprefix("/")))]


class Table(BaseModel):
    # Built on first use: with no policy file, nothing is validated.
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _name_the_nearest_key(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                text = unknown("key", key, cls.model_fields)
                raise PydanticCustomError("word", "{text}", {"text": text, "key": key})
        return table


class LimitsTable(Table):
    per_minute: Count | None = None  # Unset, they follow from the pools.
    per_day: Count | None = None
    store: Annotated[str, PlainValidator(lambda value: values.store_url(_text(value)))] = MEMORY


class RoleTable(Table):
    scopes: list[Annotated[str, _one_of("scope", Scope)]] | None = None
    per_minute: Count | None = None
    per_day: Count | None = None
    pool_per_minute: Count | None = None
    pool_per_day: Count | None = None
    key: Annotated[tuple[str, ...], PlainValidator(_names)] | None = None
    toolsets: list[Name] | None = None
    commands: list[Command] | None = None
    bridges: list[Name] | None = None
    turns_per_minute: Count | None = None
    turns_per_day: Count | None = None
    steps_per_turn: Count | None = None
    tokens_per_day: Count | None = None
    pool_tokens_per_day: Count | None = None
    copies_per_minute: Count | None = None
    watches: Annotated[int, _between(0, 1000)] | None = None
    pool_spend_per_day: Money | None = None


class KeyTable(Table):
    env: Annotated[str, PlainValidator(_variable)] | None = None
    networks: list[Annotated[str, _one_of("network", NETWORKS)]] | None = None


class DeploymentTable(Table):
    factory: Address
    gateway: Address
    pricing: Annotated[Pricing, _one_of("pricing", get_args(Pricing))]


class NetworkTable(Table):
    rpc_url: Annotated[str, PlainValidator(lambda value: values.rpc_url(_text(value)))] | None = (
        None
    )
    deployments: list[DeploymentTable] = []


class ChatTable(Table):
    pool_per_minute: Count = 10
    pool_per_day: Count = 3_000
    turns_per_day: Count = 200
    turns_per_address: Count | None = None


class SandboxTable(Table):
    backend: Annotated[Backend, _one_of("back end", get_args(Backend))] = "auto"


class AuditTable(Table):
    file: Annotated[str, PlainValidator(_file)] | None = None


class PriceTable(Table):
    input: Money
    cached: Money | None = None  # Unset, it is the price of input.
    output: Money


class GatewayTable(Table):
    guard: list[Annotated[str, PlainValidator(_platform)]] = []
    public: list[Annotated[str, PlainValidator(_platform)]] = []
    owner_chats: list[Annotated[str, PlainValidator(_chat)]] = []
    prompt: Annotated[str, PlainValidator(_file)] | None = None
    concurrent_turns: Annotated[int, _between(1, 256)] = Gateway.concurrent_turns
    history_days: Annotated[int, _between(0, 3650)] = Gateway.history_days
    greeting: Annotated[str, PlainValidator(_announcement)] | None = None
    paused: bool = False
    pause_notice: Annotated[str, PlainValidator(_announcement)] | None = None
    price: PriceTable | None = None


class TaintTable(Table):
    mode: Annotated[TaintMode, _one_of("mode", get_args(TaintMode))] = "ask"
    allow: list[Name] = []
    jobs: dict[str, list[Name]] = {}


class CacheTable(Table):
    market_seconds: Count = 120
    price_seconds: Count = 15
    stale_seconds: Count = 600


class TextTable(Table):
    links: Annotated[Links, _one_of("way to show links", get_args(Links))] = "label"


class MarketsTable(Table):
    hide: list[Address] = []


class DoctorTable(Table):
    accept: list[Name] = []


def _as_written(check: Callable[[str], str]) -> PlainValidator:
    return PlainValidator(lambda value: check(_text(value)))


class SecretTable(Table):
    env: Annotated[str, _as_written(values.secret_variable)]
    header: Annotated[str, _as_written(values.header)] | None = None
    query: Annotated[str, _as_written(values.parameter)] | None = None
    seen_as: Annotated[str, _as_written(values.variable)] | None = None
    not_a_wallet: bool = False


class RuleTable(Table):
    host: Annotated[str, _as_written(values.host)]
    methods: list[Annotated[str, _as_written(values.method)]]
    paths: list[Annotated[str, _as_written(request.path_pattern)]]
    secret: SecretTable | None = None
    rpc: list[Annotated[str, _as_written(values.rpc_method)]] | None = None
    contracts: list[Address] | None = None
    graphql: bool = False
    only_reads: bool = False


class BridgeTable(Table):
    command: list[Annotated[str, PlainValidator(values.argument)]]
    read: list[Annotated[str, _as_written(values.folder)]] = []
    env: dict[str, Annotated[str, PlainValidator(values.setting)]] = {}
    tools: list[Annotated[str, _as_written(values.tool)]] = []
    per_minute: Count = Bridge.per_minute
    pool_per_day: Count = Bridge.pool_per_day
    allow: list[RuleTable] = []
    preset: Annotated[str, _one_of("preset", [DELPHI_PRESET])] | None = None
    scratch: bool = False
    links: Annotated[Links, _one_of("way to show links", get_args(Links))] | None = None
    placeholders: list[Annotated[str, _as_written(values.variable)]] = []


class File(Table):
    version: Count = VERSION
    limits: LimitsTable = LimitsTable.model_construct()
    roles: dict[str, RoleTable] = {}
    callers: dict[str, Annotated[Entry, PlainValidator(lambda value: _entry(value))]] = {}
    keys: dict[str, KeyTable] = {}
    networks: dict[str, NetworkTable] = {}
    chat: ChatTable = ChatTable.model_construct()
    sandbox: SandboxTable = SandboxTable.model_construct()
    audit: AuditTable = AuditTable.model_construct()
    gateway: GatewayTable = GatewayTable.model_construct()
    cache: CacheTable = CacheTable.model_construct()
    text: TextTable = TextTable.model_construct()
    markets: MarketsTable = MarketsTable.model_construct()
    doctor: DoctorTable = DoctorTable.model_construct()
    bridges: dict[str, BridgeTable] = {}
    taint: TaintTable = TaintTable.model_construct()


_SHAPES = {
    "missing": "is required",
    "list_type": "must be a list in square brackets",
    "bool_type": "must be true or false",
    "dict_type": "must be a table",
    "model_type": "must be a table",
}


def validate(document: Document) -> File:
    """Report the mistake that comes first in the file."""
    version = _unquoted(document.tables.get("version", VERSION))
    if type(version) is not int or version != VERSION:
        # Before anything else: a newer file's keys would be reported as misspelt.
        newer = type(version) is int and version > VERSION
        problem = "is newer than this plugin reads. Update the plugin" if newer else "must be 1"
        raise PolicyError(f"version {problem}.", document.line(("version",)))
    try:
        return File.model_validate(document.tables)
    except ValidationError as error:
        found = error.errors(include_url=False, include_input=False)
    mistakes = []
    for mistake in found:
        place, context = mistake["loc"], mistake.get("ctx", {})
        if mistake["type"] == "word":
            problem = context["text"]
            place = (*place, context["key"]) if "key" in context else place
        elif place[0] == "bridges" and place[2:] == ("allow",):
            problem = "each rule needs double brackets, as in [[bridges.NAME.allow]]."
        else:
            problem = f"{_subject(place)} {context.get('error') or _SHAPES[mistake['type']]}"
            problem += "" if problem.endswith("?") else "."
        mistakes.append((document.line(place) or 1, problem))
    line, problem = min(mistakes)
    raise PolicyError(problem, line)


def _subject(place: tuple[str | int, ...]) -> str:
    """Our own name for the value. The second step of these tables is the operator's text."""
    if len(place) == 2 and place[0] in ("roles", "callers", "keys", "networks", "bridges"):
        return f"each entry of [{place[0]}]"
    if place[:2] == ("taint", "jobs") and len(place) > 2:
        return "each entry of [taint.jobs]"
    if place[0] == "bridges" and place[2:-1] == ("env",):
        return "each entry of env"
    return f"each entry of {place[-2]}" if isinstance(place[-1], int) else place[-1]
