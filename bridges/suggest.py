"""Drafts rules from a bridge's refused requests. It only makes text: the operator decides.

The program chose those requests, and may be hostile. So a draft is as narrow as what was seen, and
whatever could write is commented out.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ..gate.settings import Settings
from ..policy.bridges import delphi, jsonrpc, paths, preset, risks
from ..policy.bridges.model import Bridge, Rule
from ..policy.file import Policy
from ..policy.networks import Network
from . import refused
from .refused import RefusedRequest

MAX_RULES = 40
MAX_PATHS = 40  # in one rule
_SIBLINGS = 3  # this many paths that differ only in their last segment become one pattern


def draft(bridge: Bridge, policy: Policy, settings: Settings) -> str:
    """TOML to add to the policy file. Raises OSError, and `Failure` for a bad setting."""
    lines = list(refused.read(refused.file_of(settings, bridge.name)))
    network = policy.network(settings.network())
    rules = preset.rules(bridge, network)
    wanted = [each for each in dict.fromkeys(lines) if each and not _allowed(each, rules)]
    drafts = list(_rules(wanted))
    if drafts:
        parts = [
            f"# Drafted from {len(wanted)} refused request(s) of {bridge.name}. None was sent.\n"
            "# The program chose them: keep only what you expect it to need.",
            *(_table(bridge, rule, network) for rule in drafts[:MAX_RULES]),
        ]
    else:
        parts = [
            f"# {bridge.name} has no refused request that a new rule would allow.\n"
            "# Call one of its tools, or use `bridge run`, and ask again."
        ]
    if len(drafts) > MAX_RULES:
        parts.append(f"# {len(drafts) - MAX_RULES} more rule(s) are left out.")
    if damaged := lines.count(None):
        parts.append(f"# {damaged} line(s) of the record are damaged, or of a newer version.")
    return "\n\n".join(parts) + "\n"


def _allowed(request: RefusedRequest, rules: Iterable[Rule]) -> bool:
    """Whether a rule has been added for it since."""
    parts = paths.segments(request.path) or []
    return any(
        rule.host == request.host
        and request.method in rule.methods
        and any(paths.matches(path, parts) for path in rule.paths)
        and (not rule.graphql or request.graphql)
        and (rule.rpc is None or (request.rpc and set(request.rpc) <= set(rule.rpc)))
        and (rule.contracts is None or set(request.contracts) <= set(rule.contracts))
        for rule in rules
    )


def _rules(requests: Iterable[RefusedRequest]) -> Iterator[Rule]:
    groups: dict[tuple[object, ...], list[RefusedRequest]] = defaultdict(list)
    for each in requests:
        # Reads and writes stay apart, so that the reads can be taken without the writes.
        kind = (each.path, all(map(jsonrpc.reads, each.rpc))) if each.rpc else each.graphql
        groups[each.host, each.method, kind].append(each)
    for group in groups.values():
        first = group[0]
        rpc = _sorted(method for each in group for method in each.rpc)
        contracts = _sorted(address for each in group for address in each.contracts)
        seen = _sorted(each.path for each in group)
        yield Rule(
            first.host,
            (first.method,),
            (_patterns(seen) if first.method == "GET" else seen)[:MAX_PATHS],
            rpc=rpc or None,
            contracts=contracts[:MAX_PATHS] if contracts and "eth_call" in rpc else None,
            graphql=first.graphql,
        )


def _patterns(seen: Sequence[str]) -> tuple[str, ...]:
    by_folder: dict[str, list[str]] = defaultdict(list)
    for path in seen:
        folder, _, last = path.rpartition("/")
        # "*" takes no empty segment and no escaped slash.
        by_folder[folder if paths.matches("/*", paths.segments(f"/{last}") or []) else ""] += [path]
    return _sorted(
        f"{folder}/*" if folder and len(group) >= _SIBLINGS else path
        for folder, group in by_folder.items()
        for path in group
    )


def _sorted(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(items)))


def _table(bridge: Bridge, rule: Rule, network: Network) -> str:
    keys = ("host", "methods", "paths", "rpc", "contracts", "graphql")
    lines = [f"[[bridges.{bridge.name}.allow]]"]
    lines += [f"{key} = {json.dumps(getattr(rule, key))}" for key in keys if getattr(rule, key)]
    if how := risks.writes(rule):
        if rule.host in delphi.hosts(network):
            return f"# It tried {how} on {rule.host}. No rule can allow a write to Delphi."
        return "\n".join(f"# {line}" for line in (f"This one can write, by {how}.", *lines))
    if not rule.reads_body:
        lines.append(f"# If it needs a key: secret = {{ {_likely_secret(bridge, rule.host)} }}")
    return "\n".join(lines)


def _likely_secret(bridge: Bridge, host: str) -> str:
    """The one that another rule already sends to this host, or else an example."""
    for rule in bridge.allow:
        if rule.host == host and (secret := rule.secret):
            renamed = f', seen_as = "{secret.seen_as}"' if secret.seen_as != secret.env else ""
            return f'env = "{secret.env}", header = "{secret.header}"{renamed}'
    return 'env = "ITS_KEY", header = "Authorization"'
