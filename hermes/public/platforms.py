"""On which platforms the lobby can answer, and what the operator should know of each."""

import difflib
import re
from collections.abc import Iterator

from ...home.config import HomeConfig, flag, names
from ...policy.denials import Failure
from ...policy.file.callers import CHAT_PLATFORM
from ...policy.text import reveal
from ..audience import SWITCHES, PluginPlatforms, prefix
from ..doors import why_unreachable

_CAVEATS = {
    "irc": "On irc, whoever takes your nick is an owner. Register it with the network.",
    "sms": "A sender's number can be forged, and whoever forges yours is an owner.",
    "matrix": "The lobby answers only in the rooms that the bot has joined.",
    "discord": "Turn on the Message Content intent, in Discord's developer portal.",
    "slack": (
        "Slack delivers only the slash commands in the app's manifest, and Hermes's own fill it."
        " `/hermes delphi` and `!delphi` work. For `/delphi`, put it in place of one of those."
    ),
}
# With any other dm_policy than `pairing`, these drop a stranger or let them into Hermes.
_BY_DM_POLICY = ("wecom", "weixin", "qqbot", "yuanbao")


def no_door(profile: HomeConfig, platform: str) -> str | None:
    """Why a stranger's message cannot reach the lobby there. None if it can."""
    block, variable = profile.platform(platform), f"{prefix(platform)}_DM_POLICY"
    if profile.isolates_plugins():
        return "with plugins.isolation: host in config.yaml, a plugin sees no message"
    if platform == "irc" and names(block.get("allowed_users")):
        return "its adapter drops strangers while config.yaml has allowed_users for it"
    policies = filter(None, (block.get("dm_policy"), profile.variables.get(variable)))
    if platform in _BY_DM_POLICY and any(str(x).strip().lower() != "pairing" for x in policies):
        return f"its adapter passes strangers on only if dm_policy and {variable} are `pairing`"
    return why_unreachable(platform)


def known(added: PluginPlatforms, typed: str) -> str:
    """The platform's name as Hermes has it. Raises `Failure`."""
    name = typed.strip().lower()
    choices = sorted(x for x in {*SWITCHES, *added} - {CHAT_PLATFORM} if not why_unreachable(x))
    if name == CHAT_PLATFORM:
        raise Failure("config", "The operator chat is open by nature. See docs/chat.md.")
    if name in choices or why_unreachable(name):
        return name
    near = difflib.get_close_matches(name, choices, 1)
    hint = f"Did you mean {near[0]}?" if near else f"The platforms are {', '.join(choices)}."
    hint += " For a plugin's platform, enable the plugin and run: hermes gensyn public"
    raise Failure("config", reveal(f"There is no platform {name[:64]!r}. {hint}"))


def require_person(platform: str, user: str) -> None:
    """An owner who can never write would take the real one's place in Hermes's allowlist."""
    if platform in ("telegram", "discord") and user.startswith("-"):
        raise Failure("config", f"{user} is the id of a chat. Give your own user id.")
    if platform == "slack" and not re.fullmatch(r"[UW0-9][A-Z0-9]*", user):
        raise Failure("config", "Give your member id on Slack, such as U0123ABCD, and not a name.")


def caveats(profile: HomeConfig, platform: str) -> Iterator[str]:
    """What the operator might not expect, and only they can change."""
    if platform in _CAVEATS:
        yield _CAVEATS[platform]
    if platform in _BY_DM_POLICY:
        yield f"On {platform}, the lobby gets only direct messages."
    variables, tokens = profile.variables, SWITCHES.get(platform, ())
    if tokens and not any(map(variables.get, tokens)):
        yield f"{tokens[0]} is not set. To connect {platform}: hermes gateway setup"
    elif platform == "slack" and not variables.get("SLACK_APP_TOKEN"):
        yield "SLACK_APP_TOKEN is not set. To connect slack: hermes gateway setup"
    if platform == "discord" and (
        flag(variables.get("DISCORD_HIDE_SLASH_COMMANDS"))
        or variables.get("DISCORD_COMMAND_SYNC_POLICY") == "off"
        or not flag(profile.platform(platform).get("slash_commands"), True)
    ):
        yield "Discord's slash commands are hidden or off, so strangers must type /delphi as text."
    for key in ("free_response_chats", "free_response_channels", "free_response_rooms"):
        variable = f"{prefix(platform)}_{key.upper()}"
        if profile.platform(platform).get(key) or variables.get(variable):
            yield f"{key} is set: in those groups a line may be a model turn with no mention."
