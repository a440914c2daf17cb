"""The two URLs that an operator can set. Either may hold a secret, so neither is ever repeated."""

import re
from urllib.parse import SplitResult, urlsplit

from .error import unknown
from .model import MEMORY

_STORES = ("memory", "valkey", "valkeys", "valkey+unix", "redis", "rediss", "redis+unix")
_HOST = re.compile(r"[a-z0-9_]([a-z0-9_.-]{0,252})|[0-9a-f:.]{2,45}")


def masked(url: str) -> str:
    """Scheme, host and port. Providers put tokens in the user, the path and the query."""
    try:
        parts = _split(url if "://" in url else f"http://{url}")
    except ValueError:
        return "***"
    if "@" in parts.path + parts.query + parts.fragment:
        return f"{parts.scheme}://***"  # an unescaped password, part of which reads as the host
    user, _, place = parts.netloc.rpartition("@")
    rest = parts.path.strip("/") or parts.query or parts.fragment
    return f"{parts.scheme}://{'***@' if user else ''}{place}{'/***' if rest else ''}"


def rpc_url(text: str) -> str:
    parts = _split(text.strip())
    if parts.scheme != "https" or not parts.hostname:
        raise ValueError("must be an https:// URL with a host")
    if "@" in parts.netloc or parts.fragment:
        raise ValueError("must have no user:password@ and no #fragment")
    return parts._replace(netloc=parts.netloc.lower()).geturl()


def store_url(text: str) -> str:
    scheme, _, rest = text.strip().partition("://")
    scheme = scheme.lower()
    if scheme not in _STORES:
        raise ValueError(f"has an {unknown('scheme', scheme, _STORES).removesuffix('.')}")
    if scheme == "memory":
        return MEMORY
    parts = _split(f"{scheme}://{rest}")
    if not (parts.path if scheme.endswith("+unix") else parts.hostname):
        raise ValueError('needs a host, as in "valkey://127.0.0.1:6379"')
    return f"{scheme}://{rest}"


def _split(url: str) -> SplitResult:
    # Checked first, because urlsplit drops tabs and line breaks without a word.
    if not re.fullmatch(r"[!-\[\]-~]{1,2048}", url):
        raise ValueError("must be a URL in ASCII, with no space or backslash")
    try:
        parts = urlsplit(url)
        sound = parts.port != 0 and (not parts.hostname or _HOST.fullmatch(parts.hostname))
    except ValueError:
        sound = False
    if not sound:
        raise ValueError("has an invalid host or port")
    return parts
