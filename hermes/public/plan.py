"""What `public` and `public --undo` change, and what the operator is told of it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...gate.access import EffectivePolicy, require_not_lost
from ...gate.settings import POLICY, Settings
from ...home.config import HomeConfig, active_profile, flag, hermes_command
from ...home.files import Unreadable, dotenv
from ...policy.decide import decide
from ...policy.denials import Failure
from ...policy.file import BLOCKED, GUEST, OWNER, Policy
from ...policy.file.callers import exact
from ...policy.file.model import Gateway
from ...policy.text import reveal
from ..audience import (
    STRANGER,
    Audience,
    PluginPlatforms,
    audience,
    audiences,
    is_owner,
    owners,
    plugin_platforms,
    prefix,
    settings_to_enable,
)
from ..backstop import JOBS_FILE, doubtful_jobs
from ..taint.channels import open_channels
from . import platforms
from .changes import Changes, close, side_effects

_NOT_IN_ENV = "\"'$\\"
_Values = dict[tuple[str, ...], object]


class Plan(NamedTuple):
    platform: str
    changes: Changes
    outcome: str  # what is true once they are made
    notes: list[str]
    is_safer: bool  # it is better made than not, whatever else doctor finds


def opening(settings: Settings, inside_hermes: bool, typed: str, owner: str, to_all: bool) -> Plan:
    """Raises `Failure` or `Unreadable`."""
    changes, added = _start(settings, inside_hermes)
    before = changes.profile
    platform = platforms.known(added, typed)
    is_on = platform in audiences(before, added)  # Some run in spite of `enabled: false`.
    if not is_on and not flag(before.platform(platform).get("enabled"), True):
        raise Failure("config", f"{platform} is turned off, by `enabled: false` in config.yaml.")
    if is_owner(changes.policy, platform, STRANGER):
        fix = f"First run: hermes-gensyn policy assign '{platform}:*' {GUEST}"
        raise Failure("config", f"The policy makes every stranger on {platform} an owner. {fix}")
    try:
        owner = exact(platform, owner, forbidden=_NOT_IN_ENV)
    except ValueError as error:
        raise Failure("config", str(error)) from None
    platforms.require_person(platform, owner.partition(":")[2])
    admitted, was_public = audience(before, added, platform), changes.policy.gateway.public

    # The policy is written first, so that a member is in it before Hermes's list loses them.
    changes.set_policy(_policy(changes.policy, platform, owner, to_all))
    if not to_all:
        changes.set_policy(_members(changes.policy, admitted))
    keep = owners(changes.policy, platform)
    close(changes, added, platform, keep)
    _configure(changes, platform)
    if cause := platforms.no_door(changes.profile, platform):
        raise Failure("config", f"The lobby cannot answer on {platform}: {cause}.")

    whom = "anyone" if to_all else "those named in [callers]"
    outcome = f"On {platform} the lobby answers {whom}, and Hermes's agent only {', '.join(keep)}."
    notes = [
        *_shut_out(changes.policy, admitted, to_all),
        *side_effects(before, changes.profile, added, platform),
        *platforms.caveats(changes.profile, platform),
    ]
    if not inside_hermes and (active := active_profile(before.home)):
        notes.append(f"This is the default profile. Without -p default, `hermes` runs {active}.")
    is_safer = bool(admitted.everyone) or (platform in was_public and not to_all)
    return Plan(platform, changes, outcome, notes, is_safer)


def undoing(settings: Settings, inside_hermes: bool, typed: str) -> Plan:
    """Takes the platform out of the policy's two lists. It restores no backup."""
    changes, added = _start(settings, inside_hermes)
    before, gateway, platform = changes.profile, changes.policy.gateway, typed.strip().lower()
    if platform not in gateway.guarded:
        platforms.known(added, typed)
        return Plan(platform, changes, f"The lobby is closed on {platform}.", [], True)
    _require_no_strangers_jobs(changes, platform)
    admitted = audience(before, added, platform)
    if admitted.everyone:  # as release 1.1 left it: with no lobby, strangers would get the agent
        keep = list(dict.fromkeys([*owners(changes.policy, platform), *sorted(admitted.users)]))
        close(changes, added, platform, keep)
    changes.set_policy(_lists(changes.policy, platform, None))
    notes = list(side_effects(before, changes.profile, added, platform))
    now = audience(changes.profile, added, platform)
    whom = ", ".join([*sorted(now.users), *(f"the groups in {x}" for x in now.crowds)]) or "nobody"
    outcome = f"The lobby is closed on {platform}, and Hermes's agent admits {whom}."
    return Plan(platform, changes, outcome, notes, True)


