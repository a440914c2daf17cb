"""The checks on each chat platform: whom Hermes's agent admits, and whether the lobby can work."""

import re
from collections.abc import Iterator

from ..hermes import host
from ..hermes.audience import (
    KEYED,
    STRANGER,
    SWITCHES,
    Audience,
    WayIn,
    is_owner,
    owners,
    settings_to_enable,
)
from ..hermes.opchat.config import TOOLSETS
from ..hermes.public.platforms import no_door
from ..hermes.public.upgrade import command
from ..home import files
from ..home.config import HomeConfig, flag, mapping, names
from ..policy.decide import decide
from ..policy.file import BLOCKED, GUEST, OWNER
from ..policy.file.callers import CHAT_PLATFORM, canonical
from . import taint
from .audited import Site
from .check import Check, Place, Status, in_config, of_variable, some
from .fixes import YOU, config_fix, steps

_AGENT = "Hermes's own agent"


def checks(site: Site) -> Iterator[Check]:
    gateway = site.policy.gateway
    for platform, audience in site.audiences.items():
        yield _keyed(site, platform) if platform in KEYED else _audience(site, audience)
    for platform in sorted(gateway.guarded):
        yield _guard(site, platform)
        if platform in gateway.public:
            yield _owner(site, platform)
        if platform in gateway.public or platform == CHAT_PLATFORM:
            yield _spend(site, platform)
    if CHAT_PLATFORM not in gateway.guarded:
        yield from operator_chat(site)
    if gateway.public:
        yield _audit(site)
    yield from taint.of_gateway(site)


def _audience(site: Site, audience: Audience) -> Check:
    platform, policy = audience.platform, site.policy
    name, routes = site.id(platform, "audience"), audience.beyond_owners(policy)
    callers, guarded = Place(site.edit.file, ("callers",)), platform in policy.gateway.guarded
    if (guarded or audience.everyone or audience.crowds) and is_owner(policy, platform, STRANGER):
        detail = f"The policy makes every stranger on {platform} an owner."
        return Check(name, "fail", detail, site.edit.assign(f"{platform}:*", GUEST), callers)
    if routes:
        status: Status = "fail" if guarded or audience.everyone else "warn"
        detail = f"On {platform}, {_AGENT} admits {_whom(site, audience, routes)}."
        if guarded:
            detail += " Only this plugin keeps them out, and only while it loads."
        else:
            detail += " They have your prompt, your memory and that platform's tools."
        return Check(name, status, detail, _close(site, audience), _place(site, routes[0]))
    if platform == "email" and audience.users:
        detail = "On email, an owner is known only by a sender address, which can be forged."
        roles = (site.edit.assign(f"email:{x}", GUEST) for x in sorted(audience.users))
        return Check(name, "warn", detail, steps("To take the role away:", *roles), callers)
    listed = {canonical(f"{platform}:{user}") for user in audience.users}
    left_out = [x for x in owners(policy, platform) if canonical(f"{platform}:{x}") not in listed]
    if guarded and listed and left_out:
        detail = f"On {platform}, {_AGENT} does not admit the owner {some(left_out)}."
        detail += " The lobby leaves an owner to it, so they get no answer."
        fix = steps("", f"{site.program} {command(policy, audience, YOU)}")
        return Check(name, "warn", detail, fix, of_variable(site.profile, audience.variable))
    detail = f"On {platform}, {_AGENT} admits {'only owners' if audience.users else 'nobody yet'}."
    fix = "Run doctor again after you admit someone else."
    return Check(name, "pass", detail, fix, of_variable(site.profile, audience.variable))


def _whom(site: Site, audience: Audience, routes: list[WayIn]) -> str:
    if audience.everyone:
        return f"everyone ({', '.join(audience.everyone)})"
    whom = ["every member of some groups"] if audience.crowds else []
    if guests := audience.guests(site.policy):
        whom.append(f"users who are not owners: {some(guests)}")
    return f"{' and '.join(whom)} ({', '.join(dict.fromkeys(x.name for x in routes))})"


