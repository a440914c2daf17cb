import json
import logging
import subprocess
import sys
from dataclasses import replace

import pytest
from hermes_gensyn_delphi.gate.audit import AuditEvent, event, file, flush, record
from hermes_gensyn_delphi.gate.audit.summary import summarize
from waiting import wait_until

CALL = AuditEvent("irc:ann", "guest", "delphi_get_market", "allowed", "granted", requests=1)
REFUSAL = AuditEvent("irc:eve", "blocked", "turn", "refused", "blocked", steps=0, tokens=0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


@pytest.mark.parametrize("callers", [1, 5000])
def test_flood_of_refusals_pushes_no_event_out_and_the_logger_gets_each(
    path, callers, monkeypatch, caplog
):
    monkeypatch.setattr(file, "MAX_BYTES", 30_000)
    caplog.set_level(logging.INFO, "hermes_gensyn_delphi.audit")
    record(CALL, path)
    for n in range(5000):
        record(replace(REFUSAL, caller=f"irc:{n % callers}"), path)
    flush()
    summary = summarize(path)
    assert (summary["ok"], summary["turns_refused"]) == (1, 5000)
    assert summary["refusals"] == [{"reason": "blocked", "calls": 5000}]
    assert len(caplog.messages) == 5001 and not any('"count"' in x for x in caplog.messages)


def test_another_refusal_and_a_paid_one_keep_their_lines_during_a_flood(path):
    for _ in range(100):
        record(REFUSAL, path)
        record(replace(REFUSAL, reason="steps_per_turn", steps=8, tokens=10), path)
    record(replace(REFUSAL, caller="irc:bob"), path)
    assert summarize(path, callers=["irc:bob"])["turns_refused"] == 1
    assert summarize(path)["tokens"] == 1000


def test_the_count_is_written_with_no_further_event(path):
    for _ in range(event.EACH + 5):
        record(REFUSAL, path)
    wait_until(lambda: summarize(path)["turns_refused"] == event.EACH + 5)


def test_the_count_is_written_at_exit_and_not_again_by_a_forked_child(path):
    script = """
import os, sys
from pathlib import Path
from hermes_gensyn_delphi.gate.audit import AuditEvent, record
for _ in range(100):
    record(AuditEvent("a:1", "guest", "x", "refused", "scope"), Path(sys.argv[1]))
if os.fork():
    os.wait()
"""
    subprocess.run([sys.executable, "-P", "-c", script, path], check=True)
    counts = [json.loads(line).get("count", 1) for line in path.read_text().splitlines()]
    assert sum(counts) == 100 > len(counts)
