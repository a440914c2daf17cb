"""The lock: what may be reached and who may do what, as sorted lines that each hold a whole fact.

It holds no secret. Text that may be one is written as `***`, beside a slow hash that changes when
the text does. A password is left out of the hash, since a guess could be checked against it. The
lock does not depend on the current network, or on where the policy file is.
"""

import hashlib
import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import NamedTuple

from ..base.decoding import decode
from ..base.files import replace_file
from ..bridges import pins
from ..chat.contract import URL_SETTING
from ..gate.settings import Settings
from ..policy.bridges import delphi
from ..policy.bridges.model import Bridge, Rule
from ..policy.contracts import Event, Function, contracts
from ..policy.decide import key_variable
from ..policy.denials import Failure
from ..policy.file import EVERY, OWNER, Policy
from ..policy.file.callers import is_person
from ..policy.file.model import MEMORY
from ..policy.file.values import masked
from ..policy.grants import Scope
from ..policy.networks import Network, endpoints
from ..policy.reads import Query
from ..policy.secrets import without_password, without_tokens
from ..policy.text import reveal
from ..tools.catalog import TOOLS
from .check import Check, Place

_PLAIN_WORD = re.compile(r"(~|\.{1,2})?/[\w@./+-]*|-[a-z]|--[a-z][a-z-]*")  # a path or a bare flag
_ACCESS = "access"  # the first word of each line that a version 1 lock does not have


def lock_entries(settings: Settings, policy: Policy) -> list[str]:
    """Raises `Failure` if a pin file cannot be read."""
    lines = [*_built_in(), *_services(settings, policy)]
    for network in policy.networks.values():
        lines += (f"network {network.name} {line}" for line in _network(network, policy))
    for bridge in policy.bridges.values():
        lines += (f"bridge {bridge.name} {line}" for line in _bridge(bridge, settings, policy))
    folder = settings.policy_path()[0].absolute().parent
    lines += (f"{_ACCESS} {line}" for line in (*_people(policy), *_rights(policy, folder)))
    return sorted({" ".join(reveal(line).split()) for line in lines})


def _people(policy: Policy) -> Iterator[str]:
    """Who is admitted, and as what. One person's role or ban changes daily, and is left out."""
    gateway = policy.gateway
    for name in gateway.guarded:
        yield f"platform {name} {'public' if name in gateway.public else 'guarded'}"
    yield from (f"owner-chat {_word(chat)}" for chat in gateway.owner_chats)
    for rule, role in policy.callers.items():
        if role == OWNER:
            yield f"owner {_word(rule)}"
        elif not is_person(rule) and (entry := policy.entry(rule)):
            # Of someone's Discord roles, the first that the file lists is the one that counts.
            order = f" order {policy.groups.index(rule) + 1}" if rule in policy.groups else ""
            yield f"callers {_word(rule)} are {entry}{f' was {entry.was}' * bool(entry.was)}{order}"


def _rights(policy: Policy, folder: Path) -> Iterator[str]:
    """Whole tables are walked, so that a key that is added to one is locked too."""
    gateway, taint = policy.gateway, policy.taint
    for role in policy.roles.values():
        yield from _table(f"role {role.name}", {**asdict(role), "name": ()})
    for bridge in policy.bridges.values():
        budgets = {"per_minute": bridge.per_minute, "pool_per_day": bridge.pool_per_day}
        yield from _table(f"bridge {bridge.name}", budgets)
    yield from _table("limits", {**asdict(policy.limits), "store": ()})
    yield from _table("chat", asdict(policy.chat))
    yield from _table("price", asdict(gateway.price) if gateway.price else {})
    yield f"gateway concurrent_turns {gateway.concurrent_turns}"
    yield f"gateway history_days {gateway.history_days}"
    for name, path in (("gateway prompt", gateway.prompt), ("audit file", policy.audit.file)):
        yield f"{name} {_word(path and _portable(str(path.absolute()), folder))}"
    yield from _table("taint", {"mode": taint.mode, "allow": taint.allow})
    for job, tools in taint.jobs.items():
        yield from _table(f"taint job {_word(job)}", {"allow": tools})
    yield f"text links {policy.links}"
    yield f"sandbox backend {policy.sandbox.backend}"
    yield from _table("doctor", {"accept": policy.accepted})


def _table(name: str, table: Mapping[str, object]) -> Iterator[str]:
    """A line for each key, or for each item of its list."""
    for key, value in table.items():
        items = value if isinstance(value, frozenset | tuple) else [value]
        yield from (f"{name} {key} {_word(item)}" for item in items)


def _word(value: object) -> str:
    """One spelling for each value, which survives an editor that tidies the spaces in a line."""
    if isinstance(value, Decimal):
        return f"{value.normalize():f}"
    text = "none" if value is None else str(value)
    return text if re.fullmatch(r"[!#-~]+", text) else json.dumps(text).replace("  ", r" \u0020")


