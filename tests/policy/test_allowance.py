import pytest
from hermes_gensyn_delphi.bench.text_cost import KNOWN, fill
from hermes_gensyn_delphi.delphi.search.matching import words
from hermes_gensyn_delphi.fuzz import oracle
from hermes_gensyn_delphi.fuzz.corpus import built_in
from hermes_gensyn_delphi.policy.text import sanitize, sanitizer
from hermes_gensyn_delphi.policy.untrusted import CODE_POINTS, Untrusted, one_market, text_allowance

ESCAPES = "&amp;x %41 \\x41 &#37;41 \xe9 "  # harmless in every order, so that every order is tried
HONEST = [
    *(entry.text for entry in built_in() if entry.honest),
    "Will https://example.org/wiki/K%C3%B6ln?q=a%20b&amp;page=2 list Tom &amp; Jerry by Friday?",
]


@pytest.fixture
def spent():
    with text_allowance() as allowance:
        allowance.left = 0
        yield allowance


@pytest.fixture
def passes(monkeypatch):
    """The length of each text that the character rules go over."""
    lengths, tidy = [], sanitizer._Plan.tidy

    def counted(plan, text, changes):
        lengths.append(len(text))
        return tidy(plan, text, changes)

    monkeypatch.setattr(sanitizer._Plan, "tidy", counted)
    return lengths


def test_padding_spends_one_calls_allowance_and_honest_text_is_unharmed(delphi, upstream):
    padded = "\u200b" * (CODE_POINTS * 2 // 3) + "Still here"
    honest = "Will it rain? " * 100
    for liquidity, question in ((3000, padded), (2000, padded + "!"), (1000, honest)):
        upstream.world.add_market(question, category="padding", liquidity=liquidity)
    for _ in range(2):
        rows = delphi.call("delphi_list_markets", {"category": "padding"})["markets"]
        assert rows[0]["question"]["text"] == "Still here"
        assert (rows[1]["question"], rows[1]["unreadable"]) == (None, ["question"])
        assert rows[2]["question"]["text"] == honest[:240].strip()


def test_honest_market_needs_none_of_the_allowance(spent):
    for text in HONEST:
        with one_market():
            for each in (text, *(f"{text.split()[0][:20]} {n}" for n in range(4))):
                box = Untrusted.of(each)
                assert (box.text, box.starved) == (sanitize(each).text, False), ascii(each)


def test_honest_text_that_overflows_its_box_is_not_starved(spent):
    for text in ("Will it rain? " * 99, "\u0915\u094d\u200d\u0937 \u0645\u06cc\u200c\u0631 " * 99):
        box = Untrusted.of(text)
        assert (box.text, box.starved) == (sanitize(text).text, False)


@pytest.mark.parametrize("text", [fill(ESCAPES, 240), "\u200b" * 500 + "Yes"], ids=["trial", "end"])
def test_box_says_when_a_spent_allowance_changed_it(text):
    with text_allowance() as allowance:
        whole = Untrusted.of(text)
        assert (whole.text, whole.starved, allowance.starved) == (sanitize(text).text, False, 0)
    with text_allowance() as allowance:
        allowance.left = 0
        box = Untrusted.of(text)
        assert (box.text != whole.text, box.starved, allowance.starved) == (True, True, 1)


def test_starved_text_is_still_safe(spent):
    for entry in built_in():
        shown = Untrusted.of(fill(ESCAPES, 120) + entry.text).text
        assert not (oracle.hidden(shown) or oracle.active(shown) or oracle.decoded(shown))


@pytest.mark.parametrize("unit", [ESCAPES, *KNOWN], ids=ascii)
def test_costly_field_is_gone_over_a_few_times_at_most(unit, spent, passes):
    Untrusted.of(fill(unit, 5000))
    assert sum(passes) <= 480 + 4 * 240


def test_text_that_many_rules_act_on_is_withheld_after_one_pass(spent, passes):
    box = Untrusted.of("a\u200b\u202e\x1b\U000e0041\u200db")
    assert (box.blank, box.truncated, box.starved, len(passes)) == (True, True, True, 1)


def test_costly_markets_cost_little_and_hide_no_honest_one(delphi, upstream, passes):
    chain = fill("\U0001f469\u200d\U0001f680", 480)
    for n in range(40):
        labels = [f"{n} {i} {chain}" for i in range(20)]
        upstream.world.add_market(f"{n} {fill(ESCAPES, 230)}", labels, liquidity=9000)
    question, labels = "Fährt Tom &amp; Jerry?", ["Sí", "\u0645\u06cc\u200c\u0631\u0648\u062f"]
    upstream.world.add_market(question, labels, liquidity=1)
    (found,) = delphi.call("delphi_search_markets", {"query": "jerry"})["markets"]
    assert found["question"]["text"] == question
    assert [each["label"]["text"] for each in found["outcomes"]] == labels
    assert sum(passes) < 40 * 2000


def test_market_that_overdraws_loses_only_its_own_later_fields(spent):
    with one_market():
        boxes = [Untrusted.of(f"{n} " + "\u0915\u094d\u200d" * 70) for n in range(9)]
        assert [box.starved for box in boxes] == [False] * 4 + [True] * 5
        assert Untrusted.of("Yes").text == "Yes"
    with one_market():
        assert Untrusted.of("S\xed").text == "S\xed"


def test_symbols_that_spell_many_letters_are_not_all_searched():
    assert len(words("\ufdfa" * 240)) < 240
    assert words("\ufdfa \ufb01nal\u2122")[-1] == "finaltm"


def test_same_text_is_cleaned_once_in_a_call(spent, passes):
    assert Untrusted.of("K\xf6ln") == Untrusted.of("K\xf6ln")
    assert len(passes) == 1
