"""The tools, from Python."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from ..delphi.findings import findings
from ..gate.encoding import to_text
from ..gate.pipeline import Pipeline, Shared
from ..gate.settings import Settings
from ..gate.trouble import Alert
from ..policy.file import Policy, Role
from ..sandbox import forks
from .catalog import TOOLS

if TYPE_CHECKING:
    from ..bridges.calls import Bridges


class Delphi:
    """Thread-safe. Quotas are counted for each instance, so make one and keep it.

    It starts nothing until a call needs it. Make one with `from_env`; the constructor is internal.
    """

    def __init__(self, settings: Settings, alert: Alert | None = None) -> None:
        self._pipeline = Pipeline(TOOLS, settings, findings)
        self._pipeline.alert = alert
        self._settings, self._lock = settings, forks.Lock()
        self._bridged: Bridges | None = None

    @classmethod
    def from_env(cls, environ: Mapping[str, str] | None = None) -> Self:
        """Reads its settings from the environment, or from `environ`, on every call."""
        return cls(Settings(environ))

    def call(self, tool: str, arguments: object = None, caller: str = "local") -> dict[str, Any]:
        """The tool's result. A failure is a result too, with `ok` false: this does not raise."""
        sent = {} if arguments is None else arguments
        is_other = isinstance(tool, str) and tool not in TOOLS
        bridged = self._bridges().call(tool, sent, caller) if is_other else None
        return bridged or self._pipeline.call(tool, sent, caller)

    def call_json(self, tool: str, arguments: object = None, caller: str = "local") -> str:
        """The same, as the text that a model is given."""
        return to_text(self.call(tool, arguments, caller))

    def whoami(self, caller: str = "local") -> dict[str, Any]:
        """The caller's id, role, scopes and remaining quota."""
        return self._pipeline.whoami(caller)

    def shared(self) -> Shared:
        """Internal: the calling profile's quotas and the like, which the lobby uses too."""
        return self._pipeline.shared()

    def bridged(self, policy: Policy, role: Role) -> list[dict[str, Any]]:
        """Internal: the schemas of the bridges' tools that this role has."""
        return self._bridges().offered_to(policy, role)

    def close(self) -> None:
        if self._bridged:
            self._bridged.close()
        self._pipeline.close()

    def _bridges(self) -> "Bridges":
        """Loaded on first use, since most installs declare no bridge."""
        from ..bridges.calls import Bridges

        with self._lock:
            self._bridged = self._bridged or Bridges(self._pipeline, self._settings, TOOLS)
            return self._bridged

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
