"""Files that release 2.0.0 wrote. Never edit a sample: a new format gets a new folder."""

import json
import shutil
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
from hermes_gensyn_delphi.demo import samples
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.access import PolicyWatcher
from hermes_gensyn_delphi.gate.budgets import DAY, Counter
from hermes_gensyn_delphi.gate.quota.file import FileStore
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.hermes.taint.marks import Marks
from hermes_gensyn_delphi.lobby.endings import Endings
from hermes_gensyn_delphi.lobby.history import History
from hermes_gensyn_delphi.lobby.message import NO_POST, Conversation
from hermes_gensyn_delphi.lobby.watches.store import Store
from hermes_gensyn_delphi.policy.file import Entry, model, parse

SAMPLES = Path(__file__).parent / "v2.0"
WRITTEN = 1798692100  # a few seconds after they were


@pytest.fixture
def settings(tmp_path):
    return Settings({"HERMES_HOME": str(tmp_path)})


@pytest.fixture
def data(settings):
    return shutil.copytree(SAMPLES, settings.data_dir())


def test_history_and_wallet(data):
    with closing(History(data, lambda: WRITTEN)) as history:
        said = history.messages(Conversation("chat:ann", "dm-ann", ""), days=7)
        assert [x["content"] for x in said] == ["What are the odds?", "Yes is at 72% \u2615"]
        assert history.wallet("chat:ann") == samples.WALLET


def test_watch_its_unsent_alert_and_a_digest(data):
    with closing(Store(data)) as store, store.open(write=False) as rows:
        (watch,), (notice,), (digest,) = rows.watches(), rows.notices(), rows.digests()
    assert (watch.setter.caller.id, watch.setter.to.chat) == ("chat:ann", "dm-ann")
    assert (float(watch.state.line.probability), watch.state.line.side) == (0.6, "above")
    assert "ferry" in watch.market.question
    assert notice.watch == watch.id and "above 60%" in notice.text
    assert (digest.setter.to.chat, digest.due % DAY) == ("g", 9 * 3600)


def test_what_was_spent(data):
    with closing(FileStore(data, lambda: WRITTEN)) as store:
        spent = [("caller_turns", "chat:ann"), ("pool_tokens", "guest")]
        assert store.used([Counter(*each, DAY, 10**6) for each in spent]) == [1, 15_000]


def test_taint_marks(data):
    with closing(Marks(data)) as marks:
        assert [marks.get(x).source for x in ("read", "lifted")] == ["market", "trusted"]


def test_members_and_who_was_told_of_their_end(data, settings, monkeypatch):
    monkeypatch.setattr(model, "today", lambda: date(2026, 12, 31))
    banned = parse((data / "policy.toml").read_bytes()).entry("chat:bob")
    assert (banned.role, banned.was) == ("blocked", Entry("member", date(2999, 1, 31)))
    effective = PolicyWatcher(settings).current()

    def notice():
        return Endings(data, NO_POST).claim(effective, effective.person("chat:ann"), direct=True)

    assert not notice()
    (data / "ended.json").unlink()
    assert "has ended" in notice()


def test_audit_trail_sums_up_as_it_did(settings, capsys, monkeypatch):
    monkeypatch.chdir(SAMPLES)
    assert main(["audit", "--json", "audit.jsonl"], settings) == 0
    now = json.loads(capsys.readouterr().out)
    released = json.loads(Path("audit.summary.json").read_bytes())
    assert released["cost"] and {key: now[key] for key in released} == released


def test_lock_holds_the_default_policy_whole(settings, capsys):
    main(["doctor", "--json", "--expect", str(SAMPLES / "allowlist.lock")], settings)
    checks = json.loads(capsys.readouterr().out)["checks"]
    assert [(x["id"], x["status"]) for x in checks if x["id"].startswith("lock")] == [
        ("lock", "pass")
    ]
