"""The operator gets exactly what the visitor meant, once: in Chromium, by keyboard and by touch."""

import re

import pytest
from chat_browser import SENT, SIZES, chromium
from chat_server import Served, reserved_port
from hermes_gensyn_delphi.chat import lines
from playwright.sync_api import expect
from waiting import wait_until

FAILED = re.compile("^❌ interrupted")
SCROLLED = "document.querySelector('main').scrollTop"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(params=SIZES)
def size(request):
    return request.param


@pytest.fixture
def terminal(browser, served, size):
    with browser.visit(served.url, size) as opened:
        yield opened


def fail(terminal, *texts):
    """Sends that never reach the server."""
    terminal.page.route("**/send", lambda route: route.abort())
    for text in texts:
        terminal.type(f"hermes {text}")
        terminal.ends_with(FAILED)
    terminal.page.unroute("**/send")


def expect_unsent(terminal, *texts):
    expect(terminal.unsent.locator(".words")).to_have_text(list(texts))


def close(tab, other):
    """Waits until the browser has let go of the closed tab's draft."""
    holders = "navigator.locks.query().then(({held}) => held.length)"
    tab.page.close()
    wait_until(lambda: other.page.evaluate(holders) == 1)


def test_sentence_that_starts_with_a_commands_word_is_sent_whole(terminal, served):
    sentences = ["Hermes is not answering", "Feedback on the deploy: it broke", "HERMES help"]
    for sentence in sentences:
        terminal.type(sentence)
        terminal.ends_with(re.compile("Press Enter again"))
        terminal.enter()
        terminal.ends_with(f"hermes {sentence}", lines.SENDING, SENT)
    terminal.field.fill("Hermes again")
    terminal.press("hermes <message>")
    terminal.enter()
    terminal.ends_with(SENT)
    terminal.type("feedback as before")
    terminal.ends_with(SENT)
    assert served.stored() == [*sentences, "Hermes again", "as before"]


def test_block_keeps_its_indentation_however_it_is_begun(terminal, served):
    block = "    if ready:\n        go()"
    typed = {
        f"hermes\n{block}": block,
        f"feedback \n\n{block}\n": block,
        f"hermes {block}": block,
        "hermes\n\tgo()": "\tgo()",
        "  hermes   one line ": "one line",
    }
    for line in typed:
        terminal.type(line)
        terminal.ends_with(SENT)
        expect(terminal.field).to_have_value("")
    terminal.type(f"\n{block}")
    terminal.press("Send as a message")
    terminal.ends_with(SENT)
    assert served.stored() == [*typed.values(), block]


def test_edit_replaces_a_message_that_a_stopped_server_did_not_take(browser, size, tmp_path):
    with (
        reserved_port() as port,
        Served(tmp_path / "chat.db", port=port) as first,
        browser.visit(first.url, size) as terminal,
    ):
        first.stop()
        for line in ("hermes pay 100", "hermes-poll"):
            terminal.type(line)
            terminal.ends_with(re.compile("^❌ interrupted.*try again.*tell the operator"))
        terminal.press("Edit")
        terminal.field.fill("hermes pay 10")
        with Served(first.path, port=port) as second:
            terminal.page.reload()
            expect(terminal.unsent).to_contain_text(["edit will replace"])
            terminal.enter()
            terminal.ends_with(lines.SENDING, SENT)
            expect_unsent(terminal)
            assert second.stored() == ["pay 10"]


def test_any_edit_replaces_its_message_and_a_new_line_does_not(terminal, served):
    keyboard = terminal.page.keyboard
    fail(terminal, "other", "pay 1000")
    terminal.field.press("End")
    keyboard.press("Backspace")  # of the text that came back, without a press of Edit
    terminal.press("Edit", terminal.unsent.first)
    expect_unsent(terminal, "other", "pay 100")

    terminal.field.fill("hermes " + "x" * 4001)
    terminal.enter()
    terminal.ends_with(re.compile("^❌ too_long"))
    terminal.field.fill("")
    terminal.say("unrelated")
    expect_unsent(terminal, "other", "pay 100")

    terminal.press("Edit", terminal.unsent.last)
    keyboard.press("Backspace")
    terminal.enter()
    terminal.ends_with(SENT)
    expect_unsent(terminal, "other")
    assert served.stored() == ["unrelated", "pay 10"]


