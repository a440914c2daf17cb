"""A stand-in Delphi on loopback, with labelled sample data, for the demo, tests and benchmarks.

`standin.py` routes requests from `proxy.py` to `rest.py`, `rpc.py` and `subgraph.py`, which all
read one `World`. It imports only `policy.networks`: its arithmetic and its ABI code share nothing
with the product's, so that tests can hold one against the other.
"""

from . import samples
from .abi import Revert
from .market import Market, address, wad
from .proxy import Reply, Seen
from .samples import sample_world
from .standin import StandIn
from .world import World

__all__ = [
    "Market",
    "Reply",
    "Revert",
    "Seen",
    "StandIn",
    "World",
    "address",
    "sample_world",
    "samples",
    "wad",
]
