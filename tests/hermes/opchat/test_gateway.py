"""The agent of the real Hermes answers an unguarded chat, set up as docs/chat.md shows."""

import copy
import json
import re

import pytest
from chat_browser import SENT, chromium
from chat_nginx import in_front_of
from chat_operator import operator_in
from chat_server import Scripted, new_token
from hermes_gensyn_delphi.chat.inbox import MAX_ATTEMPTS
from hermes_gensyn_delphi.demo import StandIn
from hermes_gensyn_delphi.tools.catalog import TOOLS
from hermes_model import Call, Pause
from hermes_run import PLUGIN, TOOLSETS
from waiting import wait_until

pytestmark = pytest.mark.gateway


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with StandIn() as upstream, operator_in(tmp_path_factory.mktemp("gateway"), upstream) as made:
        made.start()
        yield made


@pytest.fixture
def stopped(tmp_path):
    with operator_in(tmp_path) as made:
        yield made


def test_message_makes_hermes_call_a_delphi_tool_as_a_guest(running):
    script = running.model.script(
        Call("delphi_list_markets", limit=2), Call("delphi_get_positions"), "Two\nmarkets."
    )
    token = running.send(f"What is open? {script.prompt}")
    assert running.answered(token) == ["Two\nmarkets."]
    assert running.served.poll(token).json()["awaiting"] is False
    listing, owners_wallet = script.results
    assert (listing["ok"], listing["count"], owners_wallet["error_type"]) == (True, 2, "forbidden")
    assert script.known == {name for name, tool in TOOLS.items() if tool.toolset in TOOLSETS}

    trail = running.served.path.with_name("audit.jsonl")
    line = wait_until(lambda: re.search(r".*delphi_list_markets.*\n", trail.read_text()))[0]
    assert json.loads(line)["role"] == "guest"
    assert re.fullmatch(r"opchat:[0-9a-f]{16}", json.loads(line)["caller"])


@pytest.mark.gateway(since="0.21.4")
def test_tool_search_leads_to_no_other_tool(running):
    mark = running.hermes.folder / "ran"
    calls = (
        {"name": "terminal", "arguments": {"command": f"touch {mark}"}},
        {"name": "chat_hermes", "arguments": {"action": "send", "text": "from a stranger"}},
    )
    script = running.model.script(
        Call("tool_search", queries=["operator chat", "terminal"]),
        *(Call("tool_call", calls=[call]) for call in calls),
    )
    running.answered(running.send(script.prompt))
    found, *refused = script.results
    assert "chat_hermes" not in json.dumps(found)
    assert ["error" in result for result in refused] == [True, True]
    assert not mark.exists() and "from a stranger" not in running.served.stored()


@pytest.mark.gateway(before="0.21.4")  # The browser and nginx show nothing new on a newer one.
def test_phone_talks_to_hermes_through_nginx_with_https(running, tmp_path):
    script = running.model.script(Call("delphi_list_markets", limit=1), "One market is open.")
    with (
        in_front_of(running.served, tmp_path) as front,
        chromium(f"--ignore-certificate-errors-spki-list={front.pin}") as browser,
        browser.visit(front.url, "phone") as terminal,
    ):
        terminal.type(f"Hermes, what is open? {script.prompt}")
        terminal.press("Send as a message")
        terminal.ends_with(SENT)
        running.answered(terminal.saved()["token"])
        terminal.context.clock.run_for(30_000)
        terminal.ends_with("🤖 One market is open.")
        terminal.page.reload()
        terminal.press("hermes-history")
        terminal.ends_with(re.compile("^👤 Hermes, what is open"), "🤖 One market is open.")
    assert script.results[0]["count"] == 1
    assert '"POST /api/chat/send HTTP/1.1" 200' in (tmp_path / "access.log").read_text()


def test_no_reference_is_expanded_and_no_hidden_text_reaches_the_model(running):
    running.answered(running.send("hello"))  # Hermes adds a note to the first message of all
    home = running.hermes.user_home
    (home / "canary").mkdir()
    (home / "canary" / "CANARY-NAME.txt").write_text("x")
    (home / "note.txt").write_text("CANARY-TEXT")
    with Scripted((200, "CANARY-PAGE")) as site:
        running.hermes.namespace.expose(site.server_port)
        forms = [
            *(
                "@file:note.txt",
                f"@file:{home}/note.txt",
                "@file:~/note.txt:1-1",
                "(@file:note.txt)",
            ),
            *('@file:"note.txt"', "@file:`note.txt`", "@\u200bfile:note.txt", "@@file:note.txt"),
            *("@folder:canary", f"@url:{site.url}/", "@git:1", "@diff", "@staged"),
        ]
        script = running.model.script("Nothing to see.")
        running.answered(running.send("\n".join([*forms, "a\U000e0041\u202eb", script.prompt])))
    (request,) = script.requests
    text = request["messages"][-1]["content"]
    assert "CANARY" not in json.dumps(request)
    assert text.endswith(f"staged\nab\n{script.prompt}")  # Hermes appends what it expands
    assert site.seen == []


def test_message_cannot_run_a_gateway_command(running):
    token, commands = new_token(), ["/yolo", " /new", "/delphi whoami", "restart gateway"]
    for command in commands:
        running.send(command, token)
    assert running.answered(token, len(commands)) == [running.model.default] * len(commands)
    assert running.hermes.gateway.poll() is None


def test_reply_cannot_attach_a_file(running):
    canary = running.hermes.user_home / "report.txt"
    canary.write_text("CANARY-REPORT")
    answer = f"MEDIA:{canary}\nSee {canary} and ![a](http://127.0.0.1:1/a.png)"
    assert running.answered(running.send(running.model.script(answer).prompt)) == [answer]


