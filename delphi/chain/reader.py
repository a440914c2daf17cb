"""Reading markets from the chain, in as few and as small requests as will do.

A market whose deployment is known is asked about on its own gateway alone. For the others:

- If all fits into one request, it asks every factory and puts each question to every gateway. The
  answers of the gateway whose factory says yes are kept.
- If not, one request asks the factories, and the next ones ask the right gateways.

A request that the provider refuses is followed by ones of half its size. One market's questions
always travel together, so its answers come from one block.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ...gate.call import Call
from ...gate.explain import no_contract
from ...policy.abi import Returned
from ...policy.contracts import ContractCall, Function
from ...policy.denials import Failure
from ...policy.networks import MULTICALL, Deployment
from .. import upstream
from .deployment_cache import DeploymentCache, Facts
from .state import OnChain as OnChain
from .state import Question, not_quotable, reason_for, why_unread

# How much one chain request may hold, and how to tell that a provider found it too much.
#
# No limit is documented for Gensyn's RPC. Other providers cap a body at 1 MB and a call at 50M gas,
# so a request here stays well below both. The gas figures are estimates, set above what the
# contracts were measured to use.

MAX_BYTES = 256_000
MAX_GAS = 10_000_000
MOST_LOOKED_UP = 250  # a factory's answer must stay under the decoder's cap

_MARKET_GAS = 40_000  # the first touch of a market's code and storage
_VIEW_GAS = 15_000
_COSTLIER = {Function.QUOTE_BUY: 70_000, Function.QUOTE_SELL: 70_000, Function.BALANCE: 20_000}
_PER_OUTCOME_GAS = 8_000
_WRONG_GATEWAY_GAS = 8_000
_LOOKUP_GAS = 3_000
_WORD = 64  # hex digits
# Providers have no common code for "too large" or "out of gas", and their messages are never read.
_REFUSING_STATUSES = (400, 413, 422, 504)
_REFUSING_REASONS = ("rpc_error", "too_large")


class Load(NamedTuple):
    size: int = 0
    gas: int = 0

    def plus(self, other: "Load") -> "Load":
        return Load(self.size + other.size, self.gas + other.gas)

    @property
    def share(self) -> float:
        """How much of a full request this takes."""
        return max(self.size / MAX_BYTES, self.gas / MAX_GAS)


def _size(arguments: Sequence[object]) -> int:
    """Six words frame a call in the multicall. An array adds its offset and its length."""
    return _WORD * (6 + sum(len(a) + 2 if isinstance(a, tuple) else 1 for a in arguments))


def overhead(deployments: int) -> Load:
    """The envelope, the token's decimals, the block, and two calls for each deployment."""
    calls = 2 + 2 * deployments
    return Load(400 + calls * _size([()]), 50_000 + calls * _VIEW_GAS)


def looking_up(deployments: int) -> Load:
    """The load of asking every factory about one more market."""
    return Load(deployments * _WORD, deployments * _LOOKUP_GAS)


def asking(questions: Sequence[Question], gateways: int) -> Load:
    """Of one market's questions, put to its own gateway and perhaps to others."""
    gas = _MARKET_GAS + len(questions) * (gateways - 1) * _WRONG_GATEWAY_GAS
    for function, *arguments in questions:
        gas += _COSTLIER.get(function, _VIEW_GAS)
        gas += _PER_OUTCOME_GAS * sum(len(a) for a in arguments if isinstance(a, tuple))
    # A question's function stands where the market's address will.
    return Load(gateways * sum(map(_size, questions)), gas)


def may_be_too_much(failure: Failure) -> bool:
    extras = failure.extras
    return (
        extras.get("http_status") in _REFUSING_STATUSES or extras.get("reason") in _REFUSING_REASONS
    )


def starved(
    answers: Mapping[ContractCall, Returned],
    first: Sequence[ContractCall],
    last: Sequence[ContractCall],
) -> bool:
    """Whether gas ran out part of the way: the multicall succeeds, but its last calls fail mutely.

    `first` and `last` are the calls about its first and its last market.
    """
    mute = [all(answers[call].revert == "" for call in calls) for calls in (first, last)]
    return mute == [False, True]


LOOKUP = (Function.MARKETS_EXIST,)
MONEY = (Function.DECIMALS, Function.COLLATERAL)
STATE: tuple[Question, ...] = ((Function.STATUS,), (Function.STATE,))

_MOST_REFUSALS = 5
_MOST_PREFETCHED = 400  # more than one request can look up and read
_MINUTE_MS = 60_000

_Answers = Mapping[ContractCall, Returned]
_Batch = dict[str, Sequence[Question]]  # a market without questions is only looked up


