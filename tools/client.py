"""The tools, from Python."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from ..base import forks
from ..delphi.results import findings
from ..gate.pipeline import Operation, Pipeline
from ..gate.results import to_text
from ..gate.runtime import Runtime, Runtimes
from ..gate.settings import Settings
from ..policy.file import Policy
from ..policy.file.callers import Caller
from .catalog import TOOLS

if TYPE_CHECKING:
    from ..bridges.calls import Bridges


class Delphi:
    """Thread-safe. Quotas are counted for each instance, so make one and keep it.

    It starts nothing until a call needs it. Make one with `from_env`; the constructor is internal.
    """

    def __init__(self, settings: Settings, runtimes: Runtimes[Runtime] | None = None) -> None:
        self._runtimes = runtimes or Runtimes(settings, Runtime)
        self._pipeline = Pipeline(self._runtimes, TOOLS, self._find_bridged, findings)
        self._lock = forks.Lock()
        self._bridged: Bridges | None = None

    @classmethod
    def from_env(cls, environ: Mapping[str, str] | None = None) -> Self:
        """Reads its settings from the environment, or from `environ`, on every call."""
        return cls(Settings(environ))

    def call(
        self, tool: str, arguments: object = None, caller: Caller | str = "local"
    ) -> dict[str, Any]:
        """The tool's result. A failure is a result too, with `ok` false: this does not raise.

        With no `caller` the call runs as the owner.
        """
        return self._pipeline.call(tool, {} if arguments is None else arguments, caller)

    def call_json(self, tool: str, arguments: object = None, caller: Caller | str = "local") -> str:
        """The same, as the text that a model is given."""
        return to_text(self.call(tool, arguments, caller))

    def run(self, operation: Operation, arguments: object, caller: Caller) -> dict[str, Any]:
        """Internal: the same as `call`, for work of the lobby's that is no tool of the catalog."""
        return self._pipeline.run(operation, arguments, caller)

    def whoami(self, caller: Caller | str = "local") -> dict[str, Any]:
        """The caller's id, role, scopes and remaining quota."""
        return self._pipeline.whoami(caller)

    def close(self) -> None:
        if self._bridged:
            self._bridged.close()
        self._runtimes.close()

    @property
    def runtime(self) -> Runtime:
        """Internal: that of the profile which the settings point to now."""
        return self._runtimes.current()

    @property
    def bridges(self) -> "Bridges":
        """Internal. Loaded on first use, since most installs declare no bridge."""
        from ..bridges.calls import Bridges

        with self._lock:
            self._bridged = self._bridged or Bridges(self._pipeline, self._runtimes, TOOLS)
            return self._bridged

    def _find_bridged(self, policy: Policy, name: str) -> Operation | None:
        return self.bridges.find(policy, name) if policy.bridges else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
