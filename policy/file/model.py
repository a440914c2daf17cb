"""A policy with every default filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal

from ...base import forks
from ..bridges.model import Bridge
from ..grants import Scope
from ..networks import Network
from .callers import DISCORD_ROLE

OWNER = "owner"
GUEST = "guest"
BLOCKED = "blocked"
EVERY = "*"  # in a role's toolsets, commands or bridges
MEMORY = "memory://"

Backend = Literal["auto", "bubblewrap", "landlock", "seatbelt"]
Links = Literal["label", "defang"]
TaintMode = Literal["ask", "block", "off"]


@dataclass(frozen=True)
class Rate:
    """Upstream requests in any 60 seconds and in any 24 hours. None is no limit at this level."""

    per_minute: int | None = None
    per_day: int | None = None


@dataclass(frozen=True)
class Limits:
    per_minute: int
    per_day: int
    store: str = field(repr=False)  # may hold a password


@dataclass(frozen=True)
class Role:
    name: str
    scopes: frozenset[Scope]
    per_minute: int | None
    per_day: int | None
    pool_per_minute: int | None
    pool_per_day: int | None
    keys: tuple[str, ...]  # the first that covers the network is used
    toolsets: frozenset[str] = frozenset()
    commands: frozenset[str] = frozenset()
    bridges: frozenset[str] = frozenset()
    turns_per_minute: int | None = None
    turns_per_day: int | None = None
    steps_per_turn: int | None = None
    tokens_per_day: int | None = None
    pool_tokens_per_day: int | None = None
    copies_per_minute: int | None = None
    watches: int | None = None
    pool_spend_per_day: Decimal | None = None  # in the money of `Gateway.price`

    def has_bridge(self, name: str) -> bool:
        return name in self.bridges or EVERY in self.bridges


def today() -> date:
    return datetime.now(UTC).date()


@dataclass(frozen=True, slots=True)
class Entry:
    """What [callers] says of one caller."""

    role: str
    until: date | None = None  # its last day, in UTC
    was: "Entry | None" = None  # under a ban: what the caller has again once it is lifted

    def in_force(self) -> "Entry | None":
        """What holds today. With None, the caller is treated as if they had no entry."""
        if self.until is None or self.until >= today():
            return self
        return self.was.in_force() if self.was else None

    def __str__(self) -> str:
        return f"{self.role} until {self.until}" if self.until else self.role


@dataclass(frozen=True)
class Key:
    """Where a key is found and where it may go. Never the key itself."""

    name: str
    env: str
    networks: frozenset[str]


@dataclass(frozen=True)
class Chat:
    pool_per_minute: int
    pool_per_day: int
    turns_per_day: int
    turns_per_address: int | None = None


@dataclass(frozen=True)
class Sandbox:
    backend: Backend


@dataclass(frozen=True)
class Audit:
    file: Path | None


@dataclass(frozen=True)
class Price:
    """The money that a million tokens cost."""

    input: Decimal
    cached: Decimal
    output: Decimal


@dataclass(frozen=True)
class Gateway:
    guard: frozenset[str] = frozenset()  # platforms where the lobby answers those in [callers]
    public: frozenset[str] = frozenset()  # platforms where it answers anyone
    owner_chats: frozenset[str] = frozenset()  # "<platform>:<chat id>"
    prompt: Path | None = None
    concurrent_turns: int = 16
    history_days: int = 7
    greeting: str | None = None
    paused: bool = False
    price: Price | None = None
    pause_notice: str | None = None

    @property
    def guarded(self) -> frozenset[str]:
        """The platforms on which only an owner's message reaches Hermes."""
        return self.guard | self.public


@dataclass(frozen=True)
class Taint:
    """What a conversation in Hermes's agent may do once it has read a stranger's words."""

    mode: TaintMode
    allow: frozenset[str]  # tools that run without asking
    jobs: Mapping[str, frozenset[str]]  # the same for one scheduled job, by its name or id


