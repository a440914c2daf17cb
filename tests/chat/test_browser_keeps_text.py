"""No action of a visitor's loses text without their word: in Chromium, by keyboard and by touch."""

import re

import pytest
from chat_browser import SENT, SIZES, chromium
from hermes_gensyn_delphi.chat import lines, routes, threads
from hermes_gensyn_delphi.chat.database import ChatDatabase
from hermes_gensyn_delphi.chat.prune import prune
from playwright.sync_api import expect
from waiting import wait_until

HELD = re.compile(r"Held until \d\d:\d\d:\d\d")
PERSIAN = "سلام Delphi دنیا"
FILL_STORAGE = """for (let size = 2 ** 23, count = 0; size >= 1; ) {
    try { localStorage.setItem(count++, "x".repeat(size)) } catch { size /= 2 }
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(params=SIZES)
def terminal(browser, served, request):
    with browser.visit(served.url, request.param) as opened:
        yield opened


@pytest.fixture
def desktop(browser, served):
    with browser.visit(served.url) as opened:
        yield opened


@pytest.fixture
def limited(terminal, monkeypatch):
    """One message has gone, and the server's own limit holds the next two."""
    monkeypatch.setattr(routes, "SENDS_PER_THREAD", 1)
    terminal.say("first")
    for text in ("second", "third"):
        terminal.type(f"hermes {text}")
        terminal.ends_with(HELD)
    return terminal


def warns_before_leaving(terminal):
    return terminal.page.evaluate("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")


def test_history_brings_back_both_sides_after_a_reload_or_a_link(terminal, served, monkeypatch):
    monkeypatch.setattr(threads, "PAGE_MESSAGES", 1)
    expect(terminal.lines).to_have_count(0)
    terminal.say("question")
    terminal.page.reload()
    expect(terminal.lines).to_have_text([re.compile("earlier conversation: hermes-history")])
    served.reply("answer")
    terminal.type("hermes-poll")
    terminal.ends_with("🤖 answer")

    terminal.field.fill("half a thought")
    terminal.page.get_by_role("link", name="Contract").click()
    terminal.page.wait_for_url("**/chat-contract.md")
    terminal.page.go_back()
    expect(terminal.field).to_have_value("half a thought")
    terminal.page.reload()
    expect(terminal.lines).to_have_text([re.compile("hermes-history")])
    terminal.type("hermes-history")
    terminal.ends_with("hermes-history", "👤 question", "🤖 answer")


def test_every_open_tab_shows_a_reply_once(terminal, served):
    idle = terminal.another_tab()
    terminal.say("question")
    served.reply("answer")
    idle.type("hermes-poll")
    for tab in (idle, terminal):
        expect(tab.having("🤖 answer")).to_have_count(1)
    terminal.context.clock.run_for(30_000)
    for tab in (idle, terminal):
        tab.type("hermes-poll")
        tab.ends_with(lines.NOTHING_NEW)
        expect(tab.having("🤖 answer")).to_have_count(1)


def test_reply_that_only_a_hidden_tab_printed_is_still_unread(desktop, served):
    desktop.say("question")
    served.reply("answer")
    desktop.page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    desktop.context.clock.run_for(30_000)
    expect(desktop.page).to_have_title(re.compile("^New reply"))
    desktop.page.reload()
    desktop.ends_with("🤖 answer")


def test_of_23_quick_messages_three_are_held_outlast_a_reload_and_can_be_cancelled(
    terminal, served, monkeypatch
):
    for number in range(23):
        terminal.field.fill(f"hermes message {number}")
        terminal.page.keyboard.press("Enter")
    expect(terminal.having(HELD)).to_have_count(3)
    terminal.page.reload()
    expect(terminal.unsent).to_contain_text([f"message {number}" for number in (20, 21, 22)])
    expect(terminal.unsent).to_contain_text([HELD] * 3)
    terminal.press("Cancel", terminal.unsent.nth(1))
    other = terminal.another_tab()
    expect(other.unsent).to_have_count(2)

    monkeypatch.setattr(routes, "SENDS_PER_THREAD", 100)
    terminal.context.clock.fast_forward(600_000)
    for tab in (terminal, other):
        expect(tab.having(SENT)).to_have_count(2)
        expect(tab.unsent).to_have_count(0)
    assert served.stored() == [f"message {number}" for number in range(23) if number != 21]


