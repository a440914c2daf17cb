"""Fill in the defaults, and check what one table says against another."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ..grants import Scope
from ..networks import NETWORKS, Deployment, Network
from . import bridges, callers, schema, shares, syntax
from .model import (
    BLOCKED,
    EVERY,
    GUEST,
    OWNER,
    Audit,
    Cache,
    Chat,
    Entry,
    Gateway,
    Key,
    Policy,
    Price,
    Role,
    Sandbox,
    Taint,
)
from .syntax import MistakeError, PolicyError, unknown

DEFAULT_KEY = Key("default", "DELPHI_API_ACCESS_KEY", frozenset(NETWORKS))
BUILT_IN_ROLES = (OWNER, GUEST, BLOCKED)
MAX_NAMES = 64  # roles, keys, and bridges
MAX_DEPLOYMENTS = 16  # added to one network; every quote asks them all

_GUEST_SCOPES = frozenset(Scope) - {Scope.OWN_WALLET, Scope.CHAT}
_LISTS = ("toolsets", "commands", "bridges")
_ALL = frozenset({EVERY})
_OWNER = Role(
    OWNER, frozenset(Scope), None, None, None, None, (DEFAULT_KEY.name,), _ALL, _ALL, _ALL
)
_GUEST = replace(
    Role(GUEST, _GUEST_SCOPES, 10, 300, 20, 15_000, (DEFAULT_KEY.name,)),
    commands=frozenset({"delphi", "help", "start", "new", "stop"}),
    turns_per_minute=4,
    turns_per_day=50,
    steps_per_turn=8,
    tokens_per_day=500_000,
    pool_tokens_per_day=5_000_000,
    watches=5,
)
_COPIES_PER_MINUTE = 60
_CALLERS = {callers.LOCAL: OWNER, callers.CRON: GUEST, callers.DEFAULT_RULE: GUEST}
_BARE_RULES = (*_CALLERS, callers.UNKNOWN)
_OPEN_RULES = (callers.DEFAULT_RULE, callers.UNKNOWN, f"{callers.CHAT_PLATFORM}:*")
_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")


def parse(data: bytes, folder: Path | None = None) -> Policy:
    """Raises `PolicyError`. A relative file name is taken to be in `folder`."""
    document = syntax.fold(syntax.read(data))
    try:
        return _resolve(schema.validate(document), folder or Path())
    except MistakeError as mistake:
        raise PolicyError(mistake.problem, document.line(mistake.place)) from None


def _resolve(file: schema.File, folder: Path) -> Policy:
    keys = _keys(file.keys)
    roles = _roles(file.roles, keys)
    rules = _callers(file.callers, roles)
    terms = {rule: entry for rule, entry in file.callers.items() if entry.until or entry.was}
    held = {*rules.values(), *(entry.was.role for entry in terms.values() if entry.was)}
    _check_spelling("roles", set(roles) - held, BUILT_IN_ROLES)
    named = {name for role in roles.values() for name in role.keys}
    _check_spelling("keys", set(keys) - named, (DEFAULT_KEY.name,))
    _check_names("bridges", file.bridges)
    declared = bridges.resolve(file, keys, folder)
    limits, non_owners, cut_pools = shares.divide(file.limits, roles, rules)
    return Policy(
        limits=limits,
        roles=MappingProxyType(roles),
        callers=MappingProxyType(rules),
        keys=MappingProxyType(keys),
        networks=MappingProxyType(_networks(file.networks)),
        chat=Chat(**dict(file.chat)),
        sandbox=Sandbox(file.sandbox.backend),
        audit=Audit(_path(file.audit.file, folder, "audit", "file")),
        non_owners=non_owners,
        cut_pools=cut_pools,
        gateway=Gateway(
            frozenset(file.gateway.guard),
            frozenset(file.gateway.public),
            frozenset(file.gateway.owner_chats),
            _path(file.gateway.prompt, folder, "gateway", "prompt"),
            file.gateway.concurrent_turns,
            file.gateway.history_days,
            file.gateway.greeting,
            file.gateway.paused,
            _price(file),
            file.gateway.pause_notice,
        ),
        cache=Cache(file.cache.market_seconds, file.cache.price_seconds, file.cache.stale_seconds),
        links=file.text.links,
        hidden=frozenset(file.markets.hide),
        accepted=frozenset(file.doctor.accept),
        bridges=MappingProxyType(declared),
        taint=Taint(
            file.taint.mode,
            frozenset(file.taint.allow),
            MappingProxyType({job: frozenset(tools) for job, tools in file.taint.jobs.items()}),
        ),
        terms=MappingProxyType(terms),
    )


def _price(file: schema.File) -> Price | None:
    if given := file.gateway.price:
        return Price(
            given.input, given.input if given.cached is None else given.cached, given.output
        )
    for name, role in file.roles.items():
        if role.pool_spend_per_day is not None:
            problem = "pool_spend_per_day needs the price of tokens. Add a [gateway.price] table."
            raise MistakeError(problem, "roles", name, "pool_spend_per_day")
    return None


def _check_names(table: str, names: Iterable[str]) -> None:
    for count, name in enumerate(names, 1):
        if not _NAME.fullmatch(name):
            raise MistakeError("a name is up to 32 letters, digits, _ and -.", table, name)
        if count > MAX_NAMES:
            raise MistakeError(f"more than {MAX_NAMES} {table}.", table, name)


def _check_spelling(table: str, unused: set[str], built_in: tuple[str, ...]) -> None:
    """`[roles.guests]` would make a role that nobody has, and leave guests on wider defaults."""
    for name in sorted(unused.difference(built_in)):
        # A name such as co-owner or guest2 is no slip, and must outlast its last holder.
        if name.isalpha() and (nearest := get_close_matches(name, built_in, n=1, cutoff=0.75)):
            problem = f'nothing uses [{table}.{name}]. Did you mean "{nearest[0]}"?'
            raise MistakeError(problem, table, name)


def _keys(tables: Mapping[str, schema.KeyTable]) -> dict[str, Key]:
    _check_names("keys", tables)
    keys = {}
    for name, table in tables.items():
        if table.env is None and name != DEFAULT_KEY.name:
            raise MistakeError("env is required: the variable that holds this key.", "keys", name)
        networks = NETWORKS if table.networks is None else table.networks
        keys[name] = Key(name, table.env or DEFAULT_KEY.env, frozenset(networks))
    # A variable bound to some networks under another name must not reach the rest as "default".
    bound = [key.networks for key in keys.values() if key.env == DEFAULT_KEY.env]
    implied = replace(DEFAULT_KEY, networks=frozenset().union(*bound)) if bound else DEFAULT_KEY
    return {DEFAULT_KEY.name: implied, **keys}


def _roles(tables: Mapping[str, schema.RoleTable], keys: Mapping[str, Key]) -> dict[str, Role]:
    _check_names("roles", tables)

    def over(base: Role, name: str) -> Role:
        if name not in tables:
            return replace(base, name=name)
        given = {field: value for field, value in tables[name] if value is not None}
        if "scopes" in given:
            given["scopes"] = frozenset(map(Scope, given["scopes"]))
        given |= {field: frozenset(given[field]) for field in _LISTS if field in given}
        given["keys"] = given.pop("key", base.keys)
        for index, key in enumerate(given["keys"]):
            if key not in keys:
                raise MistakeError(unknown("key name", key, keys), "roles", name, "key", index)
        return replace(base, name=name, **given)

    guest = over(_GUEST, GUEST)
    none: frozenset[Any] = frozenset()
    blocked = replace(guest, scopes=none, toolsets=none, commands=none, bridges=none)
    roles = {OWNER: over(_OWNER, OWNER), GUEST: guest, BLOCKED: over(blocked, BLOCKED)}
    # A new role starts as this file's guest, so a key left out gives no more than strangers get.
    roles |= {name: over(guest, name) for name in tables if name not in roles}
    return {name: _with_copies(role) for name, role in roles.items()}


def _with_copies(role: Role) -> Role:
    """Unless it is set, a copy is never harder to get than the read that it saves."""
    if role.copies_per_minute is not None or role.per_minute is None:
        return role
    return replace(role, copies_per_minute=max(_COPIES_PER_MINUTE, role.per_minute))


def _callers(table: Mapping[str, Entry], roles: Mapping[str, Role]) -> dict[str, str]:
    for rule, entry in table.items():
        if problem := rule_problem(rule) or entry_problem(rule, entry, roles):
            raise MistakeError(problem, "callers", rule)
    return _CALLERS | {rule: entry.role for rule, entry in table.items()}


def entry_problem(rule: str, entry: Entry, roles: Mapping[str, Role]) -> str | None:
    for each in (entry, entry.was):
        if each and each.role not in roles:
            return unknown("role", each.role, roles)
    if (entry.until or entry.was) and rule in _BARE_RULES:
        return f'"{rule}" takes only the name of a role.'
    if entry.was and entry.was.role in (OWNER, BLOCKED):
        return f"lifting a ban cannot give the role {entry.was.role}."
    if entry.role != OWNER:
        return None
    if rule in _OPEN_RULES:
        return f'"{rule}" is anyone, so it cannot be the owner. Name each owner by id.'
    if rule.startswith(callers.DISCORD_ROLE):
        return "whoever runs the server hands out a Discord role, so it cannot be the owner."
    if entry.until:
        return "an owner cannot have an end date, since Hermes's allowlist would still name them."
    return None


def rule_problem(rule: str) -> str | None:
    platform, colon, user = rule.partition(":")
    if rule in _BARE_RULES:
        return None
    if platform == "*" or ("*" in user and user != "*"):
        return 'the only pattern is "<platform>:*". For everyone else, use default.'
    if not colon:
        return f'{unknown("caller", rule, _BARE_RULES)} A user is "<platform>:<user id>".'
    if callers.is_anonymous(callers.canonical(rule)):
        return 'a caller is "<platform>:<user id>", in at most 320 printable characters.'
    return None


def _networks(tables: Mapping[str, schema.NetworkTable]) -> dict[str, Network]:
    networks = dict(NETWORKS)
    for name, table in tables.items():
        if name not in NETWORKS:
            raise MistakeError(unknown("network", name, NETWORKS), "networks", name)
        deployments = list(NETWORKS[name].deployments)
        for index, added in enumerate(table.deployments):
            place = ("networks", name, "deployments", index)
            if index == MAX_DEPLOYMENTS:
                raise MistakeError(f"more than {MAX_DEPLOYMENTS} deployments.", *place)
            listed = next((d for d in deployments if d.factory == added.factory), None)
            if listed is None:
                deployments.append(Deployment(added.factory, added.gateway, added.pricing))
            # A repeat is harmless: an update may have built in what the operator added.
            elif (listed.gateway, listed.pricing) != (added.gateway, added.pricing):
                raise MistakeError("this factory has another gateway or pricing already.", *place)
        networks[name] = replace(
            NETWORKS[name],
            rpc_url=table.rpc_url or NETWORKS[name].rpc_url,
            deployments=tuple(deployments),
        )
    return networks


def _path(name: str | None, folder: Path, table: str, key: str) -> Path | None:
    try:
        return None if name is None else folder / Path(name).expanduser()
    except RuntimeError:
        raise MistakeError(f"{key} is in a home folder that does not exist.", table, key) from None


DEFAULT = _resolve(schema.File.model_construct(), Path())
