"""Tells whether a tool's result holds a stranger's words."""

import json
import re
from collections.abc import Collection, Mapping

from .marks import FORGOTTEN, UNREADABLE

MARKET, BRIDGE, CHAT, QUOTE, SEARCH = "market", "bridge", "chat", "quote", "search"

# Each completes the sentence "This conversation ...".
NAMES = {
    MARKET: "has read a market creator's text",
    BRIDGE: "has read a bridge's text",
    CHAT: "has read the operator chat",
    QUOTE: "has read someone else's message",
    SEARCH: "has read another conversation that holds a stranger's words",
    FORGOTTEN: "is too old for the plugin to know what it has read",
    UNREADABLE: "may have read a stranger's words: taint.db or state.db could not be read",
}

CHAT_TOOL = "chat_hermes"

# A box may be inside another tool's JSON, as when our command line runs in Hermes's terminal.
_BOX = re.compile(r"""untrusted_text\\*["']\s*:\s*[tT]rue""")
_BOX_SOURCE = re.compile(r"""source\\*["']\s*:\s*\\*["'](bridge|operator_chat)""")

# Our command line prints the chat and its tables without boxes, and a pipe can take a box apart.
_RUN_COMMANDS = ("terminal", "execute_code")
_OUR_COMMAND = re.compile(
    r"(?P<chat>gensyn\W+chat\W+(?:inbox|poll|watch|history|reset)|hermes-(?:poll|history|reset))\b"
    r"|gensyn\W+(?:(?P<bridge>bridge)\W+run\b|call\b.{0,2000}?(?:--table|\|))",
    re.S,
)
_NO_MESSAGES = ("No message is waiting.", "[]", "")
# The inbox's two forms are known by sight too, for a script or a file that holds them.
_INBOX = re.compile(
    r'thread \S{1,64}  id \S{1,64}  \d{4}-|\{\\*"thread\\*": \\*"[^}]{1,200}"id\\*"'
)
_SESSION_ID = re.compile(r'"(?:parent_)?session_id":\s*"([^"\\]+)"')


def in_text(text: str) -> str | None:
    """The source of the first box or inbox in any text."""
    if "untrusted_text" in text and _BOX.search(text):
        named = _BOX_SOURCE.search(text)
        return MARKET if not named else BRIDGE if named[1] == "bridge" else CHAT
    return CHAT if "thread" in text and _INBOX.search(text) else None


def in_result(
    tool: str, arguments: Mapping[str, object], result: str, sent: Collection[str] = ()
) -> str | None:
    """`sent` is what this conversation has written to the operator chat, which a read repeats."""
    if tool == CHAT_TOOL:
        messages = json.loads(result).get("messages", ())
        return None if all(message["text"] in sent for message in messages) else CHAT
    if tool in _RUN_COMMANDS:
        command = _OUR_COMMAND.search(str(arguments.get("command") or arguments.get("code")))
        if command and not _printed_nothing(result):
            return CHAT if command["chat"] else BRIDGE if command["bridge"] else MARKET
    return in_text(result)


def sessions_found(result: str) -> set[str]:
    """The conversations that a result of `session_search` quotes."""
    return set(_SESSION_ID.findall(result))


def _printed_nothing(result: str) -> bool:
    try:
        printed = json.loads(result)
        # A command that goes on in the background has yet to print.
        return printed["output"].strip() in _NO_MESSAGES and "session_id" not in printed
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
