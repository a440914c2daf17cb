"""One event for each call and each refusal: to Python logging, and to a file if one is set."""

import atexit
import logging
from functools import partial
from pathlib import Path
from typing import Any

from ...base import forks
from ...policy.decide import Allow
from ...policy.denials import Denial, Failure
from ...policy.file import Policy
from .event import CHANGE, TURN, AuditEvent, Flood
from .file import AuditFileError, append

__all__ = ["CHANGE", "NO_ROLE", "TURN", "AuditEvent", "flush", "is_listening", "note", "record"]

NO_ROLE = "unknown"  # while the policy file is broken, nobody has a role

_log = logging.getLogger("hermes_gensyn_delphi.audit")
_floods: forks.PerProcess[dict[Path, Flood]] = forks.PerProcess(dict)


def is_listening(policy: Policy) -> bool:
    """Whether an event would go anywhere. If not, it need not be built."""
    return policy.audit.file is not None or _log.isEnabledFor(logging.INFO)


def note(
    policy: Policy, who: Allow, tool: str, failure: Failure | None = None, **fields: Any
) -> None:
    """Records what someone asked for, and how it ended. `fields` are those of `AuditEvent`."""
    ending: dict[str, Any] = {
        "decision": "refused" if isinstance(failure, Denial) else "allowed",
        "reason": failure.code if failure else "granted",
        "outcome": failure.error_type if failure else "ok",
    }
    record(AuditEvent(who.caller.id, who.role, tool, **(ending | fields)), policy.audit.file)


def record(event: AuditEvent, file: Path | None) -> None:
    """Thread-safe. A file that cannot be written fails no call: its events become warnings."""
    if file is not None and _flood(file).absorbs(event):
        file = None
    if file is not None or _log.isEnabledFor(logging.INFO):
        line = event.line()
        if file is None or _write(file, line):
            _log.info("%s", line)


@atexit.register
def flush() -> None:
    """Writes the refusals that have so far only been counted."""
    for flood in list(_floods().values()):
        flood.flush()


def _flood(file: Path) -> Flood:
    floods = _floods()
    return floods.get(file) or floods.setdefault(file, Flood(partial(_write, file)))


def _write(file: Path, line: str) -> bool:
    try:
        append(file, line)
    except AuditFileError as error:
        _log.warning("Not written to the audit file, which %s: %s", error, line)
        return False
    return True
