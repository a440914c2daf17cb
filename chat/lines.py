"""The lines that the shell commands print. web/terminal.js prints the same ones."""

import math
import re

from ..policy.text import reveal, sanitize
from .contract import MAX_REPLY, ChatError, Receipt

SENDING = "📨 Sending…"
WAITING = "⏳ waiting for Hermes"
NOTHING_NEW = "📭 no new replies"
FRESH = "🔄 started a fresh thread"

_ADVICE = {
    **dict.fromkeys(("bad_token", "thread_full"), "Run hermes-reset."),
    "thread_limit": "Tell the operator.",
    "throttled": "Try again in a minute.",
}
_OUTCOME_UNKNOWN = ("timeout", "interrupted")


def sent(receipt: Receipt) -> str:
    return f"✅ sent id={reveal(receipt.id)} epoch={receipt.epoch}"


def reply(text: str) -> str:
    return f"🤖 {indented(text)}"


def failed(error: ChatError, *, sending: bool = False) -> str:
    advice = _ADVICE.get(error.code, "")
    if error.retry_after_ms is not None:
        advice = f"Try again in {math.ceil(error.retry_after_ms / 1000)} s."
    elif sending and error.code in _OUTCOME_UNKNOWN:
        advice = "The message may have arrived."
    return f"❌ {error.code}: {reveal(error.message)} {advice}".rstrip()


def pausing(cause: ChatError, seconds: float) -> str:
    return f"🕒 {reveal(cause.message)} Retrying in {math.ceil(seconds)} s."


def indented(text: str) -> str:
    """Only our own lines start at the margin, so a message cannot forge one."""
    lines = re.split(r"\r?\n", text)
    return "\n   ".join(" ".join(map(_word, line.expandtabs(4).split(" "))) for line in lines)


def _word(word: str) -> str:
    # `reveal` alone would also spell out the joiners that an emoji or a Persian word needs.
    honest = not word.isascii() and sanitize(word, MAX_REPLY).text == word
    return word if honest else reveal(word)
