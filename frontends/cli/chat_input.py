"""The text of a `chat send` or a `chat reply`, and the keys that it must not hold."""

import sys

from ...base.decoding import NotText, decode
from ...chat.contract import MAX_BODY, MAX_REPLY, ChatError
from ...gate.settings import Settings


def policy_keys(settings: Settings) -> tuple[str, ...]:
    from ...policy.decide import key_variables
    from ...policy.file import PolicyError, PolicySource

    try:
        variables = key_variables(PolicySource(*settings.policy_path()).current())
    except PolicyError as error:
        raise ChatError(
            "config", f"Cannot tell which keys to keep out of the text. {error}"
        ) from None
    return tuple((settings.get(name) or "").strip() for name in variables)


def message_text(words: list[str]) -> str:
    if words != ["-"]:
        return " ".join(words)
    limit = max(MAX_BODY, 4 * MAX_REPLY)
    data = sys.stdin.buffer.read(limit + 1)
    if len(data) > limit:
        raise ChatError("too_long", "Standard input is far over the limit. Shorten it.")
    try:
        return decode(data).replace("\r\n", "\n").rstrip("\n")
    except NotText as error:
        raise ChatError("bad_request", f"Standard input, {error}.") from None
