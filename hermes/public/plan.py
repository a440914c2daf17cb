"""The new text of the policy, config.yaml and .env: first with the walls up, then the door open."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...gate.failure import Failure
from ...gate.settings import POLICY, Settings
from ...policy.file import EVERY, OWNER, Policy, PolicyError, parse
from ...policy.file.edit import TEMPLATE, Add, Changes, edited
from ...policy.text import reveal
from .. import bridged, host
from ..config import gateway, plugins
from ..config.audience import SWITCHES, audiences, prefix
from ..config.exposure import policy_path
from ..config.files import Draft, dotenv
from ..config.first_wall import GUEST_COMMANDS
from ..config.profile import Profile, flag, names
from ..config.tools import reach
from ...gate.access import require_not_lost
from ..user_ids import exact
from . import platforms
from .env_text import with_variables
from .files import Original, read
from .yaml_text import Keys, with_values

Values = dict[Keys, object]


@dataclass(frozen=True)
class Plan:
    platform: str
    owner: str
    policy: Policy
    policy_file: Path
    originals: Mapping[Path, Original]  # in the order in which they are written
    walled: Draft
    opened: Draft
    profile: Profile  # with the door open
    was_open: bool
    notes: list[str]

    def changed(self) -> list[Path]:
        return [x for x, old in self.originals.items() if self.opened.files[x] != old.text]


def plan(settings: Settings, platform: str, owner: str, inside_hermes: bool) -> Plan:
    """Raises `Failure` or `Unreadable`."""
    before = Profile(settings.home().absolute(), settings.environ)
    others = plugins.others(before, inside_hermes)
    platform = platforms.known(before, others, platform)
    owner = exact(platform, owner, forbidden="\"'$\\")  # it may have to go into .env
    user, file = owner.partition(":")[2], policy_path(before)[0].absolute()
    originals = {x: read(x) for x in (file, before.config_file, before.env_file)}
    require_not_lost(settings, file)
    text, policy = _policy(file, originals[file], platform, owner)

    def draft(old: Draft, config: Values, variables: Mapping[str, str]) -> Profile:
        texts, yaml, env = dict(old.files), before.config_file, before.env_file
        written = dotenv(env, old).load({})
        texts[yaml] = with_values(yaml, texts[yaml], config)
        new = {name: value for name, value in variables.items() if written.get(name) != value}
        texts[env] = with_variables(texts[env], new)
        return Profile(before.home, settings.environ, old._replace(files=texts))

    admitted = {x.platform: x for x in audiences(before, policy, others)}
    config, variables, folders = _whole_profile(before, [platform, *admitted])
    config |= _platform(before, policy, platform, user)
    if not flag(before.variables.get(mentions := f"{prefix(platform)}_REQUIRE_MENTION"), True):
        variables[mentions] = "true"
    if not _names_policy(before, file):
        variables[POLICY] = str(file)
    home_channel = platforms.home_channel(before, platform, user, inside_hermes)
    start = Draft({x: old.text for x, old in originals.items()} | {file: text}, folders)
    walled = draft(start, config, variables | (home_channel or {}))
    # Only with the list narrowed can Hermes say which toolsets join it unasked.
    walled = draft(walled.draft, _uninvited(walled, policy, platform, others, inside_hermes), {})
    door = platforms.door(walled, others, platform)
    opened = draft(walled.draft, door.config, door.variables)

    if policy_path(opened)[0].absolute() != file:
        raise Failure("config", f"The policy's path cannot be written in .env. Set {POLICY}.")
    if not any(x.platform == platform and x.everyone for x in audiences(opened, policy, others)):
        cause = "it has `enabled: false`, or a managed setting keeps it shut"
        raise Failure("config", f"{platform} would still admit nobody new: {cause}.")
    was_open = platform in admitted and admitted[platform].has_strangers
    notes = _notes(opened, others, platform, inside_hermes, home_channel is not None)
    return Plan(
        platform,
        owner,
        policy,
        file,
        originals,
        walled.draft,
        opened.draft,
        opened,
        was_open,
        notes,
    )


def _policy(file: Path, old: Original, platform: str, owner: str) -> tuple[str, Policy]:
    data = old.text.encode() if old.text.strip() else TEMPLATE.read_bytes()
    try:
        now = parse(data, file.parent)
        needed = {
            ("callers", owner): now.callers.get(owner) != OWNER and OWNER,
            ("gateway", "guard"): platform not in now.gateway.guard and Add(platform),
            ("audit", "file"): now.audit.file is None and "audit.jsonl",
            ("text", "links"): now.links != "defang" and "defang",
        }
        changes: Changes = {keys: value for keys, value in needed.items() if value}
        text = edited(data, changes) if changes else old.text
        return text, parse(text.encode(), file.parent)
    except PolicyError as error:
        raise Failure("config", reveal(f"{file}: {error}")) from None


def _names_policy(profile: Profile, file: Path) -> bool:
    """By the profile's own .env, and wherever the gateway is started: not by this shell."""
    written = dotenv(profile.env_file).load({"HOME": profile.variables.get("HOME", "")})
    return Settings({POLICY: written.get(POLICY, "")}).policy_path() == (file, True)


