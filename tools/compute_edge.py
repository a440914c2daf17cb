"""delphi_compute_edge"""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from ..delphi import upstream
from ..delphi.api.market_rows import label_of, outcomes_of, part
from ..delphi.chain.reader import LOOKUP, STATE, Snapshot
from ..delphi.results import Noticed
from ..delphi.values import (
    STATUSES,
    WAD,
    Address,
    Decimal,
    MarketAlias,
    MarketArguments,
    MarketId,
    OutcomeIndex,
    Probability,
    Status,
    Time,
    to_decimal,
    to_raw,
)
from ..gate.call import Call
from ..gate.declaration import CORE, Tool
from ..gate.explain import malformed
from ..gate.results import Result, now
from ..policy.contracts import Function
from ..policy.denials import Failure
from ..policy.grants import Grant, Scope
from ..policy.networks import Route
from ..policy.untrusted import Untrusted

Relation = Literal["above", "below", "equal"]

_FORMS = "implied_probability, or a market with outcome_idx"


class EdgeArguments(MarketArguments):
    implied_probability: Probability | None = Field(
        None, description="The market's probability, never a price."
    )
    your_probability: Probability = Field(description='The user\'s own estimate, such as "0.7".')
    market_id: MarketId = None
    market_address: MarketAlias = None
    outcome_idx: OutcomeIndex | None = Field(None, description="With a market; counted from 0.")

    @property
    def form(self) -> str:
        return "argument" if self.implied_probability else "live"

    @classmethod
    def check_form(cls, given: Mapping[str, Any]) -> None:
        market, index = cls.market_name(given), "outcome_idx" in given
        if "implied_probability" in given:
            if market and index:
                raise cls.refuse("input", "conflict", f"{_FORMS}, not both")
        elif not market and not index:
            raise cls.refuse("implied_probability", "missing", _FORMS)
        elif not (market and index):
            raise cls.refuse("outcome_idx" if market else "market_id", "missing")

    def check_values(self) -> None:
        given = self.model_fields_set
        stray = self.market_name(given) or ("outcome_idx" if "outcome_idx" in given else None)
        if self.implied_probability and stray:
            raise self.refuse(stray, "conflict", "absent when implied_probability is given")


class Summary(Result):
    action: Literal["compute_edge"] = "compute_edge"
    edge: Decimal
    relation: Relation
    timestamp: Time


class Edge(Result):
    as_of: Time
    your_probability: Probability
    implied_probability: Probability
    edge: Decimal
    relation: Relation
    probability_source: Literal["argument", "sdk_live"]
    learning_summary: Summary


class LiveEdge(Edge, Noticed):
    market_id: Address
    outcome_idx: int
    outcome: Untrusted | None
    market_status: Status
    market_open: bool  # if false, the probability is frozen at the close and cannot be traded


def _edge(yours: str, implied: str) -> dict[str, Any]:
    difference = to_raw(yours) - to_raw(implied)
    relation: Relation = "above" if difference > 0 else "below" if difference else "equal"
    summary = Summary(edge=to_decimal(difference), relation=relation, timestamp=now())
    return {
        "as_of": summary.timestamp,
        "your_probability": yours,
        "implied_probability": implied,
        "edge": summary.edge,
        "relation": relation,
        "learning_summary": summary,
    }


def _lmsr() -> Failure:
    message = "This tool does not return a probability for an lmsr market."
    return Failure("unsupported_market", message, reason="lmsr")


def _live(call: Call, address: str, index: int, yours: str) -> LiveEdge:
    raw = upstream.market(call, address)
    if part(raw, "metadata").get("mechanism_type") == "lmsr":
        raise _lmsr()
    labels = outcomes_of(raw)
    if labels:
        EdgeArguments.check_outcome(index, len(labels))
    question = (Function.PROBABILITY, index)
    market = Snapshot(call, {address: [*STATE, question]}).market(address)
    # The creator wrote the metadata, so the deployment has the last word.
    if market.deployment.pricing == "lmsr":
        raise _lmsr()
    # Not `market.state()`, which bounds the count for the tools that show every outcome.
    code, count = market.word(Function.STATUS), market.word(Function.STATE)
    probability = market.word(*question)
    if code >= len(STATUSES) or len(labels) != count or probability > WAD:
        raise malformed()
    listed = raw.get("status")
    status = listed if STATUSES[code] == "open" and listed in STATUSES else STATUSES[code]
    return LiveEdge(
        **_edge(yours, to_decimal(probability)),
        probability_source="sdk_live",
        market_id=address,
        outcome_idx=index,
        outcome=label_of(raw, index),
        market_status=status,
        market_open=status == "open",
    )


def run(call: Call, arguments: EdgeArguments) -> Edge:
    yours = arguments.your_probability
    if arguments.implied_probability:
        return Edge(**_edge(yours, arguments.implied_probability), probability_source="argument")
    return _live(call, arguments.market, arguments.outcome_idx or 0, yours)


COMPUTE_EDGE = Tool(
    name="delphi_compute_edge",
    toolset=CORE,
    description=(
        "The user's probability minus the market's, exactly, before fees and price movement. Pass "
        "implied_probability, or a market and outcome_idx to read it live (not for lmsr markets). "
        "If market_open is false the edge cannot be traded. "
        "Not investment advice."
    ),
    arguments=EdgeArguments,
    results=(Edge, LiveEdge),
    grants={
        "argument": Grant((Scope.LOCAL,)),
        "live": Grant(
            (Scope.MARKETS, Scope.CHAIN),
            (Route.MARKET, Route.RPC),
            requests=2,
            functions=(*LOOKUP, Function.STATUS, Function.STATE, Function.PROBABILITY),
        ),
    },
    run=run,
)
