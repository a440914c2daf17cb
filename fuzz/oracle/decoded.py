"""What text turns into when something further on decodes it, once or several times."""

import html
import re
import unicodedata
from collections.abc import Callable

from .active import active
from .hidden import hidden

_DEPTH = 4
_ENTITY = re.compile(r"&#[xX]0*([0-9a-fA-F]{1,6});?|&#0*([0-9]{1,7});?|&[A-Za-z][A-Za-z0-9]*;")
# Turkish writes 15% as %15, and one that stands free is no escape.
_PERCENT = re.compile(r"(%1[0-9]{1,3})(?![0-9A-Za-z%])|(?:%[0-9a-fA-F]{2})+")
_BACKSLASH = re.compile(
    r"\\(?:u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})"
    r"|(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|x[0-9a-fA-F]{2})|([0-3][0-7]{2})|N\{([A-Z0-9 -]+)\})"
)


def _char(number: int, otherwise: str) -> str:
    return chr(number) if number <= 0x10FFFF else otherwise


def _entity(match: re.Match[str]) -> str:
    # `html.unescape` would swallow some of the controls that matter here.
    if match[1] or match[2]:
        if match.string[match.end() : match.end() + 1].isalnum() and match[0][-1] != ";":
            return match[0]
        return _char(int(match[1], 16) if match[1] else int(match[2]), match[0])
    return html.unescape(match[0])


def _percent(match: re.Match[str]) -> str:
    try:
        return match[1] or bytes.fromhex(match[0].replace("%", "")).decode()
    except UnicodeDecodeError:
        return match[0]


def _backslash(match: re.Match[str]) -> str:
    high, low, hexadecimal, octal, name = match.groups()
    if high:
        return bytes.fromhex(high + low).decode("utf-16-be")
    if name:
        try:
            return unicodedata.lookup(name)
        except KeyError:
            return match[0]
    return _char(int(hexadecimal[1:], 16) if hexadecimal else int(octal, 8), match[0])


_DECODERS: dict[str, Callable[[str], str]] = {
    "entities": lambda text: _ENTITY.sub(_entity, text),
    "percent": lambda text: _PERCENT.sub(_percent, text),
    "backslashes": lambda text: _BACKSLASH.sub(_backslash, text),
}


def decoded(text: str, *, multiline: bool = False) -> str | None:
    """Names what some order of decoders would bring out of otherwise clean text."""
    readings, seen = {text: ""}, {text}
    for _ in range(_DEPTH):
        readings = {
            decode(reading): f"{steps}, then {name}" if steps else name
            for reading, steps in readings.items()
            for name, decode in _DECODERS.items()
        }
        readings = {reading: steps for reading, steps in readings.items() if reading not in seen}
        seen.update(readings)
        for reading, steps in readings.items():
            if problem := hidden(reading, multiline=multiline) or active(reading):
                return f"{problem}, after decoding {steps}"
    return None
