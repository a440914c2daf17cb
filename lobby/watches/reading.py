"""Reads the watched markets from the chain: each once, however many people watch it.

It is a call like any other, with a role, a grant and an audit event. Its caller is `watches`, in
the role of the people who watch, so that each role's pool pays for its own people.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from ...delphi.chain.odds import FUNCTIONS, Odds, read_odds
from ...delphi.values import to_decimal
from ...gate.access import EffectivePolicy
from ...gate.budgets import WATCHER
from ...gate.call import Call
from ...policy.decide import Allow
from ...policy.file.callers import Caller
from ...policy.grants import Grant, Scope
from ...policy.networks import Route
from .rules import MarketReading

# One round may take a fifth of a role's minute, which leaves the rest to people's questions.
_SHARE = 5
_FEWEST_REQUESTS = 2  # A market's first reading may take one to find its deployment.
_MOST_REQUESTS = 12


def payer(effective: EffectivePolicy, who: Allow) -> Caller:
    """The watcher, in this person's role."""
    caller = Caller(WATCHER, rule=who.rule)
    # An owner's wildcard covers people who are no owners, and they must not spend an owner's share.
    return caller if effective.person(caller).role == who.role else Caller(WATCHER)


@dataclass
class ReadOdds:
    """An `Operation` of the pipeline. Both mappings give each market's number of outcomes."""

    wanted: Mapping[str, int]  # the most urgent first
    others: Mapping[str, int]  # These only fill the room that is left in the last request.
    found: dict[str, MarketReading] = field(default_factory=dict)
    # Why some of `wanted` were not asked for: the round had had its requests, or a quota is spent.
    stopped_by: Literal["round", "quota"] | None = None
    name: str = "watches"

    def parse(self, sent: object) -> None:
        pass

    def scopes(self, arguments: None) -> Iterable[Scope]:
        return (Scope.CHAIN,)

    def answer(self, call: Call, arguments: None) -> dict[str, Any]:
        pool = call.policy.pool(call.allow.role, "per_minute")
        most = _MOST_REQUESTS if pool is None else min(pool // _SHARE, _MOST_REQUESTS)
        extra = max(most, _FEWEST_REQUESTS) - 1
        grant = Grant((Scope.CHAIN,), (Route.RPC,), 1, extra, functions=FUNCTIONS)
        with call.granted(grant, copies=False):
            read = read_odds(call, self.wanted, prefetch=self.others)
        for address, odds in read.items():
            if isinstance(odds, Odds):
                probabilities = tuple(Decimal(to_decimal(x)) for x in odds.probabilities)
                self.found[address] = MarketReading(
                    odds.state.status, probabilities, odds.state.winner
                )
            elif odds.extras.get("reason") == "no_quota":
                self.stopped_by = "quota" if call.requests_left else "round"
        return {}
