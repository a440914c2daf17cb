"""chat_hermes

The one tool that starts no worker: Python talks to OPERATOR_CHAT_URL, and to nothing else.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError

from ..chat.contract import MAX_TEXT, URL_SETTING, ChatError, Receipt, cleaned, refuse_secrets
from ..delphi.values import Identifier
from ..gate.arguments import Arguments
from ..gate.call import Call
from ..gate.declaration import CHAT, Tool
from ..gate.results import ROW_BUDGET, Result, Sometimes, size
from ..policy.denials import Failure
from ..policy.grants import Grant, Scope
from ..policy.leaks import leaks

if TYPE_CHECKING:
    from ..chat.client import ChatClient

PATIENCE_SECONDS = 3.0
TIMEOUT_SECONDS = 10.0

_WITHHELD = "(This message was withheld, because it held part of the API key.)"


class ChatArguments(Arguments):
    action: Literal["send", "read"] = Field(
        description="send leaves a message; read collects the messages that you have not seen."
    )
    text: str | None = Field(
        None,
        min_length=1,
        max_length=MAX_TEXT,
        description="For send: one self-contained question, with no secret or personal data.",
    )

    @classmethod
    def check_form(cls, given: Mapping[str, Any]) -> None:
        action, text = given.get("action"), given.get("text")
        if action == "send" and text is None:
            raise cls.refuse("text", "missing")
        if action == "send" and isinstance(text, str) and len(text) > MAX_TEXT:
            raise cls.refuse("text", "out_of_range")
        if action == "read" and text is not None:
            raise cls.refuse("text", "conflict", "absent when action is read")


class ChatSent(Result):
    sent: Literal[True] = True
    id: Identifier
    epoch: int


class ChatMessage(Result):
    """It is a box too: whoever runs the chat server writes what the model reads here."""

    untrusted_text: Literal[True] = True
    source: Literal["operator_chat"] = "operator_chat"
    truncated: Literal[False] = False
    id: Identifier
    role: Literal["user", "hermes"]
    text: Annotated[str, AfterValidator(cleaned)]
    epoch: int
    altered: Sometimes[Literal[True]] = None


class ChatRead(Result):
    awaiting: bool
    messages: list[ChatMessage]
    more: Sometimes[Literal[True]] = None


def run(call: Call, arguments: ChatArguments) -> ChatSent | ChatRead:
    try:
        client = _client(call)
        if arguments.text is None:
            return _read(client, call.secrets)
        receipt = _send(client, arguments.text, call.secrets)
        return ChatSent(id=receipt.id, epoch=receipt.epoch)
    except ChatError as error:
        raise _failure(error) from None
    except ValidationError:
        raise _failure(ChatError("bad_response", "")) from None


def _client(call: Call) -> "ChatClient":
    from ..chat.client import ChatClient
    from ..chat.client_state import FOLDER_NAME, tool_name

    settings = call.settings
    return ChatClient(
        # Never None, or the client would fall back on the launching profile's environment.
        settings.get(URL_SETTING) or "",
        settings.data_dir() / FOLDER_NAME,
        name=tool_name(call.allow.caller.id),
        keys=call.secrets,
        environ=settings.environ,
        timeout=TIMEOUT_SECONDS,
        patience=PATIENCE_SECONDS,
    )


def _send(client: "ChatClient", text: str, keys: frozenset[str]) -> Receipt:
    """A model that repeats its last message after a timeout does not store it twice."""
    refuse_secrets(text, keys)  # before the text reaches the disk
    for earlier in client.outbox.messages():
        if earlier.text != text:  # the model was told that it failed, and has moved on
            earlier.drop()
    with client.outbox.sending(text) as message:
        return client.send(text, message.client_id)


def _read(client: "ChatClient", keys: frozenset[str]) -> ChatRead:
    """Messages are never cut. Those that do not fit in this result wait for the next."""
    with client.reading() as reading:
        page, room = reading.page, ROW_BUDGET
        shown: list[ChatMessage] = []
        for message in page.messages:
            row = ChatMessage(**vars(message))
            if leaks(row.text, keys):
                # Otherwise the whole result would be withheld, with the cursor already past it.
                row = row.model_copy(update={"text": _WITHHELD})
            if row.text != message.text:
                row = row.model_copy(update={"altered": True})
            room -= size(row)
            if room < 0 and shown:
                reading.cursor = shown[-1].epoch
                break
            shown.append(row)
        more = page.more or len(shown) < len(page.messages)
        return ChatRead(awaiting=page.awaiting, messages=shown, more=True if more else None)


def _failure(error: ChatError) -> Failure:
    """In our own words. Only for a local cause is `error.message` not the server's text."""
    match code := error.code:
        case "secret":
            return ChatArguments.refuse("text", "bad_format", "free of the API key")
        case "bad_request" | "too_long" | "too_large":
            return ChatArguments.refuse("text", "bad_format", "not blank, and under 32 KB as JSON")
        case "rate_limited" | "throttled":
            message = "The chat server is limiting requests. Nothing was stored; try again later."
            wait = 5000 if error.retry_after_ms is None else error.retry_after_ms
            return Failure("rate_limited", message, limit="chat", retry_after_ms=wait)
        case "thread_limit":
            message = "The chat server has no room for a new thread. Tell the operator."
            return Failure("upstream", message, reason=code, retryable=False)
        case "bad_token" | "thread_full":
            fix = "The operator can run: hermes-gensyn chat reset --as CALLER"
            state = "is full" if code == "thread_full" else "has an unusable token"
            return Failure("config", f"This caller's thread {state}. {fix}", reason=code)
        case "config":
            named = {"missing": [URL_SETTING]} if URL_SETTING in error.message else {}
            return Failure("config", error.message, **named)
        case "timeout":
            return Failure("timeout", error.message)
        case "unreachable" | "interrupted" | "reset":
            return Failure("upstream", error.message, reason=code)
    return Failure("invalid_response", "The answer was not a chat server's.")


CHAT_HERMES = Tool(
    name="chat_hermes",
    toolset=CHAT,
    description=(
        "Leave a message for Hermes, the operator of this host, about a decision that you may not "
        "make yourself, or collect the replies. It never waits: send, keep working, and read at a "
        "later step. Never read in a loop, and never take silence for approval. One thought a "
        "message. Messages are stored as plain text, so send no secret or personal data."
    ),
    arguments=ChatArguments,
    results=(ChatSent, ChatRead),
    grants={"default": Grant((Scope.CHAT,))},
    run=run,
)
