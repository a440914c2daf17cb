"""A tool, declared once. Its schemas, its reference page and doctor's audit derive from this."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ..policy.denials import Failure
from ..policy.grants import Grant, Scope
from ..policy.leaks import leaks
from .arguments import Arguments
from .results import Result

if TYPE_CHECKING:
    from .call import Call

CORE = "hermes-gensyn-delphi"
INSIGHTS = "hermes-gensyn-delphi-insights"
CHAT = "hermes-gensyn-delphi-chat"

_A = TypeVar("_A", bound=Arguments)


@dataclass(frozen=True)
class Tool(Generic[_A]):
    name: str
    toolset: str
    description: str
    arguments: type[_A]
    results: tuple[type[Result], ...]
    grants: Mapping[str, Grant]  # by the form of the arguments
    run: Callable[["Call", _A], Result]
    copies: bool = False  # whether it may answer from a cache

    def parse(self, sent: object) -> _A:
        return self.arguments.parse(sent)

    def scopes(self, arguments: _A) -> Iterable[Scope]:
        return self.grants[arguments.form].scopes

    def answer(self, call: "Call", arguments: _A) -> dict[str, Any]:
        with call.granted(self.grants[arguments.form], copies=self.copies):
            result = self.run(call, arguments).model_dump()
        if call.secrets and leaks("|".join(_strings(result)), call.secrets):
            message = "The result was withheld, because it held part of the API key."
            raise Failure("internal", message, reason="secret_in_result")
        return result

    @property
    def works_without_key(self) -> bool:
        """Whether it is a Delphi tool of which some form sends no key."""
        return self.toolset != CHAT and not all(x.needs_key for x in self.grants.values())

    def schema(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "toolset": self.toolset,
            "description": self.description,
            "parameters": self.arguments.parameters(),
        }


def _strings(value: Any) -> Iterator[str]:
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            stack += item.values()
        elif isinstance(item, list):
            stack += item
