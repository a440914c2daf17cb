"""What a policy comes to, in words: for `policy check` and `policy explain`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ...gate import money
from ...gate.access import EffectivePolicy
from ...gate.budgets import PERIODS, Unit, counters
from ...gate.declaration import Tool
from ...gate.settings import Settings
from ...policy.decide import Allow, decide, key_for, require_bridge
from ...policy.denials import Denial
from ...policy.file import BLOCKED, OWNER, Policy, Role
from ...policy.file.callers import Caller, is_person
from ...policy.file.model import EVERY_TOOLSET, FOR_OWNERS, is_for_owners
from ...policy.file.values import masked
from ...policy.grants import Grant, Scope

MOST_CALLERS = 20  # named for one role; the rest are counted

# The whole policy.


def _rate(per_minute: int | None, per_day: int | None) -> str:
    limits = ((per_minute, "a minute"), (per_day, "a day"))
    return (
        ", ".join(f"{n:,} {unit}" for n, unit in limits if n is not None) or "no limit of its own"
    )


def _scopes(scopes: frozenset[Scope]) -> str:
    return ", ".join(scope for scope in Scope if scope in scopes) or "none"


def describe(policy: Policy) -> Iterator[str]:
    limits, others, chat = policy.limits, policy.non_owners, policy.chat
    yield f"All callers       {_rate(limits.per_minute, limits.per_day)}"
    yield f"All but the owner {_rate(others.per_minute, others.per_day)}"
    yield f"Operator chat     {_rate(chat.pool_per_minute, chat.pool_per_day)}"
    yield f"Chat model turns  {_rate(None, chat.turns_per_day)}"
    if chat.turns_per_address is not None:
        yield f"  for one address {_rate(None, chat.turns_per_address)}"
    yield f"Quota store       {masked(limits.store)}"
    yield f"Sandbox           {policy.sandbox.backend}"
    yield f"Audit file        {policy.audit.file or 'none'}"
    yield from _describe_gateway(policy)
    holders: defaultdict[str, list[str]] = defaultdict(list)
    for rule, name in policy.callers.items():
        holders[name].append(rule)
    for name, role in sorted(policy.roles.items()):
        yield from ("", f"Role {name}", *_describe_holders(policy, holders[name]))
        yield from _describe_role(policy, role)
    yield from _describe_bridges(policy)
    for name, network in policy.networks.items():
        added = [d for d in network.deployments if d.source == "operator"]
        if added or network.rpc_overridden:
            yield from ("", f"Network {name}", f"  rpc      {masked(network.rpc_url)}")
            yield from (
                f"  added    {d.pricing}: factory {d.factory}, gateway {d.gateway}" for d in added
            )


def _names(names: Iterable[str]) -> str:
    return ", ".join(sorted(names)) or "none"


def _describe_gateway(policy: Policy) -> Iterator[str]:
    gateway = policy.gateway
    yield f"Open to anyone    {_names(gateway.public)}"
    yield f"To those listed   {_names(gateway.guard - gateway.public)}"
    if gateway.owner_chats:
        yield f"Owners' groups    {_names(gateway.owner_chats)}"
    yield f"Turns at once     {gateway.concurrent_turns}"
    if price := gateway.price:
        yield f"A million tokens  {price.input} input, {price.cached} cached, {price.output} output"
    if gateway.paused:
        yield "Paused            only owners are answered"


def _describe_holders(policy: Policy, rules: list[str]) -> Iterator[str]:
    entries = {rule: policy.terms.get(rule) for rule in rules}
    ended = {rule for rule, x in entries.items() if x and x.in_force() is not x}
    current = sorted(set(rules) - ended)
    # The wide rules matter most, so they are never among those that are only counted.
    shown = sorted(sorted(current, key=is_person)[:MOST_CALLERS])
    named = [f"{x} until {e.until}" if (e := entries[x]) and e.until else x for x in shown]
    more = f" and {len(current) - len(shown):,} more" * (len(current) > len(shown))
    yield f"  callers  {', '.join(named) or 'none'}{more}"
    if ended:
        yield f"  ended    {len(ended):,}. To remove them: policy unassign --ended"


def _describe_role(policy: Policy, role: Role) -> Iterator[str]:
    yield f"  scopes   {_scopes(role.scopes)}"
    if role.scopes:
        pool = (policy.pool(role.name, period) for period in ("per_minute", "per_day"))
        yield f"  each     {_rate(role.per_minute, role.per_day)}"
        yield f"  pool     {_rate(*pool)}"
        for key in (policy.keys[name] for name in role.keys):
            yield f"  key      {key.env} for {', '.join(sorted(key.networks)) or 'no network'}"
    if role.name in (OWNER, BLOCKED):
        return
    turns = _rate(role.turns_per_minute, role.turns_per_day)
    yield f"  turns    {turns} each, of up to {role.steps_per_turn} steps"
    each, pool_of_tokens = (_rate(None, x) for x in (role.tokens_per_day, role.pool_tokens_per_day))
    yield f"  tokens   {each} each, from a pool of {pool_of_tokens}"
    if role.pool_spend_per_day is not None:
        yield f"  money    {role.pool_spend_per_day} a day for all of them"
    yield f"  toolsets {_names(role.toolsets)}"
    yield f"  bridges  {_names(role.bridges)}"
    yield f"  commands {_names(role.commands)}"
    yield f"  watches  {role.watches} each"


def _describe_bridges(policy: Policy) -> Iterator[str]:
    for name, bridge in policy.bridges.items():
        roles = sorted(role.name for role in policy.roles.values() if role.has_bridge(name))
        yield from ("", f"Bridge {name}", f"  roles    {', '.join(roles) or 'none'}")
        yield f"  tools    {', '.join(bridge.tools) or 'none'}"
        if bridge.preset:
            yield f"  preset   {bridge.preset}"
        for rule in bridge.allow:
            secret = f" with {rule.secret.env}" if rule.secret else ""
            yield f"  allow    {','.join(rule.methods)} {rule.host} {' '.join(rule.paths)}{secret}"


# One caller.


def standing(effective: EffectivePolicy, who: Allow) -> str | None:
    """Who answers this caller's messages. None if they are on no chat platform."""
    platform, gateway = who.caller.platform, effective.policy.gateway
    if not platform:
        return None
    if not effective.guards(platform):
        return f"{platform} is not guarded, so Hermes's own agent answers whomever Hermes admits."
    if who.is_owner:
        where = " in a direct chat or one of owner_chats" * (platform in gateway.public)
        return f"As an owner, they reach Hermes's own agent{where}."
    if who.role == BLOCKED:
        return "They are banned, and get no reply."
    if not effective.admits(who):
        return f"They get no reply: {platform} is not public, and no entry in force names them."
    if gateway.paused:
        return "The bot is paused, so they get only the notice."
    return f"The lobby answers them on {platform}."


