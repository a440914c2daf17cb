"""What a reply says, read on the trusted side, so that the worker's answer can be held to it."""

import json
import re
from typing import Any, NamedTuple, NoReturn

from ..policy.abi import decode_multicall
from ..policy.reads import ChainRead, Read
from ..policy.shapes import narrow
from .fault import UpstreamFault

MAX_VALUES = 500_000  # bounds the memory that parsing takes, here and in the worker
_MAX_ROW_VALUES = 2_000
_MAX_DEPTH = 32
_MAX_EXACT = 2**53 - 1
_RPC_THROTTLED = (429, -32005)
_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_STRINGS = re.compile(_STRING, re.DOTALL)
_STRUCTURE = re.compile(_STRING + rb"|[\[\]{}]", re.DOTALL)


class Witness(NamedTuple):
    body: bytes  # what the worker gets
    answer: Any  # what it must make of that
    value: Any  # the same, in the form that tools use


def _number(text: str) -> int | float:
    # As in Node, where 1.0 is 1. `narrow` drops whatever stays a float.
    number = float(text)
    return int(number) if number.is_integer() and abs(number) <= _MAX_EXACT else number


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


_DECODER = json.JSONDecoder(parse_int=_number, parse_float=_number, parse_constant=_refuse)


def _count(text: bytes) -> int:
    """About how many values a piece of JSON holds."""
    bare = _STRINGS.sub(b"", text)
    return bare.count(b",") + bare.count(b"[") + bare.count(b"{")


def _prune(body: bytes, level: int, most: int) -> bytes:
    """Replaces with null each array or object, `level` deep, that holds over `most` values."""
    kept, copied, opened, depth = [], 0, 0, 0
    for token in _STRUCTURE.finditer(body):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == level:
                opened = token.start()
        elif token[0] in (b"]", b"}"):
            end = token.end()
            if depth == level and end - opened > most and _count(body[opened:end]) > most:
                kept += [body[copied:opened], b"null"]
                copied = end
            depth -= 1
    return b"".join([*kept, body[copied:]])


def _parse(body: bytes) -> tuple[bytes, Any]:
    """One creator's monstrous metadata must cost only that market, not the page."""
    # In a list, level 5 is a value inside a row's metadata, and level 4 the metadata itself.
    levels = [4, 5]
    while len(body) > MAX_VALUES and _count(body) > MAX_VALUES:
        if not levels:
            raise UpstreamFault("too_large")
        body = _prune(body, levels.pop(), _MAX_ROW_VALUES)
    try:
        return body, _DECODER.decode(body.decode())
    except RecursionError:
        body = _prune(body, _MAX_DEPTH, 0)
        return body, _DECODER.decode(body.decode())


def rpc_result(document: dict[str, Any]) -> str:
    error, result = document.get("error"), document.get("result")
    if error is not None:
        throttled = isinstance(error, dict) and error.get("code") in _RPC_THROTTLED
        raise UpstreamFault("throttled" if throttled else "rpc_error")
    if not isinstance(result, str) or not result.startswith("0x") or document.get("id") != 1:
        raise UpstreamFault("malformed")
    return result


def _chain(read: ChainRead, body: bytes, result: str) -> Witness:
    if result == "0x":
        raise UpstreamFault("no_contract")
    data = bytes.fromhex(result[2:])
    if len(result) != 2 + 2 * len(data):  # fromhex skips white space
        raise ValueError("not hex")
    returned = decode_multicall(read.calls, data)
    answer = [r.revert if r.values is None else list(map(str, r.values)) for r in returned]
    return Witness(body, answer, returned)


def witness(read: Read, body: bytes) -> Witness:
    try:
        body, document = _parse(body)
        if not isinstance(document, dict):
            raise ValueError("not an object")
        if isinstance(read, ChainRead):
            return _chain(read, body, rpc_result(document))
    except (ValueError, RecursionError):
        raise UpstreamFault("malformed") from None
    narrowed = narrow(document, read.shape)
    return Witness(body, narrowed, narrowed)
