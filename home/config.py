"""One Hermes profile's settings, put together from its files the way the gateway does it."""

import json
import re
import shlex
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..base import forks
from ..gate.settings import Settings
from ..policy.text import reveal
from . import files
from .files import ON_DISK, Draft, Unreadable

_PAIRING = ("pairing", "platforms/pairing")
_MANAGED = "/etc/hermes"  # an administrator's settings, which win over the user's
_TILDE = (
    "starts with ~, which Hermes may take for a folder of that name. Write the whole path, in .env"
    " or wherever it is set"
)


class HomeConfig:
    def __init__(
        self, home: Path, environ: Mapping[str, str], draft: Draft = ON_DISK, *, once: bool = False
    ) -> None:
        """Raises `Unreadable`."""
        self.home, self.environ, self.draft, self._once = home, environ, draft, once
        self.config_file, self.env_file = home / "config.yaml", home / ".env"
        own = files.dotenv(self.env_file, draft)
        self.variables = own.load(environ, once=once)
        if any(x.startswith("~") for x in (str(home), own.load({}).get("HERMES_HOME", ""))):
            raise Unreadable(Path("HERMES_HOME"), _TILDE)
        fallbacks = [files.dotenv(home / name, draft) for name in (".op.env", "hermes-agent/.env")]
        for file in fallbacks:
            self.variables = file.load(self.variables, override=False, once=once)
        managed = Path(self.variables.get("HERMES_MANAGED_DIR", "").strip() or _MANAGED)
        self.dotenvs = [*fallbacks, own, files.dotenv(managed / ".env")]  # the last wins
        self.variables = self.dotenvs[-1].load(self.variables, once=once)

        self.yamls = {x: files.yaml(x, draft) for x in (self.config_file, managed / "config.yaml")}
        try:
            self._written = _overlaid(*(file.tree for file in self.yamls.values()))
            self.config: dict[Any, Any] = _expanded(self._written, self.variables, {})
        except RecursionError:
            raise Unreadable(self.config_file, "is nested too deeply") from None
        # The gateway makes a variable of each plain value at the top of config.yaml.
        for key, value in self.config.items():
            if isinstance(key, str) and isinstance(value, str | int | float):
                self.variables.setdefault(key, str(value))
        self._legacy = files.json_object(home / "gateway.json", draft)

    def get(self, *path: str) -> Any:
        return below(self.config, *path)

    def policy_path(self) -> tuple[Path, bool]:
        """The policy file of this profile's gateway, and whether it was named."""
        return Settings({**self.variables, "HERMES_HOME": str(self.home)}).policy_path()

    def sibling(self, home: Path) -> "HomeConfig":
        """Another profile. Inside Hermes the environment holds our .env, which is not theirs."""
        ours = {x.name for dotenv in self.dotenvs for x in dotenv.assignments}
        environ = {k: v for k, v in self.environ.items() if k not in ours and "_ALLOW" in k}
        shared = {"HOME", "HERMES_MANAGED_DIR"} & self.variables.keys()
        environ |= {name: self.variables[name] for name in shared}
        return HomeConfig(home, environ, self.draft, once=self._once)

    @forks.cached
    def readings(self) -> list["HomeConfig"]:
        """This profile, and the same as newer Hermes reads it, if a ${NAME} could differ there."""
        assignments = [x for dotenv in self.dotenvs for x in dotenv.assignments]
        if not any("${" in x.value for x in assignments) and not self.inherited():
            return [self]
        # Inside Hermes the environment already holds what the later lines set.
        ours = {x.name for x in assignments}
        environ = {name: value for name, value in self.environ.items() if name not in ours}
        return [self, HomeConfig(self.home, environ, self.draft, once=True)]

    def inherited(self) -> Mapping[str, str]:
        """The variables of a gateway that serves this profile too. They count for blank ones."""
        if self.home.parent.name != "profiles":
            return {}
        root = self.sibling(self.home.parent.parent)
        return root.variables if root.multiplexes() else {}

    def config_for(self, *path: str) -> Path:
        """The config.yaml that decides a setting: the administrator's if it has it."""
        holding = (x for x, file in self.yamls.items() if below(file.tree, *path) is not None)
        return [self.config_file, *holding][-1]

    def env_for(self, variable: str) -> Path:
        """The .env in which a line for this variable would win."""
        managed = self.dotenvs[-1]
        pinned = any(x.name == variable for x in managed.assignments)
        return managed.file if pinned else self.env_file

    def gateway_setting(self, key: str) -> Any:
        """These may stand at the top level, under `gateway`, or in the old gateway.json."""
        places = (self._written, self._written.get("gateway"), self._legacy)  # no ${NAME} here
        return next((x[key] for x in places if isinstance(x, dict) and key in x), None)

    def multiplexes(self) -> bool:
        """Whether it is told to serve other profiles too. The variable wins, if it is yes or no."""
        written = flag(self.gateway_setting("multiplex_profiles"))
        return flag(self.variables.get("GATEWAY_MULTIPLEX_PROFILES"), written)

    def isolates_plugins(self) -> bool:
        """Newer Hermes can run plugins in another process, where they see no message."""
        return str(self.get("plugins", "isolation")).strip().lower() == "host"

    def platform_names(self) -> set[str]:
        return {str(name) for blocks in self._platform_maps() for name in blocks}

    def platform(self, name: str) -> dict[str, Any]:
        """A platform's settings, from every place where they can stand. Later places win."""
        merged: dict[str, Any] = {}
        for block in (self._legacy_extra(name), *(self.get(*path) for path in self._places(name))):
            merged |= {k: v for k, v in mapping(block).items() if k not in ("enabled", "extra")}
        for index, blocks in enumerate(self._platform_maps()):
            block = mapping(blocks.get(name))
            if "enabled" in block and (index or block["enabled"]):  # a token beats gateway.json
                merged["enabled"] = block["enabled"]
        if flag(self.get("gateway", name, "enabled")):  # Hermes 0.19 would ignore a "false" here.
            merged["enabled"] = True
        return merged | {k: v for k, v in mapping(self.get(name)).items() if k == "enabled"}

    def written(self, platform: str, key: str) -> dict[tuple[str, ...], Any]:
        """Each value of a platform's key, by its path. Releases differ on which of them counts."""
        blocks = {path: mapping(self.get(*path)) for path in self._places(platform)}
        usual = "platforms", platform, "extra"
        blocks[usual] = self._legacy_extra(platform) | blocks[usual]  # It overrides gateway.json.
        return {(*path, key): block[key] for path, block in blocks.items() if key in block}

    def paths_to_set(self, platform: str, key: str) -> list[tuple[str, ...]]:
        """Where to write a key, so that every release reads it and nothing overrides it."""
        paths = list(self.written(platform, key))
        if (*self.winning_block(platform), key) not in paths:
            paths.append(("platforms", platform, "extra", key))
        return paths

    def winning_block(self, name: str) -> tuple[str, ...]:
        """The one block whose own keys Hermes copies over a platform's `extra`."""
        paths = ((name,), ("gateway", "platforms", name))
        return next((p for p in paths if isinstance(self.get(*p), dict)), ("platforms", name))

    def paired(self, platform: str) -> dict[Path, dict[str, Any]]:
        """The users whom the operator approved with a pairing code, by the file that has them."""
        records = (self.home / x / f"{platform}-approved.json" for x in _PAIRING)
        return {file: files.json_object(file, self.draft) for file in records}

    def _places(self, name: str) -> list[tuple[str, ...]]:
        """The blocks of config.yaml that some release reads a platform's keys from."""
        blocks = ("gateway", name), (name,), ("gateway", "platforms", name), ("platforms", name)
        winning = self.winning_block(name)
        others = [x for x in blocks if x != winning]
        return [*others, *((*x, "extra") for x in blocks), winning]

    def _legacy_extra(self, name: str) -> dict[Any, Any]:
        return mapping(below(self._legacy, "platforms", name, "extra"))

    def _platform_maps(self) -> list[dict[Any, Any]]:
        found = self._legacy.get("platforms"), self.get("gateway", "platforms")
        return [mapping(blocks) for blocks in (*found, self.get("platforms"))]


