"""One bridge process, and the thread that keeps it.

The kernel ends the process when the *thread* that started it ends. So that thread does all the
rest too: it serves the route, watches the limits, and kills and collects the process.
"""

import contextlib
import os
import threading
import time
from concurrent.futures import Future
from typing import Self

from ... import descriptors
from ..backend import Launch, Unavailable
from ..process import WATCH_SECONDS, Confined
from . import limits
from .backend import BridgeBackend, Handover, Join
from .route import BrokerRoute, Exchange
from .view import View, no_scratch


class Running:
    """Its pipes do not block. They stay open, also after its death, until `end` is called."""

    def __init__(self, backend: BridgeBackend, view: View, route: BrokerRoute) -> None:
        self.backend = backend.name
        #: When it will be killed for its age, on the `time.monotonic` clock.
        self.expires = time.monotonic() + limits.LIFE_SECONDS
        self._owner = os.getpid()
        self._doomed = False
        self._gone = threading.Event()
        started: Future[Confined] = Future()
        keeper = threading.Thread(
            target=self._keep, args=(backend, view, route, started), name="delphi-bridge"
        )
        keeper.daemon = True
        try:
            keeper.start()
            self.process = started.result()
        except RuntimeError as error:
            raise OSError("The system could not start a thread.") from error
        except BaseException:
            self._doomed = True
            raise

    @property
    def stdin(self) -> int:
        return self.process.stdin

    @property
    def stdout(self) -> int:
        return self.process.stdout

    @property
    def stderr(self) -> int:
        return self.process.stderr

    @property
    def exceeded(self) -> str | None:
        """The limit for which it was killed: "memory", "cpu", "threads" or "time"."""
        return self.process.exceeded

    def close_stdin(self) -> None:
        self.process.close_stdin()

    def status(self) -> int | None:
        """The exit status, or None while it runs. A signal gives 128 plus its number."""
        return self.wait(0)

    def wait(self, timeout: float | None = None) -> int | None:
        status = self.process.status() if self._gone.wait(timeout) else None
        return 128 - status if status and status < 0 else status

    def kill(self) -> None:
        """Any thread may call this. It does not wait."""
        self._doomed = True
        if os.getpid() == self._owner and not self._gone.is_set():
            self.process.kill_program()

    def end(self) -> None:
        """Kill it, wait until it has gone, and close its pipes."""
        self.kill()
        if os.getpid() == self._owner:  # a forked child has neither the process nor its keeper
            self._gone.wait()
        self.process.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def _keep(
        self, backend: BridgeBackend, view: View, route: BrokerRoute, started: Future[Confined]
    ) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._gone.set)
            exchange = stack.enter_context(contextlib.closing(Exchange(route)))
            try:
                process = _start(backend, view, route, exchange)
            except Exception as error:
                started.set_exception(error)
                return
            stack.callback(_collect, process)
            started.set_result(process)
            self._serve(process, exchange)

    def _serve(self, process: Confined, exchange: Exchange) -> None:
        # Some kernels and some builds of Python lack this. A death is then seen at the next look.
        with contextlib.suppress(OSError, AttributeError):
            exchange.watch(process.ending(), lambda: None)
        next_look = 0.0
        while not self._doomed and not process.exceeded and process.status() is None:
            exchange.run(WATCH_SECONDS)
            if (now := time.monotonic()) >= self.expires:
                process.exceeded = "time"
            elif now >= next_look:
                next_look = now + WATCH_SECONDS / 2
                process.watch()


def _start(backend: BridgeBackend, view: View, route: BrokerRoute, exchange: Exchange) -> Confined:
    joins: list[Join] = []
    with contextlib.closing(Handover()) as handover:

        def prepare() -> Launch:
            launch, join = backend.launch(view, route.certificate, handover)
            joins.append(join)
            return launch

        kernel = limits.KERNEL_WITH_SCRATCH if view.scratch else limits.KERNEL
        process = Confined(prepare, kernel, limits.watched)
        try:
            joins[0](exchange)
        except OSError as error:
            stderr = last_words(process)
            process.end()
            descriptors.reraise(error)
            if "scratch: " in str(error):
                raise no_scratch(str(error)) from error
            raise backend.explain(stderr, None) or Unavailable(
                f"The broker could not be joined to the {backend.name} sandbox.",
                "See the message in `hermes-gensyn doctor`.",
                f"{error} {stderr}".strip(),
            ) from error
    return process


def _collect(process: Confined) -> None:
    while process.status() is None:
        process.kill()
        time.sleep(0.001)


def last_words(process: Confined) -> str:
    """What a process that is failing has printed."""
    patience = time.monotonic() + 0.5
    while process.status() is None and time.monotonic() < patience:
        time.sleep(0.001)
    try:
        return os.read(process.stderr, 4096).decode(errors="replace").strip()
    except BlockingIOError:
        return ""
