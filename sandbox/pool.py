"""Single-use workers, started ahead of need and cleared away afterwards.

A worker is idle, then busy with one call, then ending. A call only moves it from one list to the
next. One thread, the keeper, starts, watches and kills them all, because the kernel ends a worker
when the *thread* that started it ends. The keeper runs for as long as there is a worker.
"""

import atexit
import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from weakref import WeakSet

from ..base import forks
from .confine import Unavailable
from .confine.choose import Confinement, choose
from .confine.process import WATCH_SECONDS, Confined, Process
from .confine.worker import Worker, WorkerFailed, WorkerTimeout

_log = logging.getLogger(__name__)

IDLE_WORKERS = 2
MOST_WORKERS = 24  # idle, busy and ending together
IDLE_SECONDS = 30.0  # how long idle workers are kept after a call
RETRY_SECONDS = 10.0  # how long a failed self-check is remembered


@dataclass
class Stats:
    backend: str | None = None
    idle: int = 0
    busy: int = 0
    ending: int = 0
    started: int = 0
    calls: int = 0
    unexpected_deaths: int = 0
    last_exit: str | None = None  # the reason for the last unexpected death


class Pool:
    """Thread-safe, for one process: a forked child needs its own. Starts nothing until used."""

    def __init__(self, backend: str, environ: Mapping[str, str], script: Path) -> None:
        self._wanted, self._environ, self._script = backend, environ, script
        self._checking = forks.Lock()
        self._confinement: Confinement | None = None
        self._refusal: tuple[Unavailable, float] | None = None
        self._changed = threading.Condition()  # guards all that follows
        self._wake = threading.Event()
        self._keeper: threading.Thread | None = None
        self._spares: list[Confined] = []
        self._busy: set[Confined] = set()
        self._ending: list[Confined] = []
        self._waiting = 0
        self._last_use = -math.inf
        self._start_error: Exception | None = None
        self._closed = False
        self._stats = Stats()
        _pools().add(self)

    def ensure(self) -> Confinement:
        """Choose and self-check a back end, once. Raises `Unavailable` if none confines."""
        with self._checking:
            if self._confinement:
                return self._confinement
            if self._refusal and time.monotonic() < self._refusal[1] + RETRY_SECONDS:
                known = self._refusal[0]  # raising it again would grow its traceback
                raise Unavailable(known.cause, known.remedy, known.evidence)
            try:
                self._confinement = choose(self._wanted, self._environ)
            except Unavailable as refusal:
                self._refusal = (refusal, time.monotonic())
                raise
            return self._confinement

    @contextlib.contextmanager
    def worker(self, deadline: float) -> Iterator[Worker]:
        """A ready worker for one call. It is killed afterwards, whatever happened."""
        confinement, began = self.ensure(), time.monotonic()

        def another(deadline: float) -> Confined | None:
            if worker.process.started > began or worker.process not in self._busy:
                return None  # it never was idle, so the next one would fare no better
            self._retire(worker.process, "died while idle")
            return self._take(deadline)

        worker = Worker(self._take(deadline), another)
        ready, death = False, None
        try:
            worker.await_ready(deadline)
            ready = True
            yield worker
        except (WorkerFailed, WorkerTimeout) as error:
            death = error.reason if isinstance(error, WorkerFailed) else "timeout"
            if not ready and confinement.is_outdated(worker.stderr):
                self._confinement = None
                self.ensure()
            raise
        finally:
            self._retire(worker.process, death)

    def _take(self, deadline: float) -> Confined:
        with self._changed:
            self._last_use, self._start_error = time.monotonic(), None
            self._waiting += 1
            try:
                while self._closed or not self._spares:
                    self._await_spare(deadline)
            finally:
                self._waiting -= 1
            process = self._spares.pop(0)
            self._busy.add(process)
            self._stats.calls += 1
            return process

    def _await_spare(self, deadline: float) -> None:
        if self._closed or self._start_error:
            raise WorkerFailed("closed" if self._closed else "start") from self._start_error
        self._wake.set()
        if not (self._keeper and self._keeper.is_alive()):
            keeper = threading.Thread(target=self._keep, name="delphi-workers", daemon=True)
            try:
                keeper.start()
            except RuntimeError as error:
                raise WorkerFailed("start") from error
            self._keeper = keeper
        if not self._changed.wait(deadline - time.monotonic()):
            raise WorkerTimeout("No worker became free in time.")

    def _retire(self, process: Confined, death: str | None) -> None:
        with self._changed:
            if process in self._busy:
                self._busy.remove(process)
                self._last_use = time.monotonic()
                self._end(process, death)
        self._wake.set()

    def _end(self, process: Confined, death: str | None = None) -> None:
        self._ending.append(process)
        if death:
            self._stats.unexpected_deaths += 1
            self._stats.last_exit = death
            _log.warning("A worker ended unexpectedly: %s", death)

    def _keep(self) -> None:
        while True:
            self._wake.clear()
            self._watch()
            gone = [process for process in self._ending.copy() if process.end(wait=self._closed)]
            with self._changed:
                self._ending = [process for process in self._ending if process not in gone]
                live = len(self._spares) + len(self._busy) + len(self._ending)
                short = min(self._spares_wanted() - len(self._spares), MOST_WORKERS - live)
                if not live and short <= 0:
                    self._keeper = None
                    return
            self._start(short)
            self._wake.wait(WATCH_SECONDS)

    def _spares_wanted(self) -> int:
        if self._closed or self._start_error:
            return 0
        # While calls wait, start only theirs: idle workers would compete with them for the
        # processor.
        return self._waiting or IDLE_WORKERS * (time.monotonic() - self._last_use < IDLE_SECONDS)

    def _watch(self) -> None:
        for process in self._busy.copy():  # an idle worker has read nothing yet
            process.kill() if self._closed else process.watch()
        with self._changed:
            for process in self._spares.copy():
                if not self._spares_wanted():
                    self._end(process)
                elif process.status() is not None:
                    self._end(process, "died while idle")
                    self._last_use = -math.inf  # the next might die too: wait for a call
                else:
                    continue
                self._spares.remove(process)

    def _start(self, count: int) -> None:
        try:
            for _ in range(count):
                confinement = self.ensure()
                process = Process(confinement.backend, self._script, confinement.permission)
                with self._changed:
                    self._spares.append(process)
                    self._stats.started += 1
                    self._changed.notify()
        except (OSError, Unavailable) as error:
            with self._changed:
                self._start_error = error
                self._changed.notify_all()

    def stats(self) -> Stats:
        with self._changed:
            return replace(
                self._stats,
                backend=self._confinement.backend.name if self._confinement else None,
                idle=len(self._spares),
                busy=len(self._busy),
                ending=len(self._ending),
            )

    def close(self) -> None:
        """End every worker, and wait for that. Calls in flight fail, and so do later ones."""
        with self._changed:
            self._closed = True
            keeper, in_flight = self._keeper, bool(self._busy)
            self._changed.notify_all()
        self._wake.set()
        if keeper and keeper is not threading.current_thread():
            # The keeper stays until a call in flight lets go of its worker's pipes.
            keeper.join(0.5 if in_flight else 5)


_pools: forks.PerProcess[WeakSet[Pool]] = forks.PerProcess(WeakSet)


def live_stats() -> list[Stats]:
    """One entry for each open pool in this process."""
    return [pool.stats() for pool in list(_pools()) if not pool._closed]


@atexit.register
def _close_all() -> None:
    for pool in list(_pools()):
        pool.close()
