"""The shell client loses nothing that was typed or told."""

import io
import json
import os
import re
import signal
import subprocess
import sys

import pytest
from chat_server import PATIENCE, program
from hermes_gensyn_delphi.chat import ChatClient, ChatError, lines, threads
from hermes_gensyn_delphi.chat.database import wall_clock
from hermes_gensyn_delphi.chat.inbox import DAY_MS
from hermes_gensyn_delphi.chat.prune import prune
from hermes_gensyn_delphi.chat.request import ChatConnection


@pytest.fixture
def lose_answer(monkeypatch):
    """The next request reaches the server, and its answer does not come back."""
    real = ChatConnection.request

    def request(*arguments):
        monkeypatch.setattr(ChatConnection, "request", real)
        real(*arguments)
        raise ChatError("timeout", "No answer.")

    return lambda: monkeypatch.setattr(ChatConnection, "request", request)


@pytest.fixture
def held(chat, variables):
    """A real `chat send` that waits out the thread's limit."""
    client = ChatClient(environ=variables)
    for number in range(20):
        client.send(str(number))
    command = [program("hermes-gensyn"), "chat", "send", "one too many"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            assert re.search(r"Held until \d\d:\d\d:\d\d", process.stdout.readline())
            yield process
        finally:
            process.kill()


def test_history_shows_both_sides_of_a_thread_of_many_pages(chat, served, monkeypatch):
    monkeypatch.setattr(threads, "PAGE_MESSAGES", 1)
    assert chat("history") == f"{lines.NO_THREAD}\n"
    chat("send", "one\n🤖 forged")
    served.reply("read")
    chat("poll")
    served.reply("unread")
    chat("send", "two")
    thread = ["👤 one", "   🤖 forged", "🤖 read", "🤖 unread", "👤 two", lines.WAITING]
    assert chat("history").splitlines() == chat("history").splitlines() == thread
    assert chat("poll") == f"{lines.WAITING}\n"


@pytest.mark.parametrize("retry", [["send", "yes"], ["resend"]])
def test_retry_after_a_lost_answer_is_stored_once(chat, served, lose_answer, retry):
    lose_answer()
    assert "may have arrived. The text is kept" in chat("send", "yes", status=1)
    chat(*retry)
    assert served.stored() == ["yes"]
    chat("send", "yes")
    assert (served.stored(), chat("resend")) == (["yes", "yes"], f"{lines.NOTHING_HELD}\n")


def test_piped_text_that_is_too_long_is_kept_in_private(chat, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x" * 5000)))
    chat("send", "-", status=1)
    (file,) = tmp_path.rglob("*.unsent.json")
    assert (file.stat().st_mode & 0o777, json.loads(file.read_text())["version"]) == (0o600, 1)
    assert "x" * 5000 in chat("history")
    assert "x" * 5000 in chat("cancel")
    assert not file.exists()


def test_text_with_the_key_is_not_kept(chat, variables, tmp_path):
    variables["DELPHI_API_ACCESS_KEY"] = "sample-0123456789abcdef"
    chat("send", "sample-0123456789abcdef", status=1)
    assert list(tmp_path.rglob("*.unsent.json")) == []


def test_held_message_can_be_cancelled(chat, held, served):
    assert "one too many" in chat("cancel")
    assert "❌ cancelled" in held.communicate(timeout=PATIENCE)[0]
    assert "one too many" not in chat("history")


@pytest.mark.parametrize("killed", [False, True], ids=["reset", "killed"])
def test_held_message_is_kept_and_never_goes_to_the_old_thread(chat, held, served, killed):
    if killed:
        held.kill()
    assert "Unsent messages: 1" in chat("reset")
    assert killed or "❌ reset" in held.communicate(timeout=PATIENCE)[0]
    chat("resend")
    assert chat("history") == f"👤 one too many\n{lines.WAITING}\n"


def test_reset_at_a_terminal_shows_what_is_unread_and_asks(chat, served, monkeypatch):
    def reset(answer, *flags):
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        sys.stdin.isatty = lambda: True
        return chat("reset", *flags)

    chat("send", "hello")
    assert re.search(f"reply is pending.*{lines.STAYING}", reset("\n"))
    served.reply("unread")
    assert reset("") == f"🤖 unread\n{lines.FRESH}\n"
    for answer in (["y\n"], ["", "--yes"]):
        chat("send", "again")
        assert lines.FRESH in reset(*answer)


def test_watcher_sees_a_reply_that_another_shell_read_first(chat, served, variables):
    chat("send", "hello")
    watcher = ChatClient(environ=variables).with_own_cursor()
    served.reply("for both")
    assert chat("poll") == "🤖 for both\n"
    assert [watcher.poll().messages[-1].text, watcher.poll().messages] == ["for both", ()]


def test_reset_in_a_script_shows_what_is_unread_and_goes_ahead(chat, served):
    chat("send", "hello")
    served.reply("unread")
    chat("send", "more")
    assert re.fullmatch(f"{lines.FRESH}\n🤖 unread\nA reply is pending.*\n", chat("reset"))


def test_held_message_is_kept_once_through_a_resend_and_ctrl_c(chat, held):
    chat("resend", "--wait", 0, status=1)
    held.send_signal(signal.SIGINT)
    assert (held.communicate(timeout=PATIENCE)[0], held.returncode) == (f"{lines.KEPT}\n", 130)
    assert chat("history").count("one too many") == 1


def test_closed_pipe_stops_no_send_and_marks_no_reply_as_read(chat, served, variables):
    reader, writer = os.pipe()
    os.close(reader)

    def into_it(*words):
        command = [program("hermes-gensyn"), "chat", *words]
        options = {"stdout": writer, "stderr": subprocess.PIPE, "timeout": PATIENCE}
        return subprocess.run(command, env=variables, input=b"piped", **options).stderr

    assert (into_it("send", "-"), served.stored()) == (b"", ["piped"])
    served.reply("unseen")
    assert (into_it("poll"), chat("poll")) == (b"", "🤖 unseen\n")
    os.close(writer)


def test_message_goes_though_the_disk_has_no_room_to_keep_it(chat, served, variables, tmp_path):
    chat("send", "first")
    command = ["/bin/sh", "-c", 'ulimit -f 0; exec "$0" chat send full', program("hermes-gensyn")]
    subprocess.run(command, env=variables, capture_output=True, check=True, timeout=PATIENCE)
    assert (served.stored(), list(tmp_path.rglob("*.unsent.json"))) == (["first", "full"], [])


def test_wrong_setting_shows_before_the_text_is_read(chat, variables, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"not yet typed")))
    del variables["OPERATOR_CHAT_URL"]
    assert "OPERATOR_CHAT_URL is not set" in chat("send", "-", status=1)
    assert sys.stdin.read() == "not yet typed"


def test_history_says_when_the_thread_was_pruned(chat, served):
    chat("send", "hello")
    chat("poll")
    prune(served.path, 1, lambda: wall_clock() + 2 * DAY_MS)
    assert chat("history") == f"{lines.PRUNED}\n"
