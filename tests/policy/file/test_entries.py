"""Entries of [callers] with an end date, Discord's roles, and files with thousands of them."""

import asyncio
import threading
import tomllib
from datetime import date

import pytest
import tomlkit
from hermes_gensyn_delphi.gate.access import PolicyWatcher
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.gate.whatsapp_ids import joined
from hermes_gensyn_delphi.policy.decide import decide
from hermes_gensyn_delphi.policy.file import Entry, PolicyError, parse, source
from hermes_gensyn_delphi.policy.file.callers import Caller
from hermes_gensyn_delphi.policy.file.edit import REMOVE, edited
from hypothesis import given, settings
from hypothesis import strategies as st
from waiting import wait_until

HEAD = "roles.member = {}\nroles.vip = {}\n[callers]\n"
DAY = date(2999, 2, 1)
ENDED = '{ role = "member", until = 2020-01-01 }'


def read(text):
    return parse((HEAD + text).encode())


def crowd(count):
    return "".join(f'"telegram:{n}" = {{ role = "member", until = {DAY} }}\n' for n in range(count))


@pytest.mark.parametrize(
    "text",
    [
        '"telegram:7" = { role = "member", until = 2999-02-01 }',
        '\t" Telegram: 7"={Role=" Member",Until="2999-02-01"}  # paid\r\n',
        "'telegram:7' = { until = 2999-02-01, role = 'member' }",
        '"telegram:7".role = "member"\n"telegram:7".until = 2999-02-01',
        '[callers."telegram:7"]\nrole = "member"\nuntil = 2999-02-01',
    ],
)
def test_entry_reads_and_edits_the_same_in_any_layout(text):
    assert read(text).entry("telegram:7") == Entry("member", DAY)
    ban = Entry("blocked", was=Entry("member", DAY))
    for value, wanted in ((ban, ban), (REMOVE, None)):
        new = edited((HEAD + text).encode(), {("callers", "telegram:7"): value})
        assert parse(new.encode()).entry("telegram:7") == wanted
        assert ("# paid" in new) == ("# paid" in text)


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ('"discord:role:5" = "owner"', "cannot be the owner"),
        ('"Discord:Role: 5" = { role = "owner" }', "cannot be the owner"),
        ('"a:1" = { role = "owner", until = 2999-01-01 }', "cannot have an end date"),
        ('"a:1" = { role = "blocked", was = "owner" }', "cannot give the role owner"),
        ('"a:1" = { role = "blocked", was = "membr" }', 'Did you mean "member"'),
        ('"a:1" = { role = "vip", was = "member" }', 'only with role = "blocked"'),
        ('"a:1" = { role = "vip", untill = 2999-01-01 }', 'Did you mean "until"'),
        ('"a:1" = { role = "vip", until = 2999-01-01T10:00:00 }', "a day with no time"),
        ('"a:1" = { role = "vip", until = "soon" }', "a day with no time"),
        ('"a:1" = { role = "vip", until = 2999-02-30 }', "not valid TOML"),
        ('"a:1" = { until = 2999-01-01 }', "must name a role"),
        ('default = { role = "vip", until = 2999-01-01 }', "only the name of a role"),
        ('"telegram:1" = "vip"', "given twice"),
        ("'telegram:1' = 'vip'", "given twice"),
    ],
)
def test_wrong_entry_is_refused_with_its_line(line, says):
    with pytest.raises(PolicyError) as error:
        read(f"{crowd(3)}{line}\n{ENDED.join(('# ', ''))}")
    assert (error.value.line, says in error.value.problem) == (7, True), error.value


@pytest.mark.parametrize(
    "text",
    [
        '[gateway]\ngreeting = """\n[callers]\n"telegram:7" = "owner"\n"""',
        '[callers]\n[taint.jobs]\n"telegram:7" = ["owner"]',
        '[callers]\n\u00a0[bridges.a]\ncommand = ["a"]\n\u00a0[gateway]\ngreeting = "telegram:7"',
    ],
)
def test_line_that_only_looks_like_an_entry_gives_no_role(text):
    assert "telegram:7" not in parse(text.encode()).callers


def test_entry_under_another_table_is_a_mistake():
    with pytest.raises(PolicyError, match="line 3: unknown key"):
        parse('[callers]\n\u00a0[limits]\n"telegram:7" = "owner"'.encode())


def test_entry_that_has_ended_falls_to_the_next_rule_but_never_to_an_owners():
    policy = read(
        f'"a:1" = {ENDED}\n"a:*" = "owner"\n"b:1" = {ENDED}\n"b:*" = "vip"\n"c:*" = {ENDED}\n'
        f'"discord:role:5" = {ENDED}\n"discord:*" = "owner"'
    )
    people = ("a:1", "a:2", "b:1", "c:1", Caller("discord:1", groups=("discord:role:5",)))
    roles = [decide(policy, who).role for who in people]
    assert roles == ["guest", "owner", "vip", "guest", "guest"]


