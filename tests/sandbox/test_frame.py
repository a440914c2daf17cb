import json
from contextlib import closing

import confined
import pytest
from hermes_gensyn_delphi import node as scripts
from hermes_gensyn_delphi.base import strict_json
from hermes_gensyn_delphi.policy import reads
from hermes_gensyn_delphi.policy.reads import Listed, Query
from hermes_gensyn_delphi.sandbox import reader
from hermes_gensyn_delphi.sandbox.fault import UpstreamFault, Violation
from hermes_gensyn_delphi.sandbox.pool import Pool
from waiting import wait_until

SHAPE = {"a": 3, "list": Listed(2, {"b": 3})}


@pytest.fixture(scope="module")
def pool():
    with closing(Pool("auto", confined.ENVIRON, scripts.WORKER)) as pool:
        yield pool


def parse(pool, reply, shape=SHAPE):
    with pool.worker(confined.soon()) as worker:
        return reader.parse_reply(worker, reply, shape, confined.soon())


@pytest.mark.parametrize(
    "said",
    [
        *(b"", b"[]", b"7", b'{"a":1}{}', b'\xef\xbb\xbf{"a":1}', b'{"a":"\xff"}', b'{"a":"\n"}'),
        *(b'{"a":1.0}', b'{"a":NaN}', b'{"a":9007199254740992}', b'{"a":' + b"9" * 9999 + b"}"),
        *(b'{"a":1,"a":1}', b'{"b":1}', b'{"a":"four"}', b'{"a":[]}', b'{"a":{"a":1}}'),
        *(b'{"list":[1,2,3]}', b'{"list":[[]]}', b'{"list":[{"a":1}]}', b'{"list":"x"}'),
    ],
    ids=lambda said: repr(said[:30]),
)
def test_a_frame_that_no_honest_worker_writes_is_refused(said):
    with pytest.raises(Violation):
        reader.read_frame(said, SHAPE)


@pytest.mark.parametrize(
    "value",
    [
        b"[" + b"0," * strict_json.MAX_VALUES + b"0]",
        b"[" + b"[[[]]]," * (strict_json.MAX_VALUES // 3) + b"0]",
        b"[" * strict_json.MAX_DEPTH + b"]" * strict_json.MAX_DEPTH,
        b'["\\\\",' + b"{}," * strict_json.MAX_VALUES + b'"\\""]',
    ],
    ids=["wide", "many containers", "deep", "between escapes"],
)
def test_a_costly_frame_is_refused_before_it_is_parsed(monkeypatch, value):
    monkeypatch.setattr(reader, "_DECODER", None)
    with pytest.raises(Violation):
        reader.read_frame(b'{"a":' + value + b"}", SHAPE)


def test_brackets_and_quotes_inside_a_string_are_not_counted():
    kept = {"a": '[{,"\\' * strict_json.MAX_VALUES}
    assert reader.read_frame(json.dumps(kept).encode(), {"a": 10**6}) == kept


def fullest(shape):
    if isinstance(shape, Listed):
        return [fullest(shape.item)] * shape.most
    return {} if isinstance(shape, int) else {key: fullest(item) for key, item in shape.items()}


def test_the_most_values_that_any_shape_keeps_are_within_the_readers_limits(pool):
    for shape in (reads.MARKETS, reads.POSITIONS, reads.RPC, *(q.shape for q in Query)):
        assert parse(pool, json.dumps(fullest(shape)).encode(), shape) == fullest(shape)


@pytest.mark.parametrize("padding", [0, 2**20], ids=["parsed whole", "scanned"])
def test_a_reply_that_is_no_json_object_is_malformed_and_the_worker_carries_on(pool, padding):
    replies = [b"", b"[]", b"null", b'{"a":"\xff"}', b'{"a":NaN}', b'{"x":[[', b'{"a":"', b"{}{}"]
    with pool.worker(deadline := confined.soon()) as worker:
        for reply in replies:
            with pytest.raises(UpstreamFault, match="malformed"):
                reader.parse_reply(worker, reply + b" " * padding, SHAPE, deadline)
        reply = rb'{"\u0061":"\ud83d\ude00\\\"cut","list":[{"b":1e2,"c":0},[],3]}' + b" " * padding
        kept = reader.parse_reply(worker, reply, SHAPE, deadline)
    assert kept == {"a": '\U0001f600\\"', "list": [{"b": 100}, {}]}


def test_a_spare_that_died_unnoticed_is_replaced_even_for_a_long_reply(pool):
    parse(pool, b"{}")
    wait_until(lambda: pool.stats().idle)
    with pool.worker(confined.soon()) as worker:
        (node := worker.process.node()).kill()
        wait_until(lambda: not confined.running(node))
        assert reader.parse_reply(worker, b'{"a":1}' + b" " * 2**20, SHAPE, confined.soon()) == {
            "a": 1
        }
