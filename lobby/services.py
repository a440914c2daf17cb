"""All that the lobby's turns and commands can reach, and the check on who may use it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..gate.access import EffectivePolicy
from ..gate.runtime import Runtime
from ..policy.decide import Allow, require_not_paused
from ..policy.denials import Denial
from ..policy.file import BLOCKED, Policy
from ..policy.file.callers import Caller
from ..tools.client import Delphi
from .history import History
from .message import Channel, Message, Post
from .model import Model, Toolsets
from .watches.watcher import Watches


@dataclass(frozen=True)
class Services:
    runtime: Runtime
    delphi: Delphi
    history: History
    model: Model
    toolsets: Toolsets | None
    doors: Callable[[], Sequence[str]]  # a line on each, for `/delphi health`
    post: Post
    watches: Watches

    def admit(self, message: Message) -> tuple[Policy, Allow]:
        """The policy of this moment, and who wrote. Raises `Denial` unless they may be answered."""
        effective = self.runtime.policies.current()
        who = effective.person(message.caller)
        require_admitted(effective, who)
        return effective.policy, who


def require_admitted(effective: EffectivePolicy, who: Allow) -> None:
    if who.role == BLOCKED:
        raise Denial("blocked")
    alert = f"the policy file is broken: {effective.problem}" if effective.problem else ""
    if not effective.admits(who):
        raise Denial("not_admitted", alert=alert)
    if alert:
        raise Denial("policy_file", alert=alert)
    require_not_paused(effective.policy, who)


# What a command is given.


class Invocation(NamedTuple):
    services: Services
    caller: Caller
    words: str  # after the command's name
    direct: bool  # nobody else reads the answer
    # Both are None where Hermes runs the command itself, as at the terminal.
    message: Message | None = None
    channel: Channel | None = None

    def require_still_admitted(self) -> None:
        """A command can take seconds, in which the bot may be paused or the caller banned."""
        effective = self.services.runtime.policies.current()
        if effective.is_outsider(self.caller):
            require_admitted(effective, effective.person(self.caller))


class Command(NamedTuple):
    run: Callable[[Invocation], str]  # It gives the answer. An empty one is not sent.
    does: str
    takes: str = ""  # its words, as the help shows them. In [brackets] they may be left out
    for_owners: bool = False
    in_groups: bool = False  # whether an owner's command also works where others read it
    anywhere: bool = False  # it also works in a group where Hermes, not a door, names the sender
