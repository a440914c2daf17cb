"""The operator's settings. They are read on every call, since Hermes profiles share a process."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Final

from ..policy.denials import Failure

NETWORK: Final = "DELPHI_NETWORK"
API_KEY: Final = "DELPHI_API_ACCESS_KEY"
WALLET: Final = "DELPHI_WALLET_ADDRESS"
COMPETITION: Final = "DELPHI_COMPETITION_ID"
POLICY: Final = "DELPHI_POLICY"
PINS_FOLDER: Final = "pins"  # in the data folder

# Shorter than this is a placeholder, and would match ordinary results in the leak scan.
MIN_KEY_LENGTH = 8

_KEY = re.compile(rf"[!-~]{{{MIN_KEY_LENGTH},512}}")
_ADDRESS = re.compile(r"0x[0-9a-f]{40}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class BadSetting(Failure):
    """A setting is absent or invalid. Its value is never repeated."""

    def __init__(self, setting: str, problem: str, fix: str) -> None:
        state = "is not set" if problem == "absent" else "is invalid"
        super().__init__(
            "config", f"{setting} {state}. {fix}", missing=[setting], problem=problem, fix=fix
        )


class Settings:
    """Reads a mapping. Hermes overrides `get` and `home` to follow the caller's profile."""

    def __init__(self, environ: Mapping[str, str] | None = None) -> None:
        self.environ = os.environ if environ is None else environ

    def get(self, name: str) -> str | None:
        """The value as it was written, or None if it is blank."""
        value = self.environ.get(name, "")
        return value if value.strip() else None

    def home(self) -> Path:
        return _home(self.environ.get("HERMES_HOME", "").strip(), self.environ.get("HOME", ""))

    def data_dir(self) -> Path:
        return _below(self.home(), "plugin-data/hermes-gensyn-delphi")

    def policy_path(self) -> tuple[Path, bool]:
        """The policy file, and whether the operator named it."""
        named = (self.get(POLICY) or "").strip()
        return (
            (_expanded(named), True) if named else (_below(self.data_dir(), "policy.toml"), False)
        )

    def network(self) -> str:
        from ..policy.networks import DEFAULT_NETWORK, NETWORKS

        # No guessing: a near miss could mean real money.
        name = self.get(NETWORK) or DEFAULT_NETWORK
        if name not in NETWORKS:
            raise BadSetting(NETWORK, "invalid", f"Set it to exactly one of {', '.join(NETWORKS)}.")
        return name

    def wallet(self) -> str | None:
        wallet = (self.get(WALLET) or "").strip().lower()
        if wallet and not _ADDRESS.fullmatch(wallet):
            raise BadSetting(WALLET, "invalid", "Set it to a public address: 0x and 40 hex digits.")
        return wallet or None

    def competition(self) -> str | None:
        """None leaves the choice to the API. The other networks have no competitions."""
        from ..policy.networks import NETWORKS

        if not NETWORKS[self.network()].api_mode:
            return None
        named = (self.get(COMPETITION) or "").strip().lower()
        if named and not _UUID.fullmatch(named):
            fix = "Set it to a competition's UUID, or unset it for the active competition."
            raise BadSetting(COMPETITION, "invalid", fix)
        return named or None

    def key(self, variable: str = API_KEY) -> str | None:
        key = (self.get(variable) or "").strip()
        if key and not _KEY.fullmatch(key):
            fix = "It is too short for a key, or holds spaces or non-ASCII. Paste the whole key."
            raise BadSetting(variable, "invalid", fix)
        return key or None


# Building a Path costs more than the rest of a refused call.
@lru_cache(maxsize=64)
def _below(folder: Path, name: str) -> Path:
    return folder / name


@lru_cache(maxsize=64)
def _expanded(path: str) -> Path:
    # Unlike Path.expanduser, this leaves an unknown ~user as it is, to be reported as missing.
    return Path(os.path.expanduser(path))  # noqa: PTH111


@lru_cache(maxsize=64)
def _home(hermes_home: str, user_home: str) -> Path:
    if hermes_home:
        return _expanded(hermes_home)
    return (Path(user_home) if user_home else Path.home()) / ".hermes"
