import json

import pytest
from hermes_gensyn_delphi.policy.secrets import leaks, redact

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
