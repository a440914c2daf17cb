"""What a message may hold on its way in, and what is taken out before a model reads it."""

import re
from collections.abc import Iterable

from ..policy.leaks import leaks
from ..policy.text import DEFAULT_LIMIT, is_blank, sanitize
from .contract import MAX_TEXT, ChatError

_MAX_CLIENT_ID = 128
_SHORTEST_KEY = 8  # anything shorter is a placeholder, and would match ordinary words
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def checked_text(text: object, limit: int = MAX_TEXT) -> str:
    if not isinstance(text, str):
        raise ChatError("bad_request", 'The message needs a "text", which is a string.')
    if len(text) > limit:
        raise ChatError(
            "too_long",
            f"The text has {len(text):,} characters and the limit is {limit:,}. Shorten it.",
        )
    if _SURROGATE.search(text):
        raise ChatError("bad_request", "The text is not valid Unicode.")
    if is_blank(text):
        raise ChatError("bad_request", "The text is blank.")
    return text


def checked_client_id(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, str) and 0 < len(value) <= _MAX_CLIENT_ID and value.isprintable():
        return value
    raise ChatError(
        "bad_request", f'"client_id" must be 1 to {_MAX_CLIENT_ID} printable characters.'
    )


def refuse_secrets(text: str, keys: Iterable[str]) -> None:
    if leaks(text, [key for key in keys if len(key) >= _SHORTEST_KEY]):
        raise ChatError(
            "secret", "The text contains the API key, and messages are stored as plain text."
        )


def cleaned(text: str) -> str:
    """The whole message with its line breaks, less hidden characters and directives."""
    # The sanitizer adds spaces and widens tabs, which must not push the end of the text out.
    return sanitize(text, 5 * len(text) + DEFAULT_LIMIT, multiline=True).text
