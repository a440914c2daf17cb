"""The lobby's model, inside the real Hermes, against a provider of each wire format."""

import base64
import json
import time
import uuid

import pytest
from hermes_model import PATIENCE
from hermes_providers import SIGNATURE, Endless, Provider, Refusal, Reply, inside
from hermes_run import Hermes, Profile

pytestmark = pytest.mark.gateway

DRIVER = """
import os, sys
from hermes_gensyn_delphi.hermes import host
from hermes_gensyn_delphi.hermes.model import HermesModel, chosen_model
from hermes_gensyn_delphi.lobby.model import ProviderError

SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
TOOLS = [{"name": "odds", "description": "Gives odds.", "parameters": SCHEMA}]
START = dict(os.environ)

def stay_local(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        print("a request for", arguments[0], file=sys.stderr, flush=True)
        os._exit(1)

sys.addaudithook(stay_local)

def begin(variables):
    global model
    os.environ.clear()
    os.environ.update(START | variables)
    model = HermesModel()

def ask(cap=100):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Rain?"}]
    try:
        first = answer = model.ask(messages, TOOLS, cap)
        while answer.calls:
            calls = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
                for id, name, arguments in answer.calls
            ]
            said = {"role": "assistant", "content": answer.text, "tool_calls": calls}
            messages.append({**said, **answer.echo})
            messages += [{"role": "tool", "tool_call_id": x["id"], "content": "41%"} for x in calls]
            answer = model.ask(messages, TOOLS, cap)
    except ProviderError as error:
        return error.cause
    calls = [[x.name, json.loads(x.arguments)] for x in first.calls]
    return {"text": answer.text, "calls": calls, "usage": answer.usage, "cut": answer.cut}

def chosen():
    try:
        return chosen_model()
    except ProviderError as error:
        return error.cause

def in_profile(home):
    from agent.secret_scope import set_multiplex_active
    begin({"CHEAP": "k-first"})
    set_multiplex_active(True)
    try:
        with host.in_profile(home):
            return ask()
    finally:
        set_multiplex_active(False)

def listed():
    from hermes_cli import main, plugins
    return [task["key"] for task in plugins.get_plugin_auxiliary_tasks()]

missing = host.missing_internals
"""
WRAPPED = """
from providers import register_provider
from providers.base import ProviderProfile

class Wrapped(ProviderProfile):
    def create_client(self, **_):
        return object()

register_provider(Wrapped(name="wrapped", env_vars=("WRAPPED_KEY",), base_url="URL"))
"""
ANSWERED = {"text": "Answered.", "calls": [], "usage": [10, 80, 30], "cut": False}
SETTING = "auxiliary.gensyn_lobby"


class Rig:
    def __init__(self, hermes, call):
        self.hermes, self.call = hermes, call
        self.provider = Provider(hermes.namespace.listen())
        self.other = Provider(hermes.namespace.listen())  # a provider that nobody chose

    def use(self, model, task=None, variables=None, store=None, **config):
        for server in (self.provider, self.other):
            server.requests.clear()
            server.replies.clear()
            server.left.clear()
        store = {"version": 1, "providers": {}, **(store or {})}
        (self.hermes.home / "auth.json").write_text(json.dumps(store))
        self.hermes.config.clear()
        fallback = {**self.custom(self.other), "model": "dear"}
        self.hermes.configure(
            {
                "model": model,
                "auxiliary": {"gensyn_lobby": task or {}},
                "fallback_providers": [fallback],
                "security": {"allow_lazy_installs": False},
                "models_dev": {"url": self.other.url},
                **config,
            }
        )
        spare = {"OPENROUTER_API_KEY": "sk-or-spare", "OPENROUTER_BASE_URL": self.other.url}
        self.call("begin", {"AWS_EC2_METADATA_DISABLED": "true", **spare, **(variables or {})})

    def custom(self, server=None):
        url = (server or self.provider).url
        return {
            "provider": "custom",
            "base_url": f"{url}/v1",
            "default": "main",
            "api_key": "k-main",
        }

    def speak(self, wire, task=None):
        url = self.provider.url
        if wire == "chat":
            self.use(self.custom(), task)
        elif wire == "messages":
            model = {"provider": "anthropic", "default": "claude-x", "base_url": f"{url}/anthropic"}
            self.use(model, task, {"ANTHROPIC_API_KEY": "sk-ant-api03-key"})
        elif wire == "responses":
            entry = {"base_url": f"{url}/v1", "api_key": "k-main", "api_mode": "codex_responses"}
            self.use({"provider": "mine", "default": "gpt-x"}, task, providers={"mine": entry})
        elif wire == "gemini":  # Hermes knows the format by this name in the address.
            url += "/generativelanguage.googleapis.com/v1beta"
            variables = {"GEMINI_API_KEY": "gemini-key", "GEMINI_BASE_URL": url}
            self.use({"provider": "gemini", "default": "gemini-x"}, task, variables)

    def codex(self, token, **model):
        url = f"{self.provider.url}/codex"
        login = {"id": "a", "source": "manual", "auth_type": "oauth", "priority": 0, "label": "a"}
        login |= {"access_token": token, "base_url": url}
        self.use(
            {"provider": "openai-codex", "default": "gpt-x", "base_url": url, **model},
            variables={"HERMES_CODEX_BASE_URL": url},
            store={"credential_pool": {"openai-codex": [login]}},
        )

    def ask(self, *replies, cap=100):
        self.provider.replies += replies
        answer = self.call("ask", cap)
        assert self.other.requests == []
        return answer

    @property
    def sent(self):
        return self.provider.requests


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Hermes(tmp_path_factory.mktemp("model")) as hermes, inside(hermes, DRIVER) as call:
        made = Rig(hermes, call)
        with made.provider, made.other:
            yield made


