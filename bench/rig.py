"""What every section stands on: the stand-in, a temporary home, and a view of our own workers."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import psutil

from ..demo import samples
from ..sandbox import pool
from ..tools.client import Delphi
from .figures import Unmeasurable
from .upstream import StandInProcess

Call = tuple[str, dict[str, Any]]

QUOTE: Call = ("delphi_quote_buy", {"market_id": samples.FED_CUT, "outcome_idx": 0, "shares": "25"})
MARKET: Call = ("delphi_get_market", {"market_id": samples.FED_CUT})

# Every limit is still counted and checked. It is only out of reach.
LIFTED = """
[limits]
per_minute = 100_000_000
per_day = 100_000_000

[roles.guest]
per_minute = 1_000_000
per_day = 1_000_000
pool_per_minute = 10_000_000
pool_per_day = 10_000_000
"""


class Rig:
    def __init__(self, quick: bool = False, seed: int = 0) -> None:
        self.quick, self.seed = quick, seed

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self.home = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="delphi-bench-"))
            )
            self.upstream = stack.enter_context(contextlib.closing(StandInProcess()))
            self._stack = stack.pop_all()
        policy = self.home / "policy.toml"
        policy.write_text(LIFTED)
        policy.chmod(0o600)
        self.environ = {
            **self.upstream.environ,
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self.home),
            "HERMES_HOME": str(self.home),
            "DELPHI_POLICY": str(policy),
        }
        self._bystanders = set(psutil.Process().children(recursive=True))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def count(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def delphi(self, more_policy: str = "") -> Delphi:
        if not more_policy:
            return Delphi.from_env(self.environ)
        policy = self.home / "more.toml"
        policy.write_text(LIFTED + more_policy)
        policy.chmod(0o600)
        return Delphi.from_env({**self.environ, "DELPHI_POLICY": str(policy)})

    def processes(self) -> list[psutil.Process]:
        """Every process below this one that began after the rig was set up, zombies included."""
        return [p for p in psutil.Process().children(recursive=True) if p not in self._bystanders]

    def workers(self) -> list[psutil.Process]:
        """Those of them that are Node, without the sandbox's supervisors."""
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                if process.exe().rpartition("/")[2].startswith("node"):
                    found.append(process)
        return found

    def rest(self) -> None:
        """Have the idle time pass at once, and wait for the idle workers to leave."""
        usual, pool.IDLE_SECONDS = pool.IDLE_SECONDS, 0.0
        try:
            wait_for(lambda: not self.processes(), 20)
        finally:
            pool.IDLE_SECONDS = usual


def answered(delphi: Delphi, call: Call, caller: str = "local") -> dict[str, Any]:
    """A call that has to succeed: a failure would be quick, and would flatter the figures."""
    result = delphi.call(*call, caller=caller)
    if not result["ok"]:
        raise Unmeasurable(f"{call[0]} failed: {result['message']}")
    return result


def wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
