"""A policy with every default filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..networks import Network
from ..scopes import Scope

OWNER = "owner"
GUEST = "guest"
MEMORY = "memory://"

Backend = Literal["auto", "bubblewrap", "landlock", "seatbelt"]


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


@dataclass(frozen=True)
class Sandbox:
    backend: Backend


@dataclass(frozen=True)
class Audit:
    file: Path | None


@dataclass(frozen=True)
class Policy:
    limits: Limits
    roles: Mapping[str, Role]
    callers: Mapping[str, str]  # a caller id, "<platform>:*" or "default" -> a role's name
    keys: Mapping[str, Key]
    networks: Mapping[str, Network] = field(repr=False)  # an RPC URL may be a secret
    chat: Chat
    sandbox: Sandbox
    audit: Audit
    non_owners: Rate  # all roles but the owner together; the rest of `limits` is the owner's share

    def network(self, name: str) -> Network:
        """The built-in network with the operator's overrides."""
        return self.networks[name]