def hermes_command(home: Path) -> str:
    """How the operator runs Hermes in this profile."""
    return f"hermes -p {shlex.quote(home.name)}" if home.parent.name == "profiles" else "hermes"


def root_home(home: Path) -> Path:
    """The home of the default profile, which holds the folders of the others."""
    return home.parent.parent if home.parent.name == "profiles" else home


def active_profile(home: Path) -> str | None:
    """The profile that `hermes profile use` has put in the place of this default one."""
    name = files.text(home / "active_profile").strip() if home == root_home(home) else ""
    return reveal(name[:64]) if name not in ("", "default") else None


def other_homes(home: Path) -> Iterator[tuple[str, Path]]:
    """The name and folder of each other profile."""
    root = root_home(home)
    if root != home:
        yield "default", root
    if stat.S_ISDIR(files.mode_of(root / "profiles")):
        for folder in sorted((root / "profiles").iterdir()):
            is_profile = not folder.name.startswith(".") and stat.S_ISDIR(files.mode_of(folder))
            if is_profile and folder != home:
                yield reveal(folder.name), folder


def _overlaid(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _overlaid(base.get(key), value) for key, value in over.items()}


def _expanded(tree: Any, variables: Mapping[str, str], done: dict[int, Any]) -> Any:
    """Fills in each ${NAME}. `done` keeps YAML's aliases from multiplying the work."""
    if id(tree) not in done:
        if isinstance(tree, str):
            done[id(tree)] = re.sub(r"\$\{(\w+)\}", lambda x: variables.get(x[1], x[0]), tree)
        elif isinstance(tree, dict):
            done[id(tree)] = {k: _expanded(v, variables, done) for k, v in tree.items()}
        elif isinstance(tree, list):
            done[id(tree)] = [_expanded(item, variables, done) for item in tree]
    return done.get(id(tree), tree)


def below(tree: Any, *path: str) -> Any:
    for key in path:
        tree = mapping(tree).get(key)
    return tree


def mapping(value: object) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def names(value: object) -> list[str]:
    """A list, text with commas, or a list written as JSON, as Hermes takes lists of ids."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    items = value if isinstance(value, list) else [value]
    # Hermes joins a list with commas and splits it again, so an entry can hold several.
    texts = (x for item in items if isinstance(item, str | int) for x in str(item).split(","))
    return [text.strip() for text in texts if text.strip()]


def flag(value: object, default: bool = False) -> bool:
    if isinstance(value, str):
        word = value.strip().lower()
        return word in ("true", "1", "yes", "on") or (
            default and word not in ("false", "0", "no", "off")
        )
    return default if value is None else bool(value)
