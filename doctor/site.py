"""One Hermes profile under audit, with all that the checks on its gateway need."""

from dataclasses import dataclass

from ..hermes.audience import Audience
from ..home.config import HomeConfig, hermes_command
from ..policy.file import Policy
from .check import Check
from .fixes import PROGRAM, PolicyFix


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