def _close(site: Site, audience: Audience) -> str:
    platform, policy = audience.platform, site.policy
    if cause := no_door(site.profile, platform):
        settings = ", ".join(x.name for x in audience.beyond_owners(policy))
        return f"List only owners, in {settings}. The lobby cannot answer the others: {cause}."
    public = f"{site.program} {command(policy, audience, YOU)}"
    guests = audience.guests(policy)
    if audience.everyone or audience.crowds or owners(policy, platform):
        return steps("To send all but the owners to the lobby:", public)
    roles = (site.edit.assign(f"{platform}:{user}", OWNER) for user in guests[:8])
    return steps(f"If some of these ids are not yours, run instead: {public}", *roles)


def _place(site: Site, route: WayIn) -> Place:
    profile = site.profile
    return in_config(profile, *route.keys) if route.keys else of_variable(profile, route.name)


def _keyed(site: Site, platform: str) -> Check:
    """These have no users to tell apart, so their toolsets are all that limits them."""
    others, only_ours = other_toolsets(site.profile, platform)
    detail = f"On {platform}, {_AGENT} admits {KEYED[platform]}, with"
    detail += f" {some(others)}." if others else " no tools but Delphi's."
    fix = steps("If they need no other tools:", config_fix(site.profile, only_ours))
    place = of_variable(site.profile, SWITCHES[platform][0])
    return Check(site.id(platform, "audience"), "warn" if others else "pass", detail, fix, place)


def _guard(site: Site, platform: str) -> Check:
    profile, name = site.profile, site.id(platform, "guard")
    settings = settings_to_enable(profile)
    cause = "the plugin is not enabled in this profile" if settings else no_door(profile, platform)
    if profile.isolates_plugins():
        settings["plugins", "isolation"] = "in_process"
    if not cause:
        named = platform not in (*site.policy.gateway.public, CHAT_PLATFORM)
        detail = f"On {platform}, the lobby answers {'those in [callers]' if named else 'anyone'}."
        return Check(name, "pass", detail, "Nothing to do.", Place(site.edit.file, ("gateway",)))
    detail = f"The policy guards {platform}, but the lobby cannot answer there: {cause}."
    if settings:
        fix, place = config_fix(profile, settings), in_config(profile, *next(iter(settings)))
        return Check(name, "fail", detail, fix, place)
    undo = f"{site.program} public {platform} --undo"
    return Check(name, "fail", detail, undo, Place(site.edit.file, ("gateway",)))


def _owner(site: Site, platform: str) -> Check:
    name, place = site.id(platform, "owner"), Place(site.edit.file, ("callers",))
    fix = steps("", f"{site.program} public {platform} --owner {YOU}")
    if found := owners(site.policy, platform):
        return Check(name, "pass", f"Owners on {platform}: {some(found)}.", "Nothing to do.", place)
    detail = (
        f"{platform} is public and has no owner: you are a guest there, nobody gets its alerts,"
        " and nobody can block a caller from the chat."
    )
    return Check(name, "warn", detail, fix, place)


def _spend(site: Site, platform: str) -> Check:
    policy, name = site.policy, site.id(platform, "spend")
    role = policy.roles[decide(policy, f"{platform}:{STRANGER}").role]
    pool, each = role.pool_tokens_per_day, role.tokens_per_day
    fix = site.edit.set(f"roles.{role.name}.pool_tokens_per_day", pool or 5_000_000)
    place = Place(site.edit.file, ("roles", role.name, "pool_tokens_per_day"))
    if role.name == BLOCKED:
        detail = f"Strangers on {platform} are blocked, and cost no model tokens."
    elif pool is None:
        detail = f"Strangers on {platform} have the role {role.name}, which has no token limit."
        return Check(name, "warn", detail, fix, place)
    else:
        detail = (
            f"A day of strangers on {platform} can cost {pool:,} model tokens, and one of them"
            f" {min(pool if each is None else each, pool):,}. Everyone with the role {role.name}"
            " shares that pool."
        )
    return Check(name, "pass", detail, fix, place)