CAPS = {
    "chat": lambda body: body["max_tokens"],
    "messages": lambda body: body["max_tokens"],
    "responses": lambda body: body["max_output_tokens"],
    "gemini": lambda body: body["generationConfig"]["maxOutputTokens"],
}
each_wire = pytest.mark.parametrize("wire", CAPS)


def jwt(name, lasts=86400):
    claims = json.dumps(
        {"exp": int(time.time()) + lasts, "sub": name, "scope": "inference:invoke"}
    ).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.x"


def test_hermes_has_each_name_that_the_lobby_needs(rig):
    parts = ("model", "anthropic_messages", "codex_responses", "bedrock_converse", "toolsets")
    assert rig.call("missing", *parts) == []


@each_wire
def test_a_turn_with_tools_is_capped_counted_and_gets_its_reasoning_back(rig, wire):
    rig.speak(wire)
    calls = [["odds", {"q": "rain"}], ["odds", {"q": "snow"}]]
    assert rig.ask(Reply(calls=calls), cap=77) == {**ANSWERED, "calls": calls}
    first, second = (json.dumps(seen.body) for seen in rig.sent)
    assert [CAPS[wire](seen.body) for seen in rig.sent] == [77, 77]
    assert all(words in first for words in ("Be brief.", "Rain?", "Gives odds."))
    assert SIGNATURE not in first
    assert second.count(SIGNATURE) == {"chat": 3, "gemini": 2}.get(wire, 1)
    assert second.count("41%") == 2
    assert '"echo"' not in second
    assert rig.sent[0].port == rig.sent[1].port


@each_wire
def test_a_reply_that_reached_its_cap_says_so(rig, wire):
    rig.speak(wire)
    answer = rig.ask(Reply("Answered.", cut=True, counted=False))
    assert answer == {**ANSWERED, "cut": True, "usage": None}


@pytest.mark.parametrize("wire", ["chat", "messages", "responses"])
def test_a_call_that_the_cap_may_have_cut_is_not_run(rig, wire):
    rig.speak(wire)
    answer = rig.ask(Reply(calls=[["odds", {"q": "rain"}], ["odds", {}]], cut=True))
    assert answer["calls"] == [["odds", {"q": "rain"}]]


@each_wire
def test_a_provider_that_ignores_the_cap_is_cut_and_counted(rig, wire):
    rig.speak(wire)
    answer = rig.ask(Reply("x" * 40_000, counted=False), cap=10)
    assert (answer["text"], answer["cut"], answer["usage"][2]) == ("x" * 80, True, 10_000)


