"""The hooks that watch one turn of the operator chat."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from .. import host

PLATFORM = "opchat"


class ChatTurn:
    """What the hook saw of one turn. The gateway's reply alone may be an error notice."""

    ended = False
    answered = False


# Hermes copies the context into the thread that runs the model, and so to the hook.
TURN: ContextVar[ChatTurn | None] = ContextVar("opchat_turn", default=None)


def tool_is_called(tool_name: str = "", **_: object) -> dict[str, str] | None:
    # Hermes adds these tools to every platform, and remembers for the whole process whether they
    # are set up. So another profile can switch them on between the adapter's check and the turn.
    if TURN.get() and tool_name.startswith("kanban_"):
        return {"action": "block", "message": "This tool is not available in the operator chat."}
    return None


def turn_ended(
    conversation_history: Sequence[Mapping[str, Any]] = (),
    assistant_response: str = "",
    **_: object,
) -> None:
    if turn := TURN.get():
        # Hermes also ends a turn with words of its own, such as an apology that quotes an
        # exception. Only a message from the model has a finish reason.
        last = conversation_history[-1] if conversation_history else {}
        turn.ended = True
        turn.answered = (
            last.get("role") == "assistant"
            and bool(last.get("finish_reason"))
            and not last.get("tool_calls")
            and last.get("content") not in (None, "", "(empty)")
            # Newer Hermes replies with a warning of its own where the model chose to say nothing.
            and not host.is_silence(assistant_response)
        )
