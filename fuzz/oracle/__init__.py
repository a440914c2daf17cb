"""What must never be in text that a model reads.

A second opinion: it imports nothing of the product, and neither `regex` nor `emoji`, which the
sanitizer takes its Unicode data from. It has `unicodedata` and its own ranges. Where those cannot
tell, as for a letter newer than Python's tables, it lets the text pass.
"""

from .active import active
from .decoded import decoded
from .hidden import hidden, untidy

__all__ = ["active", "decoded", "hidden", "untidy"]
