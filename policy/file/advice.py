"""What a valid file allows that its author may not have meant. For `policy check` and `doctor`."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from ..grants import Scope
from . import callers
from .model import EVERY, EVERY_TOOLSET, GUEST, GUEST_COMMANDS, OWNER, Policy, Role, is_for_owners
from .resolve import BUILT_IN_ROLES

# Only for spotting a slip of the finger. Plugins add platforms, so any other name is accepted.
_PLATFORMS = (
    *("telegram", "discord", "slack", "whatsapp", "signal", "matrix", "mattermost", "email"),
    *("webhook", "api_server", callers.CHAT_PLATFORM),
)


class Advice(NamedTuple):
    code: str
    detail: str
    fix: str
    changes: tuple[tuple[str, object], ...] = ()  # the same as keys and values, for `policy set`


def advise(policy: Policy) -> list[Advice]:
    return [*_shares(policy), *_callers(policy), *_owners_only(policy), *_unused(policy)]


def open_roles(policy: Policy) -> list[Role]:
    """The roles that someone can have without being listed by id."""
    rules = (callers.DEFAULT_RULE, callers.UNKNOWN)
    names = {role for rule, role in policy.callers.items() if rule in rules or rule.endswith(":*")}
    return [role for name, role in policy.roles.items() if name in names and role.scopes]


def _shares(policy: Policy) -> Iterator[Advice]:
    rule = policy.callers.get(f"{callers.CHAT_PLATFORM}:*", policy.callers[callers.DEFAULT_RULE])
    for unit in ("per_minute", "per_day"):
        total, others = getattr(policy.limits, unit), getattr(policy.non_owners, unit)
        if others >= total:
            yield Advice(
                f"owner_share_{unit}",
                f"Other roles can spend all of {unit} = {total}, and leave the owner nothing.",
                f"Set each role's pool_{unit} below {unit} under [limits].",
                tuple(
                    (f"roles.{name}.pool_{unit}", total // 2)
                    for name, role in policy.roles.items()
                    if name != OWNER and (getattr(role, f"pool_{unit}") or 0) >= total
                ),
            )
        chat, pool = (getattr(x, f"pool_{unit}") for x in (policy.chat, policy.roles[rule]))
        if policy.roles[rule].scopes and chat >= pool > 0:
            yield Advice(
                f"chat_share_{unit}",
                f"Operator-chat threads can spend all of pool_{unit} = {pool} of the role {rule}.",
                f"If you run the operator chat, set pool_{unit} under [chat] below {pool}.",
                ((f"chat.pool_{unit}", pool // 2),),
            )


def _callers(policy: Policy) -> Iterator[Advice]:
    for role in open_roles(policy):
        if role.name != OWNER and Scope.OWN_WALLET in role.scopes:
            yield Advice(
                "open_wallet",
                f"Callers who are not listed by id can read your wallet, as {role.name}.",
                f'Remove "own_wallet" from scopes under [roles.{role.name}].',
                ((f"roles.{role.name}.scopes", sorted(role.scopes - {Scope.OWN_WALLET})),),
            )
    for rule, name in policy.callers.items():
        if name == OWNER and (rule == callers.CRON or rule.endswith(":*")):
            who = "schedule a job" if rule == callers.CRON else f"write on {rule[:-2]}"
            yield Advice(
                "wide_owner",
                f"Anyone who can {who} is the owner.",
                f'Give "{rule}" another role under [callers], and list each owner by id.',
                ((f"callers.{rule}", GUEST),),
            )
    platforms = {rule.partition(":")[0] for rule in policy.callers if ":" in rule}
    for platform in sorted(platforms.difference(_PLATFORMS)):
        if nearest := get_close_matches(platform, _PLATFORMS, n=1, cutoff=0.8):
            yield Advice(
                "platform",
                f'"{platform}" under [callers] looks like a misspelling of "{nearest[0]}".',
                'Use the id that "/delphi whoami" shows in that chat.',
            )


def _owners_only(policy: Policy) -> Iterator[Advice]:
    for name, role in policy.roles.items():
        if name == OWNER:
            continue
        if lost := {x for x in role.toolsets if x in EVERY_TOOLSET or is_for_owners(x)}:
            yield Advice(
                "owner_toolsets",
                f"The role {name} does not get what is for owners alone in {_quoted(lost)}.",
                f"Remove that from toolsets under [roles.{name}]. It can list "
                '"web", another plugin\'s toolset, or an MCP server by name.',
                ((f"roles.{name}.toolsets", sorted(role.toolsets - lost)),),
            )
        if lost := set(role.commands - GUEST_COMMANDS):
            kept = GUEST_COMMANDS if EVERY in lost else role.commands - lost
            yield Advice(
                "owner_commands",
                f"The role {name} does not get Hermes's commands through {_quoted(lost)}.",
                f"Under [roles.{name}], list only these in commands: {_quoted(GUEST_COMMANDS)}.",
                ((f"roles.{name}.commands", sorted(kept)),),
            )


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in sorted(names))


def _unused(policy: Policy) -> Iterator[Advice]:
    for name in sorted(set(policy.roles) - {*policy.callers.values(), *BUILT_IN_ROLES}):
        fix = "Give it to a caller under [callers], or remove it."
        yield Advice("unused_role", f"No caller has the role {name}.", fix)
    named = {name for role in policy.roles.values() for name in role.keys}
    for name in sorted(set(policy.keys) - named - {"default"}):
        fix = f'Write key = "{name}" under a role, or remove it.'
        yield Advice("unused_key", f"No role uses [keys.{name}].", fix)
