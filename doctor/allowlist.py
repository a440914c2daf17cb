"""The allowlist as rows: the broker's own table, with the tools that are granted each route."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..policy.file import Policy
from ..policy.routes import endpoints


@dataclass(frozen=True)
class Row:
    network: str
    route: str
    host: str
    method: str
    path: str
    key: bool
    port: int
    tools: tuple[str, ...]
    overridden: bool


def allowlist(policy: Policy) -> Iterator[Row]:
    from ..tools.catalog import (
        TOOLS,  # here, so that doctor outlives a tool that cannot be imported
    )

    for network in policy.networks.values():
        for route, endpoint in endpoints(network).items():
            # RPC providers put the customer's token in the path or the query.
            secret = endpoint.overridden and endpoint.path != "/"
            yield Row(
                network=network.name,
                route=route.value,
                host=endpoint.host,
                method=endpoint.method,
                path="/***" if secret else endpoint.path,
                key=endpoint.key,
                port=endpoint.port,
                tools=tuple(
                    tool.name
                    for tool in TOOLS.values()
                    if any(route in grant.routes for grant in tool.grants.values())
                ),
                overridden=endpoint.overridden,
            )
