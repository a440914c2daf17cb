"""JSON as source text, so that it can hold what no encoder would write, and damage to bytes."""

import json
from collections.abc import Callable, Sequence

from ...demo.abi import CallData, blob, tuples, words
from ...policy.reads import Listed, Shape
from ..target import Choices

# What parsers, or Python and Node, disagree about.
NUMBERS = (
    *("0", "-0", "-1", "1", "2", "19", "20", "255", "1.0", "1.10", "0.5", "1e3", "1E-400", "1e400"),
    *("2147483648", "9007199254740991", "9007199254740993", "1e21", "-1e21", "9" * 5000),
)
NOT_JSON = ("NaN", "-Infinity", "01", "+1", "1.", "'a'", '"\\x41"', '"\n"', "[1,]", "", "undefined")
_PLAIN = ("null", "true", "false", "[]", "{}", '""')
_KEYS = ("a", "a", "", "0", "__proto__", "constructor", "toJSON", "text", "changes", "id", "error")


def string(choices: Choices, text: str) -> str:
    return json.dumps(text, ensure_ascii=choices.one_in(2))


def document(choices: Choices, text: Callable[[], str], depth: int = 3) -> str:
    gap = choices.pick(("", "", " ", "\r\n\t"))

    def inner() -> str:
        return gap + document(choices, text, depth - 1)

    def member() -> str:
        key = text() if choices.one_in(5) else choices.pick(_KEYS)
        return f"{string(choices, key)}{gap}:{inner()}"

    match choices.below(7 if depth else 4):
        case 0:
            return choices.pick(_PLAIN)
        case 1:
            return choices.pick(NUMBERS)
        case 2 | 3:
            return string(choices, text())
        case 4:
            return f"[{','.join(choices.several(inner, 0, 3))}]"
    return f"{{{','.join(choices.several(member, 0, 3))}}}"


def near(choices: Choices, shape: Shape, text: Callable[[], str]) -> str:
    """A document that mostly follows `shape`, so that its odd parts lie where they are read."""
    if choices.one_in(12):
        return nested(choices) if choices.one_in(4) else document(choices, text)
    if isinstance(shape, int):
        around_the_cap = choices.pick('a\\"\x01\xe9\U0001f600') * (
            min(shape, 400) + choices.below(2)
        )
        return string(choices, around_the_cap) if choices.one_in(6) else document(choices, text, 0)
    if isinstance(shape, Listed):
        items = choices.several(lambda: near(choices, shape.item, text), 0, 3)
        return f"[{','.join(items + ['0'] * choices.pick((0, 0, 0, shape.most - 1)))}]"
    keys = choices.several(lambda: choices.pick(list(shape)), 0, 4)
    members = [f'"{key}":{near(choices, shape[key], text)}' for key in keys]
    if choices.one_in(4):
        members.insert(0, f'"{choices.pick(_KEYS)}" : {document(choices, text)}')
    return f"{{{','.join(members)}}}"


def nested(choices: Choices) -> str:
    opening, closing = choices.pick((("[", "]"), ('{"a":', "}")))
    depth = choices.pick((2, 31, 33, 65, 400, 990, 20_000))
    return opening * depth + "0" + closing * depth


def damaged(choices: Choices, data: bytes) -> bytes:
    at = choices.below(len(data) + 1)
    end = at + choices.pick((1, 1, 2, 8, 64))
    middle = choices.pick((b"", data[at:end] * 2, choices.raw(4), b"\xff" + data[at:end]))
    return data[:at] if choices.one_in(8) else data[:at] + middle + data[end:]


# Multicall3's `aggregate3` on the wire, with the stand-in's ABI code and none of the product's.

Answer = tuple[int, bytes]  # success, and the data returned


def request(calls: Sequence[tuple[str, str, Sequence[int]]]) -> str:
    """Each call is an address, a selector and its words."""
    items = [
        words(int(to, 16), True, 96) + blob(bytes.fromhex(selector) + words(*arguments))
        for to, selector, arguments in calls
    ]
    return "0x82ad56cb" + tuples(items).hex()


def reply(answers: Sequence[Answer]) -> str:
    return "0x" + tuples([words(success, 64) + blob(data) for success, data in answers]).hex()


def answers(result: str) -> list[Answer]:
    """Reads an honest reply."""
    items, positions = CallData(bytes.fromhex(result[2:]), 0).items(0)
    return [(each.uint(0), each.blob(1)) for each in map(items.follow, positions)]
