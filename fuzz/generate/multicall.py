"""Multicall3's `aggregate3` on the wire, written apart from the product's and the stand-in's."""

from collections.abc import Sequence

Answer = tuple[int, bytes]  # success, and the data returned


def word(number: int) -> bytes:
    return number.to_bytes(32, "big")


def _blob(data: bytes) -> bytes:
    return word(len(data)) + data + bytes(-len(data) % 32)


def _array(items: Sequence[bytes]) -> str:
    offsets, at = b"", 32 * len(items)
    for item in items:
        offsets += word(at)
        at += len(item)
    return (word(32) + word(len(items)) + offsets + b"".join(items)).hex()


def request(calls: Sequence[tuple[str, str, Sequence[int]]]) -> str:
    """Each call is an address, a selector and its words."""
    items = []
    for to, selector, arguments in calls:
        data = bytes.fromhex(selector) + b"".join(map(word, arguments))
        items.append(word(int(to, 16)) + word(1) + word(96) + _blob(data))
    return "0x82ad56cb" + _array(items)


def reply(answers: Sequence[Answer]) -> str:
    return "0x" + _array([word(success) + word(64) + _blob(data) for success, data in answers])


def answers(result: str) -> list[Answer]:
    """Reads an honest reply."""
    data = bytes.fromhex(result[2:])

    def number(at: int) -> int:
        return int.from_bytes(data[at : at + 32], "big")

    starts = [64 + number(64 + 32 * index) for index in range(number(32))]
    return [(number(at), data[at + 96 : at + 96 + number(at + 64)]) for at in starts]
