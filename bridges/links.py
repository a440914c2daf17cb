"""The links that a reply may keep, because a bridge with `links = "label"` returned them."""

import json
import re
from collections.abc import Iterable

from ..policy.file import Policy
from ..policy.text.links import defang_answer

_URL = re.compile(r"https://[!#-;=?-\[\]-~]+")  # up to a space, a quotation mark, < or >
_OPENING, _CLOSING = "([*_\"'", ".,;:!?)]*_\"'"


def defang_reply(reply: str, policy: Policy, results: Iterable[str]) -> str:
    """`results` are those of the turn's tools, as the model was given them.

    A link is spared only as a whole word, since anything added to it could lead elsewhere.
    """
    if not (spared := _returned(policy, results)):
        return defang_answer(reply)
    words = re.split(r"(\s+)", reply)
    return "".join(
        word if word.lstrip(_OPENING).rstrip(_CLOSING) in spared else defang_answer(word)
        for word in words
    )


def _returned(policy: Policy, results: Iterable[str]) -> set[str]:
    labelled = {name for name, bridge in policy.bridges.items() if bridge.links == "label"}
    found: set[str] = set()
    for text in results if labelled else ():
        match json.loads(text):
            case {"ok": True, "bridge": name, "content": {"text": str(said)}} if name in labelled:
                found.update(url.rstrip(_CLOSING) for url in _URL.findall(said))
    return found
