"""Which platforms a profile turns on, and whom Hermes's own agent admits on each.

Where Hermes's releases read a setting differently, the reading that admits more people counts.
"""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from ..home import files
from ..home.config import HomeConfig, flag, mapping, names
from ..policy.decide import decide
from ..policy.file import OWNER, Policy
from . import host

# Which plugins a profile enables, and the chat platforms that they add.
#
# Inside Hermes, Hermes is asked. Otherwise their source is read, and never run.

_MOST_FILES = 200  # of one plugin


# A platform -> the variable that admits everyone, and the one that lists users.
PluginPlatforms = dict[str, tuple[str | None, str | None]]


def enabled_plugins(profile: HomeConfig) -> set[str]:
    listed = profile.get("plugins", "enabled")
    on = set(names(listed)) if isinstance(listed, list) else set()
    return on - set(names(profile.get("plugins", "disabled")))


def settings_to_enable(profile: HomeConfig) -> dict[tuple[str, ...], object]:
    """The settings that would enable this plugin. Empty if it is enabled."""
    settings: dict[tuple[str, ...], object] = {}
    if host.PLUGIN not in enabled_plugins(profile):
        on, off = (names(profile.get("plugins", x)) for x in ("enabled", "disabled"))
        settings["plugins", "enabled"] = list(dict.fromkeys([*on, host.PLUGIN]))
        if host.PLUGIN in off:
            settings["plugins", "disabled"] = [name for name in off if name != host.PLUGIN]
    return settings


def plugin_platforms(profile: HomeConfig, inside_hermes: bool = False) -> PluginPlatforms:
    found, wanted = PluginPlatforms(), enabled_plugins(profile) - {host.PLUGIN}
    folders = dict(_folders(profile.home / "plugins")) if wanted else {}
    for name in sorted(wanted & folders.keys()):
        for source in islice(folders[name].rglob("*.py"), _MOST_FILES):
            with suppress(files.Unreadable, SyntaxError, ValueError, RecursionError):
                found |= _registered(source)
    if inside_hermes:
        with suppress(ImportError, AttributeError):  # a release that has moved its registry
            found |= host.platform_variables()
    return found


def _folders(root: Path) -> Iterator[tuple[str, Path]]:
    """A plugin goes by its folder's name or its manifest's, and may be one level down."""
    for manifest in (*root.glob("*/plugin.y*ml"), *root.glob("*/*/plugin.y*ml")):
        yield manifest.parent.relative_to(root).as_posix(), manifest.parent
        try:
            yield str(files.yaml(manifest).tree.get("name")), manifest.parent
        except files.Unreadable:
            continue


def _registered(source: Path) -> PluginPlatforms:
    found = PluginPlatforms()
    if "register_platform" not in (code := files.text(source)):
        return found
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(code)
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "register_platform":
            given = {x.arg: _literal(x.value) for x in call.keywords}
            if name := _literal(call.args[0]) if call.args else given.get("name"):
                found[name] = given.get("allow_all_env"), given.get("allowed_users_env")
    return found


def _literal(node: ast.expr) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


ALLOW_ALL = "_ALLOW_ALL_USERS"
GATEWAY_SWITCH, GATEWAY_USERS = "GATEWAY_ALLOW_ALL_USERS", "GATEWAY_ALLOWED_USERS"
PAIRING = "pairing codes"

