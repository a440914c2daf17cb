"""What the lobby needs of a model and of other people's tools. `hermes/` supplies both."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

Json = dict[str, Any]


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str  # JSON, as the model wrote it


class Usage(NamedTuple):
    input: int  # tokens read, apart from the cached ones
    cached: int
    output: int  # reasoning included


class Answer(NamedTuple):
    text: str
    calls: Sequence[ToolCall] = ()
    usage: Usage | None = None  # None where the provider gives no figure
    # Further fields of the assistant's message, such as reasoning, that must be sent back as they
    # are for the rest of this turn. They are never shown or stored.
    echo: Mapping[str, Any] = {}
    cut: bool = False  # the reply reached `max_tokens`


class ProviderError(Exception):
    """The model gave no answer. `cause` is our own fixed words, such as "HTTP 429" or "timeout"."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause


class Model(Protocol):
    def ask(self, messages: Sequence[Json], tools: Sequence[Json], max_tokens: int) -> Answer:
        """One request, in a bounded time. Thread-safe. Raises `ProviderError`.

        `messages` are in the form of Chat Completions. A tool is its `name`, `description` and
        `parameters`.
        """


class Toolsets(Protocol):
    """The tools that a role's `toolsets` can give. Thread-safe."""

    def schemas(self, toolsets: frozenset[str]) -> Sequence[Json]:
        """Those of their tools that are safe for a stranger, in the form that `Model.ask` takes."""

    def call(self, name: str, arguments: Json) -> str:
        """Runs a tool that `schemas` gave. The result is untrusted, and of any size. May raise."""
