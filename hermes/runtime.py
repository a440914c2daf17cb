"""Whether Hermes hands turns to another program, which has its own tools and fires no hook."""

import re
from collections.abc import Mapping
from typing import Any

_PROXY_VARIABLE = "GATEWAY_PROXY_URL"

# By table and key in config.yaml: a pattern for the whole of each value that hands turns over.
_SETTINGS = {
    ("model", "openai_runtime"): "codex_app_server",
    ("model", "api_mode"): "codex_app_server",
    ("model", "provider"): ".*-acp(-agent)?",
    ("model", "base_url"): "acp[:+].*",
    ("gateway", "proxy_url"): ".+",
}


def causes(config: Mapping[str, Any], variables: Mapping[str, str]) -> list[str]:
    """The names of the settings and variables that hand turns over."""
    names = []
    for (name, key), pattern in _SETTINGS.items():
        table = config.get(name)
        value = table.get(key) if isinstance(table, Mapping) else None
        if value and re.fullmatch(pattern, str(value).strip().lower(), re.S):
            names.append(f"{name}.{key}")
    return [*names, _PROXY_VARIABLE] if variables.get(_PROXY_VARIABLE, "").strip() else names