@each_wire
@pytest.mark.parametrize("status", [401, 402, 429, 500])
def test_a_refusal_is_final_and_told_in_our_words(rig, wire, status):
    rig.speak(wire)
    assert rig.ask(Refusal(status)) == f"HTTP {status}"
    assert len(rig.sent) == 1
    assert rig.ask() == ANSWERED


@each_wire
@pytest.mark.parametrize("body", ["<p>words of the provider", '{"error": "words of the provider"}'])
def test_a_reply_that_is_no_answer_is_a_failure(rig, wire, body):
    rig.speak(wire)
    cause = rig.ask(Refusal(200, body))
    assert isinstance(cause, str)
    assert "words" not in cause


@each_wire
def test_a_reply_that_trickles_for_ever_times_out(rig, wire):
    rig.speak(wire, {"timeout": 1})
    assert rig.ask(Endless(" ")) == "timeout"
    # Hermes reads Gemini's reply itself. A busy machine may spend the second before it sends.
    if wire != "gemini" and rig.sent:
        assert rig.provider.left.wait(PATIENCE)


@pytest.mark.parametrize(
    ("text", "shown"), [("<think>Hm.</think>\nYes.", "Yes."), ("<think>H", "")]
)
def test_reasoning_in_the_text_is_not_shown(rig, text, shown):
    rig.speak("chat")
    assert rig.ask(Reply(text))["text"] == shown


def test_a_reply_without_end_is_not_kept(rig):
    rig.speak("chat")
    assert rig.ask(Endless(" " * 2**20, 0)) == "the reply was too large"


def test_codex_takes_no_cap_so_the_lobby_stops_reading(rig):
    rig.codex(jwt("a"))
    delta = json.dumps({"type": "response.output_text.delta", "delta": "word "})
    answer = rig.ask(Endless(f"data: {delta}\n\n", 0.001), cap=20)
    assert (answer["text"], answer["cut"], answer["usage"][2]) == ("word " * 21, True, 21)
    assert rig.provider.left.wait(PATIENCE)
    assert "max_output_tokens" not in rig.sent[0].body
    assert "originator" in rig.sent[0].headers


def test_a_subscription_to_anthropic_gets_our_tools_names_back(rig):
    url = f"{rig.provider.url}/anthropic"
    model = {"provider": "anthropic", "default": "claude-x", "base_url": url}
    rig.use(model, variables={"ANTHROPIC_TOKEN": "sk-ant-oat01-token"})
    assert rig.ask(Reply(calls=[["mcp__odds", {}]]))["calls"] == [["odds", {}]]
    assert rig.sent[0].body["tools"][0]["name"] == "mcp__odds"


def test_a_cheaper_model_of_the_same_provider(rig):
    rig.use(rig.custom(), {"provider": "auto", "model": "cheap"})
    assert rig.call("chosen") == ["custom", "cheap"]
    assert rig.ask() == ANSWERED
    assert rig.sent[0].body["model"] == "cheap"
    assert rig.sent[0].headers["authorization"] == "Bearer k-main"


@pytest.mark.parametrize("status", [402, 429])
def test_another_provider_never_falls_back_on_the_owners(rig, status):
    task = {"base_url": f"{rig.provider.url}/v1", "model": "cheap", "key_env": "CHEAP"}
    rig.use(rig.custom(rig.other), task, {"CHEAP": "k-cheap"})
    assert rig.ask(Refusal(status)) == f"HTTP {status}"
    assert [seen.headers["authorization"] for seen in rig.sent] == ["Bearer k-cheap"]


def test_the_owners_key_does_not_go_to_the_lobbys_provider(rig):
    rig.use(rig.custom(rig.other), {"base_url": f"{rig.provider.url}/v1", "model": "cheap"})
    assert rig.ask() == ANSWERED
    assert "k-main" not in str(rig.sent)
    assert "sk-or-spare" not in str(rig.sent)


@pytest.mark.parametrize(
    "task",
    [
        {"provider": "deepseek", "model": "cheap"},
        {"provider": "xai-oauth", "model": "cheap"},
        {"provider": "no-such", "model": "cheap"},
        {"provider": "custom", "model": "cheap"},
        {"provider": "ollama", "model": "cheap"},
        {"provider": "openrouter"},
        {"key_env": "UNSET"},
        {"timeout": "soon"},
        {"api_mode": "telepathy"},
        "cheap",
    ],
    ids=str,
)
def test_a_choice_that_does_not_resolve_asks_nobody_and_names_the_setting(rig, task):
    rig.use({"provider": "openrouter", "default": "dear"}, task)
    cause = rig.ask()
    assert SETTING in cause
    assert rig.call("chosen") == cause