# Any of these variables turns its platform on, with no line in config.yaml.
SWITCHES = {
    "api_server": ("API_SERVER_ENABLED", "API_SERVER_KEY"),
    "bluebubbles": ("BLUEBUBBLES_SERVER_URL",),
    "buzz": ("BUZZ_RELAY_URL",),
    "dingtalk": ("DINGTALK_CLIENT_ID",),
    "discord": ("DISCORD_BOT_TOKEN",),
    "email": ("EMAIL_IMAP_HOST",),
    "feishu": ("FEISHU_APP_ID",),
    "google_chat": ("GOOGLE_CHAT_PROJECT_ID", "GOOGLE_CHAT_SUBSCRIPTION_NAME"),
    "irc": ("IRC_SERVER",),
    "line": ("LINE_CHANNEL_ACCESS_TOKEN",),
    "matrix": ("MATRIX_ACCESS_TOKEN", "MATRIX_PASSWORD"),
    "mattermost": ("MATTERMOST_TOKEN",),
    "ntfy": ("NTFY_TOPIC",),
    "photon": ("PHOTON_PROJECT_ID",),
    "qqbot": ("QQ_APP_ID",),
    "signal": ("SIGNAL_ACCOUNT",),
    "simplex": ("SIMPLEX_WS_URL",),
    "slack": ("SLACK_BOT_TOKEN",),
    "sms": ("TWILIO_ACCOUNT_SID",),
    "teams": ("TEAMS_CLIENT_ID",),
    "telegram": ("TELEGRAM_BOT_TOKEN",),
    "webhook": ("WEBHOOK_ENABLED",),
    "wecom": ("WECOM_BOT_ID",),
    "wecom_callback": ("WECOM_CALLBACK_CORP_ID",),
    "weixin": ("WEIXIN_TOKEN",),
    "whatsapp": ("WHATSAPP_ENABLED",),
    "whatsapp_cloud": ("WHATSAPP_CLOUD_ACCESS_TOKEN",),
    "yuanbao": ("YUANBAO_APP_ID", "YUANBAO_APP_KEY"),
}

# For these the variable wins even over `enabled: false`.
FORCED = {
    *("api_server", "bluebubbles", "dingtalk", "email", "feishu", "qqbot", "sms", "webhook"),
    *("wecom", "wecom_callback", "weixin", "whatsapp", "whatsapp_cloud", "yuanbao"),
}

# These have no list of users, and no chat commands.
KEYED = {"api_server": "whoever holds its API key", "webhook": "whoever can cause a signed event"}

# A variable's suffix -> the keys of config.yaml that count while it is blank.
_KEYS = {
    "ALLOWED_USERS": ("allow_from", "allowed_users"),
    "GROUP_ALLOWED_USERS": ("group_allow_from",),
    "GROUP_ALLOWED_CHATS": ("group_allowed_chats",),
    "ALLOWED_ROLES": ("allowed_roles",),
    "ALLOWED_CHANNELS": ("allowed_channels",),
    "ALLOW_BOTS": ("allow_bots",),
}
# Lists that admit people by where they are, or by their role there.
_CROWDS = {
    "telegram": "GROUP_ALLOWED_CHATS",
    "discord": "ALLOWED_ROLES",
    "qqbot": "GROUP_ALLOWED_USERS",
}
# The same, but only while no variable lists users.
_CROWDS_UNLESS_LISTED = {
    "discord": "ALLOWED_CHANNELS",
    **dict.fromkeys(("wecom", "weixin", "whatsapp", "yuanbao"), "GROUP_ALLOWED_USERS"),
}
# These copy a key of their own block, though not one under `extra`, to the variable.
_COPIED = {
    **dict.fromkeys(("telegram", "discord", "whatsapp"), "allow_from"),
    **dict.fromkeys(("matrix", "dingtalk"), "allowed_users"),
}
_HAVE_BOTS = ("telegram", "discord", "slack", "feishu")

# The operator chat and the relay have checks of their own. Nobody writes to the others.
_ELSEWHERE = {"opchat", "relay", "homeassistant", "local", "gateway"}
STRANGER = "any stranger"  # a user id that no rule names


class WayIn(NamedTuple):
    """One setting by which Hermes's agent admits someone."""

    kind: Literal["switch", "bots", "groups", "users"]
    name: str  # a variable, a key of config.yaml, or PAIRING
    keys: tuple[str, ...] = ()  # the way to that key in config.yaml; empty for the others
    ids: tuple[str, ...] = ()  # of the groups or the users

    @property
    def admits_everyone(self) -> bool:
        """Bots count, since they are admitted before any list is read and anyone can run one."""
        return self.kind in ("switch", "bots") or "*" in self.ids


