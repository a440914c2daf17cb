"""Whose settings are audited. Outside Hermes they are this shell's, and Hermes's for the rest."""

from collections.abc import Mapping

from ..gate.settings import NETWORK, Settings
from ..hermes.host import PLUGIN
from ..hermes.settings import CONFIG_KEYS
from ..home.config import HomeConfig
from ..home.files import Unreadable
from ..policy.failure import Failure
from ..policy.networks import DEFAULT_NETWORK
from ..policy.text import reveal
from .check import Place
from .fixes import PolicyFix


class Borrowed(Settings):
    """`hermes` is what the gateway would have. `environ` has it wherever the shell is blank."""

    def __init__(self, shell: Settings, hermes: Mapping[str, str]) -> None:
        self.hermes = hermes
        theirs = hermes.get(NETWORK, "").strip() or DEFAULT_NETWORK
        # A key belongs to its network, so one that Hermes holds for another is not borrowed.
        self.same_network = shell.get(NETWORK) in (None, theirs)
        own = {name: value for name, value in shell.environ.items() if value.strip()}
        lent = hermes if self.same_network else {}
        super().__init__({**lent, **own, "HERMES_HOME": str(shell.home())})


def audit_settings(settings: Settings) -> Settings:
    """Raises `Failure` if Hermes's files cannot be read, since they may name another policy."""
    if type(settings) is not Settings:
        return settings  # Hermes's own, or a program's
    try:
        profile = HomeConfig(settings.home(), settings.environ)
    except Unreadable as error:
        raise Failure("config", f"Hermes's settings are unknown: {reveal(str(error))}.") from None
    variables = dict(profile.variables)
    for name, key in CONFIG_KEYS.items():
        value = profile.get("plugins", "entries", PLUGIN, "settings", key)
        if value is not None and not variables.get(name, "").strip():
            variables[name] = str(value)
    return Borrowed(settings, variables)


def policy_fix(settings: Settings) -> PolicyFix:
    return PolicyFix(settings.policy_path()[0])


def in_env(settings: Settings, name: str) -> Place:
    return Place(settings.home() / ".env", (name,))
