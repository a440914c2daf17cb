"""Whatever schema a server has, a model is shown one that every provider takes, or none."""

import json

import jsonschema
import pytest
from hermes_gensyn_delphi.bridges import pins
from hermes_gensyn_delphi.bridges.portable import Unfit, portable
from hermes_gensyn_delphi.bridges.schemas import to_pin
from hermes_gensyn_delphi.policy.denials import Failure
from hermes_gensyn_delphi.policy.file import parse
from hypothesis import given, settings
from hypothesis import strategies as st
from provider_rules import problems

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def offered(schema):
    made = portable(to_pin({"name": "t", "inputSchema": schema}).parameters)
    assert problems({"name": "t", "parameters": made.schema}) == []
    return made


def field(schema, **top):
    return offered({"properties": {"a": schema}, **top}).schema["properties"]["a"]


def test_a_plain_schema_is_shown_as_it_is():
    labels = {"type": "array", "items": {**TEXT, "enum": ["a", "b"]}, "default": ["a"]}
    fields = {"labels": labels, "id": {**TEXT, "pattern": "^[a-z]+$", "description": "Its id."}}
    schema = {"type": "object", "properties": fields, "required": ["id"]}
    assert offered(schema).schema == schema


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ({"$ref": "#/definitions/Port", "description": "To"}, {**NUMBER, "description": "To"}),
        ({"allOf": [{"$ref": "#/definitions/Port"}, {"minimum": 1}]}, {**NUMBER, "minimum": 1}),
        ({"type": ["string", "null"]}, {"anyOf": [TEXT, {"type": "null"}]}),
        ({"oneOf": [TEXT, NUMBER]}, {"anyOf": [TEXT, NUMBER]}),
        ({"const": "a"}, {**TEXT, "enum": ["a"]}),
        ({"enum": [1, 2]}, {"type": "integer", "description": "(enum: [1, 2])"}),
        ({**TEXT, "format": "uri"}, {**TEXT, "description": '(format: "uri")'}),
        ({**TEXT, "minLength": -1, "minItems": 1}, TEXT),
        ({"type": "object", "required": ["b"]}, {"type": "object"}),
    ],
)
def test_what_a_provider_would_refuse_is_said_another_way(written, shown):
    assert field(written, definitions={"Port": NUMBER}) == shown


@pytest.mark.parametrize("keyword", ["items", "prefixItems"])
def test_a_tuple_keeps_its_members_and_their_order(keyword):
    shown = field({"type": "array", keyword: [TEXT, NUMBER]})
    assert shown["items"] == {"anyOf": [TEXT, NUMBER]}
    assert shown["description"] == "(in this order: string, number)"


@pytest.mark.parametrize("written", [{"type": "array"}, {}, {"$ref": "#/nowhere"}, True])
def test_a_schema_that_says_little_still_takes_ordinary_values(written):
    jsonschema.validate(["a", 1, True, {"b": 2}], field(written))


def test_a_schema_that_holds_itself_is_written_out_once():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    shown = field({"$ref": "#/$defs/Node"}, **{"$defs": {"Node": node}})
    assert shown == {"type": "object", "properties": {"next": {"type": "object"}}}


def test_a_choice_at_the_top_becomes_one_object():
    by_id = {"properties": {"kind": {"const": "id"}, "id": NUMBER}, "required": ["kind", "id"]}
    by_name = {"properties": {"kind": {"const": "name"}, "name": TEXT}, "required": ["kind"]}
    shown = offered({"oneOf": [by_id, by_name]}).schema
    assert (list(shown["properties"]), shown["required"]) == (["kind", "id", "name"], ["kind"])
    for arguments in ({"kind": "id", "id": 1}, {"kind": "name", "name": "a"}):
        jsonschema.validate(arguments, shown)


