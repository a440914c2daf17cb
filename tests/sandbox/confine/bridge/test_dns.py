import pytest
from hermes_gensyn_delphi.sandbox.confine.bridge import route
from hypothesis import given, settings
from hypothesis import strategies as st

HEADER, NAME = b"\x12\x34\x01\x00\0\1\0\0\0\0\0\0", b"\3any\7invalid\0"
A, AAAA = b"\0\1\0\1", b"\0\x1c\0\1"


def test_every_name_is_loopback_and_has_no_other_record():
    reply = route.answer(HEADER + NAME + A + b"an option that we ignore")
    assert (reply[:2], reply[6:8], reply[-4:]) == (b"\x12\x34", b"\0\1", bytes([127, 0, 0, 1]))
    assert route.answer(HEADER + NAME + AAAA)[6:] == bytes(6) + NAME + AAAA


@pytest.mark.parametrize(
    "query",
    [
        b"",
        HEADER,
        HEADER + NAME + A[:3],
        HEADER + b"\xc0\x0c" + A,
        HEADER[:5] + b"\2" + HEADER[6:] + NAME + A,
        HEADER[:2] + b"\x81" + HEADER[3:] + NAME + A,
    ],
)
def test_anything_but_one_plain_question_gets_no_answer(query):
    assert route.answer(query) is None


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=80))
def test_a_reply_is_never_more_than_one_record_longer_than_its_query(rest):
    assert len(route.answer(HEADER + rest) or b"") <= len(HEADER + rest) + 16
