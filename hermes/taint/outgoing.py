"""Makes what a tainted conversation sends inert: no file, no image, and only Delphi's own links.

A link is a way out for a secret even if nobody follows it, since a chat fetches its preview.
"""

import logging
import re
from collections.abc import Callable, Iterator
from typing import Any

log = logging.getLogger(__name__)

NOTICE = (
    "(Links and files are held back, since this conversation has read a stranger's words."
    " To get them, an owner can send /delphi trust and ask again.)"
)
WITHHELD = "(The Delphi plugin could not check this text, and withheld it.)"

# Hermes sends nothing for these, and a scheduled job relies on that.
_SILENCE = re.compile(r"\s*\[?(?:silent|no[_ ]reply)\]?\.?\s*", re.I)
# Some models open a reply with their reasoning, which Hermes removes by these tags.
_REASONING = re.compile(
    r"\s*<(think|thinking|reasoning|thought|REASONING_SCRATCHPAD)>(.*?)</\1>", re.I | re.S
)
_TEXT_BLOCKS = ("text", "output_text")


def reply(text: str) -> str:
    """The text as it may be sent, with a notice if something was held back. Never raises."""
    try:
        opening = ""
        if thought := _REASONING.match(text):
            opening = f"<{thought[1]}>{_inert(thought[2])[0]}</{thought[1]}>"
            text = text[thought.end() :]
        if not text.strip() or _SILENCE.fullmatch(text):
            return opening + text
        text, held_back = _inert(text)
        return opening + (f"{text}\n\n{NOTICE}" if held_back and NOTICE not in text else text)
    except Exception as error:
        log.error("Checking a reply failed with %s", type(error).__name__)
        return WITHHELD


def _inert(text: str) -> tuple[str, bool]:
    """The second value says whether a link or a path was broken."""
    from ...policy.text import DEFAULT_LIMIT, sanitize
    from ...policy.text.links import defang_answer

    if not text.strip():
        return text, False
    # The sanitizer adds spaces and widens tabs, which must not push the end of the text out.
    cleaned = sanitize(text, 5 * len(text) + DEFAULT_LIMIT, multiline=True).text

    inert = defang_answer(cleaned)
    # The sanitizer breaks some paths by itself, so the text is also compared as it came.
    return inert, inert != cleaned or defang_answer(text) != text


def shown(line: str, most: int) -> str:
    """One line of an approval prompt. What is invisible is spelt out, and a cut is announced."""
    from ...policy.text import reveal, sanitize
    from ...policy.text.links import defang

    kept = line[:most]
    while len(visible := reveal(kept)) > most:
        kept = kept[: len(kept) * 3 // 4]
    cleaned = sanitize(visible, 5 * most).text
    # Only addresses are broken, since the owner must be able to read a path as it is.
    inert = _in_links(cleaned, lambda word: defang(word)[0])
    cut = len(line) - len(kept)
    return f"{inert} ({cut} more characters are NOT SHOWN)" if cut else inert


def response(answer: Any) -> None:
    """Changes a model's response in place, in any of Hermes's wire formats.

    Hermes sends the words beside a tool call at once, and no later hook sees them.
    """
    for holder, name in _texts(answer):
        holder_is_dict = isinstance(holder, dict)
        text = holder.get(name) if holder_is_dict else getattr(holder, name, None)
        if isinstance(text, str) and (inert := reply(text)) != text:
            if holder_is_dict:
                holder[name] = inert
            else:
                setattr(holder, name, inert)


def _texts(answer: Any) -> Iterator[tuple[Any, str]]:
    messages = [_field(choice, "message") for choice in _list(answer, "choices")]
    for message in (answer, *messages, *_list(answer, "output")):
        yield message, "content"
        blocks = _list(message, "content")
        yield from ((block, "text") for block in blocks if _field(block, "type") in _TEXT_BLOCKS)
    if "output_text" in getattr(answer, "__dict__", ()):
        yield answer, "output_text"


def _field(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


def _list(holder: Any, name: str) -> list[Any]:
    value = _field(holder, name)
    return value if isinstance(value, list) else []


def spoken(arguments: Any) -> Any:
    """The arguments of `clarify`, which Hermes sends to the chat as a question."""
    return each_text(arguments, lambda text: _inert(text)[0])


def without_links(arguments: Any) -> Any:
    """The arguments of a call that runs unasked, which Hermes may show in a progress line."""
    from ...policy.networks import APP_HOSTS
    from ...policy.text.links import defang, host_of

    def broken(word: str) -> str:
        # The tools take a market's link in several forms.
        is_delphis = host_of(word) in APP_HOSTS and re.fullmatch(r"(https?://)?[\w./?=&%-]+", word)
        return word if is_delphis else defang(word)[0]

    return each_text(arguments, lambda text: _in_links(text, broken))


def _in_links(text: str, change: Callable[[str], str]) -> str:
    from ...policy.text.links import count_links

    def changed(word: re.Match[str]) -> str:
        # A word counts as its first sign says, and an address may follow a slash or an @.
        is_link = "url" in count_links(re.sub(r"(?<![:/])/|[@\uff20]", " ", word[0]))
        return change(word[0]) if is_link else word[0]

    return re.sub(r"\S+", changed, text) if count_links(text) else text


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON data, with each string changed."""
    if isinstance(value, dict):
        return {each_text(name, change): each_text(each, change) for name, each in value.items()}
    if isinstance(value, list):
        return [each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
