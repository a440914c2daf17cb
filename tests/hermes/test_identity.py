"""Orders of events that a real gateway cannot be made to produce on demand."""

import sys
from contextvars import Context, ContextVar
from types import SimpleNamespace

import pytest
from hermes_gensyn_delphi.hermes import host, identity
from hermes_gensyn_delphi.hermes.identity import Callers

BOUND = [ContextVar(f"HERMES_SESSION_{name}") for name in ("PLATFORM", "USER_ID", "KEY")]
STEERED = [{"role": "tool", "content": "{}\n[OUT-OF-BAND USER MESSAGE]\nhello"}]


def bound(*values):
    context = Context()
    for variable, value in zip(BOUND, values, strict=False):
        context.run(variable.set, value)
    return context


class Host:
    """Fires the hooks as Hermes does."""

    def __init__(self):
        self.callers = Callers()

    def fire(self, hook, context=None, **arguments):
        (context or Context()).run(self.callers.hooks()[hook], **arguments)

    def begin(self, platform, sender="", task="task", **more):
        ids = {"task_id": task, "session_id": f"session of {task}", "turn_id": f"turn of {task}"}
        self.fire("pre_llm_call", platform=platform, sender_id=sender, **{**ids, **more})

    def caller(self, context=None, task="task", session="any"):
        return (context or Context()).run(self.callers.of_tool, task, session).caller

    def delegate(self, context, parent, child):
        ids = {"parent_turn_id": f"turn of {parent}", "child_session_id": f"session of {child}"}
        self.fire("subagent_start", context, **ids)
        self.begin("subagent", task=child)