def test_reset_asks_first_tells_other_tabs_and_sends_nothing_to_the_old_thread(limited, served):
    other, before = limited.another_tab(), limited.saved()["token"]
    limited.type("hermes-reset")
    limited.ends_with(re.compile("reply is pending.*Held messages: 2"))
    limited.type("no")
    assert limited.saved()["token"] == before
    limited.type("hermes-reset")
    limited.press("Yes, reset")
    expect(other.having("another tab started a fresh thread")).to_have_count(1)

    limited.say("new")
    limited.context.clock.fast_forward(601_000)
    expect(other.unsent).to_contain_text([re.compile(f"{t}.*reset") for t in ("second", "third")])
    assert served.stored() == ["first", "new"]
    other.type("hermes-cancel")
    expect(limited.unsent).to_have_count(0)
    other.ends_with("🚫 cancelled:second", "🚫 cancelled:third")


def test_message_typed_straight_after_a_reset_goes_to_the_new_thread(desktop, served):
    polls, before = [], desktop.saved()["token"]
    desktop.page.route("**/poll?*", lambda route: polls.append(route), times=1)
    desktop.type("hermes-reset")
    desktop.type("hermes hello")
    wait_until(lambda: desktop.page.evaluate("1") and polls)[0].continue_()
    desktop.ends_with(lines.FRESH, "hermes hello", lines.SENDING, SENT)
    assert served.poll(before).json()["messages"] == []


def test_text_stays_when_a_send_fails_and_the_retry_is_stored_once(terminal, served):
    terminal.lose_answers()
    terminal.type("hermes only once")
    terminal.ends_with(re.compile("^❌.*may have arrived"))
    expect(terminal.field).to_have_value("hermes only once")
    terminal.page.unroute("**/send")
    terminal.page.route("**/poll?*", lambda route: route.abort())  # or it would find the message
    terminal.page.reload()
    expect(terminal.field).to_have_value("hermes only once")
    terminal.enter()
    terminal.ends_with(SENT)
    expect(terminal.field).to_have_value("")
    expect(terminal.unsent).to_have_count(0)
    assert served.stored() == ["only once"]
    terminal.say("only once")
    assert served.stored() == ["only once"] * 2

    too_long = "hermes " + "x" * 4001
    terminal.type(too_long)
    terminal.ends_with(re.compile("^❌ too_long"))
    terminal.page.reload()
    expect(terminal.field).to_have_value(too_long)


def test_failure_does_not_replace_the_next_draft(terminal, served):
    sends = []
    terminal.page.route("**/send", lambda route: sends.append(route), times=1)
    terminal.type("hermes first")
    terminal.field.fill("hermes second")
    wait_until(lambda: terminal.page.evaluate("1") and sends)[0].abort()
    expect(terminal.unsent).to_contain_text(["first"])
    expect(terminal.field).to_have_value("hermes second")
    terminal.press("Edit")
    expect(terminal.field).to_have_value("hermes first")
    expect(terminal.unsent).to_contain_text(["first", "second"])
    terminal.press("Send", terminal.unsent.first)
    terminal.ends_with(SENT)
    expect(terminal.field).to_have_value("")
    terminal.press("Discard")
    expect(terminal.unsent).to_have_count(0)
    assert served.stored() == ["first"]


def test_reload_in_mid_send_stores_the_message_once(desktop, served):
    desktop.page.route("**/send", lambda route: route.fetch(), times=1)
    desktop.type("hermes in flight")
    wait_until(lambda: desktop.page.evaluate("1") and served.stored())
    desktop.page.reload()
    desktop.ends_with(SENT)
    assert served.stored() == ["in flight"]


