import json
import random
import sys

import pytest
from hermes_gensyn_delphi.policy.leaks import leaks, redact

KEY = "Canary/0123456789abcdefXYZ"
PART = KEY[5:17]


@pytest.mark.parametrize(
    "spelling",
    [KEY, KEY.swapcase(), KEY.replace("/", "\\/"), "".join(f"\\u{ord(c):04X}" for c in KEY)],
)
def test_a_key_is_removed_however_json_spells_it(spelling):
    body = f'{{"a": "\\u0022\\\\u0041 {spelling} \\u00e9"}}'.encode()
    assert json.loads(redact(body, [KEY])) == {"a": '"\\u0041 [redacted] \u00e9'}


def test_a_body_without_a_key_is_left_alone():
    body = b'{"a": "\\u0041\\/"}'
    assert redact(body, [KEY]) == body


@pytest.mark.parametrize(
    "text",
    [
        PART.upper(),
        " ".join(PART),
        "\u200b".join(PART),
        "".join(f"%{ord(c):02x}" for c in PART),
        "".join(f"% {ord(c):02x}" for c in PART),
        "".join(f"\\u{ord(c):04x}" for c in PART),
        "".join(f"%5Cu{ord(c):04x}" for c in PART),
        "".join(f"\\u0025{ord(c):02x}" for c in PART),
        "".join(chr(ord(c) + 0xFEE0) for c in PART),
    ],
)
def test_twelve_characters_of_a_key_are_found_in_disguise(text):
    assert leaks(f"before {text} after", [KEY])


def test_eleven_are_not():
    assert not leaks(PART[:-1], [KEY])


def test_a_key_of_fewer_than_twelve_characters_is_found_whole():
    assert leaks(f"a {KEY[:8]} b", [KEY[:8]])


def test_a_key_with_a_quote_or_a_backslash_is_removed():
    key = 'canary"01\\23'
    assert json.loads(redact(json.dumps([key]).encode(), [key])) == ["[redacted]"]


def test_any_mix_of_spellings_loses_the_key_and_nothing_else():
    rng, key = random.Random(1), 'k="\\/u0041=41'
    for _ in range(500):
        text = "".join(
            rng.choices([key, key.upper(), key[:-1], *'\\"=/\n\xe9', "=3D", "u0022"], k=8)
        )
        spellings = (
            [json.dumps(c, ensure_ascii=False)[1:-1], f"\\u{ord(c):04x}", f"\\u{ord(c):04X}"]
            for c in text
        )
        body = '"{}"'.format("".join(map(rng.choice, spellings))).encode()
        wanted = text.replace(key, "[redacted]").replace(key.upper(), "[redacted]")
        assert json.loads(redact(body, [key])) == wanted


@pytest.mark.parametrize("unit", ["\\\\", "\\/", "\\u0041", "%41", "%", KEY[:-1], KEY])
def test_no_python_code_runs_for_each_escape_or_match(unit):
    def lines_run(text):
        events = []

        def trace(*event):
            events.append(event[1])
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            redact(text.encode(), [KEY])
            leaks(text, [KEY])
        finally:
            sys.settrace(before)
        return len(events)

    few = lines_run(unit * 3 + "\\u0041")
    assert lines_run(unit * 3000 + "\\u0041") < few + 500


def test_a_long_run_of_backslashes_is_read_once():
    # Starting again at each backslash would take hours.
    assert leaks("\\" * 2_000_000 + f"x\\\\u{ord(PART[0]):04x}{PART[1:]}", [KEY])
