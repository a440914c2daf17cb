"""Everything that the stand-in knows, on all three networks. Changes show in the next reply."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from ..policy.networks import NETWORKS
from .market import DAY, Blocks, Market, Row, Whole, address, digest, wad
from .pricing import DECIMALS, WAD, Curve, Lmsr, Parimutuel

# Takes the call data; returns the result or raises `Revert`.
Contract = Callable[[bytes], bytes]

# The competition takes a testnet key, so keys belong to API hosts.
KEYS = {name: "sample-" + digest("key", net.api_host)[2:34] for name, net in NETWORKS.items()}
COMPETITION = "5a3b1e00-0000-4000-8000-000000000001"


class World:
    """Starts empty. `samples.sample_world()` makes a full one."""

    def __init__(self, now: int | None = None) -> None:
        # Dates count from midnight, so that open markets are open on whatever day this runs.
        self.now = int(time.time()) // DAY * DAY if now is None else now
        self.keys = dict(KEYS)
        self.markets: dict[str, Market] = {}
        self.deployments = {name: list(net.deployments) for name, net in NETWORKS.items()}
        self.rows: dict[str, list[Any]] = {name: [] for name in NETWORKS}
        self.positions: dict[str, list[Row]] = {name: [] for name in NETWORKS}
        self.contracts: dict[str, Contract] = {}  # by address; replaces what would be there
        self.competition = COMPETITION  # the one that the competition network's markets are in
        self.competition_active = True
        self.indexing_errors = False
        self.blocks = Blocks(self.now)
        self.indexed_to: int | None = None  # the last block in the subgraphs, if they lag
        self.log_times = False  # whether a log names its block's time, as newer nodes do

    @property
    def block(self) -> int:
        return self.blocks.head()

    def add_market(
        self,
        question: str = "Sample: will it rain tomorrow?",
        outcomes: Sequence[str] = ("Yes", "No"),
        *,
        network: str = "testnet",
        deployment: str | None = None,
        market_id: str | None = None,
        category: str = "miscellaneous",
        liquidity: Whole = 1000,
        k: Whole = 1,
        fee: Whole = "0.02",
        age_days: int = 30,
        days_left: int = 30,
        listed: bool = True,
        metadata: Row | None = None,
        **fields: Any,
    ) -> Market:
        """An open market with no trades, on the API and on the chain.

        `deployment` is a name from `networks.toml`, by default the network's first. `liquidity` is
        the creator's tokens, or an LMSR market's b. `metadata` and `fields` are laid over the API
        row alone: to change the status everywhere, call `settle` or `close` on the result.
        """
        venue = next((d for d in self.deployments[network] if deployment in (None, d.name)), None)
        if venue is None:
            raise ValueError(f"{network} has no deployment named {deployment}")
        count = len(outcomes)
        curve: Curve
        if venue.pricing == "lmsr":
            curve = Lmsr(wad(liquidity), wad(fee), [0] * count)
        else:
            curve = Parimutuel(wad(k), wad(fee), [wad(liquidity) * WAD // wad(k) // count] * count)
        market = Market(
            id=(market_id or address("market", len(self.markets), question)).lower(),
            network=NETWORKS[network],
            deployment=venue,
            question=question,
            outcomes=outcomes,
            curve=curve,
            category=category,
            created=self.now - age_days * DAY,
            closes=self.now + days_left * DAY,
            blocks=self.blocks,
            listed=listed,
            metadata=metadata or {},
            fields=fields,
        )
        if venue.pricing == "dpm":
            market.refund = wad(liquidity) * 10**DECIMALS // WAD - market.initial_pool
        self.markets[market.id] = market
        return market

    def add_row(self, row: Any, network: str = "testnet") -> None:
        """List `row` on the API exactly as given, however odd. Nothing is put on the chain."""
        self.rows[network].append(row)

    def on(self, network: str) -> list[Market]:
        return [market for market in list(self.markets.values()) if market.network.name == network]
