"""The calls recorded from Gensyn's contracts, as two kinds of world for the stand-in.

`replay()` answers with the recorded bytes and nothing else: use it to hold the product against the
real contracts. `modelled()` puts the same markets, in the same state, under the stand-in's own
arithmetic: use it when the product makes calls that were never recorded.
"""

import functools
import json
from fractions import Fraction
from math import isqrt

import required_parts
from hermes_gensyn_delphi.demo import Revert, World, address
from hermes_gensyn_delphi.demo.abi import CallData, array
from hermes_gensyn_delphi.policy.networks import MULTICALL
from holdings import add_position

WAD = 10**18
HOLDER = address("holder of every share that was bought in the recording")


@functools.cache
def vectors(name="chain"):
    """The parimutuel recording ("chain"), or the "lmsr" one."""
    return json.loads(required_parts.vectors(f"{name}-vectors.json").read_bytes())


def recorded_rows():
    """The market rows recorded from the real API, for `World.add_row`."""
    return json.loads(required_parts.vectors("recorded-markets.json").read_bytes())["markets"]


def replay(world=None):
    """`world` with the recorded contracts in place of testnet's, and API rows for their markets.

    A call that was never recorded reverts with no data, and is kept in `world.unrecorded`.
    """
    return _answer_from(vectors()["calls"], modelled(world))


def replay_lmsr(world):
    """The same for mainnet's LMSR contracts, with API rows for the recorded positions too."""
    recording = vectors("lmsr")
    for each in recording["markets"]:
        if each["deployment"]:
            outcomes = [f"Outcome {index}" for index in range(each["outcome_count"])]
            where = {"network": "mainnet", "deployment": "lmsr", "market_id": each["market"]}
            world.add_market(outcomes=outcomes, status=each["status"], **where)
    for held in recording["positions"]:
        for outcome, shares in held["shares_raw"].items():
            row = {"network": "mainnet", "shares": shares, "marketStatus": held["status"]}
            add_position(world, held["wallet"], held["market"], int(outcome), **row)
    return _answer_from(recording["calls"], world)


def _answer_from(calls, world):
    world.unrecorded = []
    answers = {(call["to"], call["data"]): call for call in calls}

    def contract(to, data):
        call = answers.get((to, f"0x{data.hex()}"))
        if call is None and data[:4].hex() == "a70ce036":
            # marketProxiesExist, for another batch than those recorded, from marketProxyExists.
            singles = [f"1ee21772{market:064x}" for market in CallData(data).uints(0)]
            return array([int.from_bytes(contract(to, bytes.fromhex(s))) for s in singles])
        if call is None:
            world.unrecorded.append((to, f"0x{data.hex()}"))
            raise Revert
        if "revert" in call:
            raise Revert(bytes.fromhex(call["revert"][2:]))
        return bytes.fromhex(call["result"][2:])

    for to in {to for to, _ in answers} - {MULTICALL}:  # the stand-in unpacks the batches
        world.contracts[to] = functools.partial(contract, to)
    return world


def modelled(world=None):
    """`world` with the recorded markets added. `HOLDER` holds all but the creator's shares."""
    world = World() if world is None else world
    for recorded in vectors()["markets"]:
        if recorded["deployment"]:
            _add(world, recorded)
    return world


def _add(world, recorded):
    state = _result("d4dfadbf", recorded["market"])  # getMarket
    count, k, _, closes, settles, initial_pool, pool, fees, refund, squares, winner = state
    # The initial pool is liquidity / sqrt(count), and the liquidity was whole tokens.
    liquidity = round(initial_pool * count**0.5 / 10**6)
    market = world.add_market(
        f"Sample: recorded market {recorded['market'][:8]}",
        [f"Outcome {index}" for index in range(count)],
        market_id=recorded["market"],
        deployment=recorded["deployment"],
        liquidity=liquidity,
        k=recorded["k"],
        fee=recorded["fee"],
    )
    assert (market.curve.depth, market.initial_pool) == (k, initial_pool)
    probabilities = _result("b8abeeec", recorded["market"])[2:]  # spotImpliedProbabilities
    for outcome, bought in enumerate(_bought(probabilities, squares, market.creator_shares)):
        if bought:
            market.buy(HOLDER, outcome, str(Fraction(bought, WAD)))
    if recorded["status"] == "settled":
        market.settle(winner)
    # The order of the trades is lost, and the rounding of the pool and the fees went with it.
    market.closes, market.settles = closes, settles
    market.pool, market.fees, market.refund = pool, fees, refund


def _result(selector, market):
    prefix = f"0x{selector}{int(market, 16):064x}"
    calls = vectors()["calls"]
    data = next(c["result"] for c in calls if c["data"].startswith(prefix) and "result" in c)
    return [int(data[start : start + 64], 16) for start in range(2, len(data), 64)]


def _bought(probabilities, squares, creator_shares):
    """The shares bought of each outcome. No supply was recorded, but their sum of squares was.

    A probability fixes its supply to a few hundred raw units. People buy round numbers, so take the
    roundest in each range; the sum of squares then confirms them all, or corrects one.
    """
    supplies = []
    for probability in probabilities:
        low, high = (
            isqrt(p * squares // WAD) - creator_shares for p in (probability, probability + 1)
        )
        candidates = (high // 10**digits * 10**digits for digits in range(24, -1, -1))
        supplies.append(creator_shares + next(c for c in candidates if c >= low))
    for outcome, supply in enumerate(supplies):
        rest = squares - sum(each**2 for each in supplies) + supply**2
        if isqrt(rest) ** 2 == rest:
            supplies[outcome] = isqrt(rest)
            return [each - creator_shares for each in supplies]
    raise AssertionError("no supplies fit the recorded sum of squares")
