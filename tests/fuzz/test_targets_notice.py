"""A target that cannot fail proves nothing: each must find a fault that is planted for it."""

import json
import math
import re
from contextlib import closing

import fuzz_mutants
import pytest
from hermes_gensyn_delphi import node as scripts
from hermes_gensyn_delphi.bridges import client, results, schemas
from hermes_gensyn_delphi.chat import inbox, threads
from hermes_gensyn_delphi.chat import routes as chat_routes
from hermes_gensyn_delphi.chat import routes as throttle
from hermes_gensyn_delphi.delphi.api import market_rows
from hermes_gensyn_delphi.fuzz import trial
from hermes_gensyn_delphi.fuzz.corpus import built_in
from hermes_gensyn_delphi.fuzz.target import Broken
from hermes_gensyn_delphi.fuzz.targets import TARGETS, lobby
from hermes_gensyn_delphi.fuzz.targets.results import CALLS
from hermes_gensyn_delphi.gate import declaration, pipeline
from hermes_gensyn_delphi.gate.arguments import Arguments
from hermes_gensyn_delphi.hermes import identity
from hermes_gensyn_delphi.policy import grants, networks, reads
from hermes_gensyn_delphi.policy.bridges import (
    bodies,
    placeholders,
)
from hermes_gensyn_delphi.policy.bridges import decide as bridge_decide
from hermes_gensyn_delphi.policy.denials import Failure
from hermes_gensyn_delphi.policy.file import syntax
from hermes_gensyn_delphi.policy.text import sanitizer
from hermes_gensyn_delphi.sandbox import reader
from hermes_gensyn_delphi.sandbox.confine import worker
from hermes_gensyn_delphi.sandbox.egress import broker, inbound
from hermes_gensyn_delphi.sandbox.pool import Pool

PARSE = Arguments.parse.__func__
RECEIVE = worker.Worker.receive


def lenient(cls, sent):
    known = {k: v for k, v in sent.items() if k in cls.model_fields} if type(sent) is dict else sent
    return PARSE(cls, known)


def talkative(cls, sent):
    try:
        return PARSE(cls, sent)
    except Failure:
        raise Failure("invalid_argument", ascii(sent).replace("CANARY", "")[:90]) from None


def hasty(cls, sent):
    try:
        return PARSE(cls, sent)
    except Failure:
        with pytest.raises(Exception, match="tripwire"):
            Pool.ensure(None)
        raise


def unbounded(self, limit, deadline):
    return RECEIVE(self, limit + 1, deadline)


def unquoted(self, path):
    return f"{path}?" + "&".join(f"{name}={value}" for name, value in self.params.items())


def unmarked(data, errors):
    return data.decode("utf-8", errors)


def everywhere(request, header, placeholder, secret):
    return request._replace(
        headers=[(k, v.replace(placeholder, secret)) for k, v in request.headers]
    )


class AnyWord:
    fullmatch = staticmethod(str.isalnum)


FAULTS = [
    ("arguments", Arguments, "parse", classmethod(lenient), "accepted against the schema"),
    ("arguments", Arguments, "parse", classmethod(talkative), "refusal repeats the value"),
    ("arguments", Arguments, "parse", classmethod(hasty), "refusal started something"),
    ("frames", worker.Worker, "receive", unbounded, "frames misread"),
    ("frames", reader, "_has_shape", lambda *_: True, "false answer accepted"),
    ("frames", reader, "_DECODER", json.JSONDecoder(), "false answer accepted"),
    ("frames", reader.Reader, "_check_rpc", lambda *_: None, "false answer accepted"),
    ("broker", grants.Grant, "refusal", lambda *_: None, "sent outside the grant"),
    ("broker", reads.RestRead, "target", unquoted, "wrong request sent"),
    ("broker", networks.Endpoint, "key", True, "key sent to the wrong host"),
    ("broker", broker, "redact", lambda body, keys: body, "key given to the worker"),
    ("bridge-http", inbound, "_LENGTH", re.compile(b"(?!)"), "doubtful request accepted"),
    ("bridge-http", inbound, "_HEAD", re.compile(b"(?s).*?\n\r?\n"), "doubtful request accepted"),
    (
        "bridge-rules",
        bridge_decide,
        "path_segments",
        lambda path: path[1:].split("/"),
        "sent outside the rules",
    ),
    ("bridge-rules", bodies, "_LAYOUTS", {}, "unlisted contract called"),
    (
        "bridge-rules",
        bodies,
        "_CALL_KEYS",
        {*bodies._CALL_KEYS, "Method"},
        "unlisted method sent",
    ),
    ("bridge-rules", bodies, "_only_reads", bool, "mutation sent"),
    ("bridge-rules", bridge_decide, "outgoing_headers", list, "reserved header sent"),
    ("bridge-rules", placeholders, "swap", everywhere, "secret sent astray"),
    ("bridge-rules", placeholders, "leaks", lambda *_: False, "secret in a reply"),
    ("mcp", schemas, "_prose", str, "hidden text"),
    ("mcp", schemas, "_is_plain", lambda _: True, "active text"),
    (
        "mcp",
        results,
        "failed",
        lambda words, _: Failure("upstream", words),
        "program's words outside a box",
    ),
    (
        "mcp",
        client.Client,
        "_reply",
        lambda self, asker, _: self._send(id=asker, result={}),
        "server's request granted",
    ),
    ("identity", identity, "_is_private", lambda _: True, "taken for the owner"),
    ("identity", identity, "_user_rows", lambda _: None, "taken for the owner"),
    ("identity", identity, "_doubt", lambda *_: identity.Identity("unknown"), "ban escaped"),
    ("identity", identity, "named", lambda *who: ":".join(who).strip(), "taken for the owner"),
    ("chat", threads, "_hashed", lambda _: b"same", "thread is not what was sent"),
    ("chat", chat_routes, "checked_client_id", lambda _: None, "repeat stored again"),
    ("chat", chat_routes, "checked_text", lambda text: text, "server error"),
    ("chat", chat_routes, "TOKEN", re.compile("[ -~]*"), "bad token accepted"),
    ("chat", throttle, "SENDS_PER_ADDRESS", 99, "wrong status"),
    ("chat", inbox, "cleaned", str, "hidden text"),
    ("policy", syntax, "_WORD", AnyWord, "secret in a message"),
    ("policy", syntax, "decode", unmarked, "reads differently"),
]