def _built_in() -> Iterator[str]:
    for function in Function:
        yield f"function {function.owner} {function.solidity} 0x{function.selector}"
    for event in Event:
        yield f"event {event.pricing} {event.signature} {event.topic}"
    for query in Query:
        yield f"query {query.name.lower()} {_sha256(query.document)}"
    for tool in TOOLS.values():
        for grant in tool.grants.values():
            yield from (f"tool {tool.name} route {route.value}" for route in grant.routes)
            yield from (f"tool {tool.name} rpc {method}" for method in grant.log_methods)


def _services(settings: Settings, policy: Policy) -> Iterator[str]:
    if url := (settings.get(URL_SETTING) or "").strip().rstrip("/"):
        yield f"chat {_url(url)}"
    if policy.limits.store != MEMORY:
        # With no hash, since a person may have chosen the password.
        yield f"store {masked(policy.limits.store)}"


def _network(network: Network, policy: Policy) -> Iterator[str]:
    yield f"chain {network.chain_id}"
    yield f"logs at-most {network.log_blocks} blocks"
    yield f"links https://{network.app_host}"
    yield f"links {network.keys_url}"
    for route, endpoint in endpoints(network).items():
        port = "" if endpoint.port == 443 else f":{endpoint.port}"
        url = f"https://{endpoint.host}{port}{endpoint.path}"
        headers = "".join(f" header {name}={value}" for name, value in endpoint.headers)
        shown = _url(network.rpc_url) if endpoint.overridden else url
        yield f"route {route.value} {endpoint.method} {shown}{headers}{' with-key' * endpoint.key}"
    for owner, addresses in contracts(network).items():
        yield from (f"contract {owner} {address}" for address in addresses)
    for order, x in enumerate(network.deployments, 1):
        yield f"deployment {order} {x.pricing} factory {x.factory} gateway {x.gateway}"
    for key in policy.keys.values():
        if network.name in key.networks:
            yield f"key {key.env} goes-to {network.api_host}"
    for role in policy.roles.values():
        variable = key_variable(policy, role.name, network.name)
        if variable and role.scopes & {Scope.MARKETS, Scope.POSITIONS}:
            yield f"key {variable} used-by {role.name}"


def _bridge(bridge: Bridge, settings: Settings, policy: Policy) -> Iterator[str]:
    folder = settings.policy_path()[0].absolute().parent
    words = [_portable(word, folder) for word in bridge.command]
    flags = ["", *(word if word.startswith("-") else "" for word in words)]
    words = list(map(without_password, words, flags))
    shown = [words[0], *(x if _PLAIN_WORD.fullmatch(x) else "***" for x in words[1:])]
    shown = [without_tokens(word) for word in shown]
    hidden = _slow_hash(json.dumps(words), bridge.name) if shown != words else ""
    yield f"command {shlex.join(shown)}{hidden}"
    yield from (f"read {shlex.quote(_portable(str(path), folder))}" for path in bridge.read)
    yield from ["scratch"] * bridge.scratch
    yield from [f"links {bridge.links}"] * bool(bridge.links)
    yield from (f"placeholder {name}" for name in bridge.placeholders)
    if bridge.env:
        values = {name: without_password(x, name) for name, x in sorted(bridge.env.items())}
        hidden = _slow_hash(json.dumps(values), bridge.name)
        yield f"env {' '.join(f'{name}=***' for name in values)}{hidden}"
    for number, rule in enumerate(bridge.allow, 1):  # numbered, since the first that fits is used
        yield from (f"allow {number} {line}" for line in _rule(rule))
    for network in policy.networks.values():
        for rule in delphi.rules_of(bridge, network):
            if rule.preset:
                yield from (f"preset {network.name} {line}" for line in _rule(rule))
    pinned = pins.read(settings.data_dir(), bridge.name) if bridge.tools else {}
    for tool in bridge.tools:
        if pin := pinned.get(tool):
            # The second hash is of what the model is shown, which the pin file also holds.
            text = json.dumps([pin.description, pin.parameters], sort_keys=True)
            yield f"tool {tool} pin sha256:{pin.sha256} shown {_sha256(text)}"
        else:
            yield f"tool {tool} unpinned"
    for role in policy.roles.values():
        if role.bridges & {bridge.name, EVERY}:
            yield f"used-by {role.name}"


def _rule(rule: Rule) -> Iterator[str]:
    terms = " graphql" * rule.graphql + " only-reads" * rule.only_reads
    if secret := rule.secret:
        terms += f" secret {secret.env} in {secret.place}"
        terms += f" seen-as {secret.seen_as}" * (secret.seen_as != secret.env)
        terms += " not-a-wallet" * secret.not_a_wallet
    for path in rule.paths:
        shown = path if rule.preset else without_tokens(path)
        hidden = _slow_hash(path, rule.host) if shown != path else ""
        for method, call in product(rule.methods, rule.rpc or [""]):
            line = f"{method} https://{rule.host}{shown}{hidden} {call and 'rpc'} {call}{terms}"
            targets = rule.contracts if call == "eth_call" else None
            yield from (f"{line} to {x}" for x in targets) if targets else [line]


def _portable(word: str, folder: Path) -> str:
    for base, name in ((folder, "."), (Path.home(), "~")):
        if base.name and word.startswith(f"{base}/"):
            return name + word.removeprefix(str(base))
    return word