@dataclass(frozen=True)
class Audience:
    platform: str
    variable: str  # the one that lists this platform's users
    routes: tuple[WayIn, ...]

    @property
    def everyone(self) -> list[str]:
        """The settings that admit anyone at all."""
        return [route.name for route in self.routes if route.admits_everyone]

    @property
    def crowds(self) -> list[str]:
        """The settings that admit all members of some group."""
        return [x.name for x in self.routes if x.kind == "groups" and not x.admits_everyone]

    @property
    def users(self) -> set[str]:
        """The users who are listed, or were approved with a pairing code."""
        return {x for route in self.routes if route.kind == "users" for x in route.ids} - {"*"}

    def guests(self, policy: Policy) -> list[str]:
        return sorted(x for x in self.users if not is_owner(policy, self.platform, x))

    def beyond_owners(self, policy: Policy) -> list[WayIn]:
        """The routes that admit someone who is not an owner."""
        guests = set(self.guests(policy))
        return [x for x in self.routes if x.kind != "users" or {"*", *guests} & set(x.ids)]


def audiences(profile: HomeConfig, added: PluginPlatforms) -> dict[str, Audience]:
    """Whom Hermes's agent admits on each platform that is turned on."""
    on = {name for reading in profile.readings for name in _platforms(reading, added)}
    return {name: audience(profile, added, name) for name in sorted(on)}


def audience(profile: HomeConfig, added: PluginPlatforms, platform: str) -> Audience:
    """Whom the platform admits, or would if it were turned on."""
    readers = [_Reader(x, platform, *added.get(platform, (None, None))) for x in profile.readings]
    routes = dict.fromkeys(route for reader in readers for route in reader.routes())
    return Audience(platform, readers[0].users, () if platform in KEYED else tuple(routes))


def prefix(platform: str) -> str:
    """How the names of this platform's variables begin."""
    return "QQ" if platform == "qqbot" else platform.upper().replace("-", "_")


def opens(value: object) -> bool:
    """Hermes's test of an allow-all switch. Unlike its others, it does not take "on"."""
    return str(value).strip().lower() in ("true", "1", "yes")


def is_owner(policy: Policy, platform: str, user: str) -> bool:
    return decide(policy, f"{platform}:{user}").role == OWNER


def owners(policy: Policy, platform: str) -> list[str]:
    """The users there whom the policy names as owners."""
    rules = (rule.partition(":") for rule, role in policy.callers.items() if role == OWNER)
    return [user for name, _, user in rules if name == platform and user not in ("", "*", "?")]


def gateway_switches(profile: HomeConfig, variables: Mapping[str, str]) -> Iterator[WayIn]:
    """What opens every platform that has no list of users."""
    if opens(variables.get(GATEWAY_SWITCH)):
        yield WayIn("switch", GATEWAY_SWITCH)
    elif not variables.get(GATEWAY_SWITCH):
        for keys in (("allow_all_users",), ("gateway", "allow_all_users")):
            if opens(profile.get(*keys)):
                yield WayIn("switch", ".".join(keys), keys)


def _platforms(profile: HomeConfig, added: PluginPlatforms) -> set[str]:
    variables = profile.variables
    switched = {p for p, keys in SWITCHES.items() if any(_is_set(variables.get(k)) for k in keys)}
    # What turns another plugin's platform on is unknown, so a variable that admits people counts.
    # A platform whose name is not in its plugin's source is likely to be in the plugin's own name.
    guessed = {x for name in enabled_plugins(profile) for x in (name, *re.split(r"[-_/]", name))}
    known = {*SWITCHES, *added, *profile.platform_names(), *guessed}
    on = set(switched)
    for name in known:
        switch, users = added.get(name, (None, None))
        listed = names(variables.get(users or f"{prefix(name)}_ALLOWED_USERS"))
        is_open = "*" in listed or opens(variables.get(switch or prefix(name) + ALLOW_ALL))
        if is_open or (listed and name in added and name not in SWITCHES):
            on.add(name)
    plain = (name for name in known if re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII))
    written = {name for name in plain if flag(profile.platform(name).get("enabled"), name in on)}
    return (written | (switched & FORCED)) - _ELSEWHERE