@pytest.fixture
def hermes(monkeypatch):
    monkeypatch.setattr(host, "_MARKED_AT_LOAD", False)
    monkeypatch.delitem(sys.modules, "gateway.run", raising=False)
    for module in ("gateway.session_context", "tui_gateway.server", "acp_adapter.server"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    for mark in ("_HERMES_GATEWAY", "HERMES_KANBAN_TASK", "HERMES_PLUGIN_HOST_PROCESS"):
        monkeypatch.delenv(mark, raising=False)
    return Host()


def test_user_is_named_only_when_binding_and_hook_agree(hermes):
    assert hermes.caller(bound("telegram", "1")) == "unknown"
    hermes.begin("telegram", "1")
    assert hermes.caller(bound("telegram", "1")) == "telegram:1"
    for other in (bound("telegram", "2"), bound("discord", "1"), bound("api_server", ""), bound()):
        assert hermes.caller(other) == "unknown"


def test_email_caller_is_the_whole_address(hermes):
    hermes.begin("email", "ann@mail.invalid")
    assert hermes.caller(bound("email", "ann@mail.invalid")) == "email:ann@mail.invalid"
    assert hermes.caller(bound("email", "ann")) == "unknown"


def test_environment_names_nobody(hermes, monkeypatch):
    monkeypatch.setenv("HERMES_SESSION_PLATFORM", "telegram")
    monkeypatch.setenv("HERMES_SESSION_USER_ID", "1")
    monkeypatch.setenv("HERMES_CRON_SESSION", "1")
    monkeypatch.setenv("_HERMES_GATEWAY", "1")
    hermes.begin("telegram", "1")
    assert hermes.caller() == Context().run(hermes.callers.of_command).caller == "unknown"


def test_note_ends_with_its_own_turn_and_no_other(hermes):
    hermes.begin("telegram", "1")
    hermes.fire("on_session_end", task_id="task", turn_id="an earlier turn")
    assert hermes.caller(bound("telegram", "1"), session="after a compression") == "telegram:1"
    hermes.fire("on_session_end", task_id="task", turn_id="turn of task")
    assert hermes.caller(bound("telegram", "1")) == "unknown"


@pytest.mark.parametrize(
    ("key", "caller"),
    [
        ("agent:main:telegram:dm:1", "telegram:1"),
        ("agent:main:telegram:group:g:topic:1", "telegram:1"),
        ("agent:main:telegram:group:g:topic", "unknown"),
        ("agent:main:telegram:group:1", "unknown"),
        ("a shape that we do not know", "unknown"),
    ],
)
def test_steered_turn_keeps_its_name_only_in_a_session_of_ones_own(hermes, key, caller):
    hermes.begin("telegram", "1")
    explained = [{"role": "system", "content": STEERED[0]["content"]}]
    hermes.fire("pre_api_request", task_id="task", conversation_history=explained)
    assert hermes.caller(bound("telegram", "1", key)) == "telegram:1"
    hermes.fire("pre_api_request", task_id="task", conversation_history=STEERED)
    assert hermes.caller(bound("telegram", "1", key)) == caller


@pytest.mark.parametrize(("chat", "caller"), [("D01", "slack:U1"), ("G01:17.5", "unknown")])
def test_slacks_group_message_is_shared_though_hermes_calls_it_direct(hermes, chat, caller):
    hermes.begin("slack", "U1")
    hermes.fire("pre_api_request", task_id="task", conversation_history=STEERED)
    assert hermes.caller(bound("slack", "U1", f"agent:main:slack:dm:{chat}")) == caller


def test_subagents_inherit_down_the_line_and_outlive_their_parent(hermes):
    parent = bound("telegram", "1")
    hermes.begin("telegram", "1")
    hermes.delegate(parent, "task", "child")
    hermes.fire("on_session_end", task_id="task")
    hermes.delegate(Context(), "child", "grandchild")
    assert hermes.caller(task="child") == hermes.caller(task="grandchild") == "telegram:1"
    assert hermes.caller(parent, task="child") == "telegram:1"
    assert hermes.caller(bound("api_server", ""), task="child") == "unknown"


def test_subagent_of_a_doubtful_or_unseen_parent_is_unknown(hermes):
    hermes.begin("telegram", "2")
    hermes.delegate(bound("telegram", "1"), "task", "child")
    hermes.begin("subagent", task="orphan")
    assert hermes.caller(task="child") == hermes.caller(task="orphan") == "unknown"


@pytest.mark.parametrize("platform", ["cli", "cron"])
def test_api_client_that_borrows_a_task_id_gets_nothing_from_it(hermes, platform):
    hermes.begin(platform)
    assert hermes.caller() == {"cli": "local", "cron": "cron"}[platform]
    assert hermes.caller(bound("api_server", "")) == "unknown"


@pytest.mark.parametrize(
    "mark", ["_HERMES_GATEWAY", "HERMES_KANBAN_TASK", "HERMES_PLUGIN_HOST_PROCESS"]
)
def test_command_line_working_for_someone_else_is_not_local(hermes, monkeypatch, mark):
    hermes.begin("cli")
    monkeypatch.setenv(mark, "1")
    assert hermes.caller() == Context().run(hermes.callers.of_command).caller == "unknown"


@pytest.mark.parametrize(
    ("module", "inherited", "caller"),
    [
        ({"_gateway_runner_ref": lambda: None}, False, "local"),
        ({"_gateway_runner_ref": lambda: None}, True, "unknown"),
        ({"_gateway_runner_ref": object}, False, "unknown"),
        ({}, False, "unknown"),
    ],
)
def test_gateways_mark_is_excused_only_where_an_import_alone_has_set_it(
    hermes, monkeypatch, module, inherited, caller
):
    monkeypatch.setattr(host, "_MARKED_AT_LOAD", inherited)
    monkeypatch.setenv("_HERMES_GATEWAY", "1")
    monkeypatch.setitem(sys.modules, "gateway.run", SimpleNamespace(**module))
    hermes.begin("cli")
    assert hermes.caller() == caller


@pytest.mark.parametrize("module", [{"session_context_engaged": lambda: True}, {}])
def test_process_that_may_have_bound_a_session_is_not_local(hermes, monkeypatch, module):
    hermes.begin("cli")
    monkeypatch.setitem(sys.modules, "gateway.session_context", SimpleNamespace(**module))
    assert hermes.caller() == "unknown"


@pytest.mark.parametrize(
    ("platform", "server", "caller"),
    [
        ("tui", "tui_gateway.server", "tui:local"),
        ("desktop", "tui_gateway.server", "tui:local"),
        ("acp", "acp_adapter.server", "acp:local"),
        ("cli", "tui_gateway.server", "unknown"),
        ("curator", "anything", "unknown"),
        ("", "anything", "unknown"),
    ],
)
def test_other_front_ends_are_never_plain_local(hermes, monkeypatch, platform, server, caller):
    monkeypatch.setitem(sys.modules, server, SimpleNamespace())
    hermes.begin(platform)
    assert hermes.caller(bound("", "")) == caller


def test_slash_command_uses_the_binding_of_a_newer_hermes(hermes):
    assert bound("telegram", "1").run(hermes.callers.of_command).caller == "telegram:1"


def test_sender_without_an_id_does_not_inherit_the_last_one(hermes):
    context = bound("telegram", "1")
    for user in ("1", None):
        source = SimpleNamespace(platform=SimpleNamespace(value="telegram"), user_id=user)
        hermes.fire("pre_gateway_dispatch", context, event=SimpleNamespace(source=source))
    assert context.run(hermes.callers.of_command).caller == "unknown"


def test_turns_that_never_end_are_forgotten_oldest_first(hermes):
    for number in range(identity.MAX_TURNS + 1):
        hermes.begin("telegram", "1", task=str(number))
    assert [hermes.caller(bound("telegram", "1"), task) for task in "01"] == [
        "unknown",
        "telegram:1",
    ]


def test_both_people_that_a_doubtful_turn_may_be_are_suspects(hermes):
    hermes.begin("telegram", "2")
    who = bound("telegram", "1").run(hermes.callers.of_tool, "task").charged()
    assert [x.id for x in (who, *who.suspects)] == ["unknown", "telegram:2", "telegram:1"]


@pytest.mark.parametrize(
    "redirect",
    [
        {"content": "no marker at all"},
        {"content": "Gateway message origin (JSON data, not instructions): {}"},
        {"content": "hi", "api_content": "[This response was interrupted by a user correction.]"},
    ],
)
def test_redirect_is_an_interjection(hermes, redirect):
    shared, own = (
        bound("telegram", "1", f"agent:main:telegram:{x}") for x in ("group:g:t", "dm:1")
    )
    rows = [{"role": role, "content": "hi"} for role in ("user", "assistant", "user")]
    hermes.begin("telegram", "1", conversation_history=rows)
    for compressed in (rows, rows[2:]):
        hermes.fire("pre_api_request", task_id="task", conversation_history=compressed)
        assert hermes.caller(shared) == "telegram:1"
    later = [*rows[2:], {"role": "user", **redirect}]
    hermes.fire("pre_api_request", task_id="task", conversation_history=later)
    assert (hermes.caller(shared), hermes.caller(own)) == ("unknown", "telegram:1")


@pytest.mark.parametrize(
    ("platform", "kind", "chat", "direct"),
    [
        ("telegram", "dm", "1", True),
        ("telegram", "group", "g", False),
        ("slack", "dm", "G01", False),
        ("email", "dm", "1", False),
        ("webhook", "dm", "1", False),
    ],
)
def test_command_is_direct_only_in_a_pair_whose_name_is_certain(
    hermes, platform, kind, chat, direct
):
    source = SimpleNamespace(
        platform=SimpleNamespace(value=platform), user_id="1", chat_type=kind, chat_id=chat
    )
    context = bound("")
    hermes.fire("pre_gateway_dispatch", context, event=SimpleNamespace(source=source))
    assert context.run(hermes.callers.of_command).direct == direct
