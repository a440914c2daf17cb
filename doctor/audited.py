"""Whose settings are audited. Outside Hermes they are this shell's, and Hermes's for the rest."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..gate.settings import NETWORK, Settings
from ..hermes.audience import Audience
from ..hermes.host import PLUGIN
from ..hermes.settings import CONFIG_KEYS
from ..home.config import HomeConfig, hermes_command
from ..home.files import Unreadable
from ..policy.denials import Failure
from ..policy.file import Policy
from ..policy.networks import DEFAULT_NETWORK
from ..policy.text import reveal
from .check import Check, Place
from .fixes import PROGRAM, PolicyFix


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


# One Hermes profile under audit, with all that the checks on its gateway need.


@dataclass(frozen=True)
class Site:
    label: str  # in front of each check's name: "" for the profile asked about, or "NAME/"
    profile: HomeConfig
    policy: Policy
    audiences: dict[str, Audience]
    inside_hermes: bool

    @property
    def edit(self) -> PolicyFix:
        return PolicyFix(self.profile.policy_path()[0])

    @property
    def hermes(self) -> str:
        """How the operator runs Hermes in this profile."""
        return (
            "hermes -p default" if self.label == "default/" else hermes_command(self.profile.home)
        )

    @property
    def program(self) -> str:
        """For a command of ours that acts on the current profile, such as `public`."""
        return f"{self.hermes} gensyn" if self.label else PROGRAM

    def id(self, *names: str) -> str:
        return f"exposure.{self.label}{'.'.join(names)}"

    def weighed(self, check: Check) -> Check:
        """The profile's own policy accepts a warning by its id without the profile's name."""
        own = check.id.replace(self.id(), "exposure.", 1)
        return check.accept() if own.lower() in self.policy.accepted else check