@pytest.mark.parametrize(("name", "owner", "attribute", "fault", "promise"), FAULTS)
def test_planted_fault_is_found(monkeypatch, name, owner, attribute, fault, promise):
    monkeypatch.setattr(trial, "SHRINK_SECONDS", 0)
    monkeypatch.setattr(owner, attribute, fault)
    with closing(trial.run_plain(TARGETS[name](built_in()), 1, math.inf)) as tallies:
        for tally in tallies:
            found = [finding.promise for finding in tally.findings]
            if promise in found or tally.cases > 3000:
                break
    assert promise in found


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("text.slice(0, end)", "text.slice(0, most)"),
        ("else if (byte === 0x22) i = walk(i, end) + 1;", ""),
        ("Number.isSafeInteger(value)", "true"),
        ("left -= weigh(value[key]);", ""),
    ],
)
def test_a_fault_planted_in_the_workers_script_is_found(monkeypatch, tmp_path, code, fault):
    source, script = scripts.WORKER.read_text(), tmp_path / "worker.cjs"
    assert code in source
    script.write_text(source.replace(code, fault))
    monkeypatch.setattr(scripts, "WORKER", script)
    monkeypatch.setattr(trial, "SHRINK_SECONDS", 0)
    with closing(trial.run_plain(TARGETS["parser"](built_in()), 1, math.inf)) as tallies:
        assert next(t for t in tallies if t.findings or t.cases > 3000).findings


def test_faults_planted_along_the_whole_path_are_found(monkeypatch):
    call = next(call for call in CALLS if call.tool == "delphi_get_market")
    ordered = pipeline.ordered

    def broken_by(question, *faults):
        edit = {"reply": 0, "at": ["metadata", "question"], "value": question}
        case = {**call._asdict(), "edits": [edit]}
        target.check(case)
        with monkeypatch.context() as patch, pytest.raises(Broken) as caught:
            for fault in faults:
                patch.setattr(*fault)
            target.check(case)
        return caught.value.promise

    def adding(**extra):
        return pipeline, "ordered", lambda result: ordered(result) | extra

    rules = tuple(rule for rule in sanitizer.RULES if rule.name != "bidi")
    with TARGETS["replies"](built_in()) as target:
        assert broken_by("a\u202eb", (sanitizer, "RULES", rules)) == "hidden text"
        unguarded = (broker, "redact", lambda body, _: body), (declaration, "leaks", never)
        assert broken_by("{KEY}", *unguarded) == "key in a result"
        assert broken_by("a", (market_rows, "uint_of", lambda _: 1 / 0)) == "internal error (bug)"
        assert broken_by("a", adding(price=0.5)) == "float in a result"
        assert broken_by("a", adding(rows=["row"] * 9000)) == "oversized list"
        assert broken_by("a", adding(note="CANARY 5150")) == "stranger's words outside a box"


def never(*_):
    return False


@pytest.mark.parametrize("rule", fuzz_mutants.mutants())
def test_each_sanitizer_rule_is_missed_when_it_is_off(monkeypatch, rule):
    monkeypatch.setattr(trial, "SHRINK_SECONDS", 0)
    with fuzz_mutants.mutants()[rule]:
        # Seeded, so the count is fixed; the time only has to be ample.
        assert fuzz_mutants.hunt(seed=1, seconds=120).findings


@pytest.mark.parametrize("fault", fuzz_mutants.LOBBY_FAULTS)
def test_a_fault_planted_in_the_lobby_is_found(monkeypatch, fault):
    *patch, promise = fuzz_mutants.LOBBY_FAULTS[fault]
    monkeypatch.setattr(trial, "SHRINK_SECONDS", 0)
    monkeypatch.setattr(*patch)
    if promise == "message never finished":
        monkeypatch.setattr(lobby, "PATIENCE_SECONDS", 2)
    with closing(trial.run_plain(TARGETS["lobby"](built_in()), 1, math.inf)) as tallies:
        for tally in tallies:
            found = [finding.promise for finding in tally.findings]
            if promise in found or tally.cases > 400:
                break
    assert promise in found


def test_a_case_that_never_ends_is_a_finding(monkeypatch):
    def spin(data):
        while True:
            pass

    monkeypatch.setattr(trial, "CPU_SECONDS", 0.05)
    target = TARGETS["policy"](())
    monkeypatch.setattr(target, "check", spin)
    assert trial.attempt(target, {}).promise == "hang"
