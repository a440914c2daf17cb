"""The contract functions and events that can be granted. Nothing here can change state."""

from enum import Enum
from typing import Literal, NamedTuple

from .networks import MULTICALL, Network, Pricing

Argument = str | int | tuple[str, ...] | tuple[int, ...]
Owner = Literal["factory", "gateway", "collateral", "multicall"]
# A "word" may be followed by more, which are ignored: an LMSR quote returns three.
Returns = Literal["word", "array", "struct"]


class Function(Enum):
    MARKETS_EXIST = ("factory", "marketProxiesExist", "a70ce036", "array")
    QUOTE_BUY = ("gateway", "quoteBuyExactOut", "fbc05cd6", "word")
    QUOTE_SELL = ("gateway", "quoteSellExactIn", "e2395c2a", "word")
    SPOT_PRICE = ("gateway", "spotPrice", "89b603c2", "word")
    SPOT_PRICES = ("gateway", "spotPrices", "1c1265a3", "array")
    PROBABILITY = ("gateway", "spotImpliedProbability", "e18e7875", "word")
    PROBABILITIES = ("gateway", "spotImpliedProbabilities", "b8abeeec", "array")
    STATUS = ("gateway", "marketStatus", "d59c9eb6", "word")
    STATE = ("gateway", "getMarket", "d4dfadbf", "struct")
    SUPPLY = ("gateway", "totalSupply", "346e6c0e", "word")
    BALANCE = ("gateway", "balanceOf", "e93119d9", "word")
    COLLATERAL = ("gateway", "TOKEN", "82bfefc8", "word")
    DECIMALS = ("collateral", "decimals", "313ce567", "word")
    BLOCK_NUMBER = ("multicall", "getBlockNumber", "42cbb15c", "word")

    __hash__ = object.__hash__  # each call is hashed several times, and Enum's own hash is slow

    def __init__(self, owner: Owner, solidity: str, selector: str, returns: Returns) -> None:
        self.owner = owner
        self.solidity = solidity
        self.selector = selector
        self.returns = returns


class Event(Enum):
    """A gateway's trades. Each indexes the market, the trader and the outcome.

    The data of a buy is its tokens and then its shares, and that of a sale is the reverse. An LMSR
    gateway adds the outcome's new exponential and the new sum of all of them.
    """

    DPM_BUY = (
        "dpm",
        "GatewayBuy(address,address,uint256,uint256,uint256)",
        "0xfa7962ab2b6f80a99dd191d850488554261d6a3fb6044d8c6d5d60137d02304e",
    )
    DPM_SELL = (
        "dpm",
        "GatewaySell(address,address,uint256,uint256,uint256)",
        "0xa4a0ddf6d668433f9e67bd23ec93ff2ef7256299dfb2628cf5bab9a9c641945d",
    )
    LMSR_BUY = (
        "lmsr",
        "GatewayBuy(address,address,uint256,uint256,uint256,uint256,uint256)",
        "0xccf4300c66393f5099fe164e7e8e24e51e5b79afd26a4305fb75f2be69b44645",
    )
    LMSR_SELL = (
        "lmsr",
        "GatewaySell(address,address,uint256,uint256,uint256,uint256,uint256)",
        "0x148825878afbf170d9ef6cafc2213f7744bc7b0d7891a606df0ff24841904660",
    )

    def __init__(self, pricing: Pricing, signature: str, topic: str) -> None:
        self.pricing = pricing
        self.signature = signature
        self.topic = topic

    @property
    def is_buy(self) -> bool:
        return self.signature.startswith("GatewayBuy(")


def events_of(pricing: Pricing) -> tuple[Event, ...]:
    return tuple(event for event in Event if event.pricing == pricing)


class ContractCall(NamedTuple):
    to: str
    function: Function
    arguments: tuple[Argument, ...] = ()


def contracts(network: Network) -> dict[Owner, set[str]]:
    """The only addresses that a call may name, by what they are."""
    return {
        "factory": {d.factory for d in network.deployments},
        "gateway": {d.gateway for d in network.deployments},
        "collateral": {network.collateral},
        "multicall": {MULTICALL},
    }