def _require_no_strangers_jobs(changes: Changes, platform: str) -> None:
    """Only the guard keeps them from running in Hermes's agent."""
    policy, home = changes.policy, changes.profile.home
    only_here = replace(policy, gateway=Gateway(guard=frozenset({platform})))
    try:
        jobs = [
            job.id[:64] for job in doubtful_jobs(EffectivePolicy(only_here, home)) if job.stopped
        ]
    except (OSError, ValueError, RecursionError):
        raise Unreadable(
            home / JOBS_FILE, "cannot be read, and may hold a stranger's job"
        ) from None
    if jobs:
        problem = f"Scheduled jobs of non-owners on {platform} would run again: {', '.join(jobs)}."
        fix = f"First remove each with: {hermes_command(home)} cron remove ID"
        raise Failure("config", reveal(f"{problem} {fix}"))


def _start(settings: Settings, inside_hermes: bool) -> tuple[Changes, PluginPlatforms]:
    profile = HomeConfig(settings.home(), settings.environ)
    is_named = inside_hermes or settings.get("HERMES_HOME")
    if not is_named and (active := active_profile(profile.home)):
        problem = f"Hermes's active profile is {active}, and this would change the default one."
        raise Failure("config", f"{problem} Name the profile: hermes -p NAME gensyn public ...")
    changes = Changes(HomeConfig(profile.home.absolute(), settings.environ))
    require_not_lost(settings, changes.policy_file)
    return changes, plugin_platforms(profile, inside_hermes)


def _policy(policy: Policy, platform: str, owner: str, to_all: bool) -> _Values:
    values = _lists(policy, platform, "public" if to_all else "guard")
    if policy.callers.get(owner) != OWNER:
        values["callers", owner] = OWNER
    if policy.audit.file is None:
        values["audit", "file"] = "audit.jsonl"
    if policy.links != "defang":
        values["text", "links"] = "defang"
    return values


def _lists(policy: Policy, platform: str, wanted: str | None) -> _Values:
    """Leaves the platform in one of `[gateway] guard` and `public`, or in neither."""
    lists = {"guard": policy.gateway.guard, "public": policy.gateway.public}
    return {
        ("gateway", key): sorted(listed ^ {platform})
        for key, listed in lists.items()
        if (platform in listed) != (key == wanted)
    }


def _members(policy: Policy, admitted: Audience) -> _Values:
    """An entry of their own for each user whom Hermes lists, with the role that they have now."""
    values: _Values = {}
    for user in admitted.guests(policy):
        if (caller := _caller(admitted.platform, user)) and caller not in policy.callers:
            role = decide(policy, caller).role
            if role != BLOCKED:
                values["callers", caller] = role
    return values


def _caller(platform: str, user: str) -> str | None:
    """None for a name in the place of an id, which some of Hermes's lists take."""
    try:
        return exact(platform, user)
    except ValueError:
        return None


def _configure(changes: Changes, platform: str) -> None:
    profile, file = changes.profile, changes.policy_file
    wanted = {"unauthorized_dm_behavior": "ignore", "require_mention": True}
    if platform == "discord":  # Hermes would put what strangers say into the owner's prompt.
        wanted["history_backfill"] = False
    config = {path: wanted[key] for key in wanted for path in profile.paths_to_set(platform, key)}
    changes.set_config(settings_to_enable(profile) | config | open_channels(profile, platform))
    for key, value in wanted.items():  # A variable may win over config.yaml.
        variable = f"{prefix(platform)}_{key.upper()}"
        given = profile.variables.get(variable)
        if given and isinstance(value, bool) and flag(given, not value) != value:
            changes.set_variables({variable: str(value).lower()})
    # A named policy that is lost closes the lobby. This shell's variable would not name it.
    written = dotenv(profile.env_file).load({"HOME": profile.variables.get("HOME", "")})
    if Settings({POLICY: written.get(POLICY, "")}).policy_path() != (file, True):
        changes.set_variables({POLICY: str(file)})
    if changes.profile.policy_path()[0].absolute() != file:
        raise Failure("config", reveal(f"{file} cannot be named in .env. Set {POLICY} by hand."))


def _shut_out(policy: Policy, admitted: Audience, to_all: bool) -> Iterator[str]:
    guests, platform = admitted.guests(policy), admitted.platform
    unknown = [] if to_all else [x for x in guests if not _caller(platform, x)]
    blocked = [x for x in guests if decide(policy, f"{platform}:{x}").role == BLOCKED]
    if blocked:
        yield (
            f"The policy blocks {', '.join(blocked)}, so they get no answer."
            " Give each a role with: hermes-gensyn policy assign CALLER ROLE"
        )
    if moved := [x for x in guests if x not in (*unknown, *blocked)]:
        yield f"These users move from Hermes's agent to the lobby: {', '.join(moved)}."
    if admitted.crowds and to_all:
        yield f"The groups in {', '.join(admitted.crowds)} move from Hermes's agent to the lobby."
    elif not to_all and (lost := [*unknown, *admitted.crowds, *admitted.everyone]):
        yield (
            f"No user id is known for {', '.join(lost)}, so those people get no answer."
            " Name each with: hermes-gensyn policy assign CALLER ROLE"
        )
