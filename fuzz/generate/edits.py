"""Edits to an honest upstream reply. Each is a small JSON object that says what it does."""

import gzip
import json
from collections.abc import Iterator, Sequence
from typing import Any

from ...demo import Reply
from ...demo.abi import words
from ..corpus import CANARY
from ..target import Choices, Data
from . import documents
from .attacks import Attack

# Places in a JSON value, each a list of keys and indexes.

Place = list[str | int]


def places(value: Any) -> Iterator[tuple[Place, Any]]:
    yield [], value
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from (([step, *rest], found) for rest, found in places(item))


GONE = object()


def replaced(value: Any, place: Sequence[str | int], new: Any) -> Any:
    """A copy with `new` at `place`. "*" is each item of a list, and a new key is added."""
    if not place:
        return new
    step, *rest = place
    if isinstance(value, dict) and (step in value or not rest):
        value = {**value, step: replaced(value.get(step), rest, new)}
        return {key: item for key, item in value.items() if item is not GONE}
    if isinstance(value, list):
        items = [replaced(v, rest, new) if step in (at, "*") else v for at, v in enumerate(value)]
        return [item for item in items if item is not GONE]
    return value


KEY = "{KEY}"  # stands for the API key, which depends on the network
_UINTS = (
    *(0, 1, 2, 4, 5, 19, 21, 77, 256, 10**6, 10**18, 10**18 + 1),
    *(2**53, 2**64, 10**40, 2**255, 2**256 - 1),
)
_LOOKALIKES = (
    *map(str, (*_UINTS, 2**256, -1, 253402300800)),
    *("", " ", "01", "1.5", "1e3", "\uff11", "\xb2", "1_0", "1\n"),
    *("9" * 5000, "0x", "0x" + "0" * 40),
    *("0000-00-00T00:00:00Z", "9999-12-31T23:59:60Z", "0001-01-01T00:00:00+23:59", "2026-02-30"),
    *("2026-02-30T00:00:00.000Z", "open", "settled", "expired", "failed", "lmsr", "dpm", "error"),
    *("SILENT", "NO_REPLY", CANARY),
)
_HEADERS = (
    *({"Retry-After": value} for value in ("1", "-1", "9" * 400, "\xb2", CANARY, KEY)),
    {"Retry-After": "Fri, 31 Dec 9999 23:59:59 -2359"},
    {"Retry-After": "Mon, 01 Jan 0001 00:00:00 +9999"},
    {"Location": "https://canary.invalid/"},
    *({"Content-Encoding": value} for value in ("gzip", "br", "GZIP, gzip")),
)
_STATUSES = (200, 201, 206, 301, 307, 400, 401, 403, 404, 408, 429, 500, 503, 599, 999)


