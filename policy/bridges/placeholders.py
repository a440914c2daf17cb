"""A placeholder's way out, as the secret, and the secret's way back, as the placeholder."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from secrets import token_hex

from ..denials import Denial
from ..leaks import WINDOW, leaks, replace
from .request import BridgeRequest, dashed

# At most a scheme and a label, as in "Bearer " or "Token token=". With free text before it, a host
# that quotes the start of a bad header could be made to give the secret away a letter at a time.
_LEAD = re.compile(r"(?:[A-Za-z][A-Za-z-]{0,15} )?(?:(?:token|key|apikey)=)?")


def new() -> str:
    return f"placeholder{token_hex(16)}"


def presented(request: BridgeRequest, header: str, placeholder: str) -> bool:
    value = request.header(header) or ""
    return placeholder in value or placeholder in _login(value)


def swap(request: BridgeRequest, header: str, placeholder: str, secret: str) -> BridgeRequest:
    """For a request that has `presented` the placeholder. No other header or part is touched."""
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
        self._encoded = {piece for secret in stand_ins for piece in _encoded(secret.encode())}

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
    """Pieces that do not overlap, counted from the end.

    A program chooses what a host echoes, and sees what is withheld. If every run of 12 characters
    counted, one who knew a prefix such as "github_pat_1" could guess the rest letter by letter.
    """
    return [secret[end - WINDOW : end] for end in range(len(secret), WINDOW - 1, -WINDOW)] or [
        secret
    ]


def _encoded(secret: bytes) -> Iterator[bytes]:
    """The secret's end in hex, and in the three ways that base64 has, by where the text starts."""
    yield (digits := secret[-WINDOW:].hex().encode())
    yield digits.upper()
    for shift in range(3):
        tail = secret[: len(secret) - shift][-WINDOW:]
        yield b64encode(tail[len(tail) % 3 :])
