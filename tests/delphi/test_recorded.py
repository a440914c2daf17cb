"""Rows recorded from the real API, and calls recorded from the real contracts."""

import json
import re
from decimal import Decimal
from fractions import Fraction

import pytest
import recorded_chain
import required_parts
from tool_rig import BUY, EDGE, GET, LIST, SELL, SUBGRAPH, box

REASONS = {
    "MarketNotOpen": "market_not_open",
    "WinningOutcomeOutOfBounds": "outcome_out_of_range",
    "SharesOutBelowMinDelta": "shares_below_minimum",
    "SharesInBelowMinDelta": "shares_below_minimum",
    "SharesInExceedSupply": "shares_exceed_supply",
    "OutcomeSupplyBelowMinDelta": "remaining_supply_too_small",
    "TokensInBelowMin": "amount_below_minimum",
    "TokensOutBelowMin": "amount_below_minimum",
    "GrossTokensOutNotPositive": "amount_below_minimum",
    "Panic": "shares_too_large",
    "OutcomeIsOutOfBounds": "outcome_out_of_range",
    "OutcomeNewSupplyBelowMinDelta": "remaining_supply_too_small",
    "TokensInBelowMinTokensDelta": "amount_below_minimum",
    "TokensOutBelowMinTokensDelta": "amount_below_minimum",
    "ExpInputTooBig": "shares_too_large",
}
COPIED = [
    *("id", "appMarketId", "status", "category", "verifiable", "winningOutcomeIdx", "tradingFee"),
    *("createdAt", "settlesAt", "resolvesAt", "settledAt"),
]


def check_prose(shown, written, limit):
    """The same text on one line, up to the limit. The sanitizer breaks markup with a space."""
    text, whole = ("".join(each.split()) for each in (shown["text"], written))
    assert shown["truncated"] is (len(written) > limit)
    if shown["truncated"]:
        assert len(shown["text"]) in (limit - 1, limit)
        whole = whole[: len(text)]
    assert text == whole
    assert shown["text"].isprintable()


def check_row(row, raw):
    metadata, proof = raw["metadata"], raw["proof"]
    expected = {
        **{re.sub("([A-Z])", r"_\1", name).lower(): raw[name] for name in COPIED},
        "market_url": f"https://testnet.delphi.fyi/market/{raw['appMarketId']}",
        "question": box(metadata["question"]),
        "outcomes": [box(label) for label in metadata["outcomes"]],
        "model_identifier": box(metadata["model"]["model_identifier"]),
        "metadata_version": box(metadata["version"]),
        "mechanism_type": metadata.get("mechanism_type"),
        "trading_fee_percent": "2",
        "sdk_error": False,
        "error": None,
        "is_ree_receipt": False,
        "looks_like_ree_receipt": raw["id"].startswith(("0xd2b62a", "0xda3452")),
    }
    assert {name: row[name] for name in expected} == expected
    assert "unreadable" not in row
    if proof is None:
        assert (row["proof_kind"], row["proof_text"]) == ("empty", None)
    elif row["looks_like_ree_receipt"]:
        assert json.loads(row["proof_receipt_json"]["text"]) == json.loads(proof)
        assert row["receipt_model"] == box(json.loads(proof)["model"]["name"])
        assert (row["receipt_model_matches_market"], row["proof_truncated"]) == (False, False)
    else:
        assert row["proof_kind"] == "creator_free_text"
        assert row["proof_truncated"] is (len(proof) > 240)
        check_prose(row["proof_text"], proof, 240)


@required_parts.with_outside_vectors
def test_every_recorded_row_is_listed_and_read(rig):
    rows = recorded_chain.recorded_rows()
    assert len(rows) == 14
    rig.world.markets.clear()
    rig.world.rows["testnet"] += rows
    page = rig.ok(LIST, limit=50, orderBy="liquidity")
    assert (page["skipped"], page["has_more"]) == ([], False)
    for listed, raw in zip(page["markets"], rows, strict=True):
        check_row(listed, raw)
        market = rig.ok(GET, market_id=raw["id"])["market"]
        check_prose(market.pop("rules"), raw["metadata"]["model"]["prompt_context"], 2000)
        sources = [box(source) for source in raw["dataSources"]]
        for source in market["data_sources"]:
            source.pop("links", None)
        assert market == listed | {"data_sources": sources, "deployer": raw["deployer"]}


