"""What the policy allows: budgets, overrides, the quota store, and choices that look like slips."""

import re
import shlex
import sys
from collections.abc import Iterator

from ..gate.quota.shared import client_installed
from ..gate.settings import Settings
from ..home.config import HomeConfig, mapping, names
from ..home.files import Unreadable
from ..policy.file import OWNER, Policy, Role
from ..policy.file.advice import advise, open_roles
from ..policy.file.model import MEMORY
from ..policy.file.values import masked
from .audited import policy_fix
from .check import Check, Place
from .fixes import PolicyFix, steps

# The table of the policy that a piece of advice is about, where that is not [callers].
_TABLES = {
    "owner_share": "limits",
    "pools": "limits",
    "chat_share": "chat",
    "open_wallet": "roles",
    "above_pool": "roles",
    "toolset": "roles",
    "unused_role": "roles",
    "unused_key": "keys",
}


def checks(settings: Settings, policy: Policy) -> Iterator[Check]:
    edit = policy_fix(settings)
    whole_pool = list(_whole_pool(policy, edit))
    said = {check.id.replace("quota.", "above_pool.") for check in whole_pool}
    for advice in advise(policy, installed_toolsets(settings)):
        if advice.code in said:
            continue
        place = Place(None, (_TABLES.get(re.split(r"_per_|\.", advice.code)[0], "callers"),))
        commands = [edit.set(key, value) for key, value in advice.changes]
        fix = steps(advice.fix, *commands) if commands else advice.fix
        yield Check(f"policy.{advice.code}", "warn", advice.detail, fix, place)
    yield from whole_pool
    yield _budget(policy)
    yield _store(policy.limits.store)
    yield _overrides(policy, edit)


def installed_toolsets(settings: Settings) -> list[str]:
    """The MCP servers and plugins in Hermes's config.yaml. Their toolsets go by these names."""
    try:
        profile = HomeConfig(settings.home(), settings.environ)
    except Unreadable:
        return []  # Another check reports that.
    servers = map(str, mapping(profile.get("mcp_servers")))
    return [*servers, *names(profile.get("plugins", "enabled"))]


def _whole_pool(policy: Policy, edit: PolicyFix) -> Iterator[Check]:
    """Roles that strangers can have, in which one caller can leave the rest nothing."""
    for role in (x for x in open_roles(policy) if x.name != OWNER):
        pools = {"tokens_per_day": [role.pool_tokens_per_day]} if policy.gateway.guarded else {}
        for unit in ("per_minute", "per_day"):
            levels = getattr(policy.limits, unit), getattr(policy.non_owners, unit)
            pools[unit] = [policy.pool(role.name, unit), *levels]
        for unit, limits in pools.items():
            pool, each = min((x for x in limits if x is not None), default=0), getattr(role, unit)
            if pool > 1 and (each is None or each >= pool):
                detail = (
                    f"One {role.name} can spend the whole pool of {pool:,} ({unit}), and leave"
                    " the others nothing."
                )
                keys = ("roles", role.name, unit)
                fix = edit.set(
                    ".".join(keys), pool // 2 if unit == "per_minute" else pool // 10 or 1
                )
                yield Check(f"quota.{role.name}.{unit}", "warn", detail, fix, Place(None, keys))


def _budget(policy: Policy) -> Check:
    total = policy.limits.per_day
    others = min(total, policy.non_owners.per_day or 0)

    def spending(role: Role) -> str:
        pool = total if role.name == OWNER else others
        own = policy.pool(role.name, "per_day")
        pool = pool if own is None else min(own, pool)
        each = pool if role.per_day is None else min(role.per_day, pool)
        return f"One {role.name} can spend {each:,} requests a day, and all of them {pool:,}."

    parts = [*map(spending, open_roles(policy))] or [
        "Callers who are not listed can spend nothing."
    ]
    detail = f"{' '.join(parts)} Of {total:,}, at least {total - others:,} stay for the owner."
    fix = "To change it, set per_day and pool_per_day under [roles.guest] in the policy."
    return Check("quota.guests", "pass", detail, fix)


def _store(url: str) -> Check:
    if url == MEMORY:
        detail = (
            "Each process counts requests alone, from zero when it starts. Turns and tokens are"
            " kept in a file, and outlast a restart."
        )
        fix = 'To share the count, set store = "valkey://127.0.0.1:6379" under [limits].'
        return Check("quota.store", "pass", detail, fix)
    if not client_installed():
        detail = f"There is no client library for {masked(url)}, so every guest is refused."
        fix = shlex.join([sys.executable, "-m", "pip", "install", "valkey"])
        return Check("quota.store", "fail", detail, fix, Place(None, ("limits", "store")))
    fix = "To try it: hermes-gensyn doctor --online"
    return Check("quota.store", "pass", f"Counts are shared on {masked(url)}.", fix)


def _overrides(policy: Policy, edit: PolicyFix) -> Check:
    found = []
    for network in policy.networks.values():
        if network.rpc_overridden:
            found.append(f"On {network.name} the RPC is {masked(network.rpc_url)}, with no key.")
        found += [
            f"{network.name} gains factory {d.factory}, gateway {d.gateway} ({d.pricing})."
            for d in network.deployments
            if d.source == "operator"
        ]
    if not found:
        detail = "The policy changes no host and adds no contract."
        return Check("overrides", "pass", detail, "Overrides are under [networks] in the policy.")
    detail = f"{' '.join(found)} That is not built in, and prices and quotes will come from it."
    fix = edit.accept("overrides", "Remove it from [networks] in the policy. Or, if you trust it:")
    return Check("overrides", "warn", detail, fix, Place(None, ("networks",)))
