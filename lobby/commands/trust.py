"""`/delphi trust`: an owner vouches for what their conversation with Hermes's agent has read."""

from typing import Protocol, runtime_checkable

from ..message import Message
from ..services import Command, Invocation


@runtime_checkable
class HasAgent(Protocol):
    """A runtime inside Hermes. The lobby itself knows nothing of the agent's conversations."""

    def trust(self, message: Message | None) -> bool:
        """Lifts the mark of the conversation that the command was typed in. False if none is."""


def trust(asked: Invocation) -> str:
    runtime = asked.services.runtime
    if not (isinstance(runtime, HasAgent) and runtime.trust(asked.message)):
        return "There is no conversation with Hermes's agent here, so nothing was changed."
    return (
        "This conversation is trusted until it reads more of a stranger's words. Tools run without"
        " asking, and replies may hold links and files. What it has read can still mislead it."
    )


COMMANDS = {
    "trust": Command(
        trust, "lift the limits on a tainted conversation", for_owners=True, anywhere=True
    ),
}