@pytest.mark.parametrize("label", ["Discard", "Send"])
def test_double_tap_acts_on_one_message(terminal, served, label):
    fail(terminal, "one", "two")
    box = terminal.unsent.last.get_by_role("button", name=label).bounding_box()
    tap = terminal.page.touchscreen.tap if terminal.touch else terminal.page.mouse.click
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    tap(*spot)
    expect_unsent(terminal, "one")
    terminal.context.clock.run_for(150)
    tap(*spot)
    terminal.type("hermes-history")
    terminal.ends_with(lines.WAITING if label == "Send" else lines.NO_THREAD)
    expect_unsent(terminal, "one")

    terminal.context.clock.run_for(500)
    tap(*spot)  # so the second tap did land on a button
    expect_unsent(terminal)


def test_yes_after_the_operators_question_resets_nothing(terminal, served):
    terminal.say("May I deploy?")
    token = terminal.saved()["token"]
    terminal.type("hermes-reset")
    terminal.ends_with(re.compile("Type yes or no"))
    served.reply("Shall I go ahead?")
    terminal.context.clock.run_for(30_000)
    terminal.ends_with(lines.STAYING, "🤖 Shall I go ahead?")
    expect(terminal.page.get_by_role("button", name="Yes, reset")).to_have_count(0)
    terminal.type("yes")
    terminal.enter()
    terminal.ends_with(SENT)
    assert (terminal.saved()["token"], served.stored()) == (token, ["May I deploy?", "yes"])


def test_card_clears_when_the_thread_has_that_very_message(terminal, served):
    terminal.say("yes")
    fail(terminal, "yes")  # the thread has the same words, but not this message
    terminal.lose_answers()
    terminal.type("hermes stored")
    terminal.ends_with(FAILED)
    terminal.type("hermes-history")
    terminal.ends_with("📬 arrived after all:stored", SENT, "👤 yes", "👤 stored", lines.WAITING)
    expect_unsent(terminal, "yes")

    terminal.type("hermes found by the timer")
    expect(terminal.field).to_have_value("hermes found by the timer")
    terminal.ends_with(FAILED)
    terminal.context.clock.run_for(30_000)
    terminal.ends_with(SENT)
    expect(terminal.field).to_have_value("")
    terminal.press("Discard")
    terminal.ends_with("🚫 cancelled:yes", re.compile("may have arrived before"))
    assert served.stored() == ["yes", "stored", "found by the timer"]


def test_closed_tabs_copy_of_a_message_ends_with_the_message(terminal, served):
    closing = terminal.another_tab()
    fail(closing, "once")
    expect(closing.field).to_have_value("hermes once")
    close(closing, terminal)
    terminal.press("Send")
    terminal.ends_with(SENT)

    new = terminal.another_tab()
    wait_until(lambda: new.page.evaluate("Object.keys(localStorage)") == ["hermes-chat"])
    assert (new.field.input_value(), served.stored()) == ("", ["once"])


def test_command_after_a_failed_send_does_not_join_the_leftover(terminal, served):
    keyboard = terminal.page.keyboard
    # The leftover is selected at first. A tap puts the caret anywhere in it.
    for count, moves in enumerate([[], ["End"], ["Home"], ["End", "ArrowLeft"]], 1):
        fail(terminal, "pay 100")
        terminal.field.focus()
        for key in moves:
            keyboard.press(key)
        keyboard.insert_text("hermes-poll")
        if not moves:
            expect(terminal.field).to_have_value("hermes-poll")
        terminal.enter()
        expect(terminal.having(lines.NOTHING_NEW)).to_have_count(count)

    for text, added in [("pay 100", "hermes next"), ("please run", " hermes-poll")]:
        fail(terminal, text)
        terminal.field.press("End")
        keyboard.insert_text(added)
        terminal.enter()
        terminal.ends_with(SENT)
        expect_unsent(terminal, "pay 100")
    assert served.stored() == ["next", "please run hermes-poll"]