def _is_set(value: str | None) -> bool:
    return bool(value and value.strip()) and flag(value, True)


class _Reader:
    """One platform's access settings."""

    def __init__(
        self, profile: HomeConfig, platform: str, switch: str | None, users: str | None
    ) -> None:
        own = {name: value for name, value in profile.variables.items() if value.strip()}
        self._variables = {**profile.inherited(), **own}
        self._profile, self._platform = profile, platform
        self._switch = switch or prefix(platform) + ALLOW_ALL
        self.users = users or f"{prefix(platform)}_ALLOWED_USERS"

    def routes(self) -> Iterator[WayIn]:
        platform = self._platform
        yield from self._switches()
        if platform in _HAVE_BOTS:
            bots = self._lists("bots", "ALLOW_BOTS")
            yield from (x._replace(ids=()) for x in bots if x.ids[0].lower() in ("mentions", "all"))
        if platform in _CROWDS:
            yield from self._lists("groups", _CROWDS[platform])
        if not self._lists_direct_users():
            if platform in _CROWDS_UNLESS_LISTED:
                yield from self._lists("groups", _CROWDS_UNLESS_LISTED[platform])
            yield from self._senders_by_group()
        yield from self._lists("users", "ALLOWED_USERS")
        if platform not in {*_CROWDS, *_CROWDS_UNLESS_LISTED, "signal"} - {"telegram"}:
            for route in self._lists("users", "GROUP_ALLOWED_USERS"):
                # Telegram's was once a list of chats, and Hermes still reads it so.
                chats = tuple(x for x in route.ids if x.startswith("-"))
                yield route._replace(ids=tuple(x for x in route.ids if x not in chats))
                if chats:
                    yield route._replace(kind="groups", ids=chats)
        if shared := names(self._variables.get(GATEWAY_USERS)):
            yield WayIn("users", GATEWAY_USERS, ids=tuple(shared))
        if paired := [x for users in self._profile.paired(platform).values() for x in users]:
            yield WayIn("users", PAIRING, ids=tuple(paired))

    def _switches(self) -> Iterator[WayIn]:
        if opens(self._variables.get(self._switch)):
            yield WayIn("switch", self._switch)
        for keys, value in self._written("allow_all_users").items():
            if self._switch not in self._variables and flag(value):
                yield WayIn("switch", "allow_all_users", keys)
        # Whatever the lists say, it lets anyone press the owner's approval buttons on Discord.
        if self._platform == "discord" or not self._lists_direct_users():
            yield from gateway_switches(self._profile, self._variables)

    def _senders_by_group(self) -> Iterator[WayIn]:
        for keys, groups in self._written("groups").items():
            for group, settings in mapping(groups).items():
                for key in ("allow_from", "allowFrom"):
                    if ids := names(mapping(settings).get(key)):
                        yield WayIn("users", key, (*keys, group, key), tuple(ids))

    def _lists_direct_users(self) -> bool:
        written = [self._variables.get(name) for name in (self.users, GATEWAY_USERS)]
        # An empty list in another place may be the one that counts.
        if (key := _COPIED.get(self._platform)) and all(map(names, self._written(key).values())):
            written.append(self._profile.get(*self._profile.winning_block(self._platform), key))
        return any(map(names, written))

    def _lists(self, kind: Literal["bots", "groups", "users"], suffix: str) -> list[WayIn]:
        """The variable if it is set, or else its keys in config.yaml. Only those with entries."""
        name = self.users if suffix == "ALLOWED_USERS" else f"{prefix(self._platform)}_{suffix}"
        if ids := names(self._variables.get(name)):
            return [WayIn(kind, name, ids=tuple(ids))]
        written = (each for key in _KEYS[suffix] for each in self._written(key).items())
        listed = ((keys, tuple(names(value))) for keys, value in written)
        return [WayIn(kind, keys[-1], keys, ids) for keys, ids in listed if ids]

    def _written(self, key: str) -> dict[tuple[str, ...], object]:
        return self._profile.written(self._platform, key)
