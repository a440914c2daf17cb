"""The stand-in itself: which service answers on which host, and what a test can see and change."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from ..policy.networks import NETWORKS, SUBGRAPH_HOST
from . import chain, proxy, services
from .chain import Chain
from .proxy import Proxy, Reply, Seen
from .samples import sample_world
from .world import World

_API_HOSTS = {network.api_host for network in NETWORKS.values()}
_CHAINS = {
    (url.netloc, url.path or "/"): network.chain_id
    for network in NETWORKS.values()
    for url in [urlsplit(network.rpc_url)]
}
_SUBGRAPHS = {each.path: each for network in NETWORKS.values() for each in network.subgraphs}


class StandIn:
    """Delphi's API, RPC and subgraphs under their real names, behind a proxy on loopback.

    `seen` holds every request, unless `record` is off. `intercept` may answer a request in the
    service's place, sleep first, or raise `ConnectionError` to hang up; any other exception in it
    is raised again on leaving the `with` block. `others` maps further hosts, such as those of a
    bridge, to the function that answers for each.
    """

    def __init__(
        self,
        world: World | None = None,
        *,
        record: bool = True,
        others: Mapping[str, Callable[[Seen], Reply]] | None = None,
    ) -> None:
        self.world = sample_world() if world is None else world
        self.seen: list[Seen] = []
        self.intercept: Callable[[Seen], Reply | None] | None = None
        self._record = record
        self._faults: list[BaseException] = []
        self._others = dict(others or {})
        chains = (host for host, _ in _CHAINS)
        self.hosts = frozenset({SUBGRAPH_HOST, *_API_HOSTS, *chains, *self._others})

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="delphi-stand-in-")
        self.ca_file = Path(self._folder.name, "certificate.pem")
        self._proxy = Proxy(self.hosts, proxy.issue(self.hosts, self.ca_file), self._handle)
        self.proxy_url = f"http://127.0.0.1:{self._proxy.port}"
        self.tunnels = self._proxy.tunnels  # the host of each connection made
        self.refused = self._proxy.refused  # each target that the proxy would not serve
        return self

    def __exit__(self, *_: object) -> None:
        self._proxy.close()
        self._folder.cleanup()
        if self._faults:
            raise self._faults[0]

    def environ(self, network: str = "testnet") -> dict[str, str]:
        """The settings that lead a client here."""
        return {
            "HTTPS_PROXY": self.proxy_url,
            "SSL_CERT_FILE": str(self.ca_file),
            "DELPHI_NETWORK": network,
            "DELPHI_API_ACCESS_KEY": self.world.keys[network],
        }

    def answer(self, request: Seen) -> Reply:
        """The service's own reply. An `intercept` can call this, and spoil what it gets."""
        if other := self._others.get(request.host):
            return other(request)
        if request.host in _API_HOSTS:
            return services.answer_rest(self.world, request)
        if chain_id := _CHAINS.get((request.host, request.path)):
            return chain.answer_rpc(Chain(self.world, chain_id), request)
        if request.host == SUBGRAPH_HOST and request.path in _SUBGRAPHS:
            return services.answer_subgraph(self.world, _SUBGRAPHS[request.path], request)
        return Reply(404, body=b"not found")

    def _handle(self, request: Seen) -> Reply:
        if self._record:
            self.seen.append(request)
        intercept = self.intercept
        try:
            return (intercept and intercept(request)) or self.answer(request)
        except ConnectionError:
            raise
        except Exception as fault:
            # Left to itself, a mistake here would pass for an upstream that is down.
            self._faults.append(fault)
            return Reply(500, body=b"the stand-in failed")
