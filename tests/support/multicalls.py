"""What the stand-in's RPC was asked, and providers that take less than it does."""

from urllib.parse import urlsplit

from hermes_gensyn_delphi.demo import Reply
from hermes_gensyn_delphi.demo.abi import CallData, blob, tuples, words
from hermes_gensyn_delphi.policy.networks import NETWORKS

LOOKUP = "a70ce036"
_RPC_HOSTS = {urlsplit(network.rpc_url).hostname for network in NETWORKS.values()}


def sent(upstream):
    return [seen for seen in upstream.seen if seen.host in _RPC_HOSTS]


def inner(seen):
    """A multicall's (address, data) pairs."""
    calls, positions = CallData(bytes.fromhex(seen.json()["params"][0]["data"][2:])).items(0)
    return [(each.address(0), each.blob(2)) for each in map(calls.follow, positions)]


def looked_up(seen):
    return any(data[:4].hex() == LOOKUP for _, data in inner(seen))


def gas(seen, world):
    """From averages measured on the contracts: 7,000 on a wrong gateway, 29,000 on the right."""
    total = 0
    for to, data in inner(seen):
        market = world.markets.get(f"0x{data[16:36].hex()}")
        if data[:4].hex() == LOOKUP:
            total += 3_000 * len(data) // 32
        else:
            total += 29_000 if market and market.deployment.gateway == to else 7_000
    return total


def _error(seen, code, message, status=200):
    error = {"code": code, "message": message}
    return Reply.of({"jsonrpc": "2.0", "id": seen.json()["id"], "error": error}, status)


def _starved(upstream, seen):
    """The multicall succeeds, but the second half of its calls fail without a reason."""
    whole = upstream.answer(seen).json()
    results, positions = CallData(bytes(4) + bytes.fromhex(whole["result"][2:])).items(0)
    answers = [words(r.uint(0), 64) + blob(r.blob(1)) for r in map(results.follow, positions)]
    half = len(answers) // 2
    answers[half:] = [words(False, 64) + blob(b"")] * (len(answers) - half)
    return Reply.of(whole | {"result": f"0x{tuples(answers).hex()}"})


REFUSALS = {
    "413": lambda _, seen: Reply(413, body=b"request entity too large"),
    "400": lambda _, seen: _error(seen, -32600, "request too large", 400),
    "out of gas": lambda _, seen: _error(seen, -32000, "out of gas"),
    "starved": _starved,
}


def refuse_above(upstream, most_bytes, how="413"):
    def intercept(seen):
        too_much = seen.host in _RPC_HOSTS and len(seen.body) > most_bytes
        return REFUSALS[how](upstream, seen) if too_much else None

    upstream.intercept = intercept
