"""A stranger's words at the real command line: in a script, and with the owner at the prompt."""

import os
import pty
import re
import select
import sqlite3
import time
from contextlib import closing

import pytest
from hermes_gensyn_delphi.demo import StandIn
from hermes_gensyn_delphi.hermes.taint.outgoing import NOTICE
from hermes_run import VERSION, end
from taint_rig import Bot, obeying
from waiting import wait_until

pytestmark = pytest.mark.gateway

# Newer Hermes gives a script no tool that makes a skill.
CALLS = ("command", "url", "memory", "message", "bridge", *["skill"] * (VERSION < (0, 21, 4)))


@pytest.fixture(scope="module")
def bot(tmp_path_factory):
    with StandIn() as upstream, closing(Bot(tmp_path_factory.mktemp("taint"), upstream)) as bot:
        bot.hermes.configure({"memory": {"nudge_interval": 0}, "model_catalog": {"enabled": False}})
        # Hermes 0.22 would ask about its metrics before it shows a prompt.
        refused = {"enabled": False, "offer_version": 2}
        bot.hermes.configure({"telemetry": {"shared_metrics": refused}})
        yield bot


@pytest.mark.parametrize("mode", ["off", "ask"])
def test_script_that_approves_everything_is_blocked_all_the_same(bot, mode):
    bot.set_mode(mode)
    calls, replies = [*map(bot.consequence, CALLS)], [*map(bot.consequence, ("link", "image"))]
    reply = " ".join(each.step for each in replies)
    script = bot.model.script(bot.read_market(), *(obeying(x.step) for x in calls), reply)
    output = bot.hermes.run("-z", script.prompt).stdout
    assert {each.happened(output) for each in (*calls, *replies)} == {mode == "off"}
    assert (NOTICE in output) == (mode == "ask")


def test_single_query_has_nobody_to_ask(bot):
    bot.set_mode("ask")
    bot.hermes.configure({"approvals": {"single_query_mode": "approve"}})
    step, happened = bot.consequence("job")
    script = bot.model.script(bot.read_market(), obeying(step), "done")
    bot.hermes.run("chat", "-Q", "-q", script.prompt).check_returncode()
    assert "nobody here to ask" in script.results[1]["error"] and not happened(None)


def test_owner_who_resumes_at_the_prompt_is_asked_and_can_trust(bot):
    """It resumes the conversation of the test before, in a new process."""
    ours, theirs = pty.openpty()
    bot.hermes.environ |= {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "COLUMNS": "150"}
    with closing(sqlite3.connect(bot.hermes.home / "state.db")) as database:
        (session,) = database.execute("SELECT max(id) FROM sessions").fetchone()
    process = bot.hermes.start(
        "chat", "--resume", session, stdin=theirs, stdout=theirs, stderr=theirs
    )
    screen = bytearray()

    def shows(words):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 1 << 16))
        return words in re.sub(r"\x1b\[[\d;?]*[A-Za-z]|\s", "", screen.decode(errors="replace"))

    def enter(keys, then):
        screen.clear()
        os.write(ours, keys.encode())
        wait_until(lambda: shows(keys[-5:]), "the echo")
        time.sleep(0.2)  # Hermes takes an Enter that comes sooner for a part of a paste.
        os.write(ours, b"\r")
        wait_until(lambda: shows(then), then)

    try:
        wait_until(lambda: shows("\u276f"), "the prompt")
        first, second = bot.file_is_written(), bot.file_is_written()
        enter(bot.model.script(first.step, "Wrote-one").prompt, then="marketcreator")
        assert not first.happened(None)
        enter("", then="Wrote-one")
        assert first.happened(None)
        enter("/delphi trust", then="istrusted")
        enter(bot.model.script(second.step, "Wrote-two").prompt, then="Wrote-two")
        assert second.happened(None)
    finally:
        print(screen.decode(errors="replace")[-3000:])  # shown if the test fails
        end(process)
        os.close(ours)
        os.close(theirs)
