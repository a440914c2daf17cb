"""`audit --until`, `--by day` and `--prometheus`, and the changes that it lists."""

import json
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

import pytest
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.audit import CHANGE, AuditEvent
from hermes_gensyn_delphi.gate.settings import Settings
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[3]
ODD = 'a"b\\c\n} 1\ndelphi_cost{role="x'
GIVEN = {"action": "assign", "target": "irc:mia", "role": "member", "until": "2027-02-01"}


def turn(caller, role, cost):
    usage = {"steps": 1, "tokens": 1000, "cached_tokens": 600, "output_tokens": 100}
    return AuditEvent(caller, role, "turn", "allowed", "granted", cost=cost, **usage)


def search(matched):
    return AuditEvent("irc:ann", "guest", "search", "allowed", "granted", matched=matched)


@pytest.fixture
def midnight():
    return datetime.combine(datetime.now(UTC).date(), time(), UTC)


@pytest.fixture
def audit(tmp_path, capsys, midnight):
    day, tick = timedelta(days=1), timedelta(milliseconds=1)
    events = [
        (midnight - day - tick, turn("irc:ann", "guest", 7_000_000)),
        (midnight - day, turn("irc:ann", "guest", 100_000)),
        (midnight - tick, turn("irc:mia", "member", 200_000)),
        (midnight, turn("irc:bob", "guest", None)),
        *((midnight, search(matched)) for matched in (0, 0, 3)),
        (midnight, AuditEvent("irc:eve", "guest", ODD, "refused", "scope", count=9)),
        (midnight, AuditEvent("irc:ann", "guest", "x", "allowed", "dns", outcome="upstream")),
        (midnight, AuditEvent("irc:boss", "owner", CHANGE, "allowed", "granted", change=GIVEN)),
    ]
    settings = Settings({"HERMES_HOME": str(tmp_path)})
    settings.data_dir().mkdir(parents=True)
    settings.policy_path()[0].write_text('audit.file = "audit.jsonl"')
    lines = (json.loads(event.line()) | {"time": at.isoformat()} for at, event in events)
    (settings.data_dir() / "audit.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines))

    def run(*words, status=0):
        assert main(["audit", *map(str, words)], settings) == status
        said = capsys.readouterr()
        return json.loads(said.out) if "--json" in words else said.out + said.err

    return run


def samples(text):
    """As Prometheus's own client library reads them."""
    families = list(text_string_to_metric_families(text))
    assert all(family.type == "gauge" and family.documentation for family in families)
    found = [((x.name, *x.labels.values()), x.value) for each in families for x in each.samples]
    assert len(dict(found)) == len(found)  # The collector refuses a file that repeats a series.
    return dict(found)


def test_yesterdays_cost_is_one_command(audit):
    said = audit("--since", "yesterday", "--until", "today")
    assert "\nCost: 0.30\n" in said and re.search(r"member +1 +0 +1 +1000 +0\.20", said)
    assert audit("--json", "--since", "Yesterday ", "--until", "today")["cost"] == 0.3


def test_by_day_has_a_row_for_each_day_and_says_what_had_no_price(audit, midnight):
    rows = [line.split() for line in audit("--by", "day").splitlines() if line[:2] == "20"]
    days = [str((midnight - timedelta(days=n)).date()) for n in (2, 1, 0)]
    assert [(row[0], row[-1]) for row in rows] == list(
        zip(days, ["7.00", "0.30", "0.00"], strict=True)
    )
    assert "Cost: 7.30, without 1,000 tokens that had no price" in audit()
    assert "Cost: unknown" in audit("--since", "today")


def test_flags_that_cannot_go_together_are_refused(audit):
    assert "start of that day" in audit("--since", "2026-01-05", "--until", "2026-01-05", status=1)
    assert "takes no --by" in audit("--prometheus", "--by", "day", status=1)


def test_a_change_is_no_call_and_is_found_by_either_person(audit):
    assert re.search("irc:boss +assign irc:mia as member until 2027-02-01", audit())
    for caller, count in (("irc:mia", 1), ("irc:boss", 1), ("irc:ann", 0)):
        assert len(audit("--json", "--caller", caller)["changes"]) == count
    assert audit("--json", "--caller", "irc:boss")["calls"] == 0


def test_prometheus_reads_the_metrics_and_no_label_names_a_caller(audit, midnight):
    text = audit("--prometheus")
    found = samples(text)
    assert {
        ("delphi_cost", "guest"): 7.1,
        ("delphi_cost", "member"): 0.2,
        ("delphi_tokens", "guest", "input"): 900,
        ("delphi_tokens", "guest", "cached"): 1800,
        ("delphi_tokens", "guest", "output"): 300,
        ("delphi_unpriced_tokens", "guest"): 1000,
        ("delphi_turns", "guest", "ran"): 3,
        ("delphi_callers", "guest"): 3,
        ("delphi_searches", "nothing"): 2,
        ("delphi_searches", "found"): 1,
        ("delphi_refusals", "scope"): 9,
        ("delphi_failures", "x", "upstream", "dns"): 1,
        ("delphi_audit_last_event_timestamp_seconds",): midnight.timestamp(),
    }.items() <= found.items()
    assert "irc" not in text and ("delphi_cost", "x") not in found
    assert [n for key, n in found.items() if key[1:2] and key[1].startswith('a"b\\c')] == [0, 0, 9]
    assert samples(audit("--prometheus", "--until", "2020-01-01"))["delphi_searches", "found"] == 0


def test_prometheus_is_not_told_that_all_is_quiet_when_there_is_no_audit_file(tmp_path, capsys):
    assert main(["audit", "--prometheus"], Settings({"HERMES_HOME": str(tmp_path)})) == 1
    assert capsys.readouterr().out == ""


def test_release_1_0s_file_reads_whole_in_each_new_form(audit, tmp_path):
    file = shutil.copy(ROOT / "tests/released/v1/audit.jsonl", tmp_path)
    (day,) = audit(file, "--json", "--by", "day")["days"]
    assert (day["day"], day["calls"], day["callers"]) == ("2026-12-25", 7, 3)
    found = samples(audit(file, "--prometheus"))
    assert sum(n for key, n in found.items() if key[0] == "delphi_calls") == 7


def test_the_manuals_command_writes_a_file_for_the_collector(audit, tmp_path):
    page = (ROOT / "docs/audit.md").read_text()
    (script,) = [x for x in re.findall(r"```sh\n(.*?)```", page, re.S) if "--prometheus" in x]
    script = script.replace("/var/lib/prometheus/node-exporter", str(tmp_path))
    environ = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HERMES_HOME": str(tmp_path)}
    subprocess.run(["sh", "-ec", script], env=environ, cwd=tmp_path, check=True)
    assert samples((tmp_path / "delphi.prom").read_text())["delphi_cost", "member"] == 0.2