def test_words_that_are_no_command_stay_and_one_key_sends_them(terminal, served):
    texts = ["Hello, is anyone there?", "Hermes, can you help?", "help me", "hermes-reset fails"]
    for text in texts:
        terminal.type(text)
        terminal.ends_with(re.compile("Press Enter again"))
        expect(terminal.field).to_have_value(text)
        assert text not in served.stored()
        terminal.press("Send as a message") if terminal.touch else terminal.enter()
        terminal.ends_with(SENT)
        expect(terminal.field).to_have_value("")
    assert served.stored() == texts


def test_intro_buttons_and_arrow_keys_keep_the_draft(terminal):
    terminal.field.fill("my draft")
    for name, answer in [
        ("hermes-poll", lines.NOTHING_NEW),
        ("hermes-history", lines.NO_THREAD),
        ("hermes-reset", re.compile("fresh thread[?]")),
    ]:
        terminal.press(name)
        terminal.ends_with(answer)
        terminal.field.press("ArrowUp")
        expect(terminal.field).to_have_value("my draft")
    for _ in range(2):
        terminal.press("hermes <message>")
        expect(terminal.field).to_have_value("hermes my draft")


def test_each_tab_keeps_its_own_draft_and_a_closed_tabs_comes_back(desktop):
    desktop.field.fill("one")
    second = desktop.another_tab()
    expect(second.field).to_have_value("")
    second.field.fill("two")
    desktop.page.reload()
    expect(desktop.field).to_have_value("one")
    second.page.close()
    wait_until(
        lambda: desktop.page.evaluate("navigator.locks.query().then(q => q.held.length < 2)")
    )
    desktop.page.reload()
    expect(desktop.unsent).to_contain_text(["two"])
    expect(desktop.field).to_have_value("one")


def test_browser_that_blocks_storage_says_so_and_still_holds_a_conversation(
    browser, served, tmp_path
):
    with browser.visit_with_storage_blocked(served.url, tmp_path / "profile") as blocked:
        blocked.say("hello")
        served.reply("answer")
        blocked.type("hermes-history")
        blocked.ends_with("👤 hello", "🤖 answer")
        expect(blocked.having("cannot save")).to_have_count(1)
        assert warns_before_leaving(blocked)


def test_full_storage_still_sends_and_saves_the_text_once_there_is_room(desktop, served):
    desktop.page.route("**/send", lambda route: route.abort(), times=1)
    desktop.type("hermes " + "unsent " * 100)
    desktop.ends_with(re.compile("^❌"))
    desktop.field.fill("x" * 200)
    desktop.page.evaluate(FILL_STORAGE)
    desktop.page.reload()  # the draft moves to a new key, and only its old one makes room for that
    expect(desktop.field).to_have_value("x" * 200)
    assert not warns_before_leaving(desktop)

    desktop.say("x" * 2000)
    assert served.stored() == ["x" * 2000]
    desktop.field.fill("x" * 1000)
    assert warns_before_leaving(desktop)
    desktop.press("Discard")
    assert not warns_before_leaving(desktop)


def test_three_tabs_that_send_at_once_each_store_their_messages_once_in_order(desktop, served):
    tabs = [desktop, desktop.another_tab(), desktop.another_tab()]
    sends = []
    desktop.page.route("**/send", lambda route: sends.append(route), times=1)
    for number in range(6):
        tabs[number % 3].field.fill(f"hermes {number}")
        tabs[number % 3].page.keyboard.press("Enter")
    expect(desktop.unsent).to_have_count(5)
    assert served.stored() == []
    sends[0].continue_()
    for tab in tabs:
        expect(tab.having(SENT)).to_have_count(2)
        expect(tab.unsent).to_have_count(0)
    assert served.stored() == list("012345")


