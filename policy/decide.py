"""Who may do what. A call, `policy explain`, `whoami` and `doctor` all ask here."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from .file import GUEST, OWNER, Policy
from .file.callers import CHAT_PLATFORM, DEFAULT_RULE, Caller, canonical, is_anonymous
from .file.resolve import DEFAULT_KEY
from .scopes import Scope


@dataclass(frozen=True, slots=True)
class Allow:
    caller: str
    role: str
    reason: str
    scopes: frozenset[Scope]  # all that the role has, not only those asked for
    also: tuple["Allow", ...] = ()  # others who may be the speaker, and are charged too

    @property
    def is_owner(self) -> bool:
        return self.role == OWNER


@dataclass(frozen=True, slots=True)
class Deny:
    caller: str
    role: str
    reason: str
    scope: Scope | None  # None when the role has no key for the network
    fix: str  # what the operator would have to change


def decide(policy: Policy, caller: str, scopes: Iterable[Scope]) -> Allow | Deny:
    """Allow the caller if their role has every one of `scopes`, and so has each suspect's."""
    if not (isinstance(caller, Caller) and caller.suspects):
        return _decide(policy, caller, scopes)
    needed = tuple(scopes)
    decisions = [_decide(policy, each, needed) for each in (caller, *caller.suspects)]
    if denials := [each for each in decisions if isinstance(each, Deny)]:
        # So that the audit trail names a banned suspect.
        return min(denials, key=lambda denial: len(policy.roles[denial.role].scopes))
    first, *others = (each for each in decisions if isinstance(each, Allow))
    return replace(
        first,
        scopes=first.scopes.intersection(*(other.scopes for other in others)),
        also=tuple(other for other in others if not other.is_owner),
    )


def _decide(policy: Policy, caller: str, scopes: Iterable[Scope]) -> Allow | Deny:
    caller = canonical(caller)
    rule = _rule(policy, caller)
    role = policy.roles[policy.callers[rule]]
    known = caller if isinstance(caller, Caller) else Caller(caller)
    if role.name == OWNER and (is_anonymous(caller) or known.unproven):
        role = policy.roles[GUEST]
        because = "A caller whose id cannot be read is never the owner"
    elif role.name == OWNER and known.overheard:
        role = replace(role, scopes=role.scopes & policy.roles[GUEST].scopes)
        because = "In a public group an owner has a guest's scopes"
    else:
        # The caller's own id stays out of these sentences: they are ours, and a model reads them.
        own = ":" in rule and not rule.endswith(":*")
        entry = "this caller's entry" if own else f'"{rule}"'
        because = f"The role is {role.name}, by {entry} in [callers]"
    for scope in scopes:
        if scope not in role.scopes:
            return Deny(
                caller,
                role.name,
                f"{because}, and it lacks the scope {scope}.",
                scope,
                f'The operator can add "{scope}" to scopes under [roles.{role.name}] in the policy'
                " file, or give this caller another role under [callers].",
            )
        # The first would share one thread with every other such caller; the second would loop.
        if scope is Scope.CHAT and (is_anonymous(caller) or caller.startswith(f"{CHAT_PLATFORM}:")):
            reason = "This caller is unidentified or is itself a chat thread, so it has no thread."
            return Deny(caller, role.name, reason, scope, "No setting changes that.")
    return Allow(caller, role.name, f"{because}.", role.scopes)


def _rule(policy: Policy, caller: str) -> str:
    """The exact id, then the platform, then the default."""
    if isinstance(caller, Caller) and caller.rule and caller.rule in policy.callers:
        return caller.rule
    if caller in policy.callers:
        return caller
    platform, colon, _ = caller.partition(":")
    return f"{platform}:*" if colon and f"{platform}:*" in policy.callers else DEFAULT_RULE


def key_for(policy: Policy, allow: Allow, network: str) -> str | Deny:
    """The name of the variable that holds this role's key for `network`."""
    return key_variable(policy, allow.role, network) or Deny(
        allow.caller,
        allow.role,
        f"The role {allow.role} has no key that may be sent for {network}.",
        None,
        f'The operator can list "{network}" in a key\'s networks under [keys] in the policy file,'
        f" and name that key under [roles.{allow.role}].",
    )


def key_variable(policy: Policy, role: str, network: str) -> str | None:
    keys = (policy.keys[name] for name in policy.roles[role].keys)
    return next((key.env for key in keys if network in key.networks), None)


def key_variables(policy: Policy) -> set[str]:
    """Every variable that may hold a key, even the usual one where no role sends it."""
    return {DEFAULT_KEY.env, *(key.env for key in policy.keys.values())}
