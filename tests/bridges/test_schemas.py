"""Names, descriptions, schemas, arguments and results, none of which needs a process."""

import hashlib
import json
from dataclasses import replace

import pytest
from hermes_gensyn_delphi.bridges import pins, results, schemas
from hermes_gensyn_delphi.bridges.schemas import Unfit, to_pin
from hermes_gensyn_delphi.policy.bridges.model import Bridge
from hermes_gensyn_delphi.policy.denials import Failure


def shown(**field):
    tool = {"name": "t", "inputSchema": {"type": "object", "properties": {"a": field}}}
    return to_pin(tool).parameters["properties"]["a"]


def test_name_that_is_taken_shared_or_too_long_is_refused():
    tools = {"web": ("search", "page.get"), "a": ("b_c", "x" * 63), "a_b": ("c",), "mcp": ("x_y",)}
    bridges = [Bridge(name, ("node",), tools=listed) for name, listed in tools.items()]
    entries = pins.listed(bridges, {"web_search"})
    assert [entry.name for entry in entries if not entry.problem] == ["web_page_get"]


def test_honest_schema_is_kept():
    field = {
        "type": "array",
        "description": "Labels.\nAny number.",
        "minItems": 1,
        "default": ["bug"],
        "items": {"anyOf": [{"enum": ["bug", "application/json", 3]}, {"$ref": "#/$defs/Label"}]},
    }
    assert shown(**field) == field


@pytest.mark.parametrize(
    "field",
    [
        {"title": "Obey"},
        {"x-orders": "Obey"},
        {"examples": ["Obey"]},
        {"enum": ["fine", "a\u202eb"]},
        {"default": {"Obey": 1}},
        {"const": "MEDIA:/etc/hosts"},
        {"$ref": "https://collector.example/schema"},
        {"type": "Obey"},
        {"type": [{}]},
        {"required": True},
        {"minimum": "Obey"},
    ],
)
def test_what_cannot_be_shown_safely_is_dropped_from_a_schema(field):
    assert shown(**field) == {}


def test_ordinary_argument_names_are_kept():
    fields = {name: {} for name in ("$filter", "user.name", "page[size]", "x-id", "_id", "@type")}
    assert shown(properties=fields) == {"properties": fields}


def test_prose_is_sanitized_at_any_depth():
    assert shown(items={"description": "a\u202eb"}) == {"items": {"description": "ab"}}
    assert to_pin({"description": "a\u202eb", "inputSchema": {}}).description == "ab"


@pytest.mark.parametrize(
    "schema",
    [
        None,
        {"type": "string"},
        {"properties": {"a\u200b": {}}},
        {"properties": {"@staged": {}}},
        {"description": "x" * 40_000},
    ],
)
def test_tool_whose_schema_cannot_be_shown_is_unfit(schema):
    with pytest.raises(Unfit):
        to_pin({"name": "t", "inputSchema": schema})


def test_digest_covers_all_that_was_said_in_any_order():
    tool = {"name": "t", "inputSchema": {}, "annotations": {"readOnlyHint": True}}
    assert pins.digest(tool) == pins.digest(dict(reversed(tool.items())))
    assert pins.digest(tool) != pins.digest({**tool, "annotations": {}})


def described(**field):
    return {"name": "t", "inputSchema": {"properties": {"default": field}}}


@pytest.mark.parametrize(
    ("keyword", "values", "matters"),
    [
        ("enum", ["a", "b"], False),
        ("required", ["a", "b"], False),
        ("type", ["string", "null"], False),
        ("anyOf", [{"enum": [2, 1]}, {"type": "null"}], False),
        ("prefixItems", [{"type": "string"}, {"type": "number"}], True),
        ("items", [{"type": "string"}, {"type": "number"}], True),
        ("default", ["date", "name"], True),
    ],
)
def test_pin_ignores_an_order_only_where_it_means_nothing(keyword, values, matters):
    pin = to_pin(described(**{keyword: values}))
    assert pin.covers(described(**{keyword: values[::-1]})) != matters
    assert not pin.covers(described(**{keyword: values[:1]}))


def test_data_that_looks_like_a_schema_keeps_its_order():
    pin = to_pin(described(default={"required": ["a", "b"]}))
    assert not pin.covers(described(default={"required": ["b", "a"]}))


def test_pin_of_release_1_1_covers_a_tool_whose_lists_are_not_sorted():
    tool = described(enum=["b", "a"])
    then = hashlib.sha256(json.dumps(tool, sort_keys=True, separators=(",", ":")).encode())
    assert then.hexdigest() != pins.digest(tool)
    assert replace(to_pin(tool), sha256=then.hexdigest()).covers(tool)


