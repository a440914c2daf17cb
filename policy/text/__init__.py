"""The sanitizer: text that a stranger wrote, made safe to show to a model or a person.

The rules are rows of four tables (characters, spacing, markup, escapes) that `sanitizer` applies
in order. Pure functions only. Of the rest of ours it imports only the list of networks. It loads
`regex` and `emoji` on the first text that needs them.
"""

from .characters import is_blank, reveal
from .links import is_market_link
from .sanitizer import DEFAULT_LIMIT, INPUT_LIMIT, PLACEHOLDER, ROUTINE, Cleaned, sanitize

__all__ = [
    "DEFAULT_LIMIT",
    "INPUT_LIMIT",
    "PLACEHOLDER",
    "ROUTINE",
    "Cleaned",
    "is_blank",
    "is_market_link",
    "reveal",
    "sanitize",
]
