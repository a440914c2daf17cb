import io

import pytest
from hermes_gensyn_delphi.base.decoding import NotText, decode, lines


def read_lines(data, longest=100):
    return list(lines(io.BytesIO(data), longest))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_names_the_encoding(encoding):
    data = "\ufeffé\r\n\U0001f600".encode(encoding)
    assert decode(data) == "é\r\n\U0001f600"
    assert read_lines(data) == ["é", "\U0001f600"]


@pytest.mark.parametrize("text", ["", "\0a", "a\0", "a\0b\0", "\0\0\0a", "a\0\0\0", "é"])
def test_without_a_mark_it_is_utf8_whatever_it_starts_with(text):
    assert decode(text.encode()) == text


@pytest.mark.parametrize(
    "data",
    [
        b"a\nb\n\xe9t\xe9",
        b"\xef\xbb\xbfa\r\nb\r\n\xe9!",
        b"a\rb\r\xe9!",
        "\u0a0a\nb\n\udc00c".encode("utf-16", "surrogatepass"),
    ],
)
def test_bytes_that_do_not_decode_are_refused_with_their_line(data):
    with pytest.raises(NotText, match=r"^line 3: not UTF-"):
        decode(data)


def test_a_long_or_damaged_line_costs_no_other():
    assert read_lines(b"abcdefghi\nx\xff\nabc\nab\nz", 3) == ["abc", "x\udcff", "abc", "ab", "z"]


def test_a_bad_line_far_into_a_stream_is_named():
    with pytest.raises(NotText, match=r"^line 90001: "):
        read_lines(("ab\n" * 90_000 + "\udc00c").encode("utf-16", "surrogatepass"))
