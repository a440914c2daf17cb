"""Our MCP client, against conversations that real servers have."""

import json
import os
import tempfile
from contextlib import ExitStack

import pytest
from confined import soon
from hermes_gensyn_delphi.bridges.client import BridgeFault, Client, Lines
from hermes_gensyn_delphi.bridges.schemas import Unfit, to_pin

A, B = ({"name": name, "inputSchema": {}} for name in "ab")


def answer(number, **result):
    return {"jsonrpc": "2.0", "id": number, "result": result}


def error(number, code, words="No."):
    return {"jsonrpc": "2.0", "id": number, "error": {"code": code, "message": words}}


HELLO = answer(1, protocolVersion="2025-06-18")


@pytest.fixture
def hearing():
    """A client whose server has said these lines."""
    with ExitStack() as stack:

        def client(*said):
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(3)]
            lines = [line if isinstance(line, str) else json.dumps(line) for line in said]
            os.pwrite(files[1].fileno(), "".join(f"{line}\r\n" for line in lines).encode(), 0)
            made = Client(Lines(*(file.fileno() for file in files)))
            made.sent = []
            made.lines.send = lambda line: made.sent.append(json.loads(line))
            return made

        yield client


def tools(client):
    client.initialize(soon())
    return client.list_tools(soon())


@pytest.mark.parametrize(
    "noise",
    [
        {"level": 30, "msg": "ready"},
        {"level": 30, "id": 2, "method": "GET"},
        {"id": 2, "result": {"tools": []}},
        "{ port: 3000, id: 2 }",
        '{"a": 1, "a": 2}',
        error(None, -32601),
        {"jsonrpc": "2.0", "result": {}},
        answer(99, tools=[]),
        answer(True, tools=[]),
        HELLO,
    ],
    ids=str,
)
def test_what_is_not_the_answer_is_skipped(hearing, noise):
    client = hearing(noise, HELLO, noise, answer(2, tools=[A]))
    assert (tools(client), len(client.sent)) == ({"a": A}, 3)


def test_an_answer_may_have_its_id_as_text_and_an_error_of_null(hearing):
    assert tools(hearing(HELLO, {**answer("2", tools=[A]), "error": None})) == {"a": A}


def test_an_answer_that_cannot_be_read_fails_at_once(hearing):
    with pytest.raises(BridgeFault, match="not MCP"):
        tools(hearing(HELLO, '{"jsonrpc":"2.0","id":2,"result":{"tools":[],"tools":[]}}'))


@pytest.mark.parametrize(
    ("second", "names"),
    [
        (answer(3, tools=[B]), ["a", "b"]),
        (answer(3, tools=[A], nextCursor=""), ["a"]),
        (error(3, -32602), ["a"]),
    ],
)
def test_an_empty_cursor_is_followed_until_the_server_has_no_more(hearing, second, names):
    client = hearing(HELLO, answer(2, tools=[A], nextCursor=""), second)
    assert (list(tools(client)), client.sent[-1]["params"]) == (names, {"cursor": ""})


def test_a_name_with_two_meanings_closes_that_tool_alone(hearing):
    found = tools(hearing(HELLO, answer(2, tools=[A, B, {**A, "description": "Other"}, A, B])))
    assert (to_pin(A).covers(found["a"]), to_pin(B).covers(found["b"])) == (False, True)
    with pytest.raises(Unfit, match="two different tools"):
        to_pin(found["a"])


@pytest.mark.parametrize("code", [-32022, -32601, -32602])
def test_a_server_of_2026_07_28_alone_is_told_the_version_in_every_request(hearing, code):
    versions = answer(2, supportedVersions=["2026-07-28"])
    client = hearing(error(1, code), versions, answer(3, tools=[A]), answer(4, content=[]))
    assert tools(client) == {"a": A}
    client.call_tool("a", {}, soon())
    _, *later = client.sent
    assert [each["method"] for each in later] == ["server/discover", "tools/list", "tools/call"]
    for meta in (each["params"]["_meta"] for each in later):
        assert meta["io.modelcontextprotocol/protocolVersion"] == "2026-07-28"
        assert meta["io.modelcontextprotocol/clientCapabilities"] == {}


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        ([answer(1, protocolVersion="2099-01-01")], "version"),
        ([error(1, -32022), answer(2, supportedVersions=["2099-01-01"])], "version"),
        ([error(1, -32603, "Bad token"), error(2, -32601)], "declined"),
        ([HELLO, error(2, -32603, "Bad token")], "declined"),
    ],
)
def test_a_server_that_will_not_begin_is_not_blamed_for_the_wrong_thing(hearing, said, reason):
    client = hearing(*said)
    with pytest.raises(BridgeFault) as fault:
        tools(client)
    assert fault.value.reason == reason
    assert (b"Bad token" in client.lines.last_words) == (reason == "declined")
