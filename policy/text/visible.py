"""Shows hidden code points instead of removing them, for terminals and logs."""

from .characters import ACCENT, CLASSES
from .rule import unicode_pattern

_HIDDEN = rf"[{''.join(row.pattern for row in CLASSES)}]+|\p{{M}}{{9,}}|{ACCENT}{{4,}}"


def reveal(text: str) -> str:
    """`text` on one line, with hidden code points and piles of marks written as Python escapes.

    No context spares one, so a joiner inside an emoji shows too. Backslashes stay as they are:
    the result is for reading, not for decoding.
    """
    if text.isascii() and text.isprintable():
        return text
    return unicode_pattern(_HIDDEN).sub(
        lambda found: found[0].encode("unicode_escape").decode("ascii"), text
    )