def _url(url: str) -> str:
    shown = masked(url)
    return shown + _slow_hash(without_password(url), shown) if "***" in shown else shown


def _sha256(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def _slow_hash(text: str, owner: str) -> str:
    """Salted with what it belongs to: a random salt would change the lock at each writing."""
    data, salt = text.encode(errors="surrogatepass"), f"delphi lock 1 {owner}".encode()
    digest = hashlib.scrypt(data, salt=salt, n=2**14, r=8, p=1, dklen=16)
    return f" scrypt:{digest.hex()}"


# The lock on disk: writing it, reading it, and comparing it with what is allowed now.

VERSION = 2  # Version 1 holds what may be reached, and nothing of who may do what.
MAX_BYTES = 16 << 20
_MOST_SHOWN = 200
_HEADER = (
    "# All that hermes-gensyn-delphi may reach, and who may do what. Written by `policy lock`,"
    f" checked by `doctor --expect`.\nallowlist-lock {VERSION}\n"
)


class Lock(NamedTuple):
    version: int
    entries: dict[str, int]  # each with its line


class BadLock(Failure):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__("config", reveal(f"{path} {problem}"))


def lock_text(entries: Sequence[str]) -> str:
    return _HEADER + "".join(f"{entry}\n" for entry in entries)


def write_lock(path: Path, entries: Sequence[str]) -> None:
    """In one step, and never over a file of another kind, such as the policy."""
    if path.exists() and not (path.is_file() and path.stat().st_size == 0):
        try:
            read_lock(path)
        except BadLock as bad:
            raise Failure("config", f"{bad.message} It was left as it is.") from None
    try:
        replace_file(path, lock_text(entries).encode(), 0o644)
    except OSError as error:
        raise BadLock(path, f"cannot be written ({error.strerror}).") from None


def read_lock(path: Path) -> Lock:
    """Raises `BadLock`, which never quotes the file."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadLock(path, f"cannot be read ({error.strerror}).") from None
    if len(data) > MAX_BYTES:
        raise BadLock(path, f"is over {MAX_BYTES >> 20} MiB.")
    lines = (" ".join(line.split()) for line in re.split(r"\r\n?|\n", decode(data, "replace")))
    entries = [(line, n) for n, line in enumerate(lines, 1) if line and not line.startswith("#")]
    first, number = entries[0] if entries else ("", 1)
    if not (version := re.fullmatch(r"allowlist-lock (\d{1,9})", first, re.IGNORECASE)):
        raise BadLock(path, f'is not a lock: line {number} should be "allowlist-lock {VERSION}".')
    if not 1 <= int(version[1]) <= VERSION:
        raise BadLock(path, f"is a version {version[1]} lock. This release reads 1 to {VERSION}.")
    return Lock(int(version[1]), dict(entries[1:]))


def compare(path: Path, entries: Sequence[str]) -> Iterator[Check]:
    yield compare_lock(path, entries)
    with suppress(BadLock):  # The comparison has said so.
        if read_lock(path).version < VERSION:
            detail = (
                f"{path} is partial: an earlier release wrote it, with only what may be reached. A"
                " new owner, a platform opened, a wider role or a changed [taint] would pass."
            )
            fix = f"# Lock again, and read the lines that start with {_ACCESS}:\n{_relock(path)}"
            yield Check("lock.partial", "warn", detail, fix, Place(path))


def _relock(path: Path) -> str:
    return f"hermes-gensyn policy lock {shlex.quote(str(path.absolute()))}"


def compare_lock(path: Path, entries: Sequence[str]) -> Check:
    relock = _relock(path)
    try:
        version, locked = read_lock(path)
    except BadLock as bad:
        fix = f"# Name the right file. Or move any other out of the way, and write it:\n{relock}"
        return Check("lock", "fail", bad.message, fix, Place(path))
    if version == 1:
        entries = [entry for entry in entries if not entry.startswith(f"{_ACCESS} ")]
    gone, new = locked.keys() - entries, set(entries) - locked.keys()
    if not gone and not new:
        detail = f"The allowlist is as {path} says, in all {len(locked)} entries."
        return Check("lock", "pass", detail, f"After a change that you mean: {relock}", Place(path))
    # Sorted by their first words, so that an entry stands beside what replaced it.
    changes = sorted(gone | new, key=lambda entry: (entry.split()[:4], entry in new, entry))
    shown = [f"{'+' if x in new else '-'} {x[:2000]}" for x in changes[:_MOST_SHOWN]]
    if len(changes) > _MOST_SHOWN:
        shown.append(f"... and {len(changes) - _MOST_SHOWN} more")
    head = f"The allowlist differs from {path} (- locked only, + allowed now):"
    before = (line for entry, line in locked.items() if entry < changes[0])
    line = locked.get(changes[0]) or max(before, default=1)
    note = "Undo the change, unless an update made it. Or, if you have read it and mean it:"
    fix = f"# {note}\n{relock}"
    return Check("lock", "fail", "\n".join([head, *shown]), fix, Place(path, (), line))
