"""The names under which bridges' tools are offered: `<bridge>_<tool>`, and never one in use."""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass

from ..policy.bridges.model import Bridge
from ..policy.failure import Failure
from ..policy.file import Policy
from ..policy.file.error import unknown

MAX_LENGTH = 64  # a model's provider refuses a whole request for one longer name


@dataclass(frozen=True)
class Listed:
    """A tool that the policy lists."""

    name: str  # as it is offered
    bridge: Bridge
    tool: str  # as the program knows it
    problem: str | None  # why it cannot be offered under that name


def listed(bridges: Iterable[Bridge], taken: Container[str]) -> list[Listed]:
    # MCP allows a dot in a name, and providers do not.
    named = [(f"{b.name}_{tool}".replace(".", "_"), b, tool) for b in bridges for tool in b.tools]
    uses = Counter(name for name, _, _ in named)

    def problem(name: str) -> str | None:
        # Hermes registers the tools of its own MCP servers later, with this prefix.
        if name in taken or name.startswith("mcp_"):
            return f"The name {name} is already taken. Rename the bridge."
        if uses[name] > 1:
            return f"Two listed tools would both be named {name}. Rename a bridge, or drop one."
        if len(name) > MAX_LENGTH:
            return f"The name {name} is longer than {MAX_LENGTH} characters. Shorten the bridge's."
        return None

    return [Listed(name, bridge, tool, problem(name)) for name, bridge, tool in named]


def declared(policy: Policy, name: str) -> Bridge:
    if bridge := policy.bridges.get(name.strip().lower()):
        return bridge
    if policy.bridges:
        raise Failure("config", f"In the policy file: {unknown('bridge', name, policy.bridges)}")
    raise Failure("config", "The policy file declares no bridge. Add a [bridges.NAME] table.")
