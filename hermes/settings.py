"""Settings as Hermes holds them: the calling profile's secrets, then its plugin configuration."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..gate.settings import NETWORK, WALLET, BadSetting, Settings
from ..policy.denials import Failure
from . import host

# The key is not among them: config.yaml is no place for a secret.
CONFIG_KEYS = {NETWORK: "network", WALLET: "wallet_address"}

_NO_PROFILE = (
    "This gateway serves several profiles, and Hermes did not say which one is asking. "
    "Nothing was read, since it could have been another profile's. "
    "Ask in an ordinary message, or run one gateway for each profile."
)
_NOT_ENABLED = f"This profile has not enabled the plugin. Run: hermes plugins enable {host.PLUGIN}"


class HermesSettings(Settings):
    def __init__(self, ctx: Any) -> None:
        super().__init__()
        self._get_config = getattr(ctx, "get_config", _plugin_config)

    def get(self, name: str) -> str | None:
        try:
            value = host.secret(name)
        except host.NoProfile:
            raise Failure("config", _NO_PROFILE) from None
        if value and value.strip():
            return value
        return self._configured(name) if name in CONFIG_KEYS else None

    def home(self) -> Path:
        try:
            return host.home()
        except host.NoProfile:
            raise Failure("config", _NO_PROFILE) from None

    def require_enabled(self) -> None:
        """Hermes offers a plugin's tools to every profile in a process, enabled there or not."""
        if not host.shares_profiles():
            return
        self.home()
        enabled = _below(host.config(), "plugins", "enabled")
        disabled = _below(host.config(), "plugins", "disabled") or ()
        if not isinstance(enabled, list) or host.PLUGIN not in enabled or host.PLUGIN in disabled:
            raise Failure("config", _NOT_ENABLED)

    def _configured(self, name: str) -> str | None:
        place = f"plugins.entries.{host.PLUGIN}.settings.{CONFIG_KEYS[name]} in config.yaml"
        try:
            value = self._get_config(CONFIG_KEYS[name], None)
        except Exception:
            # Taking this for "unset" would quietly move a mainnet operator to the testnet.
            raise BadSetting(name, "invalid", f"Hermes could not read {place}.") from None
        if value is None:
            return None
        if not isinstance(value, str):  # YAML reads a bare 0x... as a number
            raise BadSetting(name, "invalid", f"Write {place} as text, in quotes.")
        return value if value.strip() else None


def _plugin_config(key: str, default: None) -> object:
    """What `ctx.get_config` does, for a Hermes that lacks it."""
    return _below(host.config(), "plugins", "entries", host.PLUGIN, "settings", key)


def _below(tree: Any, *keys: str) -> Any:
    for key in keys:
        if tree is None:
            break
        if not isinstance(tree, Mapping):
            raise TypeError(f"the parent of {key} is not a mapping")
        tree = tree.get(key)
    return tree
