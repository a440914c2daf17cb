"""A bridge's request as the rules see it: its path, and the headers that cross the broker."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus

from ..denials import Denial

# A request as the rules see it.


class BridgeRequest(NamedTuple):
    method: str
    host: str
    target: str  # the path and the query, as they were sent
    headers: Sequence[tuple[str, str]] = ()  # names in lower case
    body: bytes = b""

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    def header(self, name: str) -> str | None:
        """Raises if it is given twice: servers differ on which of the two counts."""
        wanted = dashed(name)
        values = [value for found, value in self.headers if found.replace("_", "-") == wanted]
        if len(values) > 1:
            raise Denial("bad_header", f"The header {name} is given twice.")
        return values[0] if values else None

    @property
    def fields(self) -> list[str]:
        """Each `name=value` of the query, as it was sent."""
        return self.target.partition("?")[2].split("&")

    def parameter(self, name: str) -> str | None:
        """Its value as it was sent. Raises if any server could find it twice."""
        parts = re.split("[&;]", self.target.partition("?")[2])
        names = [unquote_plus(part.partition("=")[0]).partition("[")[0] for part in parts]
        if [found.strip().lower() for found in names].count(name.lower()) > 1:
            raise Denial("bad_path", f"The parameter {name} is given twice.")
        pairs = (field.partition("=") for field in self.fields)
        return next((value for found, _, value in pairs if found == name), None)


def dashed(name: str) -> str:
    """CGI and its heirs read "x_y" and "x-y" as one header."""
    return name.replace("_", "-")


# Paths and their patterns. `*` is one segment, or part of one, and `**` any number of segments.
#
# A path is never repaired. One that servers could read in two ways is refused, so the path that was
# matched is the path that the server acts on.

MAX_SEGMENTS = 64

_PATH = re.compile(r"(?:/(?:[\w.~!$&'()*+,=:@\[\]|^-]|%[0-9A-Fa-f]{2})*+)++", re.ASCII)
_PLAIN = re.compile(r"(?:/[\w-][\w.-]*+)++", re.ASCII)
# After decoding: what some server takes for a separator, an end, or a second layer of escapes.
_AMBIGUOUS = re.compile(r"[\\;?#\x00-\x1f\x7f]|%[0-9a-fA-F]{2}|%u")


def path_segments(path: str) -> list[str] | None:
    """The decoded segments, or None if the path has no single reading."""
    if not _PATH.fullmatch(path) or "//" in path or path.count("/") > MAX_SEGMENTS:
        return None
    if _PLAIN.fullmatch(path):  # most are, and need no decoding
        return path[1:].split("/")
    try:
        parts = [unquote(part, errors="strict") for part in path[1:].split("/")]
    except UnicodeDecodeError:
        return None
    for part in parts:
        folded = unicodedata.normalize("NFKC", part)
        # "a%2Fb" names one thing on GitLab and npm. A server that splits it must find no "..".
        pieces = folded.split("/")
        if _AMBIGUOUS.search(folded) or (part and not all(p.strip(". ") for p in pieces)):
            return None
    return parts


def path_pattern(text: str) -> str:
    """The pattern as it is kept. Raises ValueError with the end of a sentence."""
    if not text.startswith("/"):
        raise ValueError('must start with "/", as in "/search/*"')
    if "?" in text or "#" in text:
        raise ValueError("must have no ?query or #fragment: only the path is matched")
    if "{" in text:
        raise ValueError('must have no {name}. Write "*" for one segment')
    parts = path_segments(written := quote(text, safe="/%!$&'()*+,;=:@[]|^"))
    if parts is None or len(written) > 1024:
        raise ValueError('must be a plain path, with no "..", "//", ";" or backslash')
    if "%2a" in written.lower() or any("**" in part and part != "**" for part in parts):
        raise ValueError('may have "**" only as a whole segment, and no escaped "*"')
    return written


def path_matches(written: str, parts: list[str]) -> bool:
    """Whether a path's `segments` fit the pattern. Letter case counts."""
    if "*" not in written and "%" not in written:
        return written[1:].split("/") == parts
    reached = {0}  # how many of the parts the pattern so far can have taken
    for wanted in map(unquote, written[1:].split("/")):
        if wanted == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(parts) and _fits(wanted, parts[n])}
        if not reached:
            return False
    return len(parts) in reached


def _fits(wanted: str, part: str) -> bool:
    if "*" not in wanted:
        return wanted == part
    # An escaped slash may be two segments to the server, so only "**" takes one.
    if not part or "/" in unicodedata.normalize("NFKC", part):
        return False
    first, *middle, last = wanted.split("*")
    at = len(first)
    for piece in middle:
        if (at := part.find(piece, at)) < 0:
            return False
        at += len(piece)
    return part.startswith(first) and part.endswith(last) and at <= len(part) - len(last)


# Which headers cross the broker, in each direction. Names are in lower case.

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


def outgoing_headers(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    kept = []
    for name, value in headers:
        if not (reserved := _RESERVED.fullmatch(dashed(name))):
            kept.append((name, value))
        elif reserved["refused"]:
            message = "A header would change the method, path, host, protocol or encoding."
            raise Denial("bad_header", message)
    return kept


def incoming_headers(
    headers: Iterable[tuple[str, str]], *, signed_in: bool
) -> list[tuple[str, str]]:
    """A cookie that was won with a secret may be as good as the secret, so it stays out."""
    dropped = _NOT_RETURNED | {"set-cookie"} if signed_in else _NOT_RETURNED
    return [(name, value) for name, value in headers if name not in dropped]
