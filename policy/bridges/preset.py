"""`preset = "delphi"`: what Gensyn's SDK and scripts read on one network. Nothing in it writes."""

from secrets import token_hex
from urllib.parse import urlsplit

from ..contracts import contracts
from ..networks import NETWORKS, SUBGRAPH_HOST, Network
from .model import Bridge, Rule, Secret

# The variable only names the placeholder. The key that is sent is the one of the caller's role.
KEY = Secret("DELPHI_API_ACCESS_KEY", "x-api-key", "DELPHI_API_ACCESS_KEY")
READ_METHODS = (
    *("eth_call", "eth_chainId", "net_version", "eth_blockNumber", "eth_gasPrice"),
    *("eth_getBalance", "eth_getCode", "eth_getTransactionCount", "eth_getLogs"),
    *("eth_getBlockByNumber", "eth_getTransactionByHash", "eth_getTransactionReceipt"),
)


def rules(bridge: Bridge, network: Network) -> tuple[Rule, ...]:
    """All the rules of a bridge: those of its preset, then its own."""
    if not bridge.preset:
        return bridge.allow
    # The program dials the public RPC, even where the operator has chosen another.
    rpc = urlsplit(NETWORKS[network.name].rpc_url)
    rpc_paths = (rpc.path or "/",)
    listed = tuple(sorted(set().union(*contracts(network).values())))
    subgraphs = tuple(subgraph.path for subgraph in network.subgraphs)
    return (
        Rule(network.api_host, ("GET",), ("/health",), preset=True),
        Rule(
            network.api_host, ("GET",), ("/markets", "/markets/*", "/positions"), KEY, preset=True
        ),
        Rule(rpc.netloc, ("POST",), rpc_paths, rpc=READ_METHODS, contracts=listed, preset=True),
        Rule(SUBGRAPH_HOST, ("POST",), subgraphs, graphql=True, preset=True),
        *bridge.allow,
    )


def variables(bridge: Bridge, network: Network) -> dict[str, str]:
    if not bridge.preset:
        return {}
    return {
        "DELPHI_NETWORK": network.name,
        # SDK 2.1.0 would dial mainnet's former RPC. The operator's own URL may hold a secret.
        "GENSYN_RPC_URL": NETWORKS[network.name].rpc_url,
        # The SDK will not even read without a signer. This wallet is new, and holds nothing.
        "DELPHI_SIGNER_TYPE": "private_key",
        "WALLET_PRIVATE_KEY": f"0x{token_hex(32)}",
    }
