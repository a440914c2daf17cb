"""What a role can be allowed to do."""

from enum import StrEnum


class Scope(StrEnum):
    LOCAL = "local"  # arithmetic that sends nothing
    MARKETS = "markets"  # market rows from the REST API; spends the key
    POSITIONS = "positions"  # a named wallet's positions; spends the key
    OWN_WALLET = "own_wallet"  # fall back on DELPHI_WALLET_ADDRESS
    CHAIN = "chain"  # quotes and prices
    HISTORY = "history"  # trades and settlements
    CHAT = "chat"  # message the operator
