"""A policy that is broken or gone lifts no guard."""

import json
import stat

import pytest
from hermes_gensyn_delphi.gate.access import PolicyWatcher
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.policy.file.callers import Caller

GOOD = """
[gateway]
guard = ["telegram", "slack"]
[callers]
"telegram:1" = "owner"
"telegram:3" = "blocked"
"slack:*" = "owner"
"slack:2" = "guest"
"""
VERSION_1 = {
    "version": 1,
    "platforms": ["slack", "telegram"],
    "owners": ["local", "slack:*", "telegram:1"],
    "blocked": ["telegram:3"],
    "others": ["cron", "default", "slack:2"],
}


@pytest.fixture
def settings(tmp_path):
    settings = Settings({"HERMES_HOME": str(tmp_path)})
    settings.data_dir().mkdir(parents=True)
    return settings


def start(settings, policy):
    """What a new process makes of this policy. None removes the file."""
    file = settings.policy_path()[0]
    file.unlink(missing_ok=True)
    if policy is not None:
        file.write_text(policy)
    return PolicyWatcher(settings).current()


def roles(effective, *callers):
    return [effective.person(x).role if effective.is_outsider(x) else None for x in callers]


def test_record_is_private_versioned_and_gone_once_the_guard_is_lifted(settings):
    record = settings.data_dir() / "guard.json"
    assert not start(settings, None).policy.gateway.guarded and not record.exists()
    start(settings, GOOD)
    assert json.loads(record.read_text()) == {**VERSION_1, "public": [], "owner_chats": []}
    assert stat.S_IMODE(record.stat().st_mode) == 0o600
    assert (
        not start(settings, "[gateway]\nguard = []").policy.gateway.guarded and not record.exists()
    )


@pytest.mark.parametrize("policy", [None, "", " \n", "[gateway", '[callers]\n"telegram:2" = 5'])
def test_guard_outlives_its_policy(settings, policy):
    (settings.data_dir() / "guard.json").write_text(json.dumps(VERSION_1))
    effective = start(settings, policy)
    assert effective.problem
    assert roles(effective, "telegram:1", "telegram:2", "telegram:3") == [None, "guest", "blocked"]
    assert roles(effective, "slack:1", "slack:2", "discord:2") == [None, "guest", None]
    assert start(settings, GOOD).problem is None


def test_broken_policy_makes_no_new_owner_on_a_guarded_platform(settings):
    start(settings, GOOD)
    assert start(settings, GOOD + '"telegram:2" = "owner"\n[').is_outsider("telegram:2")


def test_first_policy_with_a_mistake_guards_what_it_names(settings):
    effective = start(settings, GOOD + "mistake")
    assert effective.problem and roles(effective, "telegram:1", "telegram:2") == [None, "guest"]
    assert not start(settings, '# guard = ["telegram"]\nmistake').policy.gateway.guarded


@pytest.mark.parametrize(
    "record", ["", "[]", '{"version": 1}', json.dumps({**VERSION_1, "version": 2})]
)
def test_with_no_policy_and_an_unreadable_record_every_platform_is_closed(settings, record):
    (settings.data_dir() / "guard.json").write_text(record)
    effective = start(settings, None)
    assert roles(effective, "discord:2", "local", "tui:local") == ["guest", None, None]


def test_running_guard_needs_no_record(settings):
    start(settings, GOOD)
    watch = PolicyWatcher(settings)
    watch.current()
    for file in list(settings.data_dir().iterdir()):
        file.unlink()
    assert watch.current().problem and watch.current().is_outsider("telegram:2")


def test_whatsapp_user_is_one_person_to_the_guard_even_under_a_lost_policy(settings, tmp_path):
    folder = tmp_path / "whatsapp/session"
    folder.mkdir(parents=True)
    for number in "123":
        (folder / f"lid-mapping-90{number}_reverse.json").write_text(f'"1555{number}"')
    rules = '"whatsapp:15551" = "owner"\n"whatsapp:15552@s.whatsapp.net" = "blocked"'
    for policy in (f'[gateway]\nguard = ["whatsapp"]\n[callers]\n{rules}', None):
        effective, linked = start(settings, policy), [f"whatsapp:90{n}@lid" for n in "123"]
        assert roles(effective, *linked) == [None, "blocked", "guest"]
        assert effective.person(linked[2]).caller.id == "whatsapp:15553@s.whatsapp.net"


@pytest.mark.parametrize("broken", [False, True])
def test_owner_reaches_hermes_in_a_public_group_only_if_it_is_named(settings, broken):
    opened = 'public = ["telegram"]\nowner_chats = ["telegram:-5"]\n[callers]'
    effective = start(settings, GOOD.replace("[callers]", opened))
    effective = start(settings, "[") if broken else effective

    def reaches(caller, chat):
        return effective.reaches_hermes(caller, chat, direct=chat == "dm")

    assert reaches("telegram:1", "dm") and reaches("telegram:1", "-5") and reaches("slack:1", "c")
    assert not (reaches("telegram:1", "-6") or reaches("telegram:2", "-5"))
    assert not reaches(Caller("telegram:1", unproven=True), "-5")
