"""A program's answer as a caller gets it: its text in one box, and a count of all the rest."""

import json
import re
from collections.abc import Callable
from typing import Any

from ..gate.results import ROW_BUDGET
from ..policy.denials import Failure
from ..policy.untrusted import Untrusted
from .client import BridgeFault, Json

# In characters. One may take twelve as JSON, so a text gets the first limit at which it fits.
TEXT_LIMITS = (24_000, 12_000, 5_000, 2_500)
ERROR_LIMIT = 1_000
_MARGIN = 4096  # read beyond what a box reads, so that no secret is cut in two before it is found

Scrub = Callable[[str], str]

# A line of Node's or Python's stack trace, also inside a JSON string. It names the host's folders.
_STACK_LINE = re.compile(r'(?:\n|\\n) {1,16}(?:at |File \\?")(?:[^\n\\]|\\[^n\n])*+')


def answer(result: Json, scrub: Scrub) -> dict[str, Any]:
    """Raises `Failure` if the program says that the tool failed."""
    blocks = result.get("content", [])
    if not isinstance(blocks, list):
        raise BridgeFault("protocol")
    texts = [text for block in blocks if (text := _text(block)) is not None]
    omitted = len(blocks) - len(texts)
    if not texts and (structured := result.get("structuredContent")) is not None:
        texts = [json.dumps(structured, ensure_ascii=False)]
    text = "\n".join(texts)
    if result.get("isError"):
        raise failed(text, scrub)
    text = scrub(text[: 2 * TEXT_LIMITS[0] + _MARGIN])
    for limit in TEXT_LIMITS:
        box = Untrusted.from_bridge(text, limit).as_dict()
        if len(json.dumps(box)) <= ROW_BUDGET:
            break
    return {"content": box, "omitted": omitted}


def failed(words: str, scrub: Scrub) -> Failure:
    words = _STACK_LINE.sub("", scrub(words[: 2 * TEXT_LIMITS[0] + _MARGIN]))
    detail = Untrusted.from_bridge(words, ERROR_LIMIT).as_dict()
    message = "The bridge's tool reported an error. Its own words are in detail."
    return Failure("upstream", message, retryable=False, reason="bridge_error", detail=detail)


def _text(block: object) -> str | None:
    """No image, sound or link passes: the sanitizer cannot read one."""
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"text": str(text)}}:
            return text
    return None