def cases(*operations, name="chain"):
    every = recorded_chain.vectors(name)["cases"]
    assert {case["op"] for case in every} == {"quote_buy", "quote_sell", "probabilities"}
    return [case for case in every if case["op"] in operations]


def replay(rig, name):
    rig.on(recorded_chain.vectors(name)["network"])
    (recorded_chain.replay_lmsr if name == "lmsr" else recorded_chain.replay)(rig.world)


@pytest.mark.parametrize("name", ["chain", "lmsr"])
def test_every_recorded_quote_gives_the_contracts_answer(rig, name):
    replay(rig, name)
    for case in cases("quote_buy", "quote_sell", name=name):
        expect, tool = case["expect"], BUY if case["op"] == "quote_buy" else SELL
        arguments = {key: case[key] for key in ("outcome_idx", "shares")}
        result = rig.call(tool, {"market_address": case["market"], **arguments})
        if case["shares"] == "0":  # refused here, before the contract could
            assert (result["error_type"], result["field"]) == ("invalid_argument", "shares")
        elif "amount_raw" in expect:
            assert result.get("amount_raw") == expect["amount_raw"], case
            amount = Fraction(int(expect["amount_raw"]), 10**6)
            assert Fraction(result["amount"]) == amount
            rounding = Fraction(result["per_share_display"]) - amount / Fraction(case["shares"])
            assert 0 <= rounding * (1 if tool == BUY else -1) < Fraction(1, 10**18)
        else:
            reason = "no_known_deployment" if "unclaimed" in expect else REASONS[expect["revert"]]
            assert (result["error_type"], result["reason"]) == ("market_not_quotable", reason), case
    assert rig.world.unrecorded == []


def test_every_recorded_probability_gives_an_exact_edge(rig):
    recorded_chain.replay(rig.world)
    status = {each["market"]: each.get("status") for each in recorded_chain.vectors()["markets"]}
    for case in cases("probabilities"):
        market = case["market"]
        arguments = {"market_id": market, "your_probability": "0.5"}
        if "unclaimed" in case["expect"]:
            rig.world.add_row(rig.market.row() | {"id": market})
            edge = rig.fails("market_not_quotable", EDGE, arguments, outcome_idx=0)
            history = rig.fails("unsupported_market", SUBGRAPH, mode="trades", market_id=market)
            assert edge["reason"] == history["reason"] == "no_known_deployment"
            continue
        for index, wad in enumerate(case["expect"]["probabilities_wad"]):
            result = rig.ok(EDGE, arguments, outcome_idx=index)
            assert Decimal(result["implied_probability"]) == Decimal(wad).scaleb(-18)
            assert Decimal(result["edge"]) == Decimal("0.5") - Decimal(wad).scaleb(-18)
            assert result["market_status"] == status[market]


def test_lmsr_probabilities_are_the_contracts(rig):
    replay(rig, "lmsr")
    recorded = {each["market"]: each for each in recorded_chain.vectors("lmsr")["markets"]}
    for case in cases("probabilities", name="lmsr"):
        result = rig.ok("delphi_get_prices", market_ids=[case["market"]])
        if "unclaimed" in case["expect"]:
            assert [each["reason"] for each in result["unavailable"]] == ["no_known_deployment"]
        else:
            (market,) = result["markets"]
            wads = [Decimal(wad).scaleb(-18) for wad in case["expect"]["probabilities_wad"]]
            assert list(map(Decimal, market["probabilities"])) == wads
            prices = [
                Decimal(raw).scaleb(-6) for raw in recorded[case["market"]]["spot_prices_raw"]
            ]
            assert list(map(Decimal, market["spot_prices"])) == prices
            assert market["status"] == recorded[case["market"]]["status"]


def test_lmsr_positions_are_worth_what_the_contracts_would_pay(rig):
    replay(rig, "lmsr")
    positions = recorded_chain.vectors("lmsr")["positions"]
    result = rig.ok("delphi_get_portfolio", wallet=positions[0]["wallet"])
    for held in positions:
        expect = held["expect"]
        rows = [
            row
            for row in (*result["positions"], *result["unvalued"])
            if row["market_id"] == held["market"]
        ]
        if "if_wins_raw" in expect:
            paid = {str(row["outcome_idx"]): Decimal(row["payout_if_wins"]) * 10**6 for row in rows}
            assert paid == {index: int(raw) for index, raw in expect["if_wins_raw"].items()}
        else:
            assert {row["basis"] for row in rows} == {expect["basis"]}
            assert sum(Decimal(row["value"]) for row in rows) * 10**6 == int(expect["value_raw"])
