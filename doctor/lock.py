"""The lock: the whole allowlist as sorted lines, each a whole fact, so that a diff reads alone.

It holds no secret. Text that may be one is written as `***`, beside a slow hash that changes when
the text does. A password is left out of the hash, since a guess could be checked against it. The
lock does not depend on the current network, or on where the policy file is.
"""

import hashlib
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from ..base.decoding import decode
from ..base.files import replace_file
from ..bridges import pins
from ..chat.contract import URL_SETTING
from ..gate.settings import Settings
from ..policy.bridges import delphi
from ..policy.bridges.model import Bridge, Rule
from ..policy.contracts import Function, contracts
from ..policy.decide import key_variable
from ..policy.denials import Failure
from ..policy.file import EVERY, Policy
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


def lock_entries(settings: Settings, policy: Policy) -> list[str]:
    """Raises `Failure` if a pin file cannot be read."""
    lines = [*_built_in(), *_services(settings, policy)]
    for network in policy.networks.values():
        lines += (f"network {network.name} {line}" for line in _network(network, policy))
    for bridge in policy.bridges.values():
        lines += (f"bridge {bridge.name} {line}" for line in _bridge(bridge, settings, policy))
    return sorted({" ".join(reveal(line).split()) for line in lines})


def _built_in() -> Iterator[str]:
    for function in Function:
        yield f"function {function.owner} {function.solidity} 0x{function.selector}"
    for query in Query:
        yield f"query {query.name.lower()} {_sha256(query.document)}"
    for tool in TOOLS.values():
        for grant in tool.grants.values():
            yield from (f"tool {tool.name} route {route.value}" for route in grant.routes)


def _services(settings: Settings, policy: Policy) -> Iterator[str]:
    if url := (settings.get(URL_SETTING) or "").strip().rstrip("/"):
        yield f"chat {_url(url)}"
    if policy.limits.store != MEMORY:
        # With no hash, since a person may have chosen the password.
        yield f"store {masked(policy.limits.store)}"


def _network(network: Network, policy: Policy) -> Iterator[str]:
    yield f"chain {network.chain_id}"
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
    terms = " graphql" * rule.graphql
    if secret := rule.secret:
        terms += f" secret {secret.env} in {secret.header}"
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

VERSION = 1
MAX_BYTES = 16 << 20
_MOST_SHOWN = 200
_HEADER = (
    "# All that hermes-gensyn-delphi may reach. Written by `policy lock`, checked by"
    f" `doctor --expect`.\nallowlist-lock {VERSION}\n"
)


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


def read_lock(path: Path) -> dict[str, int]:
    """Each entry, with its line. Raises `BadLock`, which never quotes the file."""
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
    if int(version[1]) != VERSION:
        raise BadLock(path, f"is a version {version[1]} lock, and this release reads {VERSION}.")
    return dict(entries[1:])


def compare_lock(path: Path, entries: Sequence[str]) -> Check:
    relock = f"hermes-gensyn policy lock {shlex.quote(str(path.absolute()))}"
    try:
        locked = read_lock(path)
    except BadLock as bad:
        fix = f"# Name the right file. Or move any other out of the way, and write it:\n{relock}"
        return Check("lock", "fail", bad.message, fix, Place(path))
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
