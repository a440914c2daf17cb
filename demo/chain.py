"""The contracts on one chain: Multicall3, factories, gateways and tokens. No call changes state."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ..policy.networks import MULTICALL, NETWORKS, Deployment, Network
from .abi import CallData, Revert, array, blob, tuples, words
from .market import STATUSES, Market, Row, digest
from .pricing import DECIMALS, Fill, Parimutuel
from .proxy import Reply, Seen
from .world import Contract, World

# Stands for the gas that a public node allows one call.
MAX_INNER_CALLS = 4000
MAX_LOGS = 10_000
_LOG_BLOCKS = {685685: 100, 685689: 2000}  # what each chain's public RPC takes in one request
# By pricing model, and by whether it is a buy.
_TOPICS = {
    ("dpm", True): "0xfa7962ab2b6f80a99dd191d850488554261d6a3fb6044d8c6d5d60137d02304e",
    ("dpm", False): "0xa4a0ddf6d668433f9e67bd23ec93ff2ef7256299dfb2628cf5bab9a9c641945d",
    ("lmsr", True): "0xccf4300c66393f5099fe164e7e8e24e51e5b79afd26a4305fb75f2be69b44645",
    ("lmsr", False): "0x148825878afbf170d9ef6cafc2213f7744bc7b0d7891a606df0ff24841904660",
}
_NO_WINNER = 2**256 - 1


class OutOfGas(Exception):
    pass


class Chain:
    def __init__(self, world: World, chain_id: int) -> None:
        self._world, self.id = world, chain_id
        self._code: dict[str, Contract] = {MULTICALL: self._multicall}
        for network in NETWORKS.values():
            if network.chain_id == chain_id:
                self._code[network.collateral] = _token
                for venue in world.deployments[network.name]:
                    self._code[venue.factory] = partial(self._factory, venue)
                    self._code[venue.gateway] = partial(self._gateway, network, venue)
        self._code.update(world.contracts)

    def call(self, to: str, data: bytes) -> bytes:
        """Raises `Revert`. An address with no code succeeds and returns nothing, as on any EVM."""
        contract = self._code.get(to)
        return contract(data) if contract else b""

    @property
    def head(self) -> int:
        return self._world.block

    def header(self, number: int) -> Row | None:
        if number > self.head:
            return None
        moment = self._world.blocks.time_of(number)
        return {"number": hex(number), "timestamp": hex(moment), "hash": digest(number)}

    def logs(self, gateway: str, topics: list[str], blocks: range) -> list[Row]:
        """The trades on a gateway whose first topic is one of `topics`, oldest first."""
        found = sorted(
            (log, topic)
            for market in list(self._world.markets.values())
            if (market.deployment.gateway, market.network.chain_id) == (gateway, self.id)
            for log in market.logs
            if log.block in blocks
            and (topic := _TOPICS[market.deployment.pricing, log.buy]) in topics
        )
        time_of, timed = self._world.blocks.time_of, self._world.log_times
        return [
            {
                "address": gateway,
                "topics": [topic, *(f"0x{word:064x}" for word in log.indexed)],
                "data": f"0x{words(*log.data).hex()}",
                "blockNumber": hex(log.block),
                "blockHash": digest(log.block),
                "transactionHash": digest("log", log.order),
                "logIndex": hex(log.order),
                "removed": False,
                **({"blockTimestamp": hex(time_of(log.block))} if timed else {}),
            }
            for log, topic in found
        ]

    def _multicall(self, data: bytes) -> bytes:
        match data[:4].hex():
            case "82ad56cb":  # aggregate3
                calls, positions = CallData(data).items(0)
                if len(positions) > MAX_INNER_CALLS:
                    raise OutOfGas
                return tuples([self._inner(calls.follow(each)) for each in positions])
            case "42cbb15c":  # getBlockNumber
                return words(self._world.block)
        raise Revert

    def _inner(self, call: CallData) -> bytes:
        target, may_fail, data = call.address(0), call.uint(1, bits=1), call.blob(2)
        try:
            return words(True, 64) + blob(self.call(target, data))
        except Revert as revert:
            if may_fail:
                return words(False, 64) + blob(revert.data)
            reason = words(32) + blob(b"Multicall3: call failed")
            raise Revert(bytes.fromhex("08c379a0") + reason) from None

    def _made_by(self, venue: Deployment, market_id: str) -> Market | None:
        market = self._world.markets.get(market_id)
        return market if market and market.deployment is venue else None

    def _factory(self, venue: Deployment, data: bytes) -> bytes:
        arguments = CallData(data)
        match data[:4].hex():
            case "1ee21772":  # marketProxyExists
                return words(bool(self._made_by(venue, arguments.address(0))))
            case "a70ce036":  # marketProxiesExist
                items, positions = arguments.items(0)
                return array([bool(self._made_by(venue, items.address(i))) for i in positions])
        raise Revert

    def _gateway(self, network: Network, venue: Deployment, data: bytes) -> bytes:
        selector, arguments = data[:4].hex(), CallData(data)
        if selector == "82bfefc8":  # TOKEN
            return words(int(network.collateral, 16))
        if selector not in _MARKET_CALLS:
            raise Revert
        market = self._made_by(venue, arguments.address(0))
        if market is None:
            raise Revert.named("MarketProxyNotDeployedByFactory", arguments.uint(0))
        return _MARKET_CALLS[selector](market, arguments)


def _token(data: bytes) -> bytes:
    if data[:4].hex() != "313ce567":  # decimals
        raise Revert
    return words(DECIMALS)


def _quote(market: Market, trade: Callable[[int, int], Fill], arguments: CallData) -> bytes:
    if market.status != "open":
        raise Revert.named("MarketNotOpen")
    fill = trade(arguments.uint(1), arguments.uint(2))
    return words(fill.tokens, *fill.extra)


def _state(market: Market) -> bytes:
    curve = market.curve
    head = words(len(curve.supplies), curve.depth, curve.fee, market.closes)
    tail = words(curve.total(), _NO_WINNER if market.winner is None else market.winner)
    if isinstance(curve, Parimutuel):
        money = words(market.initial_pool, market.pool, market.fees, market.refund)
        return head + words(market.settles) + money + tail
    # The competition reportedly runs the first LMSR version, which has no earliestResolveTime.
    earliest = b"" if market.network.api_mode else words(market.closes)
    return head + earliest + words(market.settles, market.pool, market.fees) + tail


# A gateway's functions whose first argument is a market: (market, arguments) -> result.
_MARKET_CALLS: dict[str, Callable[[Market, CallData], bytes]] = {
    # quoteBuyExactOut, quoteSellExactIn
    "fbc05cd6": lambda m, a: _quote(m, m.curve.buy, a),
    "e2395c2a": lambda m, a: _quote(m, m.curve.sell, a),
    # spotPrice, spotPrices
    "89b603c2": lambda m, a: words(m.price(a.uint(1))),
    "1c1265a3": lambda m, a: array([m.price(i) for i in a.uints(1)]),
    # spotImpliedProbability, spotImpliedProbabilities
    "e18e7875": lambda m, a: words(m.probability(a.uint(1))),
    "b8abeeec": lambda m, a: array([m.probability(i) for i in a.uints(1)]),
    # marketStatus, getMarket
    "d59c9eb6": lambda m, _: words(STATUSES.index(m.status)),
    "d4dfadbf": lambda m, _: _state(m),
    # totalSupply, balanceOf
    "346e6c0e": lambda m, a: words(dict(enumerate(m.curve.supplies)).get(a.uint(1), 0)),
    "e93119d9": lambda m, a: words(m.balance(a.address(1), a.uint(2))),
}


# The JSON-RPC endpoint: calls, logs, block headers and the chain's id, alone or in a batch.

_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")
_QUANTITY = re.compile(r"0x(0|[1-9a-f][0-9a-f]{0,15})")
_BYTES = re.compile(r"0x(?:[0-9a-fA-F]{2})*+")


def answer_rpc(chain: Chain, request: Seen) -> Reply:
    if request.method != "POST":
        return Reply(405)
    if not request.headers.get("content-type", "").startswith("application/json"):
        return Reply(415)
    sent = request.json()
    batch = sent if isinstance(sent, list) else [sent]
    answers = [{"jsonrpc": "2.0", "id": each["id"], **_outcome(chain, each)} for each in batch]
    return Reply.of(answers if batch is sent else answers[0])


def _outcome(chain: Chain, message: dict[str, Any]) -> dict[str, Any]:
    match message:
        case {"jsonrpc": "2.0", "method": "eth_chainId"}:
            return {"result": hex(chain.id)}
        case {"jsonrpc": "2.0", "method": "eth_call", "params": [dict(call), "latest"]}:
            return _call(chain, str(call.get("to")), str(call.get("data")))
        case {"jsonrpc": "2.0", "method": "eth_getLogs", "params": [dict(wanted)]}:
            return _logs(chain, wanted)
        case {"jsonrpc": "2.0", "method": "eth_getBlockByNumber", "params": [str(tag), False]} if (
            number := _block(chain, tag)
        ) is not None:
            return {"result": chain.header(number)}
        case {"method": "eth_call" | "eth_getLogs" | "eth_getBlockByNumber"}:
            return _error(-32602, "invalid params")
    return _error(-32601, "method not found")


def _call(chain: Chain, to: str, data: str) -> dict[str, Any]:
    if not (_ADDRESS.fullmatch(to) and _BYTES.fullmatch(data)):
        return _error(-32602, "invalid params")
    try:
        result = chain.call(to.lower(), bytes.fromhex(data[2:]))
    except Revert as revert:
        return _error(3, "execution reverted", data=f"0x{revert.data.hex()}")
    except OutOfGas:
        return _error(-32000, "out of gas")
    return {"result": f"0x{result.hex()}"}


def _block(chain: Chain, tag: object) -> int | None:
    if tag == "latest":
        return chain.head
    return int(tag, 16) if isinstance(tag, str) and _QUANTITY.fullmatch(tag) else None


def _logs(chain: Chain, wanted: dict[str, Any]) -> dict[str, Any]:
    """Only a filter on one address and the first topic is modelled."""
    first, last = (_block(chain, wanted.get(end, "latest")) for end in ("fromBlock", "toBlock"))
    if first is None or last is None or not first <= last <= chain.head:
        return _error(-32602, "invalid block range")
    if last - first >= _LOG_BLOCKS[chain.id]:
        return _error(-32602, f"query exceeds max block range {_LOG_BLOCKS[chain.id]}")
    match wanted:
        case {"address": str(gateway), "topics": [list(topics)]}:
            logs = chain.logs(gateway.lower(), topics, range(first, last + 1))
            return {"result": logs} if len(logs) <= MAX_LOGS else _error(-32602, "too many logs")
    return _error(-32602, "invalid params")


def _error(code: int, message: str, **more: str) -> dict[str, Any]:
    return {"error": {"code": code, "message": message, **more}}
