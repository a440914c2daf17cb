"""Each bridge as it is on this machine: its real profile, probed live, and its pins. Also the
programs that Hermes starts with no profile at all.

A bridge's own program is never started here: the probes run in its place.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from ..bridges import pins
from ..gate.settings import Settings
from ..hermes import bridged, mcp_servers
from ..home.config import HomeConfig
from ..home.files import Unreadable
from ..policy.bridges.model import Bridge
from ..policy.denials import Failure
from ..policy.file import Policy
from ..policy.text import reveal
from ..sandbox.confine import Unavailable
from ..tools.catalog import TOOLS
from .check import Check

_NOTHING = "Nothing to do."


def checks(settings: Settings, policy: Policy) -> Iterator[Check]:
    with suppress(Unreadable):  # the exposure checks fail on it
        profile = HomeConfig(settings.home(), settings.environ)
        yield from _unconfined(profile)
    if not policy.bridges:
        return
    entries = pins.listed(policy.bridges.values(), {*TOOLS, *bridged.taken()})
    for bridge in policy.bridges.values():
        yield from _probes(bridge, policy, settings)
        yield from _env_files(bridge)
        if bridge.tools:
            yield _pins(bridge, [entry for entry in entries if entry.bridge is bridge], settings)


def _unconfined(profile: HomeConfig) -> Iterator[Check]:
    for name in map(reveal, mcp_servers.unconfined(profile)):
        detail = (
            f"Hermes starts {name}, from mcp_servers, unconfined: it can read the home folder and"
            " every key there, and reach any host."
        )
        fix = f"Make it a bridge, and remove the entry: hermes-gensyn bridge import {name}"
        yield Check(f"mcp_servers.{name}", "warn", detail, fix)


def _probes(bridge: Bridge, policy: Policy, settings: Settings) -> Iterator[Check]:
    from ..bridges import session
    from ..sandbox.confine.bridge import PROBES

    check = f"bridge.{bridge.name}.sandbox"
    try:
        report = session.profile_of(bridge, policy, settings).probe()
    except Unavailable as refusal:
        printed = reveal(" ".join(refusal.evidence.split())[:500])
        yield Check(check, "fail", refusal.cause + f" ({printed})" * bool(printed), refusal.remedy)
        return
    stop = "Remove the bridge. Check that nothing wraps the sandbox program, then report it."
    for name in report.escapes:
        outcome = reveal(report.outcomes[name])
        detail = f"The program tried to {PROBES[name]} and was not refused ({outcome})."
        yield Check(f"bridge.{bridge.name}.probe.{name}", "fail", detail, stop)
    if report.gaps:
        able = "; ".join(PROBES[name] for name in report.gaps)
        detail = f"The program can {able}. These are known limits of {report.backend}."
        yield Check(f"bridge.{bridge.name}.gaps", "warn", detail, "To close them, use bubblewrap.")
    if not report.routed:
        detail = f"Under {report.backend}, the program's connections do not reach the broker."
        yield Check(check, "fail", detail, "Try the other backend under [sandbox], and report it.")
    elif not report.escapes:
        refused = [PROBES[name] for name in report.outcomes if name not in report.gaps]
        detail = f"Under {report.backend} it reaches the broker, and cannot {'; '.join(refused)}."
        detail += " It can write in its scratch folder, and only there." * bridge.scratch
        yield Check(check, "pass", detail, _NOTHING)


def _env_files(bridge: Bridge) -> Iterator[Check]:
    """Scripts that once ran unconfined, Gensyn's among them, often have their keys beside them."""
    files = [path if path.name == ".env" else path / ".env" for path in bridge.read]
    if found := [reveal(str(file)) for file in files if os.path.isfile(file)]:  # noqa: PTH113
        detail = f"The program can read {', '.join(found)}, and any key in there."
        fix = "Move the file out of `read`. Give settings under env, and a key as a rule's secret."
        yield Check(f"bridge.{bridge.name}.env_file", "warn", detail, fix)


def _pins(bridge: Bridge, entries: list[pins.ListedTool], settings: Settings) -> Check:
    check, unpinned = f"bridge.{bridge.name}.pins", []
    pin = f"hermes-gensyn bridge pin {bridge.name}"
    for entry in entries:
        try:
            pins.pin_of(entry, settings.data_dir())
        except Failure as closed:
            if closed.extras["reason"] != "unpinned":
                return Check(check, "fail", closed.message, f"Mend that, then run: {pin}")
            unpinned.append(entry.name)
    if unpinned:
        return Check(check, "warn", f"Closed until pinned: {', '.join(unpinned)}.", f"Run: {pin}")
    detail = f"Pinned: {', '.join(entry.name for entry in entries)}. Each call checks its pin."
    return Check(check, "pass", detail, f"After updating the program, run: {pin}")
