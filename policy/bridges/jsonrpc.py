"""What a JSON-RPC body asks for: its methods, and the contracts that they would run."""

import re
from collections.abc import Iterator
from typing import Any

from ..denials import Denial
from . import multicall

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


def reads(method: str) -> bool:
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
        yield from multicall.targets(bytes.fromhex(data[2:]))
    except ValueError:
        message = f"A multicall must be in the usual layout, at most {multicall.MAX_DEPTH} deep."
        raise Denial("bad_body", message) from None