def describe_caller(effective: EffectivePolicy, who: Allow) -> Iterator[str]:
    policy = effective.policy
    yield from (f"{who.caller.id}: {who.role}", *reasons(effective, who), "")
    yield from _describe_role(policy, policy.roles[who.role])
    if who.role != BLOCKED:
        yield from charges(effective, who)


def reasons(effective: EffectivePolicy, who: Allow) -> Iterator[str]:
    yield who.reason
    entry = effective.policy.entry(who.caller.rule or who.caller.id)
    if entry and not entry.in_force():
        yield f"Their own entry has ended: {entry}."
    elif entry and entry.was and who.role == BLOCKED:
        yield f"Lifting the ban gives back: {entry.was}."
    if who.caller.platform == "discord" and effective.policy.groups and not is_person(who.rule):
        yield "A Discord role may give them another. To see one, explain discord:role:ID."
    if line := standing(effective, who):
        yield line


def charges(effective: EffectivePolicy, who: Allow) -> Iterator[str]:
    in_lobby = effective.is_outsider(who.caller)
    for unit in (Unit.REQUESTS, *([Unit.TURNS, Unit.TOKENS, Unit.MONEY] if in_lobby else [])):
        if found := counters(effective.policy, who, unit):
            verb = "is" if unit is Unit.MONEY else "are"
            yield from ("", f"{unit.value.capitalize()} {verb} charged to:")
        for counter in found:
            limit = money.shown(counter.limit) if unit is Unit.MONEY else f"{counter.limit:,}"
            level = counter.level.removesuffix(f"_{unit.value}")
            yield f"  {level:<10}  {limit:>9} a {PERIODS[counter.span]}"


def forms(
    policy: Policy, settings: Settings, who: Allow, tool: Tool[Any]
) -> dict[str, tuple[bool, list[str]]]:
    """Whether each form of one of our tools is allowed, and why."""
    return {x: _verdict(policy, settings, who.caller, grant) for x, grant in tool.grants.items()}


def other_names(policy: Policy) -> set[str]:
    """What `other_verdict` can judge: bridges, their tools, and toolsets."""
    tools = (f"{name}_{x}".lower() for name, bridge in policy.bridges.items() for x in bridge.tools)
    listed = (toolset for role in policy.roles.values() for toolset in role.toolsets)
    return {*policy.bridges, *tools, "web", "search", *FOR_OWNERS, *listed} - EVERY_TOOLSET


def other_verdict(effective: EffectivePolicy, who: Allow, name: str) -> tuple[bool, list[str]]:
    policy = effective.policy
    for bridge in policy.bridges.values():
        if name in (bridge.name, *(f"{bridge.name}_{x}".lower() for x in bridge.tools)):
            try:
                require_bridge(policy, who, bridge.name)
            except Denial as denial:
                return False, [f"Denied. {denial.for_owner}"]
            return True, [f"Allowed. The role has the bridge {bridge.name}."]
    if not effective.is_outsider(who.caller):
        return True, ["The policy does not limit it: in Hermes's own agent, config.yaml does."]
    if is_for_owners(name):
        return False, ["Denied. The lobby never offers this toolset."]
    listed = policy.roles[who.role].toolsets
    is_implied = listed & EVERY_TOOLSET or (name == "search" and "web" in listed)
    if name in listed or (name in ("web", "search") and is_implied):
        return True, ["Allowed. The role's toolsets have it."]
    return False, [f'Denied. The operator can add "{name}" to toolsets under [roles.{who.role}].']


def _verdict(
    policy: Policy, settings: Settings, caller: Caller, grant: Grant
) -> tuple[bool, list[str]]:
    """The steps that a call takes, in their order."""
    try:
        allow = decide(policy, caller, grant.scopes)
        key = key_for(policy, allow, settings.network()) if grant.needs_key else "no key"
    except Denial as denial:
        return False, [f"Denied. {denial.for_owner}"]
    most = f" to {grant.requests + grant.extra_requests}" if grant.extra_requests else ""
    scopes = _scopes(frozenset(grant.scopes))
    return True, [f"Allowed. Scopes: {scopes}. Requests: {grant.requests}{most}. Sends {key}."]
