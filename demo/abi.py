"""As much of the contract ABI as Delphi's calls need, and the contracts' errors."""

from __future__ import annotations

from collections.abc import Sequence

ERRORS = {
    "MarketProxyNotDeployedByFactory": "07f191fa",
    "MarketNotOpen": "c02d38cc",
    "SharesOutBelowMinDelta": "0e0e0ab6",
    "SharesInBelowMinDelta": "91c83398",
    "WinningOutcomeOutOfBounds": "28d202ed",
    "SharesInExceedSupply": "10005582",
    "OutcomeSupplyBelowMinDelta": "20cd6a06",
    "TokensInBelowMin": "32840eac",
    "TokensOutBelowMin": "f6bb920f",
    "GrossTokensOutNotPositive": "0b1a6b0b",
    "SellOverlap": "d2283c83",
    "Panic": "4e487b71",
    "OutcomeIsOutOfBounds": "68770993",
    "TokensInBelowMinTokensDelta": "5fca91fa",
    "TokensOutBelowMinTokensDelta": "c45d652d",
    "OutcomeNewSupplyBelowMinDelta": "f18066d9",
    "ExpInputTooBig": "3638cd00",
    "SellTooSmall": "74653475",
    "RatioTooSmall": "7b9ee2f4",
}


class Revert(Exception):
    """A contract call that failed, with the bytes that it returned."""

    def __init__(self, data: bytes = b"", name: str = "") -> None:
        super().__init__(name or f"0x{data.hex()}")
        self.data = data

    @classmethod
    def named(cls, name: str, *arguments: int) -> Revert:
        return cls(bytes.fromhex(ERRORS[name]) + words(*arguments), name)


def words(*values: int) -> bytes:
    return b"".join(value.to_bytes(32) for value in values)


def array(values: Sequence[int]) -> bytes:
    """An array of one-word items, as a function's only result."""
    return words(32, len(values), *values)


def blob(data: bytes) -> bytes:
    """The tail of a `bytes` or `string` value."""
    return words(len(data)) + data + bytes(-len(data) % 32)


def tuples(encoded: Sequence[bytes]) -> bytes:
    """An array of dynamic tuples, as a function's only argument or result."""
    offsets, position = [], 32 * len(encoded)
    for item in encoded:
        offsets.append(position)
        position += len(item)
    return array(offsets) + b"".join(encoded)


class CallData:
    """Reads a call's arguments by position. Like Solidity, it reverts with no data on bad input."""

    def __init__(self, data: bytes, start: int = 4) -> None:
        self._data, self._start = data, start

    def uint(self, position: int, bits: int = 256) -> int:
        value = int.from_bytes(self._slice(32 * position, 32))
        if value >> bits:
            raise Revert
        return value

    def address(self, position: int) -> str:
        return f"0x{self.uint(position, 160):040x}"

    def follow(self, position: int) -> CallData:
        """The dynamic value whose offset stands at `position`."""
        return CallData(self._data, self._start + self.uint(position))

    def items(self, position: int) -> tuple[CallData, range]:
        """The items of the array at `position`, and their positions."""
        tail = self.follow(position)
        count = tail.uint(0)
        if 32 * count > len(self._data):
            raise Revert
        return CallData(self._data, tail._start + 32), range(count)

    def uints(self, position: int) -> list[int]:
        items, positions = self.items(position)
        return [items.uint(each) for each in positions]

    def blob(self, position: int) -> bytes:
        tail = self.follow(position)
        return tail._slice(32, tail.uint(0))

    def _slice(self, offset: int, length: int) -> bytes:
        start = self._start + offset
        if start + length > len(self._data):
            raise Revert
        return self._data[start : start + length]
