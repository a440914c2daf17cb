"""The values of the policy file that need a grammar: its two URLs, and those of a bridge.

Each function gives the value in its usual spelling, or raises a ValueError that ends a sentence.
"""

import re
from urllib.parse import SplitResult, urlsplit

from .. import secrets
from ..bridges.model import METHODS
from ..bridges.request import is_reserved
from .model import MEMORY
from .syntax import unknown

# The two URLs that an operator can set. Either may hold a secret, so neither is ever repeated.

_STORES = ("memory", "valkey", "valkeys", "valkey+unix", "redis", "rediss", "redis+unix")
_URL_HOST = re.compile(r"[a-z0-9_]([a-z0-9_.-]{0,252})|[0-9a-f:.]{2,45}")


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
        sound = parts.port != 0 and (not parts.hostname or _URL_HOST.fullmatch(parts.hostname))
    except ValueError:
        sound = False
    if not sound:
        raise ValueError("has an invalid host or port")
    return parts


# What each value of a `[bridges]` table may be. A ValueError holds the end of a sentence.
#
# Variables, commands, paths, tools and JSON-RPC methods keep their letter case, since it counts.

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
# The last label starts with a letter, so no spelling of an IP address fits.
_HOST = re.compile(rf"(?=.{{1,253}}$)(?:{_LABEL}\.)+(?=[a-z]){_LABEL}")


def host(text: str) -> str:
    name = text.lower().removesuffix(":443").removesuffix(".")
    if "*" in name:
        raise ValueError("must be one name, with no wildcard. Write a rule for each host")
    if "/" in name or ":" in name:
        raise ValueError('must be a name alone, as in "api.github.com". It is HTTPS on port 443')
    if not (text.isascii() and _HOST.fullmatch(name)):
        raise ValueError('must be a DNS name in ASCII, as in "api.github.com", not an IP address')
    return name


def method(text: str) -> str:
    if text.upper() not in METHODS:
        raise ValueError(f"must be one of {', '.join(METHODS)}")
    return text.upper()


def rpc_method(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w./-]{0,63}", text, re.ASCII):
        raise ValueError('must be one JSON-RPC method, as in "eth_call", with no wildcard')
    return text


def header(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", text):
        raise ValueError('must be the name of a header alone, as in "Authorization"')
    if is_reserved(text.lower()):
        raise ValueError("is one that the broker writes or drops, so it cannot carry a secret")
    return text.lower()


def parameter(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", text):
        raise ValueError('must be the name of a query parameter alone, as in "key"')
    return text


def variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,127}", text, re.ASCII):
        raise ValueError("must name a variable, in letters, digits and _")
    return text


def secret_variable(text: str) -> str:
    if not secrets.is_variable_name(text):
        raise ValueError('must name a variable, as in "SEARCH_API_KEY", and never hold the secret')
    if kind := secrets.foreign_kind(text):
        way = "Issue a key for this bridge"
        if kind != secrets.WALLET:
            way += f', and write env = "BRIDGE_KEY", seen_as = "{text}" if the program reads that'
        raise ValueError(f"names {kind}, which no bridge may use. {way}")
    return text


def argument(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("must be text in quotes, with no NUL")
    return value


def setting(value: object) -> str:
    """A program reads `PORT = 8080` and `DEBUG = true` as text."""
    return str(value).lower() if isinstance(value, int) else argument(value)


def folder(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError("must be the path of a folder or a file")
    return text


def tool(text: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,128}", text, re.ASCII):
        raise ValueError("must be the name of one tool, with no wildcard")
    return text
