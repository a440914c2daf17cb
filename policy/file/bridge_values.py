"""What each value of a `[bridges]` table may be. A ValueError holds the end of a sentence.

Variables, commands, paths, tools and JSON-RPC methods keep their letter case, since it counts.
"""

import re

from .. import secrets
from ..bridges.headers import is_reserved
from ..bridges.model import METHODS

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


def variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,127}", text, re.ASCII):
        raise ValueError("must name a variable, in letters, digits and _")
    return text


def secret_variable(text: str) -> str:
    if not secrets.is_variable_name(text):
        raise ValueError('must name a variable, as in "SEARCH_API_KEY", and never hold the secret')
    if kind := secrets.foreign_kind(text):
        raise ValueError(f"names {kind}, which no bridge may use. Issue a key for this bridge")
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