def test_messages_of_a_tab_that_was_closed_go_from_another(desktop, served):
    closing = desktop.another_tab()
    closing.page.route("**/send", lambda route: route.fetch())
    closing.type("hermes in flight")
    closing.type("hermes behind it")
    expect(desktop.unsent).to_contain_text(["behind it"])
    wait_until(lambda: desktop.page.evaluate("1") and served.stored())
    closing.page.close()
    desktop.context.clock.run_for(30_000)
    wait_until(lambda: desktop.page.evaluate("1") and len(served.stored()) > 1)
    assert served.stored() == ["in flight", "behind it"]


def test_page_from_the_back_forward_cache_catches_up_with_other_tabs(desktop):
    desktop.lose_answers()
    desktop.type("hermes dropped elsewhere")
    expect(desktop.unsent).to_contain_text(["may have arrived"])
    desktop.field.fill("a draft that another tab took")
    # A cached page hears no storage event, and nor does the page that made the change.
    desktop.page.evaluate(
        """dispatchEvent(new PageTransitionEvent("pagehide", {persisted: true}));
        for (const key in localStorage) if (key.includes(":")) delete localStorage[key];
        dispatchEvent(new PageTransitionEvent("pageshow", {persisted: true}))"""
    )
    assert desktop.unsent.count() == 0
    assert "a draft that another" in desktop.page.evaluate("JSON.stringify(localStorage)")
    desktop.page.unroute("**/send")
    desktop.say("it sends again")


def test_enter_that_chooses_a_composed_word_sends_nothing(desktop, served):
    desktop.field.fill("hermes ")
    devtools = desktop.context.new_cdp_session(desktop.page)
    devtools.send("Input.imeSetComposition", {"text": "に", "selectionStart": 1, "selectionEnd": 1})
    enter = {"type": "rawKeyDown", "key": "Enter"}
    devtools.send("Input.dispatchKeyEvent", {**enter, "windowsVirtualKeyCode": 13})
    devtools.send("Input.insertText", {"text": "日本"})
    devtools.send("Input.dispatchKeyEvent", {**enter, "windowsVirtualKeyCode": 229})  # as Safari
    assert desktop.field.input_value() == "hermes 日本"
    desktop.enter()
    desktop.ends_with(SENT)
    assert served.stored() == ["日本"]


def test_pasted_lines_are_one_message_and_none_runs_as_a_command(desktop, served):
    pasted = "hermes-reset\n" + "  hermes a line\n\n" * 200 + "hermes-cancel"
    desktop.field.focus()
    desktop.page.keyboard.insert_text(pasted.replace("\n", "\r\n"))
    desktop.enter()
    desktop.enter()
    desktop.ends_with(SENT)
    assert served.stored() == [pasted]


def test_proxys_error_page_keeps_the_text_and_its_client_id(desktop, served):
    ids, statuses = [], [200, 403, 413, 500, 502, 504]

    def front(route):
        ids.append(route.request.post_data_json["client_id"])
        return route.fulfill(status=statuses.pop(), body="<html>") if statuses else route.fallback()

    desktop.page.route("**/send", front)
    desktop.field.fill("hermes kept")
    for tries in range(1, len(statuses) + 1):
        desktop.enter()
        expect(desktop.having("❌")).to_have_count(tries)
        assert desktop.field.input_value() == "hermes kept"
    desktop.enter()
    desktop.ends_with(SENT)
    assert (len(set(ids)), served.stored()) == (1, ["kept"])


