"""Changes to a profile's files, gathered in memory, with a line about each for the operator."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ...home import edit
from ...home.config import HomeConfig, names, other_homes
from ...home.edit import Values, with_values, with_variables
from ...home.files import dotenv
from ...policy.denials import Failure
from ...policy.file import Policy, PolicyError, parse
from ...policy.file import edit as policy_edit
from ...policy.text import reveal
from ..audience import (
    GATEWAY_USERS,
    KEYED,
    PAIRING,
    Audience,
    PluginPlatforms,
    WayIn,
    audience,
    audiences,
    gateway_switches,
    is_owner,
)


class Changes:
    """Only what we set is ever shown, so no secret of those files can be."""

    def __init__(self, profile: HomeConfig) -> None:
        self.profile = profile  # as it will be
        self.policy_file = profile.policy_path()[0].absolute()
        self.originals: dict[Path, edit.Original] = {}
        self.draft: dict[Path, str] = {}
        self.lines: dict[Path, dict[str, str]] = {}  # by file and setting
        self.policy = self.policy_before = self._parsed({})[1]

    def set_policy(self, values: policy_edit.Changes) -> None:
        if values:
            text, self.policy = self._parsed(values)
            self._change(self.policy_file, text, _shown(values))

    def set_config(self, values: Values) -> None:
        file = self.profile.config_file
        # By their text, since True equals 1.
        if new := {k: v for k, v in values.items() if repr(self.profile.get(*k)) != repr(v)}:
            self._change(file, with_values(file, self._text(file), new), _shown(new))

    def set_variables(self, variables: Mapping[str, str]) -> None:
        file = self.profile.env_file
        text, now = self._text(file), dotenv(file, self.draft)
        written = {x.name: x.value for x in now.assignments}
        new = {name: value for name, value in variables.items() if written.get(name) != value}
        lines = {name: f"{name}={value}" for name, value in new.items()}
        if now.marked:
            lines[""] = "(its byte-order mark goes: it hides the first variable from Hermes)"
        if lines:
            self._change(file, with_variables(text, new), lines)

    def unpair(self, platform: str, keep: Collection[str]) -> None:
        for file, users in self.profile.paired(platform).items():
            if gone := {user: f"{user} is no longer paired" for user in users if user not in keep}:
                self._text(file)
                kept = {user: entry for user, entry in users.items() if user in keep}
                self._change(file, json.dumps(kept, indent=2), gone)

    def _parsed(self, values: policy_edit.Changes) -> tuple[str, Policy]:
        file, text = self.policy_file, self._text(self.policy_file)
        try:
            text = text if text.strip() else policy_edit.TEMPLATE.read_text()
            if values:
                text = policy_edit.edited(text.encode(), values)
            return text, parse(text.encode(), file.parent)
        except PolicyError as error:
            raise Failure("config", reveal(f"{file}: {error}")) from None

    def _text(self, file: Path) -> str:
        if file not in self.originals:
            self.originals[file] = edit.read(file)
        return self.draft.get(file, self.originals[file].text)

    def _change(self, file: Path, text: str, lines: Mapping[str, str]) -> None:
        self.draft[file] = text
        self.lines.setdefault(file, {}).update(lines)
        self.profile = HomeConfig(self.profile.home, self.profile.environ, dict(self.draft))


def _shown(values: Values) -> dict[str, str]:
    named = ((".".join(map(str, keys)), value) for keys, value in values.items())
    return {name: f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in named}


# Closes every route into Hermes's agent on one platform, to all but the users who are kept.

# A variable that is made blank uncovers a key of config.yaml, which may uncover another.
_PASSES = 4


def close(changes: Changes, added: PluginPlatforms, platform: str, keep: Sequence[str]) -> None:
    """Raises `Failure` if some route stays open."""
    variable = audience(changes.profile, added, platform).variable
    changes.set_variables({variable: ",".join(keep)})
    # Some adapters turn people away by a list of their own, which must not shut an owner out.
    for key in ("allow_from", "allowed_users", "group_allow_from"):
        wanted = [] if platform == "irc" else list(keep)  # IRC's would keep the lobby empty too.
        for path, listed in changes.profile.written(platform, key).items():
            if listed is not None and set(names(listed)) != set(wanted):
                changes.set_config({path: wanted})
    for _ in range(_PASSES):
        routes = audience(changes.profile, added, platform).routes
        left = [x for x in routes if x.kind != "users" or not set(x.ids) <= set(keep)]
        if not left:
            _close_idle_switch(changes, added, platform)
            return
        for route in left:
            _close_route(changes, added, platform, route, keep)
    raise Failure(
        "config",
        f"Hermes would still admit others on {platform}, by {', '.join(x.name for x in left)}."
        " It is set outside this profile: in an administrator's managed settings, or in the"
        " default profile, whose gateway serves this one. Change it there. Nothing was changed.",
    )


def _close_route(
    changes: Changes, added: PluginPlatforms, platform: str, route: WayIn, keep: Sequence[str]
) -> None:
    kept = [x for x in route.ids if x in keep]
    if route.name == PAIRING:
        changes.unpair(platform, keep)
    elif route.name == GATEWAY_USERS:
        _hand_out_shared_list(changes, added, platform, [x for x in route.ids if x != "*"])
    elif route.keys:
        closed = {"switch": False, "bots": "none", "groups": [], "users": kept or list(keep)}
        changes.set_config({route.keys: closed[route.kind]})
    else:
        value = {"switch": "false", "bots": "none"}.get(route.kind, ",".join(kept))
        changes.set_variables({route.name: value})


def _close_idle_switch(changes: Changes, added: PluginPlatforms, platform: str) -> None:
    """The switch for all platforms would open this one again if its list were ever lost."""
    in_use = {x for each in _all_audiences(changes.profile, added).values() for x in each.everyone}
    for route in gateway_switches(changes.profile, changes.profile.variables):
        if route.name not in in_use:
            _close_route(changes, added, platform, route, ())


def _hand_out_shared_list(
    changes: Changes, added: PluginPlatforms, platform: str, users: list[str]
) -> None:
    """Those on the list for all platforms keep the other platforms, by each one's own list."""
    for name, other in audiences(changes.profile, added).items():
        if users and name != platform and name not in KEYED:
            own = (other.variable, "allow_from", "allowed_users")
            listed = [user for x in other.routes if x.name in own for user in x.ids]
            policy = changes.policy
            is_guarded = name in policy.gateway.guarded
            theirs = [x for x in users if not is_guarded or is_owner(policy, name, x)]
            changes.set_variables({other.variable: ",".join(dict.fromkeys([*listed, *theirs]))})
    changes.set_variables({GATEWAY_USERS: ""})


