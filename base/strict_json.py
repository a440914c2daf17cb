"""Reading JSON that may be hostile: measure it before it is parsed, and refuse a repeated key."""

from typing import Any

MAX_VALUES = 100_000
MAX_DEPTH = 8
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_SQUARE = bytes.maketrans(b"{}", b"[]")


def is_small(frame: bytes, depth: int = MAX_DEPTH) -> bool:
    """Whether parsing would build few enough values, and nest them no deeper than allowed."""
    # With escaped backslashes and quotes gone, every other piece between quotes is a string.
    plain = frame.replace(b"\\\\", b"").replace(b'\\"', b"")
    if plain.count(b'"') > 4 * MAX_VALUES:  # two for a key, two for its value
        return False
    marks = b"".join(plain.split(b'"')[::2])
    brackets = marks.translate(_SQUARE, _NOT_BRACKETS)
    if marks.count(b",") + len(brackets) // 2 > MAX_VALUES:
        return False
    for _ in range(depth):
        brackets = brackets.replace(b"[]", b"")  # takes off the innermost level
    return not brackets


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return found