def test_openrouter_is_used_when_chosen_with_the_operators_routing(rig):
    variables = {"OPENROUTER_BASE_URL": rig.provider.url}
    routing = {"data_collection": "deny"}
    model = {"provider": "openrouter", "default": "a/b"}
    rig.use(model, {"reasoning_effort": "low"}, variables, provider_routing=routing)
    assert rig.ask() == ANSWERED
    assert rig.sent[0].body["provider"] == routing
    assert rig.sent[0].body["reasoning"]["effort"] == "low"


def test_the_operators_extras_are_sent_but_cannot_lift_the_cap(rig):
    extra = {"top_k": 3, "max_tokens": 9000, "max_completion_tokens": 9000, "n": 5}
    rig.use({**rig.custom(), "default_headers": {"X-Team": "a"}}, {"extra_body": extra})
    assert rig.ask() == ANSWERED
    assert {k: v for k, v in rig.sent[0].body.items() if k in extra} == {
        "top_k": 3,
        "max_tokens": 100,
    }
    assert rig.sent[0].headers["x-team"] == "a"


def test_each_profile_has_its_own_model_and_key(rig):
    rig.use(rig.custom(rig.other))
    second = Profile(rig.hermes.home / "profiles/second", rig.hermes.namespace, rig.hermes.model)
    task = {"base_url": f"{rig.provider.url}/v1", "model": "second", "key_env": "CHEAP"}
    second.configure({"auxiliary": {"gensyn_lobby": task}})
    second.set_variables(CHEAP="k-second")
    assert rig.call("in_profile", str(second.home)) == ANSWERED
    assert rig.sent[0].headers["authorization"] == "Bearer k-second"


def test_hermes_offers_and_writes_the_setting(tmp_path):
    with Hermes(tmp_path) as hermes:
        assert hermes.run("config", "set", f"{SETTING}.model", "cheap").returncode == 0
        with inside(hermes, DRIVER) as call:
            assert "gensyn_lobby" in call("listed")
            assert call("chosen") == ["custom", "cheap"]


def test_a_change_of_model_needs_no_restart(rig):
    rig.speak("chat")
    rig.ask()
    rig.hermes.configure({"auxiliary": {"gensyn_lobby": {"model": "gpt-5-mini"}}})
    rig.ask()
    assert [seen.body["model"] for seen in rig.sent] == ["main", "gpt-5-mini"]
    assert rig.sent[1].body["max_completion_tokens"] == 100


def moa(rig, **aggregator):
    entries = {
        name: {"base_url": f"{server.url}/v1", "api_key": "k-moa"}
        for name, server in (("last", rig.provider), ("adviser", rig.other))
    }
    preset = {"reference_models": [{"provider": "adviser", "model": "a"}], "aggregator": aggregator}
    config = {"presets": {"mix": preset}, "default_preset": "mix"}
    rig.use({"provider": "moa", "default": "mix"}, providers=entries, moa=config)


def test_under_moa_the_aggregator_alone_answers(rig):
    (rig.hermes.home / "SOUL.md").write_text("CANARY")
    moa(rig, provider="last", model="plain")
    assert rig.ask() == ANSWERED
    assert [seen.body["model"] for seen in rig.sent] == ["plain"]
    assert "CANARY" not in str(rig.sent)


def test_under_moa_an_aggregator_that_hermes_picked_is_not_used(rig):
    moa(rig)
    assert "names no aggregator" in rig.ask()


def test_a_provider_that_is_a_program_is_never_started(rig):
    program, mark = rig.hermes.folder / "copilot", rig.hermes.folder / "started"
    program.write_text(f"#!/bin/sh\ntouch {mark}\n")
    program.chmod(0o755)
    variables = {"HERMES_COPILOT_ACP_COMMAND": str(program)}
    rig.use({"provider": "copilot-acp", "default": "gpt-x"}, variables=variables)
    assert f"an agent with tools: set {SETTING}.provider" in rig.ask()
    assert not mark.exists()


