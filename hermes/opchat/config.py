"""What Hermes's configuration means for an unguarded chat. The adapter and `doctor` ask here."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...chat.database import FILE_NAME, expanded
from ...gate.settings import Settings
from .. import host
from ..bridged import TOOLSET as BRIDGES
from ..bridged import bridge_of
from .turn import PLATFORM

# Whether Hermes hands turns to another program, which has its own tools and fires no hook.

_PROXY_VARIABLE = "GATEWAY_PROXY_URL"

# By table and key in config.yaml: a pattern for the whole of each value that hands turns over.
_SETTINGS = {
    ("model", "openai_runtime"): "codex_app_server",
    ("model", "api_mode"): "codex_app_server",
    ("model", "provider"): ".*-acp(-agent)?",
    ("model", "base_url"): "acp[:+].*",
    ("gateway", "proxy_url"): ".+",
}


def handover_settings(config: Mapping[str, Any], variables: Mapping[str, str]) -> list[str]:
    """The names of the settings and variables that hand turns over."""
    names = []
    for (name, key), pattern in _SETTINGS.items():
        table = config.get(name)
        value = table.get(key) if isinstance(table, Mapping) else None
        if value and re.fullmatch(pattern, str(value).strip().lower(), re.S):
            names.append(f"{name}.{key}")
    return [*names, _PROXY_VARIABLE] if variables.get(_PROXY_VARIABLE, "").strip() else names


TOOLSETS = (host.PLUGIN, f"{host.PLUGIN}-insights")
CHAT_TOOLSET = f"{host.PLUGIN}-chat"
# Hermes adds these unasked, but hides their tools until they are set up. They count from then on.
_DORMANT = (CHAT_TOOLSET, "kanban")


def database_path(extra: Mapping[str, Any], settings: Settings) -> Path:
    """`platforms.opchat.extra.db`, which is relative to the plugin's data folder."""
    return settings.data_dir() / expanded(Path(str(extra.get("db") or FILE_NAME)))


def uncheckable(
    config: Mapping[str, Any], variables: Mapping[str, str], shares_profiles: bool
) -> str | None:
    """Why a turn's tools cannot be known in this gateway, with the remedy. None if they can."""
    if shares_profiles and _is_routed(config):
        return (
            f"profile_routes hands {PLATFORM} to a profile whose tools the adapter does not check. "
            "Remove that route, and enable the platform in the profile that should answer."
        )
    if causes := handover_settings(config, variables):
        return (
            "Turns are handed to another program, whose tools cannot be checked. "
            f"Change or unset {', '.join(causes)}."
        )
    return None


def _is_routed(config: Mapping[str, Any]) -> bool:
    routes = config.get("profile_routes") or (config.get("gateway") or {}).get("profile_routes")
    return isinstance(routes, list) and any(
        isinstance(route, dict) and route.get("platform") == PLATFORM and route.get("enabled", True)
        for route in routes
    )


def objection() -> str | None:
    """None if a stranger's turn would get the Delphi tools and no others. Else cause and remedy.

    A bridge's tools do not count, since the gate holds them to the thread's role.
    Hermes rereads its configuration for each turn, so this is asked before each turn too.
    """
    if cause := uncheckable(host.config(), os.environ, host.shares_profiles()):
        return cause
    toolsets = host.platform_toolsets(PLATFORM)
    # Both are checked: an MCP server or a context engine names its tools only later, and another
    # plugin may register a tool under our toolset's name.
    others = sorted(toolsets - {*TOOLSETS, *_DORMANT, BRIDGES}) or sorted(
        name for name in host.offered_tools(PLATFORM) - _delphi_tools() if not bridge_of(name)
    )
    if others or toolsets.isdisjoint(TOOLSETS):
        found = f"would also get {', '.join(others)}" if others else "would get no Delphi tool"
        return (
            f"Chat threads {found}. In config.yaml, set platform_toolsets.{PLATFORM} to "
            f"[{', '.join(TOOLSETS)}, no_mcp], and list {CHAT_TOOLSET} and any other plugin's "
            f"toolset under known_plugin_toolsets.{PLATFORM}."
        )
    return None


def _delphi_tools() -> set[str]:
    declared = json.loads((Path(__file__).parents[1] / "tools.json").read_bytes())
    return {tool["name"] for tool in declared if tool["toolset"] in TOOLSETS}
