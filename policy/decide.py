"""Who may do what. A call, `policy explain`, `whoami` and `doctor` all ask here."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from .denials import ASK_OPERATOR, Denial
from .file import BLOCKED, GUEST, OWNER, Entry, Policy
from .file.callers import CHAT_PLATFORM, DEFAULT_RULE, DISCORD_ROLE, Caller, is_anonymous, is_person
from .file.resolve import DEFAULT_KEY
from .grants import Scope

_OTHER_ROLE = "or give this caller another role under [callers]."


@dataclass(frozen=True, slots=True)
class Allow:
    caller: Caller
    role: str
    reason: str
    scopes: frozenset[Scope]  # all that the role has, not only those asked for
    also: tuple["Allow", ...] = ()  # others who may be the speaker, and are charged too
    rule: str = DEFAULT_RULE  # the entry of [callers] that gave the role
    until: date | None = None  # the role's last day

    @property
    def is_owner(self) -> bool:
        return self.role == OWNER


def decide(policy: Policy, who: Caller | str, scopes: Iterable[Scope] = ()) -> Allow:
    """The caller's role. Raises `Denial` unless it has all of `scopes`, as each suspect's must."""
    caller, needed = Caller.of(who), tuple(scopes)
    first, *others = (_role_of(policy, each) for each in (caller, *caller.suspects))
    # The one with the fewest rights is asked first, so that the audit trail names a banned suspect.
    for person in sorted((first, *others), key=lambda each: len(each.scopes)):
        for scope in needed:
            _require_scope(person, scope)
    if not others:
        return first
    return replace(
        first,
        scopes=first.scopes.intersection(*(other.scopes for other in others)),
        also=tuple(other for other in others if not other.is_owner),
    )


def _role_of(policy: Policy, caller: Caller) -> Allow:
    rule, entry = _entry(policy, caller)
    role, guest = policy.roles[entry.role], policy.roles[GUEST]
    if role.name == OWNER and (is_anonymous(caller.id) or caller.unproven):
        because = "A caller whose id cannot be read is never the owner."
        return Allow(caller, GUEST, because, guest.scopes, rule=rule)
    own = [x for x in (caller.rule, caller.id, *caller.groups) if x in policy.terms]
    if role.name == OWNER and own and rule.endswith(":*"):
        because = "This caller's entry in [callers] has ended, and that never makes an owner."
        return Allow(caller, GUEST, because, guest.scopes, rule=rule)
    if role.name == OWNER and caller.overheard:
        because = "In a public group an owner has a guest's scopes."
        return Allow(caller, OWNER, because, role.scopes & guest.scopes, rule=rule)
    # The caller's own id stays out of this sentence: it is ours, and a model reads it.
    source = "this caller's entry" if is_person(rule) else f'"{rule}"'
    if rule.startswith(DISCORD_ROLE):
        source = "the entry for a Discord role"
    because = f"The role is {entry}, by {source} in [callers]."
    return Allow(caller, role.name, because, role.scopes, rule=rule, until=entry.until)


def _entry(policy: Policy, caller: Caller) -> tuple[str, Entry]:
    """The first that has not ended: the exact id, a Discord role, the platform, the default."""

    def in_force(*rules: str | None) -> list[tuple[str, Entry]]:
        return [(rule, x) for rule in rules if rule and (x := policy.entry_in_force(rule))]

    if found := in_force(caller.rule, caller.id):
        return found[0]
    if caller.groups and (found := in_force(*(x for x in policy.groups if x in caller.groups))):
        # Of several Discord roles a banned one holds, or else the first in the file.
        return min(found, key=lambda each: each[1].role != BLOCKED)
    return in_force(f"{caller.platform}:*", DEFAULT_RULE)[0]


def require_not_paused(policy: Policy, who: Allow) -> None:
    if policy.gateway.paused and not who.is_owner:
        # It may be tried again, so the operator chat keeps the message until the pause is over.
        raise Denial("paused", policy.gateway.pause_notice or "", retryable=True)


def _require_scope(who: Allow, scope: Scope) -> None:
    if scope not in who.scopes:
        why = f"{who.reason.removesuffix('.')}, and it lacks the scope {scope}."
        fix = (
            f'The operator can add "{scope}" to scopes under [roles.{who.role}] in the policy'
            f" file, {_OTHER_ROLE}"
        )
    elif scope is Scope.CHAT and (
        # The first would share one thread with every other such caller. The second would loop.
        is_anonymous(who.caller.id) or who.caller.platform == CHAT_PLATFORM
    ):
        why = "This caller is unidentified or is itself a chat thread, so it has no thread."
        fix = "No setting changes that."
    else:
        return
    instead = "Name a wallet's address in `wallet`." if scope is Scope.OWN_WALLET else ASK_OPERATOR
    lacks = f"may not use the scope {scope}"
    raise _denial("scope", who, lacks, why, fix, instead, scope=scope.value)


def require_bridge(policy: Policy, allow: Allow, bridge: str) -> None:
    """Where the speaker is in doubt, everyone whom it may be must have the bridge."""
    for who in (allow, *allow.also):
        if not policy.roles[who.role].has_bridge(bridge):
            why = f"{who.reason.removesuffix('.')}, and it lacks the bridge {bridge}."
            fix = (
                f'The operator can add "{bridge}" to bridges under [roles.{who.role}] in the policy'
                f" file, {_OTHER_ROLE}"
            )
            lacks = f"may not use the bridge {bridge}"
            raise _denial("bridge", who, lacks, why, fix, bridge=bridge)


def key_for(policy: Policy, allow: Allow, network: str) -> str:
    """The name of the variable that holds this role's key for `network`. Raises `Denial`."""
    if variable := key_variable(policy, allow.role, network):
        return variable
    why = f"The role {allow.role} has no key that may be sent for {network}."
    fix = (
        f'The operator can list "{network}" in a key\'s networks under [keys] in the policy file,'
        f" and name that key under [roles.{allow.role}]."
    )
    raise _denial("key_scope", allow, "has no key for this network", why, fix)


def _denial(
    code: str, who: Allow, lacks: str, why: str, fix: str, instead: str = ASK_OPERATOR, **more: Any
) -> Denial:
    """An owner is told `why` and `fix`, which name the policy's keys. Others are told less."""
    for_owner = f"{why} {fix}"
    if not who.is_owner:
        why, fix = f"This caller, whose role is {who.role}, {lacks}.", instead
    return Denial(code, f"{why} {fix}", for_owner=for_owner, about=who.caller.id, fix=fix, **more)


def key_variable(policy: Policy, role: str, network: str) -> str | None:
    keys = (policy.keys[name] for name in policy.roles[role].keys)
    return next((key.env for key in keys if network in key.networks), None)


def key_variables(policy: Policy) -> set[str]:
    """Every variable that may hold a key, even the usual one where no role sends it."""
    return {DEFAULT_KEY.env, *(key.env for key in policy.keys.values())}