def test_names_that_a_provider_would_refuse_are_changed_and_changed_back():
    rows = {"type": "array", "items": {"properties": {"@type": TEXT}}}
    fields = {"$filter": TEXT, "filter": TEXT, "page[size]": NUMBER, "2fa": TEXT, "x-rows": rows}
    made = offered({"properties": {**fields, "free": {"type": "object"}}, "required": ["$filter"]})
    assert list(made.schema["properties"])[:5] == [
        "filter_2",
        "filter",
        "page_size",
        "_2fa",
        "x_rows",
    ]
    assert made.schema["required"] == ["filter_2"]
    sent = {"filter_2": "a", "filter": "b", "x_rows": [{"type": "c"}], "free": {"type": "d"}}
    own = {"$filter": "a", "filter": "b", "x-rows": [{"@type": "c"}], "free": {"type": "d"}}
    assert made.restored(sent) == made.restored(own) == own


def test_references_that_multiply_or_nest_too_deep_are_refused_with_the_reason():
    def chain(names, length):
        step = lambda n: {name: {"$ref": f"#/$defs/{n + 1}"} for name in names}  # noqa: E731
        return {
            "$ref": "#/$defs/0",
            "$defs": {str(n): {"properties": step(n)} for n in range(length)},
        }

    with pytest.raises(Unfit, match="references written out"):
        offered(chain("abcdef", 12))
    with pytest.raises(Unfit, match="nested"):
        offered(chain("a", 40))


def test_an_older_pin_is_offered_in_the_same_form_and_a_damaged_one_is_not(tmp_path):
    policy = parse(b'[bridges.b]\ncommand = ["node"]\ntools = ["old", "bad"]')
    fields = {"old": {"$top": {"type": "array"}}, "bad": {"a": {"anyOf": 1}}}
    pins.write(
        tmp_path, "b", {k: pins.Pin("", "", {"properties": v}, "") for k, v in fields.items()}
    )
    ((entry, schema),) = pins.offered(policy, tmp_path, ())
    assert (entry.tool, problems(schema)) == ("old", [])
    with pytest.raises(Failure, match="damaged"):
        pins.pin_of(pins.listed(policy.bridges.values(), ())[1], tmp_path)


_NAMES = st.sampled_from(["a", "$a", "a.b", "1", "type", "properties", "items"])
_VALUES = st.sampled_from([0, -1, 1.5, True, None, "", "a", "(", "\\p{L}", 10**400])
_TYPES = st.sampled_from(["object", "array", "string", "integer", "number", "null"])
_REFERENCES = ["#", "#/$defs/a", "#/properties/a", "#/properties", "#/anyOf/0", "#/$defs/a/enum"]
_PLAIN = {
    "type": _TYPES | st.lists(_TYPES, max_size=3),
    "$ref": st.sampled_from(_REFERENCES),
    "required": st.lists(_NAMES, max_size=3),
    **dict.fromkeys(("enum", "const", "default"), _VALUES | st.lists(_VALUES, max_size=3)),
    **dict.fromkeys(("pattern", "format", "minimum", "maxItems", "exclusiveMinimum"), _VALUES),
}


def _of(keywords):
    pairs = [st.tuples(st.just(key), values) for key, values in keywords.items()]
    return st.lists(st.one_of(pairs), max_size=4).map(dict)


def _around(inner):
    some, named = st.lists(inner, max_size=2), st.dictionaries(_NAMES, inner, max_size=3)
    return _of(
        _PLAIN
        | dict.fromkeys(("properties", "$defs"), named)
        | dict.fromkeys(("anyOf", "oneOf", "allOf", "prefixItems"), some)
        | dict.fromkeys(("items", "additionalProperties", "not"), inner | some | st.booleans())
    )


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(_around(_around(_of(_PLAIN))), _around(_of(_PLAIN)))
def test_any_schema_is_offered_in_a_valid_form_or_refused(inner, top):
    schema = json.loads(json.dumps({**top, "type": "object", "properties": {"a": inner}}))
    try:
        offered(schema)
    except Unfit as unfit:
        assert "nested" in str(unfit) or "references" in str(unfit)
