"""The web terminal keeps the contract, in real Chromium."""

import json
import re
import shutil
from pathlib import Path

import pytest
from chat_browser import SIZES, chromium
from chat_server import Served
from hermes_gensyn_delphi.chat import lines
from playwright.sync_api import expect
from waiting import wait_until


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def terminal(browser, served):
    with browser.visit(served.url) as opened:
        yield opened


def test_conversation_from_hello_to_reset(terminal, served):
    terminal.say("hello")
    assert served.stored() == ["hello"]
    terminal.type("hermes-poll")
    terminal.ends_with(lines.WAITING)

    reply = served.reply("Hello to you")
    terminal.page.clock.run_for(30_000)
    terminal.ends_with(lines.WAITING, lines.reply("Hello to you"))
    before = terminal.saved()
    assert before["cursor"] == reply.epoch

    terminal.page.reload()
    terminal.type("feedback-inbox")
    expect(terminal.lines).to_have_text(
        [re.compile("hermes-history"), "feedback-inbox", lines.NOTHING_NEW]
    )
    assert terminal.saved() == before

    served.reply("For the old thread")
    terminal.type("hermes-reset")
    terminal.ends_with(lines.reply("For the old thread"), lines.FRESH)
    assert terminal.saved()["token"] != before["token"]
    terminal.type("hermes-poll")
    terminal.ends_with("hermes-poll", lines.NOTHING_NEW)
    terminal.type("feedback again")
    terminal.ends_with(re.compile("^✅"))
    assert served.inbox.totals().threads == 2


def test_markup_in_a_reply_stays_text(terminal, served):
    markup = '<img src=x onerror="window.ran = 1"><script>window.ran = 1</script>&amp;'
    terminal.say(markup)
    served.reply(f"{markup}\n  second line\u202e\x1b")
    terminal.type("hermes-poll")
    terminal.ends_with(re.compile("^🤖"))
    assert terminal.lines.last.inner_text() == f"🤖 {markup}\n  second line\\u{{202e}}\\u{{1b}}"
    assert terminal.page.locator("#log img, #log script").count() == 0
    assert terminal.page.evaluate("window.ran") is None


def test_pages_policy_forbids_markup_even_to_its_own_script(terminal):
    attempt = "() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.message } }"
    assert "TrustedHTML" in terminal.page.evaluate(attempt)


def test_wrong_commands_and_wrong_lengths_get_a_cause(terminal, served):
    for command, answer in [
        ("chat hello", "Type hermes <message>"),
        ("constructor", "Unknown command"),
        ("hermes", "❌ bad_request"),
        ("hermes " + "\U0001f600" * 4001, "❌ too_long.*Shorten"),
    ]:
        terminal.type(command)
        terminal.ends_with(re.compile(answer))
    terminal.say("\U0001f600" * 4000)
    assert served.stored() == ["\U0001f600" * 4000]


def test_send_that_never_completes_times_out(terminal):
    held = []
    terminal.page.route("**/send", lambda route: held.append(route))
    terminal.type("hermes hello")
    wait_until(lambda: terminal.page.evaluate("1") and held)
    terminal.ends_with(lines.SENDING)
    terminal.page.clock.run_for(20_000)
    terminal.ends_with(re.compile("^❌ timeout.*may have arrived"))
    held[0].abort()


def test_503_and_429_are_waited_out_with_one_client_id(terminal, served):
    limited = {"error": "rate_limited", "message": "Slow down.", "retry_after_ms": 7000}
    answers, ids = [{"status": 429, "json": limited}, {"status": 503, "body": "<html>"}], []

    def front(route):
        ids.append(route.request.post_data_json["client_id"])
        return route.fulfill(**answers.pop()) if answers else route.continue_()

    terminal.page.route("**/send", front)
    terminal.type("hermes hello")
    terminal.ends_with(re.compile("not your mistake"))
    terminal.page.clock.run_for(700)
    terminal.ends_with(re.compile("Retrying in 7 s"))
    terminal.page.clock.run_for(7000)
    terminal.ends_with(re.compile("^✅"))
    assert (len(ids), len(set(ids)), served.stored()) == (3, 1, ["hello"])


def test_full_server_says_to_tell_the_operator(terminal, tmp_path):
    with Served(tmp_path / "full.db", max_threads=0) as full:
        terminal.open(full.url)
        terminal.type("hermes hello")
        terminal.ends_with(lines.SENDING, re.compile("^❌ thread_limit.*Tell the operator"))


@pytest.mark.parametrize(
    ("saved", "cause", "after_reset"),
    [
        ("{", "bad_token.*hermes-reset", lines.FRESH),
        ('{"version": 2}', "newer", re.compile("newer")),
    ],
    ids=["damaged", "newer"],
)
def test_unusable_saved_state_is_explained(terminal, saved, cause, after_reset):
    terminal.page.evaluate("(text) => localStorage.setItem('hermes-chat', text)", saved)
    terminal.type("hermes hello")
    terminal.ends_with(re.compile(cause))
    terminal.type("hermes-reset")
    terminal.ends_with("hermes-reset", after_reset)


def test_no_token_is_sent_over_plain_http_to_another_host(terminal, served):
    terminal.page.goto(f"http://chat.test:{served.port}/")
    terminal.type("hermes hello")
    terminal.ends_with(re.compile("^❌.*Use https"))
    assert served.stored() == []


def test_long_reply_fits_a_phone(terminal, served, request):
    terminal.page.set_viewport_size({"width": 320, "height": 568})
    request.addfinalizer(lambda: terminal.page.set_viewport_size(SIZES["desktop"]["viewport"]))
    terminal.say("hello")
    served.reply("x" * 3000)
    terminal.type("hermes-poll")
    terminal.ends_with(re.compile("^🤖"))
    assert terminal.lines.last.evaluate("(line) => line.scrollWidth") <= 320
    expect(terminal.page.get_by_role("button", name="Run")).to_be_in_viewport(ratio=1)


def test_state_saved_by_release_1_goes_on_with_its_thread(terminal, tmp_path):
    samples = Path(__file__).parents[1] / "released" / "v1"
    saved = json.loads((samples / "web-terminal.json").read_bytes())
    with Served(Path(shutil.copy(samples / "chat.db", tmp_path / "released.db"))) as served:
        terminal.open(served.url)
        terminal.page.evaluate("saved => Object.assign(localStorage, saved)", saved)
        terminal.open(served.url)
        terminal.ends_with(lines.reply("Unread in the browser"))
        expect(terminal.lines.filter(has_text=re.compile("Read in the browser"))).to_have_count(0)
        assert terminal.saved()["token"] == json.loads(saved["hermes-chat"])["token"]
        terminal.type("hermes-history")
        terminal.ends_with(lines.reply("Read in the browser"), lines.reply("Unread in the browser"))
        expect(terminal.having("👤")).to_have_count(1)


def test_draft_and_unsent_message_saved_by_release_1_1_come_back(terminal, served):
    saved = json.loads((Path(__file__).parents[1] / "released/v1.1/web-terminal.json").read_bytes())
    terminal.page.evaluate("saved => Object.assign(localStorage, saved)", saved)
    terminal.open(served.url)
    expect(terminal.field).to_have_value("hermes A draft \u2615")
    expect(terminal.unsent).to_contain_text(["Unsent in the browser"])
    terminal.press("Send", terminal.unsent)
    expect(terminal.unsent).to_have_count(0)
    assert [message.text for message in wait_until(served.inbox.waiting)] == [
        "Unsent in the browser"
    ]
