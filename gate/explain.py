"""Turns whatever stopped a call into a `Failure`. Only what may pass is retryable."""

import logging
import traceback
from collections.abc import Iterable

from ..policy.denials import TELL_OPERATOR, Denial, ErrorType, Failure
from ..policy.file import PolicyError
from ..policy.networks import KEYED
from ..policy.reads import Read
from ..sandbox import descriptors
from ..sandbox.confine import Unavailable
from ..sandbox.confine.node import INSTALL as INSTALL_NODE
from ..sandbox.confine.worker import WorkerFailed, WorkerTimeout
from ..sandbox.fault import Cause, UpstreamFault, Violation
from .settings import POLICY

_log = logging.getLogger(__name__)

_SUGGESTED_WAIT_MS = 5000  # where upstream names none

_FIXED: dict[Cause, tuple[ErrorType, bool, str]] = {
    "deadline": ("timeout", True, "The read took too long."),
    "connection": ("upstream", True, "The upstream server could not be reached."),
    "rpc_error": ("upstream", True, "The RPC server could not run the call."),
    "certificate": ("upstream", False, "The upstream server's certificate could not be verified."),
    "private_address": (
        "upstream",
        False,
        "The upstream host resolves to an address that is not public, so nothing was sent.",
    ),
    "no_contract": (
        "upstream",
        False,
        "The RPC server does not know this network's contracts. It may serve another chain.",
    ),
    "too_large": ("invalid_response", False, "The reply was too large. Ask for fewer rows."),
    "malformed": ("invalid_response", False, "The reply was malformed."),
    "proxy_setting": (
        "config",
        False,
        "HTTPS_PROXY is invalid. Set it to an http or https URL, with a login if one is needed.",
    ),
    "certificate_setting": (
        "config",
        False,
        "SSL_CERT_FILE is invalid. Set it to a readable file of PEM certificates.",
    ),
}


def _fixed(cause: Cause) -> Failure:
    error_type, retryable, message = _FIXED[cause]
    return Failure(error_type, message, retryable=retryable, reason=cause)


def malformed() -> Failure:
    return _fixed("malformed")


def too_large() -> Failure:
    return _fixed("too_large")


def no_contract() -> Failure:
    return _fixed("no_contract")


def explain(fault: UpstreamFault, read: Read | None = None) -> Failure:
    status = fault.status
    suffix, extras = (f" ({status})", {"http_status": status}) if status else ("", {})
    if fault.retry_after_ms is not None:
        extras["retry_after_ms"] = fault.retry_after_ms
    if fault.cause == "throttled":
        extras.setdefault("retry_after_ms", _SUGGESTED_WAIT_MS)
        message = f"The upstream server is limiting requests.{suffix}"
        return Failure("rate_limited", message, limit="upstream", **extras)
    if status is None or read is None:
        return _fixed(fault.cause)
    error_type, retryable, message = _by_status(status, read)
    if not retryable:
        extras.pop("retry_after_ms", None)
    return Failure(error_type, message + suffix, retryable=retryable, **extras)


def _by_status(status: int, read: Read) -> tuple[ErrorType, bool, str]:
    if status in (401, 403) and read.route in KEYED:
        return "auth", False, "The API rejected the key. It may belong to another network."
    if 300 <= status < 400:
        return "upstream", False, "The upstream server sent a redirect, which is never followed."
    if status >= 500 or status in (408, 425):
        return "upstream", True, "The upstream server failed."
    return "upstream", False, "The upstream server refused the request."


def unknown_tool(names: Iterable[str]) -> Failure:
    return Failure(
        "invalid_argument",
        f"There is no such tool. The tools are {', '.join(names)}.",
        field="tool",
        problem="bad_format",
        expected="the name of a tool",
        allowed_fields=[],
    )


def for_guest(failure: Failure) -> Failure:
    """Without the words of a broken policy file or sandbox, which may quote a key or a path."""
    if failure.extras.get("reason") not in ("policy_file", "no_sandbox"):
        return failure
    extras = failure.extras | ({"fix": TELL_OPERATOR} if "fix" in failure.extras else {})
    return Failure(failure.error_type, f"The Delphi tools are closed. {TELL_OPERATOR}", **extras)


def as_failure(error: Exception) -> Failure:
    if descriptors.ran_out(error):
        message = f"{descriptors.CAUSE} {descriptors.REMEDY}"
        return Failure("internal", message, retryable=True, reason="no_descriptors")
    match error:
        case Failure():
            return error
        case PolicyError():
            message = f"The policy file closes every tool: {error}"
            return Denial("policy_file", message, missing=[POLICY])
        case Unavailable():
            missing = ["node" if INSTALL_NODE in error.remedy else "sandbox"]
            return Failure(
                "config", str(error), reason="no_sandbox", missing=missing, fix=error.remedy
            )
        case UpstreamFault():
            return explain(error)
        case WorkerTimeout() | TimeoutError():
            return _fixed("deadline")
        case WorkerFailed():
            again = error.reason in ("died", "start", "closed")  # the others would only recur
            return Failure("internal", str(error), retryable=again, reason=f"worker_{error.reason}")
        case Violation():
            message = "The call went outside its grant and was stopped."
            return Failure("internal", message, reason=error.reason)
    # Without the exception's text, which could quote a key or a creator.
    where = "".join(traceback.format_tb(error.__traceback__))
    _log.error("A call failed with %s at:\n%s", type(error).__name__, where)
    return Failure("internal", "A local fault stopped the call. The log says where.", reason="bug")
