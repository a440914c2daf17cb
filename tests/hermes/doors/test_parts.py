"""The parts of the doors that need no gateway: splitting, formatting and the fallback."""

import html
import itertools
import json
import re

import pytest
from hermes_gensyn_delphi.gate.access import PolicyWatcher
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.hermes import fallback, host
from hermes_gensyn_delphi.hermes.doors import DOORS
from hermes_gensyn_delphi.hermes.doors.door import split, without_pings
from hermes_gensyn_delphi.hermes.doors.telegram import to_html
from hermes_run import PYTHON, Hermes
from hypothesis import given
from hypothesis import strategies as st

LINK = "https://delphi.fyi/market/1"


@given(st.text("a \n\U0001f600"), st.integers(2, 20))
def test_split_loses_nothing_and_keeps_to_the_limit(text, longest):
    parts = split(text, longest)
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert all(part.strip() and len(part.encode("utf-16-le")) <= 2 * longest for part in parts)


def test_split_cuts_between_paragraphs_and_never_in_a_link():
    assert split("one two three\n\nfour five six", 22) == ["one two three", "four five six"]
    assert split("x" * 45 + LINK, 60) == ["x" * 45, LINK]


def test_split_keeps_indentation():
    assert split("  one two\n  three four", 14) == ["  one two", "  three four"]


def test_name_after_an_at_sign_pings_nobody():
    assert without_pings("@ann (@bob) a@b.c @ 5") == "\uff20ann (\uff20bob) a@b.c @ 5"


@pytest.mark.parametrize(
    ("markdown", "formatted"),
    [
        ("**Yes**, *no* (~~old~~) `a*b*`", "<b>Yes</b>, <i>no</i> (<s>old</s>) <code>a*b*</code>"),
        ("## Odds\n* 2 * 3 * 4", "<b>Odds</b>\n* 2 * 3 * 4"),
        ("```py\n**a** < b\n```\nend", "<pre>**a** &lt; b</pre>\nend"),
        ('<a href="x">y</a>', '&lt;a href="x"&gt;y&lt;/a&gt;'),
        (f"[label]({LINK})", f"[label]({LINK})"),
        ("**unclosed", "**unclosed"),
    ],
)
def test_markdown_becomes_telegrams_html(markdown, formatted):
    assert to_html(markdown) == (formatted, False)


def test_block_of_code_goes_on_in_the_next_message():
    assert to_html("```\none") == ("<pre>one</pre>", True)
    assert to_html("two\n```\n**x**", in_code=True) == ("<pre>two</pre>\n<b>x</b>", False)


@given(st.lists(st.sampled_from(["**", "*", "`", "~~", "```", "# ", "\n", " ", ".", "@", "a"])))
def test_formatting_joins_nothing_into_a_link_or_a_mention(pieces):
    markdown = "".join(pieces)
    shown = html.unescape(re.sub("<[^>]*>", "", to_html(markdown)[0]))
    for joined in ("a.a", "@a"):
        assert joined in markdown or joined not in shown


@pytest.mark.parametrize("key", ["guard", "public"])
@pytest.mark.parametrize("rule", ["chat:1", "chat:*"])
def test_fallback_admits_whom_the_last_good_policy_did(tmp_path, key, rule):
    settings = Settings({"HERMES_HOME": str(tmp_path)})
    settings.data_dir().mkdir(parents=True)
    chats = 'owner_chats = ["chat:ours"]' if key == "public" else ""
    (settings.data_dir() / "policy.toml").write_text(
        f'[gateway]\n{key} = ["chat"]\n{chats}\n'
        f'[callers]\n"{rule}" = "owner"\n"chat:2" = "guest"\n"chat:3" = "blocked"\n'
    )
    effective = PolicyWatcher(settings).current()
    assert effective.problem is None
    callers = ["chat:1", "chat:2", "chat:3", "chat:4", "chat:?", "other:2"]
    for caller, chat, direct in itertools.product(callers, ["ours", "theirs"], [True, False]):
        wanted = effective.reaches_hermes(caller, chat, direct=direct)
        assert fallback.lets_in([tmp_path], caller, chat, direct=direct) == wanted


def test_fallback_admits_nobody_by_an_unreadable_record_and_everybody_with_no_guard(tmp_path):
    assert fallback.lets_in([tmp_path], "chat:1", "1", direct=True)
    folder = Settings({"HERMES_HOME": str(tmp_path)}).data_dir()
    folder.mkdir(parents=True)
    (folder / "guard.json").write_text("{")
    assert not fallback.lets_in([tmp_path], "chat:1", "1", direct=True)


@pytest.mark.gateway
def test_hermes_has_each_private_name_that_a_door_needs(tmp_path):
    program = f"import {host.__name__} as host; print(host.missing_names({json.dumps([*DOORS])}))"
    with Hermes(tmp_path) as hermes:
        assert hermes.run(command=[PYTHON, "-P", "-c", program]).stdout == "[]\n"


def test_name_that_hermes_lacks_is_reported_for_its_platform(monkeypatch):
    gone = host.PrivateName("_renamed", "gateway/run*.py", "telegram")
    monkeypatch.setattr(host, "PRIVATE_NAMES", (*host.PRIVATE_NAMES, gone))
    assert (host.missing_names(["telegram"]), host.missing_names(["signal"])) == ([gone], [])
