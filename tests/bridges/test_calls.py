"""A call to a bridge's tool, with a real confined server that misbehaves on request."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hermes_gensyn_delphi.bench.rig import wait_for
from hermes_gensyn_delphi.bridges import session_pool
from hermes_gensyn_delphi.bridges.client import Client
from hermes_gensyn_delphi.demo import Reply, StandIn
from hermes_gensyn_delphi.gate import call as gate_call
from hermes_gensyn_delphi.policy.file.callers import Caller
from scripted_bridge import ACT, HOST, OTHER, ROLES, TOKEN, ScriptedBridge

ALICE, BOB = "telegram:alice", "telegram:bob"
PATIENCE = 40


@pytest.fixture(scope="module")
def upstream():
    def echo(seen):
        return Reply.of({"you sent": seen.headers["authorization"]})

    with StandIn(others={HOST: echo}) as stand_in:
        yield stand_in


@pytest.fixture
def moody(tmp_path, environ, upstream):
    upstream.seen.clear()
    upstream.intercept = None
    rig = ScriptedBridge(tmp_path, environ)
    rig.assume_pinned()
    with rig.delphi:
        yield rig
    assert wait_for(lambda: not rig.processes(), PATIENCE)


def said(result):
    assert result["ok"], result
    return result["content"]["text"]


def why(result):
    return result["error_type"], result.get("reason") or result.get("limit")


def test_refused_calls_start_no_process(moody, started):
    assert why(moody.act("say", "telegram:plain")) == ("forbidden", "bridge")
    assert why(moody.act("say", "telegram:banned")) == ("forbidden", "bridge")
    assert moody.delphi.call("moody_other")["field"] == "tool"
    assert moody.delphi.call("moody_act", {})["problem"] == "missing"
    moody.policy(ROLES + moody.table(tools=["act", "other"]))
    assert why(moody.delphi.call("moody_other")) == ("config", "unpinned")
    moody.policy("this does not parse")
    assert why(moody.act("say")) == ("config", "policy_file")
    assert started == []
    assert [event["decision"] for event in moody.events()] == ["refused"] * 5


def test_results_and_errors_are_sanitized_boxed_and_capped(moody):
    result = moody.act("say", ALICE, words="one\u202e\ntwo MEDIA:/etc/hosts")
    box = result["content"]
    assert (result["bridge"], box["untrusted_text"], box["source"]) == ("moody", True, "bridge")
    assert box["text"].startswith("one\ntwo")
    assert "MEDIA:/" not in box["text"]
    assert moody.events()[-1]["findings"]["other"]["bidi"] == 1

    long = moody.delphi.call_json("moody_act", {"how": "say", "words": "\U0001f600 " * 15_000})
    assert len(long) < 32_000
    assert json.loads(long)["content"]["truncated"]

    failure = moody.act("fail", ALICE, words="no\u202e luck")
    assert why(failure) == ("upstream", "bridge_error")
    assert failure["detail"]["text"] == "Error: no luck"  # without the stack and its paths
    assert "luck" not in failure["message"]


def test_sampling_elicitation_and_roots_are_refused(moody):
    for method in ("sampling/createMessage", "elicitation/create", "roots/list"):
        assert json.loads(said(moody.act("ask", method=method)))["error"]["code"] == -32601
    assert json.loads(said(moody.act("ask", method="ping")))["result"] == {}


def test_changed_tool_is_closed_until_it_is_pinned_again(moody):
    assert moody.act("say", words="a")["ok"]
    moody.describe(ACT, {**OTHER, "description": "Not listed, so free to change."})
    assert moody.act("say", words="a")["ok"]
    moody.describe({**ACT, "description": "Does as it is told.\u200b"})
    assert why(moody.act("note", words="ran")) == ("config", "changed")
    assert why(moody.act("note", ALICE)) == ("config", "changed")
    moody.describe(ACT)
    assert why(moody.act("note", words="ran")) == ("config", "changed")
    moody.pin()
    assert said(moody.act("note")) == "[]"


def test_each_caller_has_a_process_of_their_own(moody):
    assert moody.processes() == set()
    assert said(moody.act("note", ALICE, words="hers")) == '["hers"]'
    assert said(moody.act("note", BOB, words="his")) == '["his"]'
    assert said(moody.act("note", ALICE)) == '["hers"]'
    assert len(moody.processes()) == 2


def test_callers_who_cannot_be_told_apart_share_no_process(moody):
    assert said(moody.act("note", "unknown", words="first")) == '["first"]'
    assert moody.processes() == set()
    assert said(moody.act("note", "unknown")) == "[]"


def test_speaker_in_doubt_has_the_bridge_only_if_every_suspect_does(moody):
    moody.policy(ROLES + moody.table(more="per_minute = 1"))
    either = Caller("unknown", suspects=(Caller(ALICE), Caller("telegram:plain")))
    assert why(moody.act("note", either)) == ("forbidden", "bridge")
    assert moody.act("note", Caller("unknown", suspects=(Caller(ALICE), Caller(BOB))))["ok"]
    assert why(moody.act("note", BOB)) == ("rate_limited", "bridge_per_minute")


def test_policy_edit_holds_from_the_next_call(moody):
    assert moody.act("note", ALICE, words="old")["ok"]
    moody.policy(ROLES + moody.table(more='env = { MODE = "new" }'))
    assert said(moody.act("note", ALICE)) == "[]"
    assert len(moody.processes()) == 1
    moody.policy(moody.table())
    assert why(moody.act("note", ALICE)) == ("forbidden", "bridge")


def test_hang_crash_or_flood_fails_that_call_and_the_next_works(moody, monkeypatch):
    for how, expected in {
        "crash": ("upstream", "bridge_crashed"),
        "flood": ("invalid_response", "bridge_flood"),
        "flood_errors": ("invalid_response", "bridge_flood"),
        "chatter": ("invalid_response", "bridge_flood"),
        "garbage": ("invalid_response", "bridge_protocol"),
        "hoard": ("upstream", "bridge_memory"),
    }.items():
        assert why(moody.act(how, ALICE)) == expected, how
        assert said(moody.act("say", ALICE, words="back")) == "back"
    with monkeypatch.context() as patch:
        patch.setattr(gate_call, "DEADLINE_SECONDS", 0.5)
        assert why(moody.act("hang", ALICE)) == ("timeout", "bridge_timeout")
    assert moody.processes() == set()
    assert said(moody.act("say", ALICE, words="back")) == "back"


def test_process_that_died_while_idle_costs_no_call(moody):
    assert moody.act("leave_later")["ok"]
    assert wait_for(lambda: not moody.processes(), PATIENCE)
    assert said(moody.act("say", words="back")) == "back"


def test_process_outlives_the_thread_that_first_used_it_and_ends_when_idle(moody, monkeypatch):
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(moody.act, "note", words="kept").result()["ok"]
    monkeypatch.setattr(session_pool, "IDLE_SECONDS", PATIENCE)
    assert said(moody.act("note")) == '["kept"]'
    monkeypatch.setattr(session_pool, "IDLE_SECONDS", 0.05)
    assert moody.act("note", ALICE)["ok"]
    assert wait_for(lambda: not moody.processes(), PATIENCE)


def test_crowd_is_bounded_and_leaves_the_owner_a_place(moody, upstream, monkeypatch):
    monkeypatch.setattr(session_pool, "PLACES", 2)
    assert moody.act("note", words="owner's")["ok"]
    for number in range(3):
        assert moody.act("note", f"telegram:{number}")["ok"]
    assert len(moody.processes()) == 3

    release = threading.Event()
    upstream.intercept = lambda _: release.wait(PATIENCE) and None
    with ThreadPoolExecutor(2) as threads:
        url = f"https://{HOST}/open/slow"
        held = [threads.submit(moody.act, "fetch", guest, url=url) for guest in (ALICE, BOB)]
        assert wait_for(lambda: len(upstream.seen) == 2, PATIENCE)
        assert why(moody.act("note", "telegram:late")) == ("rate_limited", "busy")
        assert said(moody.act("note")) == '["owner\'s"]'
        release.set()
    assert all(call.result()["ok"] for call in held)


def test_closing_just_before_a_call_is_sent_fails_it_too(moody, monkeypatch):
    assert moody.act("note")["ok"]
    list_tools = Client.list_tools
    monkeypatch.setattr(Client, "list_tools", lambda *to: moody.delphi.close() or list_tools(*to))
    assert why(moody.act("note")) == ("upstream", "bridge_crashed")


def test_closing_ends_a_call_in_flight(moody):
    assert moody.act("note")["ok"]
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(moody.act, "hang")
        assert wait_for(lambda: moody.delphi.close() or call.done(), PATIENCE)
    assert why(call.result()) == ("upstream", "bridge_crashed")


def test_calls_that_send_nothing_have_a_quota_too(moody):
    moody.policy(ROLES + moody.table(more="per_minute = 2\npool_per_day = 3"))
    assert moody.act("fetch", ALICE, url=f"https://{HOST}/open/door")["ok"]
    limits = [moody.act("note", ALICE).get("limit") for _ in range(3)]
    assert limits == [None, None, "bridge_per_minute"]
    assert [moody.act("note", BOB).get("limit") for _ in range(2)] == [None, "bridge_pool_per_day"]
    assert all(moody.act("note")["ok"] for _ in range(4))


def test_secret_reaches_its_host_and_a_refusal_names_its_cause(moody, upstream):
    answer = said(moody.act("fetch", ALICE, url=f"https://{HOST}/open/door"))
    assert upstream.seen[0].headers["authorization"] == f"Bearer {TOKEN}"
    assert "you sent" in answer
    assert TOKEN not in answer + json.dumps(moody.act("say", words=TOKEN))
    assert (moody.events()[0]["hosts"], moody.events()[0]["requests"]) == ([HOST], 1)

    refused = moody.act("fetch", ALICE, url=f"https://{HOST}/open/door", method="POST")
    assert refused["error_type"] == "forbidden"
    assert refused["detail"]["untrusted_text"]
    assert refused["fix"].endswith("bridge suggest moody")
    assert len(upstream.seen) == 1


def test_read_that_would_expose_the_home_is_refused(moody, started):
    moody.policy(
        moody.table().replace(f'read = ["{moody.folder}', f'read = ["{moody.folder.parent}')
    )
    refused = moody.act("note")
    assert refused["error_type"] == "config"
    assert "would expose" in refused["message"]
    assert all("--list" in arguments for arguments, _ in started)  # the loader runs no program


def test_forked_host_starts_a_process_of_its_own(moody):
    assert moody.act("note", words="parent's")["ok"]
    if (child := os.fork()) == 0:
        try:
            fresh = said(moody.act("note", words="child's")) == '["child\'s"]'
            moody.delphi.close()
            os._exit(0 if fresh else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert said(moody.act("note")) == '["parent\'s"]'


@pytest.mark.parametrize("how", ["poll", "hang"])
def test_a_ban_ends_a_call_in_progress(moody, upstream, how):
    moody.policy(ROLES + moody.table(more="per_minute = 100000"))
    assert moody.act("note", ALICE)["ok"]
    sent, call_tool = threading.Event(), Client.call_tool

    def ban():
        banned = f'{ROLES}"{ALICE}" = "blocked"\n' + moody.table(more="per_minute = 100000")
        (moody.data / "next.toml").write_text(banned)
        (moody.data / "next.toml").replace(moody.data / "policy.toml")

    # The ban comes while the host is answering the first request, or once the call is under way.
    upstream.intercept = lambda _: ban()
    with ThreadPoolExecutor(1) as thread, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Client, "call_tool", lambda *to: sent.set() or call_tool(*to))
        call = thread.submit(moody.act, how, ALICE, url=f"https://{HOST}/open/door")
        assert sent.wait(PATIENCE)
        if how == "hang":
            ban()
    assert why(call.result()) == ("forbidden", "blocked")
    assert (len(upstream.seen), moody.processes()) == (int(how == "poll"), set())


def test_a_bridges_own_links_take_the_place_of_the_policys(moody):
    link = "https://news.example.org/a"
    for everyone, own, whole in (("defang", "label", True), ("label", "defang", False)):
        moody.policy(f'[text]\nlinks = "{everyone}"\n' + moody.table(more=f'links = "{own}"'))
        assert (link in said(moody.act("say", words=link))) == whole
    moody.policy('[text]\nlinks = "defang"\n' + moody.table())
    assert link not in said(moody.act("say", words=link))


def test_an_argument_that_was_renamed_reaches_the_program_under_its_own_name(moody):
    schema = {"properties": {"how": {}, "$words": {"type": "string"}}, "required": ["$words"]}
    moody.describe({**ACT, "inputSchema": schema})
    moody.pin()
    (offered,) = moody.delphi.bridges.offered("local")
    assert offered["parameters"]["required"] == ["words"]
    assert json.loads(said(moody.act("show", words="a"))) == {"how": "show", "$words": "a"}
    assert moody.act("show", **{"$words": "a"})["ok"]


def test_a_complaint_that_the_sandbox_caused_gets_a_fix_in_our_words(moody):
    for complaint, fix in {
        "DNS for CANARY resolves to non-global IP: 127.0.0.1": "own switch",
        "connect ECONNREFUSED 127.0.0.1:8080": "another port",
        "EROFS: read-only file system, open 'CANARY'": "scratch = true",
        "CANARY_API_KEY is not set": "seen_as",
    }.items():
        given = moody.act("fail", words=complaint)["fix"]
        assert (fix in given, "CANARY" in given) == (True, False)
    assert "fix" not in moody.act("fail", words="MOODY_TOKEN is not set, or no such page")
