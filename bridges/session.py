"""One process of one bridge: how it is confined, and the MCP conversation with it."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ..gate.lease import Upstream
from ..gate.runtime import Runtime
from ..gate.settings import Settings
from ..home.config import root_home
from ..policy.bridges.model import Bridge
from ..policy.decide import decide, require_bridge
from ..policy.denials import Failure
from ..policy.file import Policy
from ..policy.file.callers import LOCAL
from ..sandbox.confine.bridge import BridgeSandbox, Program, Running
from . import hints, pins
from .client import BridgeFault, Client, Declined, Json, Lines
from .traffic import CallTraffic, Traffic

# A bridge's table as the sandbox takes it.


def program_of(bridge: Bridge, policy: Policy, settings: Settings) -> Program:
    return Program(bridge.command, bridge.read, _private(policy, settings), bridge.scratch)


def profile_of(bridge: Bridge, policy: Policy, settings: Settings) -> BridgeSandbox:
    return BridgeSandbox(
        program_of(bridge, policy, settings), policy.sandbox.backend, settings.environ
    )


def _private(policy: Policy, settings: Settings) -> tuple[Path, ...]:
    """What no `read` may expose. Other Hermes profiles hold keys too, so their homes count."""
    home = settings.home().absolute()
    usual = Settings({"HOME": settings.environ.get("HOME", "")}).home()
    ours = (settings.data_dir(), settings.policy_path()[0], policy.audit.file)
    return tuple(
        dict.fromkeys(path.absolute() for path in (home, root_home(home), usual, *ours) if path)
    )


# One caller's process of one bridge, and the MCP conversation with it. For one thread at a time.
#
# The tools are listed again before every call, since a program need not announce a change. That
# also finds a process that died while idle, before the call has been sent and could be run twice.

WAKE_SECONDS = 5.0  # for an idle process to answer, before another takes its place


class Session:
    def __init__(self, profile: BridgeSandbox, traffic: Traffic) -> None:
        self.profile, self.traffic = profile, traffic
        #: The end of the standard error of a process that failed. Untrusted, and for the operator.
        self.last_words = ""
        #: Called while the program is awaited. If it raises, the process is ended.
        self.watch: Callable[[], object] = lambda: None
        self._live: tuple[Running, Client] | None = None
        self._interrupted = False
        self._changed: dict[str, pins.Pin] = {}  # the pins that this program has departed from

    def tools(self, deadline: float) -> dict[str, Json]:
        """What the program offers now. Starts it if need be."""
        if self._live and self._live[0].expires > deadline:
            try:
                with self._talking() as client:
                    return client.list_tools(min(deadline, time.monotonic() + WAKE_SECONDS))
            except BridgeFault:
                pass
        self.end()
        running = self.profile.start(self.traffic.route, self.traffic.env)
        self._live = running, Client(Lines(running.stdin, running.stdout, running.stderr))
        with self._talking() as client:
            client.initialize(deadline)
            return client.list_tools(deadline)

    def keeps_to(self, tool: str, pin: pins.Pin, deadline: float) -> bool:
        """Whether the tool is as it was pinned. Changing it back does not open it again."""
        described = self.tools(deadline).get(tool)
        if described is None or not pin.covers(described):
            self._changed[tool] = pin
        return self._changed.get(tool) != pin

    def call(self, tool: str, arguments: Json, deadline: float) -> Json:
        with self._talking() as client:
            return client.call_tool(tool, arguments, deadline)

    def hint(self, words: str) -> str | None:
        """What to do about a complaint of the program's, if it is a known one."""
        return hints.hint(words, self.traffic.env, scratch=self.traffic.bridge.scratch)

    def interrupt(self) -> None:
        """From any thread: the call in flight fails, even if it was about to start a process."""
        self._interrupted = True
        if live := self._live:
            live[0].kill()

    def end(self) -> None:
        live, self._live = self._live, None
        if live:
            live[0].end()

    @contextmanager
    def _talking(self) -> Iterator[Client]:
        if self._live is None or self._interrupted:
            raise BridgeFault("crashed")
        running, client = self._live
        client.lines.watch = self.watch
        try:
            yield client
        except BridgeFault as fault:
            self.last_words = client.lines.last_words.decode(errors="replace")
            self.end()
            raise fault.because(running.exceeded, self.last_words) from None
        except Declined:
            raise
        except Exception:
            self.end()  # It is still at work on a call that nobody awaits.
            raise


# `bridge pin`: start a program once, confined, and ask it for its tools.

SECONDS = 60.0  # a first start reads every file from a cold disk


@dataclass(frozen=True)
class Survey:
    """All of it is the program's own, and untrusted."""

    traffic: CallTraffic
    tools: dict[str, Json] = field(default_factory=dict)
    fault: BridgeFault | None = None
    last_words: str = ""
    hint: str | None = None  # This alone is in our words.


def survey(bridge: Bridge, policy: Policy, runtime: Runtime, upstream: Upstream) -> Survey:
    allow = decide(policy, LOCAL)
    require_bridge(policy, allow, bridge.name)
    profile = profile_of(bridge, policy, runtime.settings)
    session = Session(profile, Traffic(bridge, policy, runtime, upstream.broker))
    deadline = time.monotonic() + SECONDS
    try:
        with session.traffic.call(policy, allow, deadline) as traffic:
            try:
                tools = session.tools(deadline)
            except BridgeFault as fault:
                words = session.traffic.scrub(session.last_words)
                return Survey(traffic, fault=fault, last_words=words, hint=session.hint(words))
            if session.traffic.scrub(said := json.dumps(tools)) != said:
                raise Failure("internal", "The program's descriptions hold one of your secrets.")
            return Survey(traffic, tools)
    finally:
        session.end()
