"""The second profile: someone else's Node or Python program, whose only network is the broker.

`interpreter` says what a command needs to start, and `view` what it may therefore see. `syscalls`
and `limits` say what the kernel allows. `namespaces` (bubblewrap) and `notified` (Landlock) each
build a command line and an end of the `route`, which hands every connection to the broker.
`running` keeps one such process. `profile` starts one only after the `probes` have failed.
"""

from .interpreter import is_bare
from .profile import PROBES, BridgeSandbox, ProbeReport
from .route import BrokerRoute
from .running import Running
from .view import Program

__all__ = ["PROBES", "BridgeSandbox", "BrokerRoute", "ProbeReport", "Program", "Running", "is_bare"]