def side_effects(
    before: HomeConfig, after: HomeConfig, added: PluginPlatforms, platform: str
) -> Iterator[str]:
    """Says whom other platforms lose. Raises `Failure` if one of them would gain anybody."""
    earlier, later = _all_audiences(before, added), _all_audiences(after, added)
    for name in sorted(earlier.keys() & later.keys() - {platform}):
        old, new = earlier[name], later[name]
        gained = [*new.everyone, *(set(new.crowds) - set(old.crowds)), *(new.users - old.users)]
        if gained and not old.everyone:
            problem = f"Hermes's agent would admit more on {name} ({', '.join(gained)})."
            fix = f"Give that platform a list of its own in {new.variable}. Nothing was changed."
            raise Failure("config", reveal(f"{problem} {fix}"))
        if old.everyone and not new.everyone:
            yield (
                f"This closes {name} too, which admitted everyone by {', '.join(old.everyone)}."
                f" List its users in {new.variable}, or run `public` for it."
            )
        elif lost := [*sorted(old.users - new.users), *(set(old.crowds) - set(new.crowds))]:
            yield f"On {name} too, Hermes's agent no longer admits {', '.join(lost)}."


def _all_audiences(profile: HomeConfig, added: PluginPlatforms) -> dict[str, Audience]:
    """Other profiles that this one's gateway serves take its variables for their blank ones."""
    found = audiences(profile, added)
    for label, home in other_homes(profile.home) if profile.multiplexes() else ():
        theirs = audiences(profile.sibling(home), added)
        found |= {f"{label}/{name}": each for name, each in theirs.items()}
    return found
