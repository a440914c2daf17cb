"""Keeping keys out of replies and results."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import lru_cache
from urllib.parse import unquote

WINDOW = 12  # this many consecutive characters of a key count as the key

_UNICODE_ESCAPE = re.compile(r"\\+u([0-9a-fA-F]{4})")
_NOT_PRINTABLE_ASCII = re.compile(r"[^!-~]+")
_JSON_ESCAPE = re.compile(rb'\\(?:u00([2-7][0-9a-fA-F])|[/"\\])')


def _spell_plainly(match: re.Match[bytes]) -> bytes:
    char = bytes([int(match[1], 16)]) if match[1] else match[0][1:]
    return b"\\" + char if char in b'"\\' else char


def redact(body: bytes, keys: Collection[str]) -> bytes:
    """Removes each key from a JSON body, in any letter case and however JSON can spell it."""
    if not keys:
        return body
    plain = _JSON_ESCAPE.sub(_spell_plainly, body) if b"\\u00" in body or b"\\/" in body else body
    for key in keys:
        needle = key.replace("\\", "\\\\").replace('"', '\\"').encode().lower()
        if needle in plain.lower():
            body = plain = re.sub(re.escape(needle), b"[redacted]", plain, flags=re.IGNORECASE)
    return body


def _unescape(text: str) -> str:
    return _UNICODE_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


def _readings(text: str) -> Iterator[str]:
    yield text
    if "%" in text or "\\u" in text:
        yield _unescape(unquote(text))
        yield unquote(_unescape(text))


@lru_cache(maxsize=16)
def _windows(key: str) -> frozenset[str]:
    key = key.lower()
    return frozenset(key[at : at + WINDOW] for at in range(max(1, len(key) - WINDOW + 1)))


def _squeezed(text: str) -> str:
    """Lower case, without anything that could stand between the characters of a key."""
    if text.isascii() and text.isprintable():
        return text.replace(" ", "").lower()
    return _NOT_PRINTABLE_ASCII.sub("", unicodedata.normalize("NFKD", text)).lower()


def leaks(text: str, keys: Collection[str]) -> bool:
    """Whether the text holds part of a key: in any case, spaced out, or escaped once."""
    if not keys:
        return False
    # The sanitizer breaks escapes with a space, which a reader can take out again.
    readings = {_squeezed(reading) for reading in _readings(_squeezed(text))}
    return any(part in text for text in readings for key in keys for part in _windows(key))
