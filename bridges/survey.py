"""`bridge pin`: start a program once, confined, and ask it for its tools."""

import json
import time
from dataclasses import dataclass, field

from ..gate.lease import Upstream
from ..gate.runtime import Runtime
from ..policy.bridges.model import Bridge
from ..policy.decide import decide, require_bridge
from ..policy.failure import Failure
from ..policy.file import Policy
from ..policy.file.callers import LOCAL
from . import confined
from .client import Json
from .fault import BridgeFault
from .session import Session
from .traffic import Traffic

SECONDS = 60.0  # a first start reads every file from a cold disk


@dataclass(frozen=True)
class Survey:
    """All of it is the program's own, and untrusted."""

    tools: dict[str, Json] = field(default_factory=dict)
    fault: BridgeFault | None = None
    last_words: str = ""


def survey(bridge: Bridge, policy: Policy, runtime: Runtime, upstream: Upstream) -> Survey:
    allow = decide(policy, LOCAL)
    require_bridge(policy, allow, bridge.name)
    profile = confined.profile(bridge, policy, runtime.settings)
    session = Session(profile, Traffic(bridge, policy, runtime, upstream.broker))
    deadline = time.monotonic() + SECONDS
    try:
        with session.traffic.call(policy, allow, deadline):
            try:
                tools = session.tools(deadline)
            except BridgeFault as fault:
                return Survey(fault=fault, last_words=session.traffic.scrub(session.last_words))
            if session.traffic.scrub(said := json.dumps(tools)) != said:
                raise Failure("internal", "The program's descriptions hold one of your secrets.")
            return Survey(tools)
    finally:
        session.end()
