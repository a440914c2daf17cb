"""Requests to the chat server: sound ones, near misses, bursts and damaged bytes."""

import json
from collections.abc import Sequence

from ..corpus import Sample
from ..target import Case, Choices, Data
from . import documents
from .attacks import Attack

SENDERS = 3
# {} stands for the sender's token.
SOUND_AUTHORIZATIONS = ("Bearer {}", "bearer {}", "Bearer  {}")
_AUTHORIZATIONS = (
    *SOUND_AUTHORIZATIONS,
    *("", "{}", "Basic {}", "Bearer", "Bearer {} {}", "Bearer {}=", "Bearer {}\xe9"),
    *("Bearer " + "a" * 31, "Bearer " + "a" * 129),
)
_CLAIMS = ("192.0.2.1", "192.0.2.2", "192.0.2.3", "127.0.0.1", "::1", "", "unknown", ",")
_CURSORS = (
    "0",
    "1",
    "",
    "-1",
    "1.0",
    "1e3",
    " 1",
    "\u0661",
    str(2**53 - 1),
    str(2**53),
    "9" * 5000,
)
_CLIENT_IDS = ("a", "b", None, "", "a" * 128, "a" * 129, "\0", 1, ["a"])
_TEXTS = ("a" * 4000, "a" * 4001, "\U0001f600" * 4000, " \n", "\u200b", "\ud800", "a\0b", 1, None)
_RAW = (
    'POST /api/chat/send HTTP/1.1\r\n{}Content-Length: 12\r\n\r\n{"text":"a"}',
    "POST /api/chat/send HTTP/1.1\r\n{}Transfer-Encoding: chunked\r\n\r\n2\r\n[]\r\n0\r\n\r\n",
    "GET /api/chat/poll?since=0 HTTP/1.1\r\n{}\r\n",
    "GET /_docs/../chat.db HTTP/1.1\r\n{}Upgrade: websocket\r\n\r\n",
)
_RAW_HEADERS = f"Host: a\r\nConnection: close\r\nAuthorization: Bearer {'z' * 32}\r\n"


def plain(who: int, since: str | None = None) -> Data:
    """A sound send, or with `since` a poll."""
    return {
        "who": who,
        "polls": since is not None,
        "since": since or "",
        "body": '{"text": "a"}',
        "authorization": SOUND_AUTHORIZATIONS[0],
        "claim": _CLAIMS[0],
        "chunked": False,
        "times": 1,
        "raw": "",
    }


def is_request(value: object) -> bool:
    model = plain(0)
    return (
        isinstance(value, dict)
        and all(type(value.get(key)) is type(model[key]) for key in model)
        and value["who"] in range(SENDERS)
        and value["times"] in range(100)
        and value["authorization"] in _AUTHORIZATIONS
        and value["claim"] in _CLAIMS
    )


def conversation(choices: Choices, corpus: Sequence[Sample]) -> Case:
    if choices.one_in(25):
        bursts = [{**plain(who), "times": 21, "claim": _CLAIMS[who]} for who in range(SENDERS)]
        return Case(["burst"], {"requests": bursts})
    made = choices.several(lambda: _request(choices, corpus), 1, 5)
    return Case([kind for kind, _ in made], {"requests": [request for _, request in made]})


def _request(choices: Choices, corpus: Sequence[Sample]) -> tuple[str, Data]:
    who = choices.below(SENDERS)
    kind = choices.pick(("hostile-text", "repeat", "edge", "odd-body", "cursor", "token", "bytes"))
    request = {**plain(who), "claim": choices.pick(_CLAIMS), "chunked": choices.one_in(3)}
    match kind:
        case "hostile-text":
            request["body"] = _body(choices, text=Attack(choices, corpus).text())
        case "repeat":
            body = _body(choices, text="again", client_id=choices.pick(_CLIENT_IDS))
            request |= {"body": body, "times": 2}
        case "edge":
            body = _body(choices, text=choices.pick(_TEXTS))
            request["body"] = body.ljust(choices.pick((0, 32 * 1024, 32 * 1024 + 1)))
        case "odd-body":
            damaged = documents.damaged(choices, b'{"text": "hello", "client_id": "a"}')
            odd = documents.document(choices, lambda: "text"), documents.nested(choices)[:40_000]
            bodies = [damaged, *(text.encode(errors="replace") for text in odd)]
            request["body"] = choices.pick(bodies).decode("latin-1")
        case "cursor":
            request = plain(who, choices.pick(_CURSORS))
        case "token":
            request |= {"authorization": choices.pick(_AUTHORIZATIONS), "polls": choices.one_in(2)}
        case "bytes":
            sound = choices.pick(_RAW).replace("{}", _RAW_HEADERS).encode()
            request["raw"] = documents.damaged(choices, sound).decode("latin-1")
    return kind, request


def _body(choices: Choices, **fields: object) -> str:
    text = json.dumps(fields, ensure_ascii=choices.one_in(4))
    return text.encode("utf-8", "backslashreplace").decode("latin-1")