@dataclass(frozen=True)
class Cache:
    market_seconds: int
    price_seconds: int
    stale_seconds: int


@dataclass(frozen=True)
class Policy:
    limits: Limits
    roles: Mapping[str, Role]
    # A caller id, "<platform>:*" or "default" -> a role's name, as written. The entry may have
    # ended, so ask `decide` for someone's role. There may be many thousands.
    callers: Mapping[str, str]
    keys: Mapping[str, Key]
    networks: Mapping[str, Network] = field(repr=False)  # an RPC URL may be a secret
    chat: Chat
    sandbox: Sandbox
    audit: Audit
    non_owners: Rate  # all roles but the owner together; the rest of `limits` is the owner's share
    gateway: Gateway
    cache: Cache
    links: Links
    hidden: frozenset[str]  # addresses of markets and of creators, in lower case
    accepted: frozenset[str]  # ids of doctor's warnings
    bridges: Mapping[str, Bridge]
    taint: Taint
    terms: Mapping[str, Entry]  # the entries of `callers` that say more than a role
    # By role and period: pools of requests that had to give way under a ceiling in [limits].
    cut_pools: Mapping[tuple[str, str], int]

    @property
    def tiers(self) -> frozenset[str]:
        """The operator's own roles. Room is kept for each of them wherever people wait."""
        return frozenset(self.roles.keys() - {OWNER, GUEST, BLOCKED})

    def pool(self, role: str, period: str) -> int | None:
        """The requests that a role really has `per_minute` or `per_day`."""
        return self.cut_pools.get((role, period), getattr(self.roles[role], f"pool_{period}"))

    def entry(self, rule: str) -> Entry | None:
        """As it is written."""
        if rule not in self.callers:
            return None
        return self.terms.get(rule) or Entry(self.callers[rule])

    def entry_in_force(self, rule: str) -> Entry | None:
        entry = self.entry(rule)
        return entry.in_force() if entry else None

    @forks.cached
    def owners(self) -> tuple[str, ...]:
        """The rules that give the owner's role. None of them has an end."""
        return tuple(rule for rule, role in self.callers.items() if role == OWNER)

    @forks.cached
    def held(self) -> frozenset[str]:
        """The roles that some entry gives, or will give back after a ban."""
        return frozenset(self.callers.values()) | {x.was.role for x in self.terms.values() if x.was}

    @forks.cached
    def groups(self) -> tuple[str, ...]:
        """The rules for Discord's roles, in the order of the file."""
        return tuple(rule for rule in self.callers if rule.startswith(DISCORD_ROLE))

    def network(self, name: str) -> Network:
        """The built-in network with the operator's overrides."""
        return self.networks[name]


# What a role's `toolsets` and `commands` can give someone whom the lobby answers.

# With /reset, which is another name for /new.
GUEST_COMMANDS = frozenset({"delphi", "help", "start", "new", "reset", "stop"})

EVERY_TOOLSET = frozenset({"*", "all"})

# Hermes's toolsets apart from `web` and `search`. The lobby does not rely on this list being
# whole: it offers no tool of Hermes's that has not been reviewed.
FOR_OWNERS = frozenset(
    """
    a2a bot_room browser browser-cdp browser-use catalog clarify code_execution coding computer_use
    connections context_engine cronjob debugging delegation desktop_ui discord discord_admin
    feishu_doc feishu_drive file google_meet homeassistant image_gen kanban memory messaging moa
    mqtt onboarding project safe session_search skills spotify terminal todo tts video video_gen
    vision x_search yuanbao
    """.split()  # noqa: SIM905
)


def is_ours(toolset: str) -> bool:
    return toolset.startswith("hermes-gensyn-delphi")


def is_for_owners(toolset: str) -> bool:
    """Whether it is a toolset of Hermes's with tools that the lobby never offers."""
    # Each platform has a bundle, such as hermes-telegram, that holds the terminal.
    return toolset in FOR_OWNERS or (toolset.startswith("hermes-") and not is_ours(toolset))
