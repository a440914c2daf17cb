"""What the body of a bridge's request asks for, be it JSON-RPC, a multicall or GraphQL."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from ...base.strict_json import MAX_VALUES, is_small, without_repeats
from ..denials import Denial

# A JSON body, parsed once. What is sent on is written afresh from the value that was checked.

MAX_DEPTH = 32


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("not a number that JSON has")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=without_repeats, parse_float=_finite, parse_constant=_finite
)


def read_json(body: bytes) -> Any:
    try:
        if is_small(body, MAX_DEPTH):
            return _DECODER.decode(body.decode())
    except ValueError:
        pass
    raise Denial(
        "bad_body",
        "The body must be JSON in UTF-8 with no repeated key,"
        f" at most {MAX_DEPTH} levels deep and of at most {MAX_VALUES:,} values.",
    )


def write_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


# Whether a GraphQL body only reads. It looks at the word that opens each definition.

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


# Where the calls inside a multicall go.
#
# Only the layout that every compiler and library writes is read. With offsets that overlap or point
# back, a contract could see other calls than we do, and a short body could cost unbounded work.

MAX_NESTING = 4

# Each function of Multicall3 that makes calls, by selector: how many words come before the list's
# offset, and how many stand between a call's target and the offset of its data.
_LAYOUTS = {
    bytes.fromhex("252dba42"): (0, 0),  # aggregate
    bytes.fromhex("c3077fa9"): (0, 0),  # blockAndAggregate
    bytes.fromhex("bce38bd7"): (1, 0),  # tryAggregate
    bytes.fromhex("399542e9"): (1, 0),  # tryBlockAndAggregate
    bytes.fromhex("82ad56cb"): (0, 1),  # aggregate3
    bytes.fromhex("174dea71"): (0, 2),  # aggregate3Value
}


def targets(data: bytes, depth: int = MAX_NESTING) -> Iterator[str]:
    """The addresses that this call data would go on to call. Raises ValueError.

    The selector decides, not the address, since a chain has many copies of the contract.
    """
    if data[:4] not in _LAYOUTS:
        return
    if not depth:
        raise ValueError("nested too deeply")
    for target, inner in _calls(data[4:], *_LAYOUTS[data[:4]]):
        yield target
        yield from targets(inner, depth - 1)


def _calls(data: bytes, before: int, between: int) -> Iterator[tuple[str, bytes]]:
    def word(at: int) -> int:
        if at + 32 > len(data):
            raise ValueError("ends early")
        return int.from_bytes(data[at : at + 32])

    start = 32 * (before + 1)
    if word(start - 32) != start:
        raise ValueError("unusual layout")
    count, offsets = word(start), start + 32
    at, head = offsets + 32 * count, 32 * (between + 2)
    for index in range(count):
        placed = word(offsets + 32 * index) == at - offsets and word(at + head - 32) == head
        if not placed or word(at) >> 160:
            raise ValueError("unusual layout")
        size, inner = word(at + head), at + head + 32
        yield f"0x{word(at):040x}", data[inner : inner + size]
        at = inner + size + -size % 32
    if at != len(data):
        raise ValueError("wrong length")


# What a JSON-RPC body asks for: its methods, and the contracts that they would run.

MAX_BATCH = 100

# Go's decoder takes "Method" for "method", and "To" for "to". So no key is let through unread.
_CALL_KEYS = frozenset({"jsonrpc", "id", "method", "params"})
_TRANSACTION_KEYS = frozenset(
    {"to", "from", "data", "input", "value", "gas", "nonce", "type", "chainId", "accessList"}
    | {"gasPrice", "maxFeePerGas", "maxPriorityFeePerGas"}
)
# Their first parameter is a transaction, which the node runs.
_RUN_CODE = ("eth_call", "eth_estimateGas", "eth_createAccessList")
# Any other method may write, for all that we know. Those that begin with "get" are Solana's.
_READS = re.compile(
    r"eth_(call|chainId|blockNumber|gasPrice|maxPriorityFeePerGas|blobBaseFee|feeHistory|syncing"
    r"|estimateGas|createAccessList|(new|newBlock|uninstall)Filter|get[A-Z]\w*)"
    r"|net_version|web3_clientVersion|get[A-Z]\w*"
)
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")
_HEX = re.compile(r"0x[0-9a-fA-F]*+")


def calls(body: Any) -> list[dict[str, Any]]:
    """The one call, or each call of a batch."""
    found = body if isinstance(body, list) else [body]
    if not 1 <= len(found) <= MAX_BATCH:
        raise Denial("bad_body", f"A JSON-RPC batch holds 1 to {MAX_BATCH} calls.")
    if not all(map(_is_call, found)):
        message = "A JSON-RPC call has a method, and no other keys than jsonrpc, id and params."
        raise Denial("bad_body", message)
    return found


def _is_call(call: Any) -> bool:
    return (
        isinstance(call, dict)
        and call.keys() <= _CALL_KEYS
        and isinstance(call.get("method"), str)
        and call.get("jsonrpc", "2.0") in ("1.0", "2.0")
        and isinstance(call.get("id"), str | int | float | None)
        and isinstance(call.get("params"), list | dict | None)
    )


def only_reads(method: str) -> bool:
    return bool(_READS.fullmatch(method))


def contracts(found: list[dict[str, Any]]) -> set[str]:
    """Every address that the calls would run, inside multicalls too, in lower case."""
    return {
        address
        for call in found
        if call["method"] in _RUN_CODE
        for address in _contracts(call.get("params"))
    }


def _contracts(params: Any) -> Iterator[str]:
    # A third parameter overrides state: it could put any code at an allowed address.
    if not (isinstance(params, list) and 1 <= len(params) <= 2 and isinstance(params[0], dict)):
        raise Denial("bad_body", "A call takes a transaction and a block, and no overrides.")
    sent = params[0]
    to, data = sent.get("to"), sent.get("data", sent.get("input", "0x"))
    if not sent.keys() <= _TRANSACTION_KEYS or sent.get("input", data) != data:
        raise Denial("bad_body", "The transaction has an unknown key, or both data and input.")
    # With no address, the node runs the data itself as code.
    if not (isinstance(to, str) and _ADDRESS.fullmatch(to)):
        raise Denial("bad_body", 'The transaction must name a contract in "to".')
    if not (isinstance(data, str) and _HEX.fullmatch(data) and len(data) % 2 == 0):
        raise Denial("bad_body", "The transaction's data must be 0x and whole bytes in hex.")
    yield to.lower()
    try:
        yield from targets(bytes.fromhex(data[2:]))
    except ValueError:
        message = f"A multicall must be in the usual layout, at most {MAX_NESTING} deep."
        raise Denial("bad_body", message) from None
