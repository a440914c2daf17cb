"""Which headers cross the broker, in each direction. Names are in lower case."""

import re
from collections.abc import Iterable

from ..denials import Denial
from .request import dashed

# The broker frames each message itself. A range or another charset would bring a reply in a form
# in which a secret cannot be found.
_DROPPED = (
    r"host|connection|keep-alive|content-length|transfer-encoding|te|trailer|expect|proxy-.*"
    r"|accept-encoding|accept-charset|range|if-range|request-range|http2-settings"
)
# These make a server act on another method, path, host or body than the one that was checked.
_REFUSED = (
    r"upgrade|content-encoding|forwarded|x-forwarded-.*|x-original-.*|x-rewrite-.*|x-host"
    r"|x-real-ip|.*-override(-.*)?|x-(http-)?method"
)
_NOT_RETURNED = frozenset(
    {"connection", "keep-alive", "content-length", "content-encoding", "transfer-encoding"}
    | {"trailer", "upgrade", "alt-svc", "proxy-authenticate", "proxy-connection"}
)
_RESERVED = re.compile(f"(?P<refused>{_REFUSED})|{_DROPPED}")


def is_reserved(name: str) -> bool:
    return bool(_RESERVED.fullmatch(dashed(name)))


def outgoing(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    kept = []
    for name, value in headers:
        if not (reserved := _RESERVED.fullmatch(dashed(name))):
            kept.append((name, value))
        elif reserved["refused"]:
            message = "A header would change the method, path, host, protocol or encoding."
            raise Denial("bad_header", message)
    return kept


def incoming(headers: Iterable[tuple[str, str]], *, signed_in: bool) -> list[tuple[str, str]]:
    """A cookie that was won with a secret may be as good as the secret, so it stays out."""
    dropped = _NOT_RETURNED | {"set-cookie"} if signed_in else _NOT_RETURNED
    return [(name, value) for name, value in headers if name not in dropped]
