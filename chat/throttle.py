"""Whose send it is, and whether they have sent too many."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from ..base.bounded import BoundedMap
from .contract import SENDS_PER_ADDRESS, SENDS_PER_THREAD, WINDOW_SECONDS, ChatError

Network = IPv4Network | IPv6Network

MAX_SENDERS = 20_000


class Throttle:
    """Moving windows on the monotonic clock. Only admitted sends count, and only they use memory.

    `limits` is not used here: its memory store has no bound on keys and follows the wall clock.
    """

    def __init__(
        self, clock: Callable[[], float] = time.monotonic, max_senders: int = MAX_SENDERS
    ) -> None:
        self._clock = clock
        # Forgetting the quietest sender is better than refusing every new one.
        self._sends: BoundedMap[tuple[str, str], list[float]] = BoundedMap(max_senders)

    def __len__(self) -> int:
        return len(self._sends)

    def admit(self, address: str, thread: str) -> None:
        """Counts one send against both limits or against neither. Not thread-safe."""
        now = self._clock()
        limits = {("thread", thread): SENDS_PER_THREAD, ("address", address): SENDS_PER_ADDRESS}
        ends = {key: [end for end in self._sends.get(key, ()) if end > now] for key in limits}
        spent = [(ends[key][0], key) for key, limit in limits.items() if len(ends[key]) >= limit]
        if spent:
            free_at, key = max(spent)
            raise ChatError(
                "rate_limited",
                f"One {key[0]} may send {limits[key]} messages in {WINDOW_SECONDS // 60} minutes.",
                retry_after_ms=math.ceil((free_at - now) * 1000),
            )
        for key in limits:
            self._sends[key] = [*ends[key], now + WINDOW_SECONDS]


def sender_address(peer: str, forwarded_for: Iterable[str], proxies: Sequence[Network]) -> str:
    """The nearest hop that is not a listed proxy. Whatever stands left of it, it could forge."""
    address = _parsed(peer)
    hops = ",".join(forwarded_for).split(",")
    while hops and address and any(address in proxy for proxy in proxies):
        hop = _parsed(hops.pop())
        if hop is None:
            break
        address = hop
    if isinstance(address, IPv6Address):
        # One subscriber is given a whole /64.
        return str(IPv6Network((int(address), 64), strict=False))
    return str(address)


def _parsed(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text.strip())
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
