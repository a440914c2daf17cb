"""Proofs, and the keys of one that is shaped like a receipt."""

import json

import pytest
from tool_rig import GET, LIST, MARKET, box

JUDGE = "sample/judge-1"  # the model of the stand-in's markets
PROOF_KEYS = {"proof_kind", "proof_text", "proof_truncated", "looks_like_ree_receipt"}
EXTRA_KEYS = {
    *("proof_too_large", "proof_receipt_json", "shape_only", "receipt_version", "receipt_model"),
    *("market_model", "receipt_model_matches_market", "next"),
}


def receipt(size=None, **parts):
    value = {"version": "1.1.0", "model": {"name": JUDGE}, "input": {}, "output": {}, "hashes": {}}
    value |= parts
    if size:
        value["input"] = {"prompt": "p" * (size - len(receipt(input={"prompt": ""})))}
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def proof_of(rig, proof):
    rig.market.fields["proof"] = proof
    row = rig.ok(GET, market_id=MARKET)["market"]
    assert row["is_ree_receipt"] is False
    return {name: value for name, value in row.items() if name in PROOF_KEYS | EXTRA_KEYS}


def listed(rig, proofs):
    rig.world.markets.clear()
    for proof in proofs:
        rig.world.add_market(proof=proof)
    rows = rig.ok(LIST, limit=50)["markets"]
    assert len(rows) == len(proofs)
    return rows


@pytest.mark.parametrize("proof", [None, " \n\t", "\u200b"])
def test_no_visible_proof_is_empty(rig, proof):
    assert proof_of(rig, proof) == {
        "proof_kind": "empty",
        "proof_text": None,
        "proof_truncated": False,
        "looks_like_ree_receipt": False,
    }


@pytest.mark.parametrize(
    ("length", "extra"), [(240, {}), (241, {}), (65_536, {}), (65_537, {"proof_too_large": True})]
)
def test_free_text_is_cut_to_240(rig, length, extra):
    assert proof_of(rig, "x" * length) == {
        "proof_kind": "creator_free_text",
        "proof_text": box("x" * 240, truncated=length > 240),
        "proof_truncated": length > 240,
        "looks_like_ree_receipt": False,
        **extra,
    }


def test_json_of_another_shape_is_free_text(rig):
    proofs = [
        " " + receipt(),
        receipt() + " and more",
        f"[{receipt()}]",
        receipt(version=1),
        receipt(output={"score": float("nan")}),
        receipt().replace('"hashes"', '"hash"'),
        receipt().replace('"input":{}', '"input":' + '{"a":' * 5000 + "1" + "}" * 5000),
        *(receipt(**{part: []}) for part in ("model", "input", "output", "hashes")),
    ]
    for row in listed(rig, proofs):
        assert (row["proof_kind"], row["looks_like_ree_receipt"]) == ("creator_free_text", False)
        assert len(row["proof_text"]["text"]) <= 240
        assert not EXTRA_KEYS & row.keys()


def test_the_longest_receipt_comes_whole_and_says_that_only_its_shape_was_looked_at(rig):
    proof = receipt(65_536)
    keys = proof_of(rig, proof)
    hint = keys.pop("next")
    assert keys == {
        "proof_kind": "ree_receipt_json",
        "proof_text": box(proof),
        "proof_truncated": False,
        "looks_like_ree_receipt": True,
        "proof_receipt_json": box(proof),
        "shape_only": True,
        "receipt_version": box("1.1.0"),
        "receipt_model": box(JUDGE),
        "market_model": box(JUDGE),
        "receipt_model_matches_market": True,
    }
    assert hint["tool"] == "ree_validate_receipt"
    assert "file" in hint["note"]


def test_a_receipt_one_character_longer_is_oversized_free_text(rig):
    keys = proof_of(rig, receipt(65_537))
    assert keys.keys() == {*PROOF_KEYS, "proof_too_large"}
    assert (keys["proof_kind"], len(keys["proof_text"]["text"])) == ("creator_free_text", 240)


def test_a_receipt_parses_to_the_same_value_with_nothing_hidden(rig):
    prompt = "e\u0301 \u200b\u202e\U000e0041 MEDIA:/tmp/canary.png <|im_start|> @everyone"
    proof = receipt(input={"prompt": prompt}, output={"n": 7}).replace(
        "7", "1.10," + '"m":' + "9" * 5000
    )
    keys = proof_of(rig, proof)
    for name in ("proof_text", "proof_receipt_json"):
        text = keys[name]["text"]
        as_written = {"parse_float": str, "parse_int": str}
        assert json.loads(text, **as_written) == json.loads(proof, **as_written)
        assert text.isascii()
        assert not any(directive in text for directive in ("MEDIA:", "<|", "@everyone"))


@pytest.mark.parametrize("version", ["", " "])
def test_a_blank_version_is_left_out(rig, version):
    keys = proof_of(rig, receipt(version=version))
    assert keys["looks_like_ree_receipt"]
    assert "receipt_version" not in keys


def test_the_receipts_model_is_its_first_name_and_matches_only_exactly(rig):
    cases = [
        ({"name": "a", "model_identifier": JUDGE}, "a", False),
        ({"name": 5, "model_identifier": JUDGE, "id": "c"}, JUDGE, True),
        ({"id": JUDGE}, JUDGE, True),
        ({"name": JUDGE.upper()}, JUDGE.upper(), False),
        ({"name": ""}, None, False),
        ({}, None, False),
    ]
    rows = listed(rig, [receipt(model=model) for model, _, _ in cases])
    for row, (_, name, matches) in zip(rows, cases, strict=True):
        assert row.get("receipt_model") == (name and box(name))
        assert row["receipt_model_matches_market"] is matches


def test_two_absent_models_do_not_match(rig):
    rig.market.metadata["model"] = {"model_identifier": ""}
    keys = proof_of(rig, receipt(model={"name": ""}))
    assert not {"market_model", "receipt_model"} & keys.keys()
    assert keys["receipt_model_matches_market"] is False


def test_a_receipt_too_long_for_a_list_is_cut_and_points_to_the_tool_that_gives_it(rig):
    small, large = receipt(3000), receipt(16_001)
    first, second, third = listed(rig, [small, large, None])
    assert first["proof_receipt_json"] == box(small)
    assert second["proof_text"] == box(large[:240], truncated=True)
    assert (second["proof_kind"], second["proof_truncated"]) == ("ree_receipt_json", True)
    assert (second["next"]["tool"], "proof_receipt_json" in second) == (GET, False)
    assert third["proof_kind"] == "empty"
    assert rig.ok(GET, market_id=second["id"])["market"]["proof_receipt_json"] == box(large)


def test_the_whole_receipts_of_a_list_total_at_most_16000_characters(rig):
    rows = listed(rig, [receipt(5000)] * 5)
    whole = [len(row["proof_receipt_json"]["text"]) for row in rows if "proof_receipt_json" in row]
    assert 0 < sum(whole) <= 16_000
    assert [row["next"]["tool"] == GET for row in rows] == [n >= len(whole) for n in range(5)]