def _whole_profile(profile: Profile, chats: list[str]) -> tuple[Values, dict[str, str], list[Path]]:
    """The settings that Hermes has only for all platforms at once, and a folder to make."""
    config: Values = {}
    if host.PLUGIN not in plugins.enabled(profile):
        on, off = (names(profile.get("plugins", x)) for x in ("enabled", "disabled"))
        config["plugins", "enabled"] = list(dict.fromkeys([*on, host.PLUGIN]))
        if host.PLUGIN in off:
            config["plugins", "disabled"] = [name for name in off if name != host.PLUGIN]
    for key in gateway.SESSIONS:
        config[key,] = True
        for chat in (x for x in chats if not profile.platform(x).get(key, True)):
            config[(*profile.block_for(chat, key), key)] = True
    variables = {}
    for key, variable, safe, _ in gateway.UPLOADS:
        if isinstance(safe, bool) or profile.get("gateway", key):
            config["gateway", key] = safe
        if profile.variables.get(variable, "").strip() and variable in _assigned(profile):
            variables[variable] = str(int(safe)) if isinstance(safe, bool) else ""
    config["memory", "memory_enabled"] = config["memory", "user_profile_enabled"] = False
    if gateway.references(profile).problem is None:
        return config, variables, []
    empty = gateway.empty_folder(profile)
    return config | {("terminal", "cwd"): str(empty)}, variables, [empty]


def _assigned(profile: Profile) -> set[str]:
    """Inside Hermes, the environment also holds what was copied there from config.yaml."""
    return {line.name for file in profile.dotenvs for line in file.assignments}


def _platform(profile: Profile, policy: Policy, platform: str, user: str) -> Values:
    roles = [role for role in policy.roles.values() if role.name != OWNER]
    toolsets = reach(profile, policy, platform).keep
    if any(role.has_bridge(name) for role in roles for name in policy.bridges):
        toolsets = list(dict.fromkeys([*toolsets[:-1], bridged.TOOLSET, toolsets[-1]]))
    if set(listed := names(profile.get("platform_toolsets", platform))) == set(toolsets):
        toolsets = listed
    granted = {name for role in roles for name in role.commands}
    more = GRANTABLE if EVERY in granted else granted & GRANTABLE
    commands = [*GUEST_COMMANDS, *sorted(more - set(GUEST_COMMANDS))]
    block, keys = profile.platform(platform), dict[str, object]()
    for where in ("", "group_"):
        if user not in (admins := names(block.get(f"{where}allow_admin_from"))):
            keys[f"{where}allow_admin_from"] = [*admins, user]
        keys[f"{where}user_allowed_commands"] = commands
    keys["require_mention"] = True
    config: Values = {("platform_toolsets", platform): toolsets}
    return config | {(*profile.block_for(platform, key), key): x for key, x in keys.items()}


def _uninvited(
    profile: Profile, policy: Policy, platform: str, others: plugins.Plugins, inside_hermes: bool
) -> Values:
    """A plugin's toolset joins even an explicit list, until it is listed as known."""
    resolved = frozenset[str]()
    if inside_hermes:
        with suppress(ImportError, AttributeError, TypeError):  # a release that has moved it
            resolved = host.platform_toolsets(platform, profile.config)
    unwanted = {bridged.TOOLSET, *reach(profile, policy, platform, resolved, others).uninvited}
    known = names(profile.get("known_plugin_toolsets", platform))
    new = sorted(unwanted - set(known))
    return {("known_plugin_toolsets", platform): [*known, *new]} if new else {}


def _notes(
    profile: Profile, others: plugins.Plugins, platform: str, inside_hermes: bool, has_home: bool
) -> list[str]:
    notes = list(platforms.caveats(profile, platform))
    if not has_home:
        notes.append(f"A user id is no channel on {platform}: send the bot /sethome in private.")
    tokens = SWITCHES.get(platform, ())
    if tokens and not any(map(profile.variables.get, tokens)):
        notes.append(f"{tokens[0]} is not set. To connect {platform}: hermes gateway setup")
    if others.unseen and not inside_hermes:
        notes.append("Some plugins' toolsets were not seen. `hermes gensyn public` asks Hermes.")
    return notes