def _lookup_failed() -> Failure:
    message = "A factory did not say whether it made this market."
    return Failure("upstream", message, reason="lookup_failed")


def _no_quota() -> Failure:
    message = "This takes more requests than are left. Ask for less, or try again in a minute."
    return Failure(
        "rate_limited", message, limit="requests", reason="no_quota", retry_after_ms=_MINUTE_MS
    )


class Snapshot:
    """Answers to questions about any number of markets.

    Raises only if no market got an answer. Otherwise each market keeps its own failure.
    """

    def __init__(
        self,
        call: Call,
        questions: Mapping[str, Iterable[Question]],
        *,
        also: Sequence[Function] = (),
        prefetch: Iterable[tuple[str, Sequence[Question]]] = (),
        keep: int = 0,
        learn: bool = True,
    ) -> None:
        """`also` may hold MONEY and BLOCK_NUMBER.

        `prefetch` markets are read only as far as they fit into the last request. `keep` requests
        are left for the caller. A call about a wallet must not `learn`: a later call that needed no
        look-up would show what the wallet holds.
        """
        self._call, self._also, self._learn = call, also, learn
        self._deployments = call.network.deployments
        self._known = call.cache(DeploymentCache)
        self._share = self._known.share
        self._refusals = 0
        self._owners: dict[str, Deployment] = {}
        self._recalled: set[str] = set()
        self._disowned: set[str] = set()
        self.found: dict[str, OnChain | Failure | None] = {}
        self._pending: _Batch = {market: tuple(asked) for market, asked in questions.items()}
        self._prefetch = list(islice(prefetch, _MOST_PREFETCHED))
        for market, asked in list(self._pending.items()):
            if not asked and (owner := self._owner(market)):
                self._finish(market, self._on(owner, market, {}))
        try:
            self._read(keep)
        except Failure as failure:
            if not any(isinstance(found, OnChain) for found in self.found.values()):
                raise
            self.found |= dict.fromkeys(self._pending, unread(failure))

    def find(self, market: str) -> OnChain | None:
        """None only if every factory said no. An outage is never taken for that."""
        found = self.found[market]
        if isinstance(found, Failure):
            raise found
        return found

    def market(self, market: str) -> OnChain:
        found = self.find(market)
        if found is None:
            raise not_quotable("no_known_deployment")
        return found

    def _read(self, keep: int) -> None:
        refusal: Failure | None = None
        while self._pending:
            if not self._call.afford(1 + keep):
                raise refusal or (_lookup_failed() if self._disowned else _no_quota())
            batch, load = self._next_batch()
            unknown = tuple(market for market in batch if market not in self._owners)
            try:
                answers = self._send(batch, unknown)
            except Failure as refused:
                divisible = len(batch) > 1 or bool(unknown and any(batch.values()))
                self._refusals += 1
                hopeless = self._refusals > _MOST_REFUSALS or not divisible
                if hopeless or not may_be_too_much(refused):
                    raise
                refusal, self._share = refused, load.share / 2
                continue
            if refusal and self._learn and len(batch) > 1:
                self._known.shrink(self._share)
            for market, asked in batch.items():
                self._take(market, asked, unknown, answers)

    def _owner(self, market: str) -> Deployment | None:
        # Recalled once only, since another call may learn of the market while this one is at work.
        if market not in self._recalled:
            self._recalled.add(market)
            if facts := self._known.facts(market):
                self._owners[market] = facts.deployment
        return self._owners.get(market)

    def _next_batch(self) -> tuple[_Batch, Load]:
        empty = overhead(len(self._deployments))
        batch, load = self._fill({}, empty, self._pending.items())
        if len(batch) == len(self._pending) and (load.share <= self._share or not self._refusals):
            if others := [(m, asked) for m, asked in self._prefetch if m not in self.found]:
                # A look-up is cheap, and makes every later read of that market lean.
                batch, load = self._fill(batch, load, self._lookups(m for m, _ in others))
                batch, load = self._fill(batch, load, others)
            return batch, load
        if lookups := self._lookups(self._pending):
            return self._fill({}, empty, lookups)
        return batch, load

    def _lookups(self, markets: Iterable[str]) -> list[tuple[str, Sequence[Question]]]:
        return [(market, ()) for market in markets if not self._owner(market)]

    def _fill(
        self, batch: _Batch, load: Load, markets: Iterable[tuple[str, Sequence[Question]]]
    ) -> tuple[_Batch, Load]:
        """Adds markets until the request is full. It always takes one."""
        everywhere = len(self._deployments)
        unknown = sum(market not in self._owners for market in batch)
        for market, asked in markets:
            if batch.get(market):
                continue
            more, known = load, self._owner(market)
            if not known and market not in batch:
                more, unknown = load.plus(looking_up(everywhere)), unknown + 1
            if asked:
                more = more.plus(asking(asked, 1 if known else everywhere))
            if batch and (more.share > self._share or unknown > MOST_LOOKED_UP):
                break
            batch[market], load = asked, more
        return batch, load

    def _send(self, batch: _Batch, unknown: tuple[str, ...]) -> _Answers:
        calls = [_exists(deployment, unknown) for deployment in self._deployments if unknown]
        about = [self._calls(market, asked) for market, asked in batch.items() if asked]
        gateways = {call.to for each in about for call in each}
        if gateways and Function.DECIMALS in self._also:
            calls.append(ContractCall(self._call.network.collateral, Function.DECIMALS))
            # Only the SDK's own gateways are known to use the network's collateral.
            unsure = (d for d in self._deployments if d.source != "sdk" and d.gateway in gateways)
            calls += [ContractCall(d.gateway, Function.COLLATERAL) for d in unsure]
        if gateways and Function.BLOCK_NUMBER in self._also:
            calls.append(ContractCall(MULTICALL, Function.BLOCK_NUMBER))
        answers = upstream.chain(self._call, [*calls, *(c for each in about for c in each)])
        if about and starved(answers, about[0], about[-1]):
            raise Failure("upstream", "The RPC server ran out of gas.", reason="rpc_error")
        return answers

    def _calls(self, market: str, asked: Sequence[Question]) -> list[ContractCall]:
        owner = self._owners.get(market)
        return [
            ContractCall(deployment.gateway, function, (market, *arguments))
            for function, *arguments in asked
            for deployment in ((owner,) if owner else self._deployments)
        ]

    def _take(
        self, market: str, asked: Sequence[Question], unknown: tuple[str, ...], answers: _Answers
    ) -> None:
        if market in unknown:
            claim = self._claim(unknown.index(market), unknown, answers)
            if not isinstance(claim, Deployment):
                self._finish(market, claim)
                return
            self._owners[market] = claim
        elif market not in self._disowned and _disowns(answers[self._calls(market, asked[:1])[0]]):
            # What was learnt came from a false reply, so the factories are asked again.
            del self._owners[market]
            self._disowned.add(market)
            if self._learn:
                self._known.forget(market)
            return
        found = self._on(self._owners[market], market, answers)
        if self._learn:
            self._known.learn(market, Facts(found.deployment, _outcomes(found, asked)))
        if asked or self._pending.get(market) == ():
            self._finish(market, found)

    def _finish(self, market: str, found: OnChain | Failure | None) -> None:
        self.found[market] = found
        self._pending.pop(market, None)

    def _claim(
        self, index: int, unknown: tuple[str, ...], answers: _Answers
    ) -> Deployment | Failure | None:
        unanswered = []
        for deployment in self._deployments:
            answer = answers[_exists(deployment, unknown)]
            claims = answer.values or ()
            if len(claims) != len(unknown) or claims[index] > 1:
                unanswered.append(answer)
            elif claims[index]:
                return deployment
        if any(answer.revert is not None for answer in unanswered):
            return _lookup_failed()
        return no_contract() if unanswered else None

    def _on(self, deployment: Deployment, market: str, answers: _Answers) -> OnChain:
        def word(to: str, function: Function) -> int | None:
            return answers.get(ContractCall(to, function), Returned()).word

        collateral = self._call.network.collateral
        foreign = word(deployment.gateway, Function.COLLATERAL) not in (None, int(collateral, 16))
        decimals = word(collateral, Function.DECIMALS)
        if foreign or (decimals or 0) > 255:
            decimals = None
        block = word(MULTICALL, Function.BLOCK_NUMBER)
        block = block if block and block < 2**53 else None
        return OnChain(market, deployment, foreign, decimals, block, answers)


def _exists(deployment: Deployment, markets: tuple[str, ...]) -> ContractCall:
    return ContractCall(deployment.factory, Function.MARKETS_EXIST, (markets,))


def _disowns(answer: Returned) -> bool:
    return answer.revert is not None and reason_for(answer.revert) == "no_known_deployment"


def _outcomes(market: OnChain, asked: Sequence[Question]) -> int | None:
    if all(question in asked for question in STATE):
        with suppress(Failure):
            return market.state().outcomes
    return None


def unread(failure: Failure) -> Failure:
    """The failure of a request, as the trouble of each market that it left unread."""
    extras = {**failure.extras, "reason": why_unread(failure)}
    return Failure(failure.error_type, failure.message, **extras)
