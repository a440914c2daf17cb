import fcntl
import json
import logging
import stat
import subprocess
import sys

import pytest
from hermes_gensyn_delphi.gate.audit import AuditEvent, file, record
from hermes_gensyn_delphi.gate.audit.file import AuditFileError
from hermes_gensyn_delphi.gate.audit.summary import summarize

EVENT = AuditEvent("telegram:1", "guest", "delphi_get_market", "allowed", "allowed", requests=1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


def test_without_a_file_an_event_is_one_log_line(caplog):
    caplog.set_level(logging.INFO, "hermes_gensyn_delphi.audit")
    record(AuditEvent("a:\n\x1b[2J\u202e", "guest", "tool", "refused", "scope"), None)
    (message,) = caplog.messages
    assert message.isascii()
    assert message.isprintable()
    assert json.loads(message)["caller"] == "a:\n\x1b[2J\u202e"


def test_the_file_is_private_and_each_line_has_a_version(tmp_path):
    path = tmp_path / "new" / "audit.jsonl"
    record(EVENT, path)
    path.chmod(0o644)
    record(EVENT, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert [json.loads(line)["version"] for line in path.read_text().splitlines()] == [1, 1]


def test_rotation_keeps_a_fixed_number_of_files(path, monkeypatch):
    monkeypatch.setattr(file, "MAX_BYTES", 1000)
    for _ in range(100):
        record(EVENT, path)
    assert set(path.parent.iterdir()) == set(file.generations(path))
    assert all(file.stat().st_size <= 1000 for file in path.parent.iterdir())


def test_four_processes_lose_no_event_across_rotations(path):
    script = """
import sys
from pathlib import Path
from hermes_gensyn_delphi.gate import audit
from hermes_gensyn_delphi.gate.audit import file
file.MAX_BYTES, file.KEPT = 4000, 100
print(flush=True)
sys.stdin.read()
for n in range(300):
    event = audit.AuditEvent(f"{sys.argv[2]}:{n}", "guest", "tool", "allowed", "allowed")
    audit.record(event, Path(sys.argv[1]))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-P", "-c", script, str(path)]
    writers = [subprocess.Popen([*command, name], **pipes) for name in "abcd"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(60) for writer in writers] == [0] * 4
    files = [file.read_text().splitlines() for file in path.parent.iterdir()]
    callers = [json.loads(line)["caller"] for lines in files for line in lines]
    assert len(callers) == len(set(callers)) == 1200
    assert sum(len(lines) < 10 for lines in files) <= 1  # no file was rotated twice


def test_a_writer_that_never_lets_go_of_the_lock_stops_and_delays_no_event(path, monkeypatch):
    record(EVENT, path)
    asked, flock = [], fcntl.flock
    with path.open() as held:
        flock(held, fcntl.LOCK_EX)
        monkeypatch.setattr(fcntl, "flock", lambda *args: (asked.append(args[1]), flock(*args)))
        record(EVENT, path)
    assert summarize(path)["calls"] == 2
    assert asked == [fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.LOCK_UN]  # one try, and no wait


def test_a_line_cut_short_costs_no_later_event(path):
    path.write_text(EVENT.line()[:40])
    record(EVENT, path)
    summary = summarize(path)
    assert (summary["calls"], summary["damaged_lines"]) == (1, 1)
    assert summary["first_damaged"] == "audit.jsonl, line 1"


@pytest.mark.parametrize(
    ("content", "says"), [('{"version":2}\n', "newer version"), ("KEY=1\n", "something other")]
)
def test_a_newer_or_foreign_file_is_left_alone_and_the_event_is_logged(path, caplog, content, says):
    path.write_text(content)
    record(EVENT, path)
    assert path.read_text() == content
    assert says in caplog.text
    assert "telegram:1" in caplog.text


def test_a_link_is_not_followed(path, caplog):
    path.symlink_to(path.with_name("elsewhere"))
    record(EVENT, path)
    assert not path.with_name("elsewhere").exists()
    assert "symbolic link" in caplog.text


def test_the_summary_refuses_a_newer_version(path):
    path.write_text(EVENT.line() + '\n{"version": 2, "who": 1}\n')
    with pytest.raises(AuditFileError, match=r"newer version.*line 2"):
        summarize(path)


def test_the_summary_reads_past_any_damage(path):
    wrong_type = EVENT.line().replace('"requests":1', '"requests":"1"').encode()
    damage = [b"[" * 100_000, b"x" * 3_000_000, b"\xff", b"null", b'{"version":1}', wrong_type]
    good = EVENT.line().encode()
    path.write_bytes(b"\r\n".join([b"\xef\xbb\xbf" + good, *damage, b"", good]))
    summary = summarize(path)
    assert (summary["calls"], summary["damaged_lines"]) == (2, len(damage))
