import copy
import json
import random

import jsonschema
import pytest
import required_parts
from hermes_gensyn_delphi.policy.text import INPUT_LIMIT
from hermes_gensyn_delphi.policy.text.sanitizer import MAX_DEPTH
from hermes_gensyn_delphi.policy.untrusted import Untrusted
from pydantic import BaseModel, ConfigDict, ValidationError

YES = {"untrusted_text": True, "source": "market_creator", "text": "Yes", "truncated": False}


class Market(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)
    question: Untrusted
    note: Untrusted | None = None


def test_box_has_four_keys_and_a_fifth_only_when_something_changed():
    market = Market(question=Untrusted.of("Yes"), note=Untrusted.of("Y\u200b\u200bes"))
    wanted = {"question": YES, "note": {**YES, "changes": {"zero_width": 2}}}
    assert market.model_dump() == json.loads(market.model_dump_json()) == wanted
    jsonschema.validate(wanted, Market.model_json_schema(mode="serialization"))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"question": "Yes"}, Market.model_json_schema())


@pytest.mark.parametrize("value", ["Yes", YES, None])
def test_only_a_box_validates(value):
    with pytest.raises(ValidationError):
        Market.model_validate({"question": value}, strict=False)
    with pytest.raises(ValidationError):
        Market.model_validate_json(json.dumps({"question": value}))


def test_box_cannot_be_filled_or_edited_around_the_sanitizer():
    box = Untrusted("a\u202eb")
    with pytest.raises(AttributeError):
        box.text = "\u202e"
    box.changes.clear()
    assert (box.text, box.changes) == ("ab", {"bidi": 1})
    assert {box, copy.deepcopy(box), Untrusted.of("a\u202eb")} == {box}


def test_box_is_cut_at_its_callers_limit():
    assert Untrusted.of("Yes indeed", 3).as_dict() == {**YES, "truncated": True}


@pytest.mark.parametrize("value", [None, 1, b"a", ["a"], "", " \u200b"], ids=ascii)
def test_optional_box_is_none_without_visible_text(value):
    assert Untrusted.optional(value) is None


def exact(document):
    return json.loads(document, object_pairs_hook=list, parse_float=str, parse_int=str)


def test_receipt_keeps_number_spellings_and_duplicate_keys():
    box = Untrusted.receipt('{ "a": 1.10,\r\n "a": [1e999, -0, "x  \u200b\U000e0041<"] }')
    assert box.text == r'{"a":1.10,"a":[1e999,-0,"x  \u200b\udb40\udc41\u003c"]}'
    assert (box.truncated, box.changes) == (False, {"escaped": 3})


def test_receipt_is_one_inert_line_with_the_same_value():
    chance = random.Random(4)
    pieces = [
        *" a<@&%|[]{}:/\x7f\xe9\u0301\u202e\u2028\U0001f600",
        *(r"\"", r"\\", r"\n", r"\/", r"\u200b", r"\ud800", r"\udc00", "MEDIA:", ".txt", "u0041"),
    ]
    for _ in range(2000):
        key, value = ("".join(chance.choices(pieces, k=chance.randrange(12))) for _ in range(2))
        raw = f'{{"{key}" :\t[ "{value}", null ]\n}}'
        shown = Untrusted.receipt(raw).text
        assert exact(shown) == exact(raw)
        assert shown.isascii() and shown.isprintable()
        assert not any(token in shown for token in (*"<@&%|", "MEDIA:", ".txt"))
        assert shown.count("[") == shown.count("]") == 1
        assert Untrusted.receipt(shown).text == shown


@required_parts.with_outside_vectors
def test_real_receipts_stay_whole():
    markets = json.loads(required_parts.vectors("recorded-markets.json").read_text())["markets"]
    receipts = [market["proof"] for market in markets if (market["proof"] or "").startswith("{")]
    assert receipts
    for raw in receipts:
        assert exact(Untrusted.receipt(raw).text) == exact(raw)


@pytest.mark.parametrize(
    "raw",
    [
        "",
        "[NaN]",
        "[-Infinity]",
        "[1,]",
        "[1 2]",
        "{} {}",
        "\ufeff{}",
        '["\n"]',
        '["\ud83d\ude00"]',
        '["\\\xe9"]',
        '"' + '\\"' * 100_000,
        "[" * 100_000,
        "[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1),
        json.dumps("a" * INPUT_LIMIT),
    ],
    ids=lambda raw: ascii(raw[:12]),
)
def test_what_is_not_strict_shallow_json_is_no_receipt(raw):
    assert Untrusted.receipt(raw) is None


@pytest.mark.parametrize(
    "raw",
    ["[" * MAX_DEPTH + "]" * MAX_DEPTH, json.dumps("{" * 1000), f"[{'9' * 5000}]"],
    ids=["deepest", "brackets in a string", "long integer"],
)
def test_unusual_but_strict_json_is_a_receipt(raw):
    assert Untrusted.receipt(raw).text == raw
