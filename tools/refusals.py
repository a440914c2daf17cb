"""Turns whatever stopped a call into a `Failure`."""

import logging
import traceback
from collections.abc import Iterable

from ..policy.decide import Allow, Deny
from ..policy.file import PolicyError
from ..sandbox.admission import Busy
from ..sandbox.confine import Unavailable
from ..sandbox.confine.node import INSTALL as INSTALL_NODE
from ..sandbox.fault import UpstreamFault, Violation
from ..sandbox.worker import WorkerFailed, WorkerTimeout
from .failure import Failure
from .faults import explain, timed_out
from .quota import Spent
from .settings import POLICY

_BUSY_RETRY_MS = 1000

_log = logging.getLogger(__name__)


def unknown_tool(names: Iterable[str]) -> Failure:
    return Failure(
        "invalid_argument",
        f"There is no such tool. The tools are {', '.join(names)}.",
        field="tool",
        problem="bad_format",
        expected="the name of a tool",
        allowed_fields=[],
    )


def forbidden(deny: Deny) -> Failure:
    why = {"reason": "scope", "scope": deny.scope.value} if deny.scope else {"reason": "key_scope"}
    return Failure("forbidden", f"{deny.reason} {deny.fix}", fix=deny.fix, **why)


def allowed(decision: Allow | Deny) -> Allow:
    if isinstance(decision, Deny):
        raise forbidden(decision)
    return decision


def within(spent: Spent | None) -> None:
    if spent:
        raise Failure(
            "rate_limited",
            f"{spent.reason} {spent.fix}",
            limit=spent.limit,
            retry_after_ms=spent.retry_after_ms,
            fix=spent.fix,
        )


def as_failure(error: Exception) -> Failure:
    match error:
        case Failure():
            return error
        case PolicyError():
            message = f"The policy file closes every tool: {error}"
            return Failure("config", message, missing=[POLICY], reason="policy_file")
        case Unavailable():
            missing = ["node" if INSTALL_NODE in error.remedy else "sandbox"]
            return Failure(
                "config", str(error), reason="no_sandbox", missing=missing, fix=error.remedy
            )
        case Busy():
            message = "Too many calls are waiting. Nothing was spent; try again shortly."
            return Failure("rate_limited", message, limit="busy", retry_after_ms=_BUSY_RETRY_MS)
        case UpstreamFault():
            return explain(error)
        case WorkerTimeout() | TimeoutError():
            return timed_out()
        case WorkerFailed():
            return Failure("internal", str(error), reason=f"worker_{error.reason}")
        case Violation():
            message = "The worker went outside its grant and was stopped."
            return Failure("internal", message, reason=error.reason)
    # Without the exception's text, which could quote a key or a creator.
    where = "".join(traceback.format_tb(error.__traceback__))
    _log.error("A call failed with %s at:\n%s", type(error).__name__, where)
    return Failure("internal", "A local fault stopped the call. The log says where.", reason="bug")
