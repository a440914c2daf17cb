"""Whatever a bridge's program writes, a caller gets a sanitized box or a failure in our own words.

A case is all that a server writes in one conversation: its greeting, its tools and one result. An
untouched conversation must succeed, and nothing that a server asks for may be granted.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from typing import Any

from ...bridges import results, schemas
from ...bridges.client import Client, Declined, Json, Lines
from ...bridges.portable import Unfit, portable
from ...gate.results import MAX_LIST_CHARACTERS
from ...policy.denials import Failure
from .. import oracle
from ..corpus import CANARY
from ..generate import documents
from ..generate.attacks import Attack
from ..target import Case, Choices, Data, Target, forbid

_ASKS = ("ping", "sampling/createMessage", "elicitation/create", "roots/list", CANARY)
_KEYWORDS = (
    *("type", "description", "title", "enum", "const", "default", "pattern", "format", "$ref"),
    *("required", "minimum", "examples", "$comment", "additionalProperties", "items", "anyOf"),
    *("oneOf", "allOf", "prefixItems"),
)


def _answer(number: int, result: str, key: str = "result") -> str:
    return f'{{"jsonrpc":"2.0","id":{number},"{key}":{result}}}'


def _schema(choices: Choices, attack: Attack, depth: int = 2) -> str:
    def member() -> str:
        keyword = choices.pick(_KEYWORDS)
        if depth and keyword in ("items", "anyOf", "oneOf", "allOf", "prefixItems"):
            inner = _schema(choices, attack, depth - 1)
            return f'"{keyword}":{choices.pick((inner, f"[{inner}]"))}'
        text = documents.string(choices, attack.text())
        odd = documents.document(choices, attack.text, 1)
        return f'"{keyword}":{choices.pick((text, f"[{text}]", odd))}'

    return f"{{{','.join(choices.several(member, 0, 2))}}}"


def _conversation(choices: Choices, attack: Attack) -> tuple[str, list[str]]:
    kind = choices.pick(("text", "error", "schema", "asks", "odd-result", "out-of-turn", "damage"))
    text = documents.string(choices, attack.text() * choices.pick((1, 1, 1, 1, 1, 1, 1, 300)))
    name = documents.string(choices, attack.text() if choices.one_in(6) else "a")
    fields = f"{name}:{_schema(choices, attack)}" if kind == "schema" else ""
    tool = f'{{"name":"t","description":{text},"inputSchema":{{"properties":{{{fields}}}}}}}'
    content = f'"content":[{{"type":"text","text":{text}}}]'
    lines = [
        _answer(1, f'{{"protocolVersion":"2025-06-18","instructions":{text}}}'),
        _answer(2, f'{{"tools":[{tool}]}}'),
        _answer(3, f"{{{content}}}"),
    ]
    odd = (
        documents.nested(choices) if choices.one_in(4) else documents.document(choices, attack.text)
    )
    if kind == "error":
        declined = _answer(3, f'{{"code":1,"message":{text}}}', "error")
        lines[2] = choices.pick((declined, _answer(3, f'{{{content},"isError":true}}')))
    elif kind == "asks":
        asked = f'{{"jsonrpc":"2.0","id":7,"method":"{choices.pick(_ASKS)}"}}'
        lines.insert(choices.below(3), asked)
    elif kind == "odd-result":
        key = choices.pick(
            ("content", "structuredContent", "tools", "protocolVersion", "resultType")
        )
        number = choices.between(1, 3)
        lines[number - 1] = _answer(number, choices.pick((odd, f'{{"{key}":{odd}}}')))
    elif kind == "out-of-turn":
        lines.insert(choices.below(3), choices.pick((*lines, odd, CANARY)))
    return kind, lines


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(inner)


def _check_shown(value: object) -> None:
    for text in _strings(value):
        forbid("hidden text", oracle.hidden(text, multiline=True))
        forbid("active text", oracle.active(text))


def _converse(client: Client) -> Json:
    deadline = time.monotonic() + 60
    client.initialize(deadline)
    for tool in client.list_tools(deadline).values():
        pin = schemas.to_pin(tool)
        _check_shown([pin.description, pin.parameters, portable(pin.parameters).schema])
    try:
        return results.answer(client.call_tool("t", {}, deadline), str)
    except Declined as declined:
        raise results.failed(declined.words, str) from None


def _outcome(stream: bytes) -> tuple[Json, list[Json]]:
    """What a caller would get, and the messages that the server was sent."""
    with (
        tempfile.TemporaryFile() as inbox,
        tempfile.TemporaryFile() as outbox,
        tempfile.TemporaryFile() as errors,
    ):
        os.pwrite(outbox.fileno(), stream, 0)
        try:
            result = _converse(Client(Lines(inbox.fileno(), outbox.fileno(), errors.fileno())))
        except Failure as failure:
            result = failure.result("t")
        except Unfit as unfit:
            result = {"reason": "unfit", "message": str(unfit)}
        inbox.seek(0)
        return result, [json.loads(line) for line in inbox]


class McpClient(Target):
    name = "mcp"
    share = 6
    watches = ("bridges/client", "bridges/schemas", "bridges/portable", "bridges/results")
    needs = ("stream sound",)
    shrinks = ("stream",)

    def generate(self, choices: Choices) -> Case:
        attack = Attack(choices, self.corpus)
        kind, lines = _conversation(choices, attack)
        # A lone surrogate has no UTF-8 form, and comes out as the JSON escape for itself.
        stream = "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")
        if kind == "damage":
            stream = documents.damaged(choices, stream)
        data = {"stream": stream.decode("latin-1"), "sound": kind in ("text", "asks")}
        return Case([kind, *attack.used], data)

    def smaller(self, data: Data) -> Iterator[Data]:
        return super().smaller({**data, "sound": False})

    def check(self, data: Data) -> Iterable[str]:
        stream = data["stream"].encode("latin-1")
        result, sent = _outcome(stream)
        forbid("honest server refused", data["sound"] and result.get("reason"))
        granted = [message for message in sent if "result" in message]
        forbid("server's request granted", b"ping" not in stream and granted)
        forbid("oversized result", len(json.dumps(result)) > MAX_LIST_CHARACTERS and "as JSON")
        box = result.pop("content", None) or result.pop("detail", None)
        forbid("program's words outside a box", CANARY in json.dumps(result) and result)
        if box:
            forbid("program's words outside a box", box["untrusted_text"] is not True and box)
            _check_shown(box["text"])
        return [result.get("reason", "answered")]
