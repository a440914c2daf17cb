"""A `[bridges.NAME]` table, with every default filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")
READING = frozenset(METHODS[:3])
DELPHI_PRESET = "delphi"


@dataclass(frozen=True)
class Secret:
    """Where a secret is found and where in a request it goes. Never the secret itself."""

    env: str  # the operator's variable
    header: str | None  # in lower case; None if it goes in the query
    seen_as: str  # the program's variable, which holds the placeholder
    not_a_wallet: bool = False  # The operator vouches for a key that has a wallet's form.
    query: str | None = None  # the parameter that carries it, in place of a header

    @property
    def place(self) -> str:
        """Where it goes, as the operator is told."""
        return self.header or f"?{self.query}"


@dataclass(frozen=True)
class Rule:
    """What a bridge may send to one host, always by HTTPS on port 443."""

    host: str
    methods: tuple[str, ...]
    paths: tuple[str, ...]
    secret: Secret | None = None
    rpc: tuple[str, ...] | None = None  # None: the body is not JSON-RPC, and is not read
    contracts: tuple[str, ...] | None = None  # None: any
    graphql: bool = False  # the body must be a GraphQL query, never a mutation
    preset: bool = False
    only_reads: bool = False  # The operator vouches that a POST to these paths changes nothing.

    @property
    def reads_body(self) -> bool:
        return self.graphql or self.rpc is not None


@dataclass(frozen=True)
class Bridge:
    name: str
    command: tuple[str, ...]
    read: tuple[Path, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    tools: tuple[str, ...] = ()
    per_minute: int = 30
    pool_per_day: int = 5000
    allow: tuple[Rule, ...] = ()  # as written; `preset.rules` adds the preset's
    preset: str | None = None
    scratch: bool = False  # whether it has a private folder to write in
    links: str | None = None  # None: as `[text] links` says
    placeholders: tuple[str, ...] = ()  # variables that hold one even though no rule names them
