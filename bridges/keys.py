"""The secrets behind a bridge's rules, read from the operator's settings for each call.

The policy file has already refused some variables by name. Here the value is judged, since the
same secret can be put under any name, in any profile of the Hermes home.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..gate.settings import BadSetting, Settings
from ..home import files
from ..home.config import HomeConfig, other_homes, root_home
from ..policy import secrets
from ..policy.bridges.model import Secret

# The keys under which config.yaml gives a provider or a platform its credential, or names the
# variable that holds one.
_CREDENTIALS = ("token", "api_key")
_VARIABLES = ("key_env", "api_key_env")
_HERMES_OWN = "one of Hermes's own credentials"


class Keys:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._judged: dict[str, str | None] = {}

    def bound(self, secret: Secret, delphi_keys: Iterable[str]) -> str:
        """The value to send to a host that is not Delphi's. Raises `BadSetting`."""
        if not (value := self._settings.key(secret.env)):
            fix = (
                "A rule of this bridge sends it. Put it in Hermes's .env or, for the hermes-gensyn"
                " command, in the environment."
            )
            raise BadSetting(secret.env, "absent", fix)
        kind, fix = self.held_as(value, delphi_keys), "Issue a key for this bridge."
        if not kind and secrets.has_wallet_form(value):
            # Some services issue keys of 64 hex digits, but none puts 0x before them.
            if value.lower().startswith("0x"):
                kind = secrets.WALLET
            elif not secret.not_a_wallet:
                kind = f"what may be {secrets.WALLET}"
                fix = "If the host issued it, add not_a_wallet = true to the rule's secret."
        if kind:
            raise BadSetting(
                secret.env, "invalid", f"It holds {kind}, which this rule may not send. {fix}"
            )
        return value

    def held_as(self, value: str, delphi_keys: Iterable[str]) -> str | None:
        """What the operator uses this value for, if that is something no bridge may have."""
        if any(key in value for key in delphi_keys):
            return "a Delphi key"
        if value not in self._judged:
            uses = (kind for kind, held in self._credentials() if _same(held, value))
            self._judged[value] = next(uses, None)
        return self._judged[value]

    def _credentials(self) -> Iterator[tuple[str, str]]:
        """Each secret of Hermes's or of a wallet's, after its kind."""
        home = self._settings.home()
        try:
            own = HomeConfig(home, self._settings.environ)
            yield from _named(self._settings.environ.items())
            yield from _of_home(own)
            for _, folder in other_homes(home):
                # A profile falls back on the root's keys. Another may well be closed to us.
                with suppress(*() if folder == root_home(home) else (files.Unreadable, OSError)):
                    yield from _of_home(own.sibling(folder))
        except (files.Unreadable, OSError) as error:
            name = Path(getattr(error, "file", "profiles")).name
            fix = f"Its {name} cannot be read, so a bridge's secret cannot be told from Hermes's."
            raise BadSetting("HERMES_HOME", "invalid", fix) from None


def _of_home(home: HomeConfig) -> Iterator[tuple[str, str]]:
    # A line that a later one overrides may still hold a key that works.
    written = ((x.name, x.value) for dotenv in home.dotenvs for x in dotenv.assignments)
    yield from _named((*home.variables.items(), *written))
    for key, text in _texts(home.config):
        if key in _CREDENTIALS:
            yield _HERMES_OWN, text
        elif key in _VARIABLES:
            yield _HERMES_OWN, home.variables.get(text.strip(), "")
    yield from ((_HERMES_OWN, x) for _, x in _texts(files.json_object(home.home / "auth.json")))


def _named(variables: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    return ((kind, value) for name, value in variables if (kind := secrets.foreign_kind(name)))


def _texts(tree: Any) -> Iterator[tuple[object, str]]:
    """Each value at any depth, after the key that it is under. An alias is followed once."""
    stack, seen = [(None, tree)], set()
    while stack:
        key, value = stack.pop()
        if isinstance(value, str | int):
            yield key, str(value)
        elif isinstance(value, dict | list) and (key, id(value)) not in seen:
            seen.add((key, id(value)))
            stack += value.items() if isinstance(value, dict) else [(key, x) for x in value]


def _same(held: str, value: str) -> bool:
    return held.strip().lower().removeprefix("0x") == value.lower().removeprefix("0x")