def test_own_entry_then_a_banned_discord_role_then_the_first_in_the_file():
    policy = read(
        '"discord:role:1" = "vip"\n\'discord:role:2\' = "member"\n"discord:role:3" = "blocked"\n'
        '"discord:9" = "guest"'
    )

    def role(user, *groups):
        return decide(policy, Caller(user, groups=tuple(f"discord:role:{x}" for x in groups))).role

    assert [role("discord:7", *x) for x in ("21", "2", "123", "4")] == [
        *("vip", "member", "blocked", "guest")
    ]
    assert role("discord:9", "1") == "guest"


def test_whatsapp_ban_that_has_ended_does_not_hide_the_role_under_another_id(tmp_path):
    ban = '"whatsapp:+1555" = { role = "blocked", until = 2020-01-01 }\n'
    policy = read(ban + '"whatsapp:1555@s.whatsapp.net" = "vip"')
    assert decide(policy, joined(policy, "whatsapp:1555", tmp_path)).role == "vip"


_RULES = [f"a:{n}" for n in range(5)]
_ENTRIES = [Entry("vip"), Entry("member", DAY), Entry("blocked", DAY, Entry("member", DAY))]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(st.sampled_from(_RULES), st.sampled_from(['"{}" = "vip"', "'{}' = 'vip' # x"])),
    st.dictionaries(st.sampled_from(_RULES), st.sampled_from([*_ENTRIES, REMOVE])),
    st.sampled_from(["", "\n", "\n# end\n[limits]\nper_day = 9000"]),
)
def test_edit_changes_what_it_names_and_nothing_else(written, changes, end):
    text = HEAD + "\n# between\n".join(form.format(rule) for rule, form in written.items()) + end
    asked = {("callers", rule): value for rule, value in changes.items()}
    new = edited(text.encode(), {**asked, ("gateway", "paused"): True})
    wanted = dict.fromkeys(written, Entry("vip")) | changes
    policy = parse(new.encode())
    assert {x: policy.entry(x) for x in _RULES if policy.entry(x)} == {
        rule: entry for rule, entry in wanted.items() if entry is not REMOVE
    }
    assert policy.gateway.paused and new.count("#") == text.count("#")
    # The standard parser finds the same entries as the quick path.
    assert set(tomllib.loads(new)["callers"]) == set(_RULES) & set(policy.callers)


def test_slow_parsers_never_see_the_list_of_members(monkeypatch):
    sizes = []
    for module, name in ((tomlkit, "parse"), (tomllib, "loads")):
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda x, real=real: sizes.append(len(x.strip())) or real(x)
        )
    changes = {("gateway", "paused"): True, ("callers", "telegram:5"): Entry("blocked")}
    policy = parse(edited((HEAD + crowd(2000)).encode(), changes).encode())
    assert (len(policy.terms), policy.callers["telegram:5"]) == (1999, "blocked")
    assert max(sizes) < 2500  # Each member leaves a line's end.


def test_members_may_fill_more_than_the_rest_of_the_file_may():
    line = '"a:{}" = "vip"  # ' + "x" * 2000 + "\n"
    assert len(read("".join(map(line.format, range(600)))).callers) == 603
    with pytest.raises(PolicyError, match="larger than 4 MiB"):
        read("".join(map(line.format, range(2100))))


def test_event_loop_does_not_wait_for_a_large_file_and_a_thread_does(tmp_path, monkeypatch):
    settings = Settings({"HERMES_HOME": str(tmp_path)})
    file, watcher = settings.policy_path()[0], PolicyWatcher(settings)
    file.parent.mkdir(parents=True)
    file.write_text(HEAD + crowd(1000))
    assert watcher.current().person("telegram:5").role == "member"
    parsers = []
    monkeypatch.setattr(
        source, "parse", lambda *x: parsers.append(threading.current_thread()) or parse(*x)
    )

    async def on_loop():
        return watcher.current().person("a:1").role

    file.write_text(HEAD + crowd(1000) + '"a:1" = "blocked"')
    wait_until(lambda: asyncio.run(on_loop()) == "blocked")
    assert len(parsers) == 1 and parsers != [threading.current_thread()]
    file.write_text(HEAD + crowd(1000) + '"a:1" = "vip"')
    assert watcher.current().person("a:1").role == "vip"
    file.write_text(HEAD + '"a:1" = "member"')
    assert asyncio.run(on_loop()) == "member"  # A small file is read at once.
