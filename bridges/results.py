"""A program's answer as a caller gets it: its text in one box, and a count of all the rest."""

import json
import re
from collections.abc import Callable
from typing import Any

from ..gate.results import ROW_BUDGET
from ..policy.bridges import bodies
from ..policy.denials import Denial, Failure
from ..policy.untrusted import Untrusted
from .client import BridgeFault, Json

# In characters. One may take twelve as JSON, so a text gets the first limit at which it fits.
TEXT_LIMITS = (24_000, 12_000, 5_000, 2_500)
ERROR_LIMIT = 1_000
_MARGIN = 4096  # read beyond what a box reads, so that no secret is cut in two before it is found
_READ = 2 * TEXT_LIMITS[0] + _MARGIN
_KNOWN_KEYS = {"content", "structuredContent", "isError", "resultType", "_meta"}

Scrub = Callable[[str], str]

# A line of Node's or Python's stack trace, also inside a JSON string. It names the host's folders.
_STACK_LINE = re.compile(r'(?:\n|\\n) {1,16}(?:at |File \\?")(?:[^\n\\]|\\[^n\n])*+')


def answer(result: Json, scrub: Scrub) -> dict[str, Any]:
    """Raises `Failure` if the program says that the tool failed."""
    _require_complete(result)
    blocks = result.get("content") or []
    if not isinstance(blocks, list):
        raise BridgeFault("protocol")
    texts = [text for block in blocks if (text := _text(block)) is not None]
    others = [key for key in result.keys() - _KNOWN_KEYS if result[key] is not None]
    omitted = len(blocks) - len(texts) + len(others)
    structured = result.get("structuredContent")
    if structured is not None and not _repeats(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    text = "\n".join(texts)
    if result.get("isError"):
        raise failed(text, scrub, omitted)
    start = scrub(text[:_READ])
    for limit in TEXT_LIMITS:
        box = _boxed(start, limit, cut=len(text) > _READ)
        if len(json.dumps(box)) <= ROW_BUDGET:
            break
    return {"content": box, "omitted": omitted}


def failed(words: str, scrub: Scrub, omitted: int = 0) -> Failure:
    plain = _STACK_LINE.sub("", scrub(words[:_READ]))
    extras = {"detail": _boxed(plain, ERROR_LIMIT, cut=len(words) > _READ), "omitted": omitted}
    message = "The bridge's tool reported an error. Its own words are in detail."
    return Failure("upstream", message, retryable=False, reason="bridge_error", **extras)


def _boxed(text: str, limit: int, *, cut: bool) -> dict[str, object]:
    box = Untrusted.from_bridge(text, limit).as_dict()
    return box | {"truncated": True} if cut else box


def _require_complete(result: Json) -> None:
    kind = result.get("resultType") or "complete"
    if kind == "input_required":
        message = (
            "The bridge's tool asked for more input, from a user or a model, and a bridge gets"
            " none. It gave no answer."
        )
        raise Failure("upstream", message, retryable=False, reason="bridge_input_required")
    if kind != "complete":
        raise BridgeFault("protocol")


def _repeats(structured: object, texts: list[str]) -> bool:
    """Whether the text says it all already. Most servers give the same data in both forms, and
    their SDKs wrap what is not an object in one, as {"result": ...}."""
    if not texts:
        return False
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()
    values = list(map(_value, texts))
    return any(form in (texts, values) or form in texts or form in values for form in forms)


def _value(text: str) -> object:
    try:
        return bodies.read_json(text.encode(errors="replace"))
    except Denial:
        return text


def _text(block: object) -> str | None:
    """No image, sound or link passes: the sanitizer cannot read one."""
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"text": str(text)}}:
            return text
    return None