def _audit(site: Site) -> Check:
    name, place = site.id("audit"), Place(site.edit.file, ("audit", "file"))
    fix = site.edit.set("audit.file", "audit.jsonl")
    if site.policy.audit.file:
        return Check(name, "pass", "What strangers do is recorded in the audit file.", fix, place)
    detail = "The bot is public and has no audit file, so you cannot see who used it, or how."
    return Check(name, "warn", detail, fix, place)


# What Hermes's agent gives away where it answers non-owners by design.
#
# That is the operator chat while it is not guarded, the API server and webhooks.

_MEMORIES = {"memory_enabled": "MEMORY.md", "user_profile_enabled": "USER.md"}


def operator_chat(site: Site) -> Iterator[Check]:
    """Anyone can open a thread. Its adapter refuses other tools, and takes no command or skill."""
    profile = site.profile
    if not flag((block := profile.platform(CHAT_PLATFORM)).get("enabled"), bool(block)):
        return
    leaks = ["your SOUL.md"] if _has_own_soul(profile) else []
    if str(profile.get("memory", "provider") or "").strip():
        leaks.append("what memory.provider recalls of you")
    detail = f"{CHAT_PLATFORM} is not guarded, so a thread's prompt holds {' and '.join(leaks)}."
    if not leaks:
        detail = f"{CHAT_PLATFORM} is not guarded, and has no SOUL.md of yours to give away."
    fix, place = site.edit.add("gateway.guard", CHAT_PLATFORM), Place(site.edit.file, ("gateway",))
    yield Check(site.id(CHAT_PLATFORM, "guard"), "fail" if leaks else "pass", detail, fix, place)


def _has_own_soul(profile: HomeConfig) -> bool:
    """Hermes writes a SOUL.md into each new home. Only the installed one knows its text."""
    text = files.text(profile.home / "SOUL.md").strip()
    scaffold = re.fullmatch(r"(?s)# Hermes Agent Persona\s*<!--.*?-->", text)
    return bool(text) and not scaffold and not host.is_stock_soul(text)


def memory(profile: HomeConfig) -> Check:
    paths = {key: profile.home / "memories" / name for key, name in _MEMORIES.items()}
    shown = [
        path.name
        for key, path in paths.items()
        if profile.get("memory", key) is not False and path.is_file() and path.stat().st_size
    ]
    fix = config_fix(profile, {("memory", key): False for key in _MEMORIES})
    place = in_config(profile, "memory", "memory_enabled")
    if not shown:
        return Check("chat.memory", "pass", "No saved memory is in a thread's prompt.", fix, place)
    detail = f"Hermes puts {' and '.join(shown)} in each thread's prompt, even with no memory tool."
    return Check("chat.memory", "fail", detail, fix, place)


def other_toolsets(
    profile: HomeConfig, platform: str
) -> tuple[list[str], dict[tuple[str, ...], object]]:
    """What config.yaml gives a platform beside Delphi's tools, and the setting that ends that."""
    written = profile.get("platform_toolsets", platform)
    # Hermes ignores anything but a list, and gives the platform its whole default.
    listed = set(names(written)) if isinstance(written, list) else {"Hermes's default tools"}
    servers = mapping(profile.get("mcp_servers")).items()
    if "no_mcp" not in listed:
        listed |= {str(name) for name, x in servers if flag(mapping(x).get("enabled"), True)}
    listed -= {*TOOLSETS, "no_mcp", *names(profile.get("agent", "disabled_toolsets"))}
    others = sorted(listed - {f"{host.PLUGIN}-bridges"})  # the gate holds those to a role
    return others, {("platform_toolsets", platform): [*TOOLSETS, "no_mcp"]}