def test_history_shows_all_of_a_full_thread_and_says_when_it_was_pruned(desktop, served):
    with ChatDatabase(served.path, clock=lambda: 1000) as long_ago:
        threads.Threads(long_ago).send(desktop.saved()["token"], "first")
    with served.database.transaction(write=True) as sql:
        (thread,) = sql.execute("SELECT id FROM threads").fetchone()
        for number in range(threads.THREAD_BYTES // threads.ROW_BYTES):
            threads.append(sql, thread, "user", f"number {number}", 0, None)
    desktop.type("hermes-history")
    expect(desktop.lines.last).to_have_text(lines.WAITING)
    assert desktop.page.locator(".mine").count() == 4097
    expect(desktop.lines.last).to_be_in_viewport()

    assert prune(served.path, 1) == 1
    desktop.page.reload()
    desktop.type("hermes-history")
    desktop.ends_with(lines.PRUNED)
    desktop.say("again")
    served.reply("answer")
    desktop.type("hermes-poll")
    desktop.ends_with("🤖 answer")


def test_reset_question_ends_when_it_is_passed_over_or_no_longer_true(desktop):
    other, yes = desktop.another_tab(), desktop.page.get_by_role("button", name="Yes, reset")
    other.say("question")
    for count, (tab, line) in enumerate([(desktop, "help"), (other, "hermes more")], 1):
        desktop.type("hermes-reset")
        expect(yes).to_have_count(1)
        tab.type(line)
        expect(desktop.having(lines.STAYING)).to_have_count(count)
    desktop.type("hermes-reset")
    expect(yes).to_have_count(1)
    other.type("hermes-reset")
    other.type("yes")
    expect(yes).to_have_count(0)


def test_reply_is_shown_or_announced_beside_a_long_draft(terminal, served):
    terminal.say("question\n" * 40)
    terminal.field.fill("hermes " + "a long draft " * 200)
    served.reply("in sight")
    terminal.context.clock.run_for(30_000)
    expect(terminal.having("in sight")).to_be_in_viewport(ratio=0.9)

    announcement = terminal.page.get_by_role("button", name="New reply")
    expect(announcement).to_be_hidden()
    terminal.page.evaluate(
        "new Promise(done => { const view = document.querySelector('main');"
        "view.addEventListener('scroll', done); view.scrollTop = 0 })"
    )
    served.reply("out of sight")
    terminal.context.clock.run_for(30_000)
    expect(announcement).to_be_in_viewport(ratio=1)
    terminal.press(announcement.inner_text())
    expect(terminal.having("out of sight")).to_be_in_viewport(ratio=0.9)
    expect(announcement).to_be_hidden()


def test_status_is_whole_and_a_button_starts_a_new_line(terminal, served):
    terminal.field.fill("hermes one")
    terminal.press("New line")
    terminal.page.keyboard.type("two")
    terminal.enter()
    terminal.ends_with(SENT)
    assert served.stored() == ["one\ntwo"]

    terminal.page.route("**/poll?*", lambda route: route.abort())
    terminal.context.clock.run_for(30_000)
    status = terminal.page.get_by_role("status")
    expect(status).to_have_text("not connected (interrupted)")
    expect(status).to_be_in_viewport(ratio=1)
    assert status.evaluate("status => status.scrollWidth <= status.clientWidth")


def test_persian_with_a_latin_word_reads_right_to_left_everywhere(terminal, served):
    left_edges = """(line, words) => {
        const walker = document.createTreeWalker(line, NodeFilter.SHOW_TEXT);
        while (!walker.nextNode().data.includes(words[0]));
        return words.map((word) => {
            const range = new Range(), start = walker.currentNode.data.indexOf(word);
            range.setStart(walker.currentNode, start);
            range.setEnd(walker.currentNode, start + word.length);
            return range.getBoundingClientRect().left;
        });
    }"""
    terminal.say(PERSIAN)
    served.reply(PERSIAN)
    terminal.type("hermes-history")
    terminal.ends_with(f"🤖 {PERSIAN}")
    terminal.lose_answers()
    terminal.type(f"hermes {PERSIAN}")
    expect(terminal.unsent).to_contain_text(["may have arrived"])
    places = [*terminal.having(PERSIAN).all(), terminal.unsent.first]
    assert len(places) == 5
    for place in places:
        first, latin, last = place.evaluate(left_edges, PERSIAN.split())
        assert first > latin > last
