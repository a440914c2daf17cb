"""One request to Delphi's API, chain or subgraph, with the checks that every reply must pass."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Literal, get_args

from ..gate.call import Call
from ..gate.explain import malformed, no_contract
from ..policy.abi import Returned, decode_multicall
from ..policy.contracts import ContractCall
from ..policy.denials import ErrorType, Failure
from ..policy.networks import Route, Subgraph, subgraph_route
from ..policy.reads import ChainRead, GraphRead, Query, RestRead

# Which competition the API is asked about, and what to say when it has nothing.
#
# With no competition active, the API gives an empty list and no other sign.

CompetitionNotice = Literal[
    "There is no active competition, or it has no such market. See DELPHI_COMPETITION_ID.",
    "The competition that DELPHI_COMPETITION_ID names does not exist, or has no such market.",
]


def chosen(call: Call) -> dict[str, str]:
    """The query parameter, if the operator named a competition."""
    named = call.settings.competition()
    return {"competitionId": named} if named else {}


def notice(call: Call) -> CompetitionNotice | None:
    """For a result in which the API listed no market at all."""
    notices: tuple[CompetitionNotice, ...] = get_args(CompetitionNotice)
    return notices[bool(chosen(call))] if call.network.api_mode else None


def explained(call: Call, message: str) -> str:
    return " ".join(filter(None, (message, notice(call))))


_HEX = re.compile("0x[0-9a-fA-F]+")


def market(call: Call, address: str) -> dict[str, Any]:
    missing = "The API does not list this market."
    with _if_missing("not_found", explained(call, missing)):
        row = call.read(RestRead(Route.MARKET, {"address": address, **chosen(call)}))
    if not isinstance(row.get("id"), str) or row["id"].lower() != address:
        raise malformed()
    return row


def page(
    call: Call,
    route: Route,
    *,
    limit: int,
    seconds: float | None = None,
    **filters: str | int | None,
) -> list[Any] | None:
    """The rows of a REST list, or None where the API says null for none."""
    params = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in {**filters, "limit": limit}.items()
        if value is not None
    }
    if route is Route.MARKETS:
        params |= chosen(call)
    body = call.read(RestRead(route, params), seconds)
    if route not in body or body.get("error") is not None or _has_errors(body):
        raise malformed()
    return None if body[route] is None else rows(body[route], limit)


def is_too_large(failure: Failure) -> bool:
    """Whether it would recur for the same page, and may not for a smaller one."""
    return failure.extras.get("reason") in ("too_large", "worker_memory", "worker_cpu")


def chain(call: Call, calls: Sequence[ContractCall]) -> dict[ContractCall, Returned]:
    unique = list(dict.fromkeys(calls))
    result = call.read(ChainRead(unique)).get("result")
    if result == "0x":
        raise no_contract()
    if isinstance(result, str) and _HEX.fullmatch(result):
        with suppress(ValueError):
            answers = decode_multicall(unique, bytes.fromhex(result[2:]))
            return dict(zip(unique, answers, strict=True))
    raise malformed()


def graph(
    call: Call,
    subgraph: Subgraph,
    query: Query,
    seconds: float | None = None,
    /,
    **variables: str | int,
) -> dict[str, Any]:
    missing = _if_missing(
        "unsupported_market", "History is unavailable: the subgraph was not found."
    )
    with missing if "market" in variables else nullcontext():
        body = call.read(GraphRead(subgraph_route(subgraph), query, variables), seconds)
    data = body.get("data")
    # A subgraph with indexing errors may send `errors` beside the very news that meta is for.
    news = query is Query.META and isinstance(data, dict) and data.get("_meta")
    if _has_errors(body) and not (isinstance(news, dict) and news.get("hasIndexingErrors")):
        raise Failure("upstream", "The subgraph could not answer the query.")
    if not isinstance(data, dict) or body.get("error") is not None:
        raise malformed()
    return data


@contextmanager
def _if_missing(error_type: ErrorType, message: str) -> Iterator[None]:
    """Gives a 404 its meaning for this request."""
    try:
        yield
    except Failure as failure:
        if failure.extras.get("http_status") != 404:
            raise
        raise Failure(error_type, f"{message} (404)", http_status=404) from None


def _has_errors(body: dict[str, Any]) -> bool:
    # An object here has been narrowed to {}, so emptiness says nothing.
    return body.get("errors") not in (None, [])


def rows(value: object, limit: int) -> list[Any]:
    if not isinstance(value, list) or len(value) > limit:
        raise malformed()
    return value
