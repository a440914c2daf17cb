"""For a bot that release 1.1 opened: there Hermes admits everyone, and the owner has few tools."""

from __future__ import annotations

import logging
import math
import os
import shlex
from typing import TYPE_CHECKING, Any

from ...home import files
from ...home.config import HomeConfig, below, hermes_command, names
from ...home.edit import BACKUP
from ...policy.file import Policy
from ...policy.file.callers import CHAT_PLATFORM
from .. import host
from ..audience import Audience, audience, owners, plugin_platforms

if TYPE_CHECKING:
    from ..profiles import Profile as RunningProfile

log = logging.getLogger(__name__)

_STILL_OPEN = (
    "Hermes's own allowlist admits people who are not owners, so only this plugin keeps them from"
    " your agent. If release 1.1 opened this bot, it now answers only those named in [callers]."
    " Run this on the bot's machine, then restart the gateway:"
)


def tell_owner_what_to_run(running: RunningProfile) -> None:
    """For a gateway's start: says so if Hermes admits others than owners on a guarded platform."""
    effective, commands = running.policies.current(), []
    if effective.problem:  # The owner hears of that, and `public` could not run.
        return
    try:
        profile = HomeConfig(running.home, {} if host.shares_profiles() else os.environ)
        added = plugin_platforms(profile, inside_hermes=True)
        for platform in sorted(effective.policy.gateway.guarded - {CHAT_PLATFORM}):
            admitted = audience(profile, added, platform)
            if admitted.beyond_owners(effective.policy):
                words = command(effective.policy, admitted)
                commands.append(f"{hermes_command(running.home)} gensyn {words}")
    except files.Unreadable as error:
        log.error("Whom Hermes admits is unknown: %s. Run: hermes gensyn doctor", error)
        return
    if commands:
        running.alert("allowlist", "\n".join([_STILL_OPEN, *commands]), math.inf)


def command(policy: Policy, admitted: Audience, unknown: str = "YOUR_USER_ID") -> str:
    """The `public` command that closes Hermes there, and keeps answering those whom it admits."""
    platform = admitted.platform
    owner = next(iter(owners(policy, platform)), unknown)
    # Bots are admitted by a private gateway too, which must not be opened for that.
    is_open = any(x.kind == "switch" or "*" in x.ids for x in admitted.routes)
    flags = [] if is_open or platform in policy.gateway.public else ["--members-only"]
    return shlex.join(["public", platform, "--owner", owner, *flags])


def narrowed(profile: HomeConfig, platform: str) -> dict[tuple[str, ...], object]:
    """The settings that release 1.1 narrowed, each with the value that it had before."""
    commands = names(profile.platform(platform).get("user_allowed_commands"))
    if not (_is_narrow(profile.config, platform) and "delphi" in commands):
        return {}
    defaults: dict[tuple[str, ...], Any] = {
        ("platform_toolsets", platform): [f"hermes-{platform.replace('_', '-')}"],
        ("known_plugin_toolsets", platform): [],
        ("memory", "memory_enabled"): True,
        ("memory", "user_profile_enabled"): True,
        ("terminal", "cwd"): ".",
        ("gateway", "strict"): False,
        ("gateway", "trust_recent_files"): True,
    }
    try:
        backup = files.yaml(profile.home / f"config.yaml{BACKUP}").tree
    except files.Unreadable:
        backup = {}
    if _is_narrow(backup, platform):  # Release 1.1 had no file to back up, so this one is ours.
        backup = {}
    old = {keys: below(backup, *keys) for keys in defaults}
    wanted = {keys: defaults[keys] if value is None else value for keys, value in old.items()}
    return {keys: x for keys, x in wanted.items() if profile.get(*keys) not in (x, None)}


def _is_narrow(config: object, platform: str) -> bool:
    listed = names(below(config, "platform_toolsets", platform))
    return host.PLUGIN in listed and listed[-1] == "no_mcp"
