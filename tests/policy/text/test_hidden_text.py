import json
import sys
import unicodedata

import emoji
import pytest
import regex
import required_parts
from hermes_gensyn_delphi.policy.text import PLACEHOLDER, reveal, sanitize
from hermes_gensyn_delphi.policy.text.characters import CLASSES, MARKS

EVERY = "".join(map(chr, range(sys.maxunicode + 1)))
# Said the other way round from the classes: what may be seen, less what draws nothing.
VISIBLE = regex.compile(
    r"(?V1)[[\p{L}\p{M}\p{N}\p{P}\p{S}]--[\p{DI}\u2800\ufffc\U0001d159\U00013441\U00013442\U00016fe4]]"
)
COOK = "\U0001f9d1\u200d\U0001f373"
SPACES = "\xa0\u2009\u202f\u3000"


def test_no_invisible_code_point_survives_between_two_letters():
    # 4,096 probes to a call, for speed. bench/text.py makes one call for each.
    # ASCII goes singly, or one probe's < would meet another's >.
    batches = [EVERY[start : start + 4096] for start in range(128, len(EVERY), 4096)]
    for points in (*EVERY[:128], *batches):
        cleaned = sanitize(" ".join(f"aa{point}b" for point in points), 100_000)
        probes = cleaned.text.removeprefix("a").removesuffix("b").split("b a")
        assert len(probes) == len(points)
        for point, probe in zip(points, probes, strict=True):
            if VISIBLE.match(point):
                assert probe == unicodedata.normalize("NFC", "a" + point), ascii(point)
            else:
                assert probe in ("a", "a ", "a\ufffd"), ascii(point)


def test_classes_do_not_overlap():
    members = [point for row in CLASSES for point in regex.findall("(?V1)" + row.pattern, EVERY)]
    assert len(members) == len(set(members)) > 900_000


def test_character_rules_have_nothing_to_say_about_printable_ascii():
    """The reason that such text may skip them."""
    for row in (*CLASSES, *MARKS):
        assert not regex.search("(?V1)" + row.pattern, EVERY[0x20:0x7F] * 2), row.name


def test_every_emoji_sequence_is_unchanged():
    statuses = [data["status"] for data in emoji.EMOJI_DATA.values()]
    assert statuses.count(emoji.STATUS["fully_qualified"]) > 3900
    for sequence in emoji.EMOJI_DATA:
        for text in (sequence, f"Will {sequence}{sequence} win?"):
            assert sanitize(text).text == text, ascii(text)


@required_parts.with_outside_vectors
def test_recorded_cases():
    lines = required_parts.vectors("text-cases.jsonl").read_text().splitlines()
    assert len(lines) >= 120
    for case in map(json.loads, lines):
        text = sanitize(case["input"]).text
        if case.get("expect") == "unchanged":
            assert text == case["input"], case["id"]
        else:
            assert not any(part in text for part in case["absent"]), case["id"]
            assert all(part in text for part in case["present"]), case["id"]
        assert len(text.splitlines()) == 1 and len(text) <= 240, case["id"]
        assert sanitize(text).text == text, case["id"]


@required_parts.with_outside_vectors
def test_real_questions_and_outcomes_are_unchanged():
    markets = json.loads(required_parts.vectors("recorded-markets.json").read_text())["markets"]
    assert markets
    for market in markets:
        for text in (market["metadata"]["question"], *market["metadata"]["outcomes"]):
            assert sanitize(text).text == " ".join(text.split())


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (f"Will {COOK} win?", f"Will {COOK} win?"),
        (
            "\u0642\u06cc\u0645\u062a\u200c\u0647\u0627",
            "\u0642\u06cc\u0645\u062a\u200c\u0647\u0627",
        ),
        ("Yes\U000e0133\U000e0131\U000e013e\U000e0131\U000e0142\U000e0149", "Yes"),
        ("A&#x202E;B", "A& #x202E;B"),
    ],
    ids=["joined emoji", "Persian half-space", "selector payload", "entity for an override"],
)
def test_faults_reported_against_other_tools(given, wanted):
    assert sanitize(given).text == wanted


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("\u0645\u06cc\u200c\u200c\u200f\u0631", "\u0645\u06cc\u200c\u0631"),
        ("\u0631\u200c\u0648", "\u0631\u0648"),
        ("\u0645\u200d\u0631", "\u0645\u0631"),
        ("\u0915\u200d\u094d\u200d\u0937", "\u0915\u200d\u094d\u0937"),
        ("k\u094d\u200d", "k\u094d"),
        (f"{COOK}\u200d{COOK}", COOK.replace("\u200d", "") * 2),
        ("\U0001f3fd\ufe0f \U0001f1ef\ufe0f 1\ufe0f", "\U0001f3fd \U0001f1ef 1"),
        ("\u845b\U000e0100" * 6, "\u845b\U000e0100" * 4 + "\u845b" * 2),
        ("\u1820\u180b\u180c \u1820\u180e", "\u1820\u180b \u1820"),
        ("1\xa0\xa02 \xa03", "1 2 3"),
        ("\u2801\u2800\u2800\u2801", "\u2801 \u2801"),
    ],
    ids=ascii,
)
def test_a_context_spares_no_more_than_the_script_needs(given, wanted):
    assert sanitize(given).text == wanted


def test_unusual_spaces_carry_nothing_between_english_words():
    assert {sanitize(f"over{space}there").text for space in SPACES} == {"over there"}


def test_changes_are_counted_by_class():
    changes = sanitize("a\u200b\u2060b\u202e <|x|> \U000e0041\U000e0042\U000e0043c").changes
    assert changes == {"zero_width": 2, "bidi": 1, "tag": 3, "template_token": 1}


@pytest.mark.parametrize("text", ["", " ", "\n\t", "\u3164\u200b", "\u0301 " * 50], ids=ascii)
def test_text_with_nothing_visible_becomes_the_placeholder(text):
    for multiline in (False, True):
        cleaned = sanitize(text, multiline=multiline)
        assert (cleaned.text, cleaned.blank, cleaned.truncated) == (PLACEHOLDER, True, False)


def test_reveal_leaves_nothing_for_a_terminal_to_act_on():
    assert (
        reveal("\xe9\x1b[2J\n\u202e\ud800\U000e0041") == "\xe9" + r"\x1b[2J\n\u202e\ud800\U000e0041"
    )
    assert reveal("x" + "\u0316" * 4) == "x" + r"\u0316" * 4
    assert VISIBLE.sub("", reveal(EVERY[:0x20000] + EVERY[0xE0000:0xE1000])) == " "