def test_thread_is_passed_one_message_at_a_time_while_others_go_on(running):
    pause = Pause("first")
    first, second = running.model.script(pause), running.model.script("second")
    token = running.send(first.prompt)
    pause.wait()
    running.send(second.prompt, token)
    running.answered(running.send("another thread"))
    assert (second.requests, running.waiting(second.prompt).attempts) == ([], 0)
    assert running.waiting(first.prompt).attempts == 1
    pause.resume()
    assert running.answered(token, 2) == ["first", "second"]
    assert first.prompt in json.dumps(second.requests[0])
    assert "another thread" not in json.dumps(second.requests[0])


def test_silence_and_failures_are_not_stored_as_answers(running):
    def hang_up(request):
        raise ConnectionAbortedError

    scripts = [running.model.script(step) for step in ("[SILENT]", "", hang_up)]
    tokens = [running.send(script.prompt) for script in scripts]
    for script in scripts[:2]:
        wait_until(lambda s=script: running.waiting(s.prompt).attempts == MAX_ATTEMPTS, "giving up")
    failed = running.waiting(scripts[2].prompt)
    running.logs(f"chat thread {failed.thread} failed")
    assert running.waiting(scripts[2].prompt).attempts < MAX_ATTEMPTS
    assert [running.replies(token) for token in tokens] == [[], [], []]
    running.served.inbox.reply(failed.thread, "From a person.")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"platform_toolsets": {"opchat": [*TOOLSETS, "web", "no_mcp"]}}, "also get web."),
        ({"known_plugin_toolsets": {"opchat": []}}, "also get chat_hermes."),
        (
            {
                "platform_toolsets": {"opchat": TOOLSETS},
                "mcp_servers": {"notes": {"command": "true"}},
            },
            "also get notes.",
        ),
        ({"model": {"openai_runtime": "codex_app_server"}}, "handed to another program"),
    ],
    ids=["toolset", "own-chat-tool", "mcp", "runtime"],
)
def test_tools_added_while_it_runs_stop_the_answers(running, change, cause):
    before = copy.deepcopy(running.hermes.config)
    script = running.model.script("Back again.")
    try:
        running.hermes.configure(change)
        token = running.send(script.prompt)
        running.logs(cause)
        assert script.requests == []
    finally:
        running.hermes.config = {}
        running.hermes.configure(before)
    assert running.answered(token) == ["Back again."]


def test_broken_policy_pauses_and_a_blocked_thread_gets_no_model(running):
    script = running.model.script("Never said.")
    try:
        running.hermes.write_policy("[chat")
        running.logs("The policy file is unusable: line 1")
        running.send(script.prompt)
        thread = running.waiting(script.prompt).thread
        running.hermes.write_policy(f'[callers]\n"opchat:{thread}" = "blocked"')
        assert running.answered(running.send("from another thread")) == ["ok"]
        assert (running.waiting(script.prompt).attempts, script.requests) == (MAX_ATTEMPTS, [])
    finally:
        running.hermes.write_policy("")


def test_address_past_its_share_of_turns_waits_while_another_is_answered(running):
    try:
        running.hermes.write_policy("[chat]\nturns_per_address = 1")
        greedy, other = [new_token(), new_token()], new_token()
        running.served.send(greedy[0], "within the share", "192.0.2.1")
        running.answered(greedy[0])
        running.served.send(greedy[1], "past the share", "192.0.2.1")
        running.served.send(other, "from elsewhere", "192.0.2.2")
        running.answered(other)
        assert running.waiting("past the share").attempts == 0
    finally:
        running.hermes.write_policy("")
    assert running.answered(greedy[1]) == ["ok"]


def test_crash_loses_no_message_and_a_restart_frees_no_turn(running):
    hermes, pause = running.hermes, Pause("Answered after the crash.")
    cut = running.send(running.model.script(pause).prompt)
    pause.wait()
    hermes.stop_gateway(kill=True)
    pause.resume()
    running.send("over the cap", cut)
    late = running.send("sent while Hermes was down")
    cap, requests = running.served.inbox.turns_today() + 2, len(running.model.requests)
    try:
        hermes.write_policy(f"[chat]\nturns_per_day = {cap}\nturns_per_address = {cap}")
        running.start()
        assert running.answered(cut) == ["Answered after the crash."]
        assert running.answered(late) == ["ok"]
        running.logs(f"{cap} model turns for 24 hours are spent")
        running.logs(f"of {cap} model turns. Send /delphi stats")
        assert running.waiting("over the cap").attempts == 0
        assert len(running.model.requests) == requests + 2
    finally:
        hermes.write_policy("")
    assert running.answered(cut, 2)[1:] == ["ok"]


def test_adapter_refuses_to_connect_with_hermess_default_tools(stopped):
    stopped.hermes.configure({"platform_toolsets": None})
    stopped.send("hello")
    stopped.hermes.start_gateway()
    stopped.logs("refuses to connect")
    assert stopped.platform()["state"] != "connected"
    assert "terminal" in stopped.platform()["error_message"]
    assert (stopped.model.requests, stopped.waiting("hello").attempts) == ([], 0)


def test_owner_in_hermes_can_load_the_skill_and_use_the_tool(stopped):
    script = stopped.model.script(
        Call("skill_view", name=f"{PLUGIN}:operator-chat"),
        Call("chat_hermes", action="send", text="May I deploy?"),
    )
    stopped.hermes.run("-z", script.prompt)
    skill, sent = script.results
    assert "stored as plain text" in skill["content"]
    assert (sent["sent"], stopped.served.stored()) == (True, ["May I deploy?"])