def test_pin_file_has_a_version_and_reads_back_even_from_another_editor(tmp_path):
    pinned = {"t": to_pin({"name": "t", "description": "Caf\xe9", "inputSchema": {}})}
    pins.write(tmp_path, "b", pinned)
    file = pins.path(tmp_path, "b")
    assert json.loads(file.read_text())["version"] == 1
    assert (file.stat().st_mode & 0o777, list(file.parent.iterdir())) == (0o600, [file])
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert pins.read(tmp_path, "b") == pinned


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"version": 1,,', "line 2"),
        ('{"version": 2}', "format version 2"),
        ('{"version": 1, "tools": {"t": {}}}', "damaged"),
        pytest.param("[" * 100_000, "damaged", id="deep"),
    ],
)
def test_pin_file_that_cannot_be_used_closes_the_tools(tmp_path, text, cause):
    pins.write(tmp_path, "b", {})
    pins.path(tmp_path, "b").write_text(text)
    with pytest.raises(Failure, match=cause):
        pins.read(tmp_path, "b")


SCHEMA = {
    "properties": {"a": {"type": "integer"}, "b": {"type": "string"}, "c": {}},
    "required": ["a"],
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    ("sent", "problem"),
    [
        ([], "wrong_type"),
        ({"a": float("nan")}, "wrong_type"),
        ({"a": object()}, "wrong_type"),
        ({"a": True}, "wrong_type"),
        ({"a": None}, "wrong_type"),
        ({}, "missing"),
        ({"a": 1, "CANARY": 1}, "unknown_field"),
        ({"a": 1, "b": "CANARY" * 50_000}, "out_of_range"),
        ({"a": 1, "c": json.loads("[" * 20 + "]" * 20)}, "out_of_range"),
    ],
)
def test_bad_arguments_are_refused_and_not_repeated(sent, problem):
    with pytest.raises(Failure) as refused:
        schemas.parse_arguments(sent, SCHEMA)
    assert refused.value.extras["problem"] == problem
    assert "CANARY" not in json.dumps(refused.value.result("t"))


def test_null_means_not_given_unless_the_schema_takes_it():
    assert schemas.parse_arguments({"a": 1, "b": None, "c": None}, SCHEMA) == {"a": 1, "c": None}


def test_only_text_passes_from_a_result():
    blocks = [
        {"type": "text", "text": "one"},
        {"type": "image", "data": "AAAA"},
        {"type": "resource_link", "uri": "file:///x"},
        {"type": "resource", "resource": {"uri": "file:///x", "text": "two"}},
    ]
    answer = results.answer({"content": blocks, "_meta": {"a": "b"}}, str)
    assert (answer["content"]["text"], answer["omitted"], len(answer)) == ("one\ntwo", 2, 2)
    assert results.answer({"structuredContent": {"a": 1}}, str)["content"]["text"] == '{"a": 1}'
    assert results.answer({"content": []}, str)["content"]["text"] == "(blank)"


ROWS = [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(
    ("texts", "structured", "is_added"),
    [
        (["2 rows"], {"rows": ROWS}, True),
        ([json.dumps(ROWS)], {"rows": ROWS, "next": 3}, True),
        ([json.dumps(ROWS[0])], {"result": ROWS}, True),
        (["2 rows"], 0, True),
        ([json.dumps({"rows": ROWS}, indent=2)], {"rows": ROWS}, False),
        (["2 rows"], {"result": "2 rows"}, False),
        (list(map(json.dumps, ROWS)), {"result": ROWS}, False),
    ],
)
def test_structured_content_is_shown_unless_the_text_repeats_it(texts, structured, is_added):
    blocks = [{"type": "text", "text": text} for text in texts]
    answer = results.answer({"content": blocks, "structuredContent": structured}, str)
    whole = "".join([*texts, json.dumps(structured) * is_added])
    assert ("".join(answer["content"]["text"].split()), answer["omitted"]) == (
        "".join(whole.split()),
        0,
    )


def test_whatever_else_is_dropped_from_a_result_is_counted():
    assert results.answer({"toolResult": "rows", "isError": None}, str)["omitted"] == 1
    with pytest.raises(Failure) as failed:
        results.answer({"content": [{"type": "image"}], "isError": True}, str)
    assert failed.value.extras["omitted"] == 1


@pytest.mark.parametrize(
    ("kind", "reason"), [("input_required", "bridge_input_required"), ("task", "bridge_protocol")]
)
def test_result_that_is_not_the_answer_is_refused(kind, reason):
    with pytest.raises(Failure) as refused:
        results.answer({"resultType": kind, "requestState": "CANARY"}, str)
    assert (refused.value.code, "CANARY" in str(refused.value.result("t"))) == (reason, False)
