"""What a valid file allows that its author may not have meant. For `policy check` and `doctor`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple

from ..grants import Scope
from . import callers, shares
from .model import (
    BLOCKED,
    EVERY,
    EVERY_TOOLSET,
    FOR_OWNERS,
    GUEST,
    GUEST_COMMANDS,
    OWNER,
    Policy,
    Role,
    is_for_owners,
    is_ours,
)
from .resolve import BUILT_IN_ROLES

# Only for spotting a slip of the finger. Plugins add platforms, so any other name is accepted.
_PLATFORMS = (
    *("telegram", "discord", "slack", "whatsapp", "signal", "matrix", "mattermost", "email"),
    *("webhook", "api_server", callers.CHAT_PLATFORM),
)
_WEB = ("web", "search")
_MOST_IDS = 5  # warnings of one kind; the last one counts the rest


class Advice(NamedTuple):
    code: str
    detail: str
    fix: str
    changes: tuple[tuple[str, object], ...] = ()  # the same as keys and values, for `policy set`


def advise(policy: Policy, toolsets: Iterable[str] = ()) -> list[Advice]:
    """`toolsets` are those that this Hermes is known to have besides its own."""
    return [
        *_shares(policy),
        *_above_pool(policy),
        *_callers(policy),
        *_platforms(policy),
        *_ids(policy),
        *_owners_only(policy),
        *_toolsets(policy, {name.lower() for name in toolsets}),
        *_unused(policy),
    ]


def about_role(policy: Policy, role: str, toolsets: Iterable[str] = ()) -> list[Advice]:
    """The part of `advise` that is about what one role is given."""
    alone = replace(policy, roles={role: policy.roles[role]})
    return [*_above_pool(alone), *_toolsets(alone, set(toolsets)), *_owners_only(alone)]


def open_roles(policy: Policy) -> list[Role]:
    """The roles that someone can have without being listed by id."""
    rules = (callers.DEFAULT_RULE, callers.UNKNOWN)
    names = {role for rule, role in policy.callers.items() if rule in rules or rule.endswith(":*")}
    return [role for name, role in policy.roles.items() if name in names and role.scopes]


def _shares(policy: Policy) -> Iterator[Advice]:
    rule = policy.callers.get(f"{callers.CHAT_PLATFORM}:*", policy.callers[callers.DEFAULT_RULE])
    for unit in ("per_minute", "per_day"):
        total, others = getattr(policy.limits, unit), getattr(policy.non_owners, unit)
        wanted = shares.demands(policy.roles, policy.callers, unit)
        if len(wanted) > 1 and sum(wanted.values()) > min(total, others):
            cut = {name: n for (name, period), n in policy.cut_pools.items() if period == unit}
            cuts = (f" The pool of {name} is cut to {n:,}." for name, n in cut.items())
            enough = shares.room_for_all(policy.roles, unit)
            yield Advice(
                f"pools_{unit}",
                f"The roles' pools do not fit in {unit} = {total} under [limits].{''.join(cuts)}",
                f"Remove {unit} from [limits], so that it follows them, or set it to {enough}.",
                ((f"limits.{unit}", enough),),
            )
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


def _above_pool(policy: Policy) -> Iterator[Advice]:
    for name, role in policy.roles.items():
        for key in ("per_minute", "per_day", "tokens_per_day"):
            each, pool = getattr(role, key), getattr(role, f"pool_{key}")
            # A pool of 0 closes the role on purpose.
            if name != BLOCKED and each and pool and each > pool:
                yield Advice(
                    f"above_pool.{name}.{key}",
                    f"Each {name} has {key} = {each}, but all of them together have only"
                    f" pool_{key} = {pool}.",
                    f"Raise pool_{key} under [roles.{name}], or lower {key}.",
                    ((f"roles.{name}.pool_{key}", 2 * each),),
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


def _platforms(policy: Policy) -> Iterator[Advice]:
    named = {
        "[callers]": {rule.partition(":")[0] for rule in policy.callers if ":" in rule},
        "[gateway]": {
            *policy.gateway.guarded,
            *(chat.partition(":")[0] for chat in policy.gateway.owner_chats),
        },
    }
    for table, platforms in named.items():
        for platform in sorted(platforms.difference(_PLATFORMS, callers.PLATFORMS)):
            if nearest := get_close_matches(platform, _PLATFORMS, n=1, cutoff=0.8):
                yield Advice(
                    "platform",
                    f'"{platform}" under {table} looks like a misspelling of "{nearest[0]}".',
                    'Use the id that "/delphi whoami" shows in that chat.',
                )


def id_mistake(rule: str) -> str | None:
    """Why this entry can match nobody: "placeholder" or "name"."""
    platform, _, user = rule.partition(":")
    if "YOUR_USER_ID" in user.upper():
        return "placeholder"
    user = rule.removeprefix(callers.DISCORD_ROLE) if user.startswith("role:") else user
    is_no_id = callers.needs_number(platform, user) or (
        platform == "slack" and not re.fullmatch(r"[A-Z0-9]+", user)
    )
    return "name" if user not in ("", "*", "?") and is_no_id else None


def about_id(rule: str, mistake: str) -> Advice:
    what = "still has the placeholder from an example"
    if mistake == "name":
        platform = rule.partition(":")[0]
        form = "capitals and digits" if platform == "slack" else "numbers"
        what = f"has a name, but ids on {platform} are {form}"
    fix = 'Write the id that "/delphi whoami" shows.'
    if rule.startswith(callers.DISCORD_ROLE):
        fix = 'Write the number that "Copy Role ID" gives in the server\'s settings.'
    return Advice(f"{mistake}_for_id", f'"{rule}" {what}, so it matches nobody.', fix)


def _ids(policy: Policy) -> Iterator[Advice]:
    rules = (*policy.callers, *sorted(policy.gateway.owner_chats))
    found = [(rule, mistake) for rule in rules if (mistake := id_mistake(rule))]
    for number, (rule, mistake) in enumerate(found[:_MOST_IDS], 1):
        advice, more = about_id(rule, mistake), len(found) - number
        if more and number == _MOST_IDS:
            advice = advice._replace(detail=f"{advice.detail} Nor do {more:,} more entries.")
        yield advice


def _toolsets(policy: Policy, installed: set[str]) -> Iterator[Advice]:
    """A plugin can add any name, so only one that is close to a known name is doubted."""
    known = {*_WEB, *FOR_OWNERS, *installed, *(f"mcp-{name}" for name in installed)}
    for name, role in policy.roles.items():
        for toolset in sorted(role.toolsets - known - EVERY_TOOLSET):
            if is_ours(toolset) or is_for_owners(toolset) or name == BLOCKED:
                continue
            if toolset in policy.bridges:
                detail, fix = "is a bridge, not a toolset", "List it in bridges"
            elif nearest := _nearest_toolset(toolset, known):
                detail, fix = f'looks like a misspelling of "{nearest}"', "Correct it in toolsets"
            else:
                continue
            detail = f'"{toolset}" {detail}, so the role {name} would get no tools from it.'
            yield Advice("toolset", detail, f"{fix} under [roles.{name}].")


def _nearest_toolset(toolset: str, known: set[str]) -> str | None:
    if toolset in ("web_search", "web_extract", "websearch", "web-search"):
        return "web"
    # Two swapped letters are a large part of a short name.
    swapped = [name for name in sorted(known) if sorted(name) == sorted(toolset)]
    return next(iter(swapped or get_close_matches(toolset, sorted(known), n=1, cutoff=0.8)), None)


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
    for name in sorted(set(policy.roles) - {*policy.held, *BUILT_IN_ROLES}):
        fix = "Give it to a caller under [callers], or remove it."
        yield Advice("unused_role", f"No caller has the role {name}.", fix)
    named = {name for role in policy.roles.values() for name in role.keys}
    for name in sorted(set(policy.keys) - named - {"default"}):
        fix = f'Write key = "{name}" under a role, or remove it.'
        yield Advice("unused_key", f"No role uses [keys.{name}].", fix)