@pytest.mark.gateway(since="0.21.4")
def test_a_provider_with_a_client_of_its_own_is_refused(tmp_path):
    with Hermes(tmp_path) as hermes:
        plugin = hermes.home / "plugins/model-providers/wrapped"
        plugin.mkdir(parents=True)
        (plugin / "plugin.yaml").write_text("name: wrapped\nkind: model-provider\n")
        (plugin / "__init__.py").write_text(WRAPPED.replace("URL", hermes.model.url))
        hermes.configure(
            {"model": {"provider": "wrapped"}, "models_dev": {"url": hermes.model.url}}
        )
        hermes.environ["WRAPPED_KEY"] = "k-wrapped"
        with inside(hermes, DRIVER) as call:
            assert "an agent with tools" in call("chosen")


def test_another_hermes_is_not_taken_for_a_model(rig):
    rig.use({**rig.custom(), "default": "hermes-agent"})
    assert "an agent with tools" in rig.ask()
    assert rig.sent == []


def test_under_the_codex_program_its_model_is_asked_directly(rig):
    rig.codex(jwt("a"), openai_runtime="codex_app_server")
    assert rig.ask() == ANSWERED
    assert rig.sent[0].path == "/codex/responses"


def test_a_key_that_was_replaced_is_tried_once(rig):
    entry = {"base_url": f"{rig.provider.url}/v1", "api_key": "k-old"}
    rig.use({"provider": "mine", "default": "m"}, providers={"mine": entry})
    rig.ask()
    rig.hermes.configure({"providers": {"mine": {"api_key": "k-newer"}}})
    assert rig.ask(Refusal(401)) == ANSWERED
    keys = [seen.headers["authorization"] for seen in rig.sent]
    assert keys == ["Bearer k-old", "Bearer k-old", "Bearer k-newer"]


@pytest.mark.gateway(since="0.21.4")
@pytest.mark.parametrize("mode", ["chat_completions", "anthropic_messages", "codex_responses"])
def test_a_key_that_a_command_gives_is_sent(rig, mode):
    entry = {"base_url": f"{rig.provider.url}/v1", "key_cmd": "echo k-made", "api_mode": mode}
    rig.use({"provider": "mine", "default": "m"}, providers={"mine": entry})
    assert rig.ask() == ANSWERED
    assert rig.sent[0].headers["authorization"] == "Bearer k-made"


def nous(rig, token):
    login = {"access_token": token, "refresh_token": "refresh-1", "client_id": "hermes-cli"}
    login |= {"agent_key": token, "scope": "inference:invoke"}
    url = rig.provider.url
    variables = {"HERMES_PORTAL_BASE_URL": url, "NOUS_INFERENCE_BASE_URL": f"{url}/v1"}
    variables["HERMES_SHARED_AUTH_DIR"] = str(rig.hermes.folder / str(uuid.uuid4()))
    store = {"providers": {"nous": {**login, "portal_base_url": url}}}
    rig.use({"provider": "nous", "default": "m"}, None, variables, store)
    renewed = {"access_token": jwt("new"), "refresh_token": "refresh-2", "expires_in": 86400}
    return Refusal(200, json.dumps(renewed)), f"Bearer {renewed['access_token']}"


def test_a_login_that_has_expired_is_renewed_first(rig):
    renewal, bearer = nous(rig, jwt("old", lasts=-60))
    assert rig.ask(renewal) == ANSWERED
    assert [seen.path for seen in rig.sent] == ["/api/oauth/token", "/v1/chat/completions"]
    assert rig.sent[-1].headers["authorization"] == bearer


def test_a_login_that_is_refused_is_renewed_once(rig):
    renewal, bearer = nous(rig, jwt("old"))
    assert rig.ask(Refusal(401), renewal) == ANSWERED
    assert rig.sent[-1].headers["authorization"] == bearer
    assert rig.ask(Refusal(401)) == "HTTP 401"
    assert [seen.path for seen in rig.sent].count("/api/oauth/token") == 1


def test_a_refused_key_stays_in_the_owners_pool(rig):
    rig.speak("messages")
    assert rig.ask(Refusal(401)) == "HTTP 401"
    assert "exhausted" not in (rig.hermes.home / "auth.json").read_text()
