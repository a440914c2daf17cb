"""The web terminal's main jobs in real Firefox, at desktop and phone size."""

import pytest
from chat_browser import SENT, SIZES
from chat_firefox import BACKSPACE, PAGE_DOWN, PAGE_UP, firefox
from chat_server import Served, reserved_port
from hermes_gensyn_delphi.chat import lines, routes
from waiting import wait_until

SCROLLED = "document.querySelector('main').scrollTop"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as launched:
        yield launched


@pytest.fixture(params=SIZES)
def viewport(request):
    return SIZES[request.param]["viewport"]


def test_conversation_outlasts_a_reload_and_ends_with_a_reset(
    browser, viewport, served, monkeypatch
):
    with browser.visit(served.url, viewport) as tab:
        tab.type("hermes\n  a <b>\n    b 😀")
        tab.ends_with(SENT)
        tab.type("Hermes is slow")
        tab.ends_with("Press Enter again")
        tab.click("Send as a message")
        tab.ends_with(SENT)
        assert served.stored() == ["  a <b>\n    b 😀", "Hermes is slow"]
        tab.type("hermes-poll")
        tab.ends_with(lines.WAITING)
        served.reply("<i>answer</i>")
        tab.evaluate("runTimer()")
        tab.ends_with("^🤖 <i>answer</i>$")

        tab.keys("hermes draft")
        tab.reload()
        assert tab.field() == "hermes draft"
        tab.click("hermes-poll")
        tab.ends_with(lines.NOTHING_NEW)
        assert tab.texts(".reply") == []
        tab.click("hermes-history")
        tab.ends_with("answer")
        assert tab.texts(".mine") == [f"👤 {text}" for text in served.stored()]

        monkeypatch.setattr(routes, "SENDS_PER_THREAD", 2)
        tab.type(" held")
        tab.ends_with("Held until")
        tab.type("hermes-reset")
        tab.ends_with("Held messages: 1")
        tab.type("yes")
        tab.ends_with(lines.FRESH)
        assert tab.unsent() == ["draft held"]
        tab.click("Send")
        tab.ends_with(SENT)
        assert (served.stored()[2:], served.inbox.totals().threads) == (["draft held"], 2)


def test_what_is_typed_while_the_server_is_stopped_goes_as_meant(browser, viewport, tmp_path):
    with (
        reserved_port() as port,
        Served(tmp_path / "chat.db", port=port) as first,
        browser.visit(first.url, viewport) as tab,
    ):
        first.stop()
        for line in ("hermes pay 100", "hermes drop", "hermes-poll"):
            tab.type(line)
            tab.ends_with("^❌ interrupted.*try again")
        assert tab.unsent() == ["pay 100", "drop"]
        tab.click("Discard", times=2)
        assert tab.unsent() == ["pay 100"]

        with Served(first.path, port=port) as second:
            other = tab.another_tab()
            other.click("Edit")
            other.type(BACKSPACE)
            other.ends_with(SENT)
            wait_until(lambda: tab.unsent() == [])
            assert second.stored() == ["pay 10"]


def test_reply_that_came_while_scrolled_up_prints_after_a_reload(browser, viewport, served):
    with browser.visit(served.url, viewport) as tab:
        tab.type("hermes question")
        tab.ends_with(SENT)
        served.reply("line\n" * 80)
        tab.evaluate("runTimer()")
        tab.ends_with("^🤖 line")
        start = tab.evaluate(SCROLLED)
        tab.keys(PAGE_DOWN)
        wait_until(lambda: tab.evaluate(SCROLLED) > start)
        tab.keys(PAGE_UP * 2)
        wait_until(lambda: tab.evaluate(SCROLLED) == 0)
        served.reply("unseen")
        tab.evaluate("runTimer()")
        tab.ends_with("^🤖 unseen")
        tab.reload()
        tab.ends_with("^🤖 unseen")
        assert tab.texts(".reply") == ["🤖 unseen"]
