"""Shows hidden code points instead of removing them, for terminals and logs."""

from .characters import CLASSES
from .rule import unicode_pattern

_HIDDEN = f"[{''.join(row.pattern for row in CLASSES)}]"


def reveal(text: str) -> str:
    """`text` on one line, with each code point of any class written as a Python escape.

    No context spares one, so a joiner inside an emoji shows too. Backslashes stay as they are:
    the result is for reading, not for decoding.
    """
    if text.isascii() and text.isprintable():
        return text
    return unicode_pattern(_HIDDEN).sub(
        lambda found: found[0].encode("unicode_escape").decode("ascii"), text
    )
