"""Which plugins a profile enables, and the chat platforms that they add.

Inside Hermes, Hermes is asked. Otherwise their source is read, and never run.
"""

import ast
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..home import files
from ..home.config import HomeConfig, names
from . import host

_MOST_FILES = 200  # of one plugin


# A platform -> the variable that admits everyone, and the one that lists users.
PluginPlatforms = dict[str, tuple[str | None, str | None]]


def enabled(profile: HomeConfig) -> set[str]:
    listed = profile.get("plugins", "enabled")
    on = set(names(listed)) if isinstance(listed, list) else set()
    return on - set(names(profile.get("plugins", "disabled")))


def enabling(profile: HomeConfig) -> dict[tuple[str, ...], object]:
    """The settings that would enable this plugin. Empty if it is enabled."""
    settings: dict[tuple[str, ...], object] = {}
    if host.PLUGIN not in enabled(profile):
        on, off = (names(profile.get("plugins", x)) for x in ("enabled", "disabled"))
        settings["plugins", "enabled"] = list(dict.fromkeys([*on, host.PLUGIN]))
        if host.PLUGIN in off:
            settings["plugins", "disabled"] = [name for name in off if name != host.PLUGIN]
    return settings


def platforms(profile: HomeConfig, inside_hermes: bool = False) -> PluginPlatforms:
    found, wanted = PluginPlatforms(), enabled(profile) - {host.PLUGIN}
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
