"""The `[bridges]` tables: what one value says against another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from ..bridges.model import Bridge, Rule, Secret
from ..networks import NETWORKS
from . import values
from .model import EVERY, Key
from .syntax import MistakeError, Place, unknown

if TYPE_CHECKING:
    from . import schema

MAX_ENTRIES = 256  # rules of one bridge, and entries of each list


def resolve(file: schema.File, keys: Mapping[str, Key], folder: Path) -> dict[str, Bridge]:
    for role, table in file.roles.items():
        for index, name in enumerate(table.bridges or ()):
            if name != EVERY and name not in file.bridges:
                problem = unknown("bridge", name, file.bridges)
                if not file.bridges:
                    problem = "no bridge is declared. Add a [bridges.NAME] table, or remove this."
                raise MistakeError(problem, "roles", role, "bridges", index)
    return {name: _bridge(name, table, keys, folder) for name, table in file.bridges.items()}


def _bridge(name: str, table: schema.BridgeTable, keys: Mapping[str, Key], folder: Path) -> Bridge:
    place = ("bridges", name)
    _check_lengths(table, place)
    if not table.command or not table.command[0].strip():
        problem = 'command must name a program, as in ["node", "/opt/mcp/server.js"].'
        raise MistakeError(problem, *place, "command")
    for variable in table.env:
        try:
            values.variable(variable)
        except ValueError as error:
            raise MistakeError(f"each key of env {error}.", *place, "env", variable) from None
    rules = [_rule(rule, keys, (*place, "allow", n)) for n, rule in enumerate(table.allow)]
    _check_variables(rules, table, place)
    program, *arguments = table.command
    return Bridge(
        name,
        tuple(_in_home(word, (*place, "command")) for word in (program.strip(), *arguments)),
        tuple(folder / _in_home(path, (*place, "read")) for path in _once(table.read)),
        MappingProxyType(table.env),
        _once(table.tools),
        table.per_minute,
        table.pool_per_day,
        tuple(rules),
        table.preset,
        table.scratch,
        table.links,
        _once(table.placeholders),
    )


def _rule(table: schema.RuleTable, keys: Mapping[str, Key], place: Place) -> Rule:
    _check_lengths(table, place)
    for key in ("methods", "paths", "rpc", "contracts"):
        if getattr(table, key) == []:
            raise MistakeError(f"{key} is empty, so this rule allows nothing.", *place, key)
    if table.rpc and table.graphql:
        raise MistakeError("a rule is for rpc or for graphql, not both.", *place, "graphql")
    if (table.rpc or table.graphql) and set(table.methods) != {"POST"}:
        problem = 'with rpc or graphql, methods must be ["POST"]: only a body is checked.'
        raise MistakeError(problem, *place, "methods")
    if table.contracts and "eth_call" not in (table.rpc or ()):
        problem = 'contracts limits eth_call, so it needs rpc = ["eth_call"].'
        raise MistakeError(problem, *place, "contracts")
    if table.only_reads and "POST" not in table.methods:
        problem = "only_reads speaks of a POST, and this rule allows none."
        raise MistakeError(problem, *place, "only_reads")
    if table.only_reads and (table.rpc or table.graphql):
        problem = "with rpc or graphql the body says whether it reads. Remove only_reads."
        raise MistakeError(problem, *place, "only_reads")
    secret = _secret(table.secret, table.host, keys, (*place, "secret")) if table.secret else None
    return Rule(
        table.host,
        _once(table.methods),
        _once(table.paths),
        secret,
        _once(table.rpc) if table.rpc else None,
        _once(table.contracts) if table.contracts else None,
        table.graphql,
        only_reads=table.only_reads,
    )


def _secret(table: schema.SecretTable, host: str, keys: Mapping[str, Key], place: Place) -> Secret:
    if (table.header is None) == (table.query is None):
        problem = 'secret needs one place to go: header = "Authorization", or query = "key".'
        raise MistakeError(problem, *place)
    seen_as = table.seen_as or table.env
    secret = Secret(table.env, table.header, seen_as, table.not_a_wallet, table.query)
    if misuse := _key_problem(secret, host, keys):
        raise MistakeError(misuse, *place)
    return secret


def _key_problem(secret: Secret, host: str, keys: Mapping[str, Key]) -> str | None:
    held = [key for key in keys.values() if key.env == secret.env.upper()]
    hosts = sorted({NETWORKS[name].api_host for key in held for name in key.networks})
    if not held and secret.env.upper() != "DELPHI_API_ACCESS_KEY":
        if any(network.api_host == host for network in NETWORKS.values()):
            return "Delphi's API takes the caller's own key. Name a variable from [keys]."
    elif host not in hosts:
        return f"a Delphi key goes only to its own API host: {', '.join(hosts) or 'none'}."
    elif secret.header != "x-api-key":
        return 'a Delphi key goes only in header = "X-API-Key".'
    return None


def _check_variables(rules: list[Rule], table: schema.BridgeTable, place: Place) -> None:
    """Each of the program's variables holds one thing."""
    for variable in table.placeholders:
        if variable in table.env:
            problem = "this variable holds a placeholder. Remove it from env."
            raise MistakeError(problem, *place, "env", variable)
    sources: dict[str, str] = {}
    for index, rule in enumerate(rules):
        if not (secret := rule.secret):
            continue
        if secret.seen_as in table.env:
            problem = "this variable holds a rule's placeholder. Remove it from env."
            raise MistakeError(problem, *place, "env", secret.seen_as)
        if sources.setdefault(secret.seen_as, secret.env) != secret.env:
            problem = "the program would see two secrets under one name."
            raise MistakeError(problem, *place, "allow", index, "secret")


def _check_lengths(table: schema.Table, place: Place) -> None:
    for key, value in table:
        if isinstance(value, list | dict) and len(value) > MAX_ENTRIES:
            raise MistakeError(f"{key} has more than {MAX_ENTRIES} entries.", *place, key)


def _once(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


def _in_home(word: str, place: Place) -> str:
    """No shell runs the command, so nothing else would expand "~/"."""
    try:
        return str(Path(word).expanduser()) if word == "~" or word.startswith("~/") else word
    except RuntimeError:
        raise MistakeError("there is no home folder for ~ to mean.", *place) from None