def test_local_refusal_prints_no_sending_and_leaves_the_field_free(terminal, served):
    for line, cause in [("hermes " + "x" * 4001, "too_long"), ("hermes", "bad_request")]:
        terminal.type(line)
        terminal.ends_with(line, re.compile(f"^❌ {cause}"))
    expect(terminal.field).to_have_value("")
    terminal.page.evaluate("localStorage['hermes-chat'] = '{'")
    terminal.type("hermes kept")
    terminal.ends_with("hermes kept", re.compile("^❌ bad_token"))
    terminal.page.keyboard.insert_text("hermes-reset")
    terminal.enter()
    terminal.ends_with(lines.FRESH)
    terminal.press("Send")
    terminal.ends_with(lines.SENDING, SENT)
    assert served.stored() == ["kept"]


def test_reply_is_unread_until_it_was_in_sight_and_page_keys_scroll(terminal, served):
    terminal.say("question")
    served.reply("seen\n" * 100)
    served.reply("below the fold")
    terminal.context.clock.run_for(30_000)
    terminal.ends_with("🤖 below the fold")
    start = terminal.page.evaluate(SCROLLED)
    terminal.field.press("PageDown")
    assert terminal.page.evaluate(SCROLLED) > start
    for _ in range(2):
        terminal.field.press("PageUp")
    assert terminal.page.evaluate(SCROLLED) < start
    last = served.reply("while scrolled up")
    terminal.context.clock.run_for(30_000)
    terminal.ends_with("🤖 while scrolled up")

    terminal.page.reload()
    expect(terminal.having("🤖")).to_have_text(["🤖 below the fold", "🤖 while scrolled up"])
    assert terminal.saved()["cursor"] == last.epoch

    served.reply("seen\n" * 100)
    last = served.reply("scrolled to")
    terminal.type("hermes-history")
    terminal.ends_with("🤖 scrolled to")
    assert terminal.saved()["cursor"] < last.epoch
    terminal.press("🤖 New reply: show it")
    wait_until(lambda: terminal.saved()["cursor"] == last.epoch)


def test_button_keeps_the_focus_when_another_card_goes(terminal):
    fail(terminal, "one", "two")
    discard = terminal.page.get_by_role("button", name="Discard", exact=True)
    discard.last.focus()
    other = terminal.another_tab()
    other.press("Discard", other.page.locator("#outbox li").first)
    terminal.page.bring_to_front()
    expect(discard).to_have_count(1)
    assert discard.evaluate("button => button === document.activeElement")


def test_typing_goes_on_in_the_field_after_enter_on_a_button(terminal, served):
    fail(terminal, "one", "two")
    terminal.field.fill("hermes draft")
    for label in ("hermes-reset", "No, stay", "Send", "Discard"):
        terminal.page.get_by_role("button", name=label, exact=True).first.press("Enter")
        expect(terminal.field).to_be_focused()
        terminal.page.keyboard.press("Enter")  # a double press must not send the draft
        terminal.page.keyboard.type("!")
    expect(terminal.field).to_have_value("hermes draft!!!!")
    terminal.lines.last.click()
    terminal.page.keyboard.type("?")
    terminal.page.keyboard.press("Enter")
    wait_until(lambda: terminal.page.evaluate("1") and len(served.stored()) > 1)
    assert served.stored() == ["one", "draft!!!!?"]


def test_unsent_list_shows_its_count_and_buttons_at_320_px(terminal, size, request):
    terminal.page.set_viewport_size({"width": 320, "height": 568})
    request.addfinalizer(lambda: terminal.page.set_viewport_size(SIZES[size]["viewport"]))
    # There is room for two short messages. The list scrolls to the newest.
    for count, texts, in_sight in [(2, ["one", "two"], 6), (3, ["long " * 200], 3)]:
        fail(terminal, *texts)
        expect(terminal.page.get_by_text(f"{count} unsent")).to_be_in_viewport(ratio=1)
        for button in terminal.unsent.get_by_role("button").all()[-in_sight:]:
            expect(button).to_be_in_viewport(ratio=1)
    terminal.type("hermes-cancel")
    expect(terminal.page.locator("#count")).to_be_hidden()

    terminal.page.evaluate("localStorage['hermes-chat'] = '{\"version\": 2}'")
    terminal.type("hermes " + "long " * 200)  # a long text with a long cause
    expect(terminal.unsent.get_by_role("button").last).to_be_in_viewport(ratio=1)
