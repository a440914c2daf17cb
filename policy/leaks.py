"""Keeping keys out of replies and results."""

import re
import unicodedata
from binascii import a2b_qp
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import repeat

WINDOW = 12  # this many consecutive characters of a key count as the key

# Hostile text can be millions of escapes, so no Python code here runs once for each. Escapes are
# rewritten as quoted-printable (=41), which `a2b_qp` decodes in C.
_TO_QUOTED_PRINTABLE = (
    # Two bytes that UTF-8 never uses stand in for real backslashes and equals signs meanwhile.
    (b"\\\\", b"\xff\xff"),
    (b"=", b"\xfe"),
    (b"\\/", b"/"),
    # A backslash and a quote have to stay escaped.
    (b"\\u005c", b"\xff\xff"),
    (b"\\u005C", b"\xff\xff"),
    (b"\\u0022", b'\\"'),
    *((b"\\u00%d" % digit, b"=%d" % digit) for digit in range(2, 8)),
)
_NEEDLESS_ESCAPE = re.compile(rb"\\(?:/|u00[2-7])")
_STAND_INS = bytes.maketrans(b"\xff\xfe", b"\\=")
# Matching only from the start of a run of backslashes keeps the search linear.
_UNICODE_ESCAPE = re.compile(r"\\(?<!\\\\)\\*+u([0-9a-fA-F]{4})")
_PERCENT_ESCAPE = re.compile(r"%(?=[0-9a-fA-F]{2})")
_BLANKS = bytes([*range(0x21), 0x7F])


def _spelled_plainly(body: bytes) -> bytes:
    """The same JSON, with no ASCII character escaped that need not be."""
    for old, new in _TO_QUOTED_PRINTABLE:
        body = body.replace(old, new)
    body = a2b_qp(body)
    return body.translate(_STAND_INS)


def redact(body: bytes, keys: Collection[str]) -> bytes:
    return replace(body, dict.fromkeys(keys, "[redacted]"))


def replace(body: bytes, stand_ins: Mapping[str, str]) -> bytes:
    """Replaces each key in a JSON body, in any letter case and however JSON can spell it."""
    if not stand_ins:
        return body
    plain = _spelled_plainly(body) if _NEEDLESS_ESCAPE.search(body) else body
    lowered = plain.lower()
    for key, instead in stand_ins.items():
        needle = key.replace("\\", "\\\\").replace('"', '\\"').lower()
        if needle.encode() in lowered:
            # As text, since joining bytes takes 80 bytes of memory for each piece.
            text = re.sub(f"(?ai){re.escape(needle)}", instead, plain.decode("latin-1"))
            body = plain = text.encode("latin-1")
    return body


def _unescape(text: str) -> str:
    if "\\u" not in text:
        return text
    parts = _UNICODE_ESCAPE.split(text)
    parts[1::2] = map(chr, map(int, parts[1::2], repeat(16)))
    return "".join(parts)


def _unquote(text: str) -> str:
    if not _PERCENT_ESCAPE.search(text):
        return text
    quoted = _PERCENT_ESCAPE.sub("=", text.replace("=", "=3D"))
    return a2b_qp(quoted.encode(errors="ignore")).decode(errors="replace")


def _readings(text: str) -> set[str]:
    """A squeezed text, and the same with its escapes undone in either order, squeezed too."""
    unquoted, unescaped = _unquote(text), _unescape(text)
    undone = {_unquote(unescaped), unescaped if unquoted == text else _unescape(unquoted)}
    return {text, *map(_squeezed, undone - {text})}


@lru_cache(maxsize=16)
def _windows(key: str) -> frozenset[str]:
    key = key.lower()
    return frozenset(key[at : at + WINDOW] for at in range(max(1, len(key) - WINDOW + 1)))


def _squeezed(text: str) -> str:
    """Lower case, without anything that could stand between the characters of a key."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore")
    return plain.translate(None, _BLANKS).lower().decode()


def leaks(text: str, keys: Collection[str]) -> bool:
    """Whether the text holds part of a key: in any case, spaced out, or escaped once."""
    if not keys:
        return False
    # The sanitizer breaks escapes with a space, which a reader can take out again.
    readings = _readings(_squeezed(text))
    return any(part in text for text in readings for key in keys for part in _windows(key))
