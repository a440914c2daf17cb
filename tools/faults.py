"""What a caller is told when a read fails. Only what may pass is marked as retryable."""

from ..policy.reads import GraphRead, Read
from ..policy.routes import KEYED, Route
from ..sandbox.fault import Cause, UpstreamFault
from .failure import ErrorType, Failure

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


def timed_out() -> Failure:
    return _fixed("deadline")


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
    if status == 404 and read.route is Route.MARKET:
        return "not_found", False, "The API does not list this market."
    if status == 404 and isinstance(read, GraphRead) and "market" in read.variables:
        return "unsupported_market", False, "History is unavailable: the subgraph was not found."
    if 300 <= status < 400:
        return "upstream", False, "The upstream server sent a redirect, which is never followed."
    if status >= 500 or status in (408, 425):
        return "upstream", True, "The upstream server failed."
    return "upstream", False, "The upstream server refused the request."
