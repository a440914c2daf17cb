"""A placeholder's way out, as the secret, and the secret's way back, as the placeholder."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from secrets import token_hex
from urllib.parse import quote

from ..denials import Denial
from ..leaks import WINDOW, leaks, replace
from .model import Secret
from .request import BridgeRequest, dashed

# At most a scheme and a label, as in "Bearer " or "Token token=". With free text before it, a host
# that quotes the start of a bad header could be made to give the secret away a letter at a time.
_LEAD = re.compile(r"(?:[A-Za-z][A-Za-z-]{0,15} )?(?:(?:token|key|apikey)=)?")
_SHORTEST_PIECE = 8  # Honest text would hold a shorter one by chance.


def new() -> str:
    return f"placeholder{token_hex(16)}"


def given(request: BridgeRequest, secret: Secret) -> str:
    """What the program put in the secret's place. Raises `Denial` if it is there twice."""
    found = request.header(secret.header) if secret.header else request.parameter(str(secret.query))
    return found or ""


def holds(value: str, placeholder: str) -> bool:
    return placeholder in value or placeholder in _login(value)


def swap(request: BridgeRequest, secret: Secret, placeholder: str, value: str) -> BridgeRequest:
    """For a request that `holds` the placeholder in the secret's place. No other part changes."""
    if secret.header:
        return _in_header(request, secret.header, placeholder, value)
    held, filled = (f"{secret.query}={quote(text, safe='')}" for text in (placeholder, value))
    if held not in request.fields:
        raise Denial("bad_path", f"In the parameter {secret.query}, the placeholder stands alone.")
    query = "&".join(filled if field == held else field for field in request.fields)
    return request._replace(target=f"{request.path}?{query}")


def _in_header(request: BridgeRequest, header: str, placeholder: str, secret: str) -> BridgeRequest:
    value = request.header(header) or ""
    lead = value.removesuffix(placeholder)
    user, colon, password = _login(value).partition(":")
    if lead != value and _LEAD.fullmatch(lead):
        filled = lead + secret
    elif colon and placeholder in (user, password) and user != password:
        login = ":".join(secret if part == placeholder else part for part in (user, password))
        filled = f"Basic {b64encode(login.encode()).decode()}"
    else:
        message = f'In {header}, the placeholder stands alone or after one word, such as "Bearer".'
        raise Denial("bad_header", message)
    others = [pair for pair in request.headers if dashed(pair[0]) != dashed(header)]
    return request._replace(headers=[*others, (header, filled)])


def _login(value: str) -> str:
    """The "user:password" of HTTP's Basic scheme, or nothing."""
    if value[:6].lower() == "basic ":
        with suppress(ValueError):
            return b64decode(value[6:], validate=True).decode()
    return ""


class Leak(Exception):
    """Part of a secret is there, in a form that cannot be replaced."""


class Scrubber:
    def __init__(self, stand_ins: Mapping[str, str]) -> None:
        """`stand_ins` maps each secret to the text that takes its place."""
        self._stand_ins = dict(sorted(stand_ins.items(), key=lambda pair: -len(pair[0])))
        self._pieces = {piece for secret in stand_ins for piece in _pieces(secret)}
        self._encoded = {piece for secret in stand_ins for piece in _encoded(secret)}

    def scrub(self, data: bytes, encoding: str = "ascii") -> bytes:
        """Raises `Leak`. As UTF-8, wide letters are found too, at several times the cost."""
        if not self._stand_ins:
            return data
        data = replace(data, self._stand_ins)
        encoded = any(piece in data for piece in self._encoded)
        if encoded or leaks(data.decode(encoding, "ignore"), self._pieces):
            raise Leak
        return data


def _pieces(secret: str) -> list[str]:
    """In order. An echo of the secret's head or tail holds one of them before it holds half.

    A program chooses what a host echoes, and sees what is withheld. If every run of 12 characters
    counted, one who knew a prefix such as "github_pat_1" could guess the rest letter by letter. So
    the pieces are counted from the end and do not overlap. Only a short secret has its head as
    one more, since a long one often begins as every other key of its kind does.
    """
    half = len(secret) // 2
    size = min(WINDOW, max(half, _SHORTEST_PIECE))
    starts = list(range(len(secret) % size, len(secret) - size + 1, size))
    if not starts or starts[0] + size - 1 > half:
        starts.insert(0, 0)
    return [secret[start : start + size] for start in starts]


def _encoded(secret: str) -> Iterator[bytes]:
    """The secret's first piece and its end: in hex, and in the three ways that base64 has, by
    where the text starts."""
    first, data = _pieces(secret)[0], secret.encode()
    for piece in (first.encode(), data[-len(first) :]):
        yield (digits := piece.hex().encode())
        yield digits.upper()
    size = WINDOW if len(first) == WINDOW else 9  # whole groups of three bytes
    for shift in range(3):
        head, tail = data[secret.index(first) + shift :][:size], data[: len(data) - shift][-size:]
        yield b64encode(head[: len(head) - len(head) % 3])
        yield b64encode(tail[len(tail) % 3 :])
