"""Whether a GraphQL body only reads. It looks at the word that opens each definition."""

import re
from typing import Any

from ..denials import Denial

_KEYS = frozenset({"query", "variables", "operationName"})
# Servers disagree on where a block string ends, and on which characters end a comment. So a block
# string fits no token, and a comment is plain ASCII.
_TOKEN = re.compile(
    r'(?P<blank>[ \t\r\n,]++|#[\t -~]*+(?=\r?\n|\Z))|(?!""")"(?:[^"\\\x00-\x1f]|\\[!-~])*+"'
    r"|\w++|[-+.!$&():=@\[\]{}|]",
    re.ASCII,
)
_CLOSES = {"{": "}", "(": ")", "[": "]"}


def check(body: Any) -> None:
    if not (isinstance(body, dict) and body.keys() <= _KEYS and type(body.get("query")) is str):
        message = "A GraphQL body has a query, and no other keys than variables and operationName."
        raise Denial("bad_body", message)
    if not _only_reads(body["query"]):
        message = "Only a GraphQL query may be sent: no mutation, subscription or block string."
        raise Denial("graphql_not_a_query", message)


def _only_reads(document: str) -> bool:
    at, between_definitions = 0, True
    unclosed: list[str] = []
    while found := _TOKEN.match(document, at):
        at, mark = found.end(), found[0]
        if found["blank"]:
            continue
        if between_definitions and mark not in ("query", "fragment", "{"):
            return False
        if not unclosed and mark in ("mutation", "subscription"):
            return False
        if mark in _CLOSES:
            unclosed.append(_CLOSES[mark])
        elif mark in _CLOSES.values() and (not unclosed or unclosed.pop() != mark):
            return False
        between_definitions = mark == "}" and not unclosed
    return at == len(document) and between_definitions and "{" in document