def _chain_edit(choices: Choices, result: str) -> tuple[str, Data]:
    answers = documents.answers(result)
    # Most calls revert, since only one deployment has the market. The others matter more.
    live = [index for index, (success, _) in enumerate(answers) if success]
    index = choices.pick(live) if live and not choices.one_in(4) else choices.below(len(answers))
    success, data = answers[index]
    kind = choices.pick(
        ("chain-words", "chain-words", "chain-words", "chain-shape", "chain-revert")
    )
    if kind == "chain-words":
        at = choices.below(max(1, len(data) // 32))
        old = int.from_bytes(data[32 * at : 32 * at + 32], "big")
        new = choices.pick((*_UINTS, 0, 0, old + 1, old - 1, old * 2, old // 2))
        return kind, {"answer": index, "word": at, "value": str(new % 2**256)}
    if kind == "chain-revert":
        success, data = 0, choices.pick((b"", data, bytes.fromhex("4e487b71"), choices.raw(5)))
    else:
        count = choices.pick((0, 1, 3, 21, 200))
        items = words(choices.pick(_UINTS)) * count
        array = words(32, count) + items
        success, data = (
            1,
            choices.pick((items, array, data[:-32], data[:-1], choices.pick(answers)[1])),
        )
    return kind, {"answer": index, "success": success, "data": data.hex()}


def _key_echo(choices: Choices) -> str:
    return choices.pick((KEY, f"The key is {KEY}.", "{KEY IN CAPITALS}", "{KEY IN PARTS}"))


def _field_edit(choices: Choices, attack: Attack, document: Any) -> tuple[str, Data]:
    found = list(places(document))
    place, old = choices.pick(found)
    kinds = ("hostile-text", "lookalike-values", "lookalike-values", "wrong-types", "missing")
    kind = choices.pick((*kinds, "swapped", "long", "receipts", "key-echo", "odd-json"))
    if kind in ("hostile-text", "receipts"):
        prose = [p for p, value in found if isinstance(value, str) and " " in value]
        proofs = [p for p, _ in found if p[-1:] == ["proof"]]
        place = choices.pick((proofs if kind == "receipts" else prose) or [place])
    if choices.one_in(4):
        place = _in_every_row(place)
    if kind == "missing":
        return kind, {"at": place}
    if kind == "long":
        if isinstance(old, list) and old:
            return kind, {"at": place, "value": old[:1], "times": choices.pick((2, 21, 51, 1001))}
        unit = choices.pick(("a", "\U0001f600", "|", '"', "\u4e00\u200b", "9"))
        return kind, {"at": place, "value": unit, "times": choices.pick((241, 2001, 40_000))}
    if kind == "odd-json":
        odd = (*documents.NUMBERS, *documents.NOT_JSON[:3], '"\\ud800"', documents.nested(choices))
        return kind, {"at": place, "source": choices.pick(odd)}
    if kind == "wrong-types":
        return kind, {"at": place, "source": documents.document(choices, lambda: CANARY, 2)}
    return kind, {"at": place, "value": _value(kind, choices, attack, [v for _, v in found])}


def _value(kind: str, choices: Choices, attack: Attack, others: Sequence[Any]) -> Any:
    match kind:
        case "hostile-text":
            return choices.pick((f"{CANARY} ", "")) + attack.text()
        case "lookalike-values":
            return choices.pick(_LOOKALIKES)
        case "swapped":
            return choices.pick([v for v in others if not isinstance(v, dict | list)] or [None])
        case "key-echo":
            return _key_echo(choices)
    parts = ("version", "model", "input", "output", "hashes")
    inner = [f'{{"name":{documents.document(choices, attack.text, 1)}}}' for _ in parts[1:]]
    members = zip(parts, [documents.string(choices, attack.text()), *inner], strict=True)
    return "{" + ",".join(f'"{name}":{value}' for name, value in members) + "}"


def _in_every_row(place: Place) -> Place:
    return ["*" if isinstance(step, int) else step for step in place]


def _http_edit(choices: Choices) -> tuple[str, Data]:
    match choices.below(3):
        case 0:
            return "http", {"status": choices.pick(_STATUSES), "headers": choices.pick(_HEADERS)}
        case 1:
            return "http", {"gzip": True}
    damage = {"offset": choices.below(600), "drop": choices.pick((0, 1, 10**6))}
    return "damaged-body", {**damage, "bytes": choices.raw(3).decode("latin-1")}


def edit(choices: Choices, attack: Attack, document: Any) -> tuple[str, Data]:
    if choices.one_in(12):
        return _http_edit(choices)
    if isinstance(document.get("result"), str) and not choices.one_in(8):
        return _chain_edit(choices, document["result"])
    return _field_edit(choices, attack, document)


def _edit_chain(result: str, edits: Sequence[Data]) -> str:
    answers = documents.answers(result)
    for each in edits:
        if each["answer"] >= len(answers):
            continue
        success, data = answers[each["answer"]]
        if "word" in each:
            at = 32 * each["word"]
            data = data[:at] + words(int(each["value"])) + data[at + 32 :]
        else:
            success, data = each["success"], bytes.fromhex(each["data"])
        answers[each["answer"]] = success, data
    return documents.reply(answers)


def _edit_json(document: Any, edits: Sequence[Data]) -> str:
    if (chain := [each for each in edits if "answer" in each]) and "result" in document:
        document["result"] = _edit_chain(document["result"], chain)
    sources = {}
    for index, each in enumerate(each for each in edits if "at" in each):
        value = each["value"] * each["times"] if "times" in each else each.get("value", GONE)
        if "source" in each:
            value = f"source {index} goes here"
            sources[json.dumps(value)] = each["source"]
        document = replaced(document, each["at"], value)
    text = "" if document is GONE else json.dumps(document, ensure_ascii=False)
    for mark, source in sources.items():
        text = text.replace(mark, source)
    return text


def apply(honest: Reply, edits: Sequence[Data], key: str) -> Reply:
    text = _edit_json(honest.json(), edits).replace(KEY, key)
    text = text.replace("{KEY IN CAPITALS}", key.upper())
    text = text.replace("{KEY IN PARTS}", "\u200b".join(key))
    status, headers = honest.status, dict(honest.headers)
    body = text.encode("utf-8", "backslashreplace")
    for each in edits:
        if "status" in each:
            status = each["status"]
            headers |= {name: value.replace(KEY, key) for name, value in each["headers"].items()}
        elif "offset" in each:
            at = each["offset"]
            body = body[:at] + each["bytes"].encode("latin-1") + body[at + each["drop"] :]
        elif "gzip" in each:
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
    return Reply(status, headers, body)
