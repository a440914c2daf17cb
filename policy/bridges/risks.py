"""What a valid rule allows that its author may not have meant."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .. import secrets
from . import bodies
from .model import READING, Bridge, Rule


class Risk(NamedTuple):
    code: str
    detail: str
    fix: str


def of(bridge: Bridge, rules: Sequence[Rule]) -> Iterator[Risk]:
    """`rules` are the bridge's own, and those of its preset."""
    code, name = f"bridge.{bridge.name}", bridge.name
    table = f"[[bridges.{name}.allow]]"
    if found := [f"{how} to {rule.host}" for rule in rules if (how := writes(rule))]:
        yield Risk(
            f"{code}.writes",
            f"A rule of the bridge {name} can write: {'; '.join(dict.fromkeys(found))}.",
            f"Under {table}, remove each method that it does not need. Hold a POST to reads with"
            " rpc or graphql. If its paths only read, as a search does, add only_reads = true.",
        )
    if found := [f"{rule.host}{path}" for rule in rules for path in _wide_paths(rule)]:
        yield Risk(
            f"{code}.wide",
            f"A rule of the bridge {name} is very wide: {', '.join(dict.fromkeys(found))}.",
            f"Under {table}, name the paths that it needs. To see them, remove the rule, call a"
            f" tool, and run: hermes-gensyn bridge suggest {name}",
        )
    if found := [variable for variable, value in bridge.env.items() if _is_wallet(variable, value)]:
        yield Risk(
            f"{code}.wallet",
            f"The bridge {name} is handed a wallet's key, in {', '.join(found)} under env. It can"
            " sign with it, and send it out by any allowed route.",
            'Remove it. With preset = "delphi" the program gets a new, empty wallet.',
        )
    keyed = sorted({rule.host for rule in rules if rule.secret})
    hosts = sorted({rule.host for rule in rules})
    # The preset's hosts are all Delphi's, and its key wins only what is public.
    if keyed and len(hosts) > 1 and not all(rule.preset for rule in rules):
        yield Risk(
            f"{code}.second_host",
            f"The bridge {name} uses a secret on {', '.join(keyed)}, and can pass what it reads"
            f" there to a second host. It reaches {', '.join(hosts)}.",
            "Declare one bridge for each host, or give it a secret that reads only public data.",
        )


def _is_wallet(variable: str, value: str) -> bool:
    """By name and by form, since a hash has the same form and an address can have such a name."""
    return secrets.has_wallet_form(value) and secrets.foreign_kind(variable) == secrets.WALLET


def writes(rule: Rule) -> str | None:
    """The methods by which the rule can change something, if there are any."""
    if rule.graphql:
        return None
    if rule.rpc:
        return ", ".join(method for method in rule.rpc if not bodies.only_reads(method)) or None
    reading = READING | {"POST"} if rule.only_reads else READING
    return ", ".join(method for method in rule.methods if method not in reading) or None


def _wide_paths(rule: Rule) -> list[str]:
    """The patterns that name no part of a path, and so leave the whole host open."""
    if rule.reads_body:
        return []
    return [path for path in rule.paths if "*" in path and not path.strip("/*")]
