import pytest
from hermes_gensyn_delphi.base.bounded import BoundedMap
from hermes_gensyn_delphi.base.stored import JsonFile, NewerFormat, StoreError


def test_json_file_is_private_versioned_and_may_have_been_saved_by_an_editor(tmp_path):
    file = JsonFile(tmp_path / "a.json", 3)
    assert file.read() is None
    file.write({"a": 1})
    assert file.path.stat().st_mode & 0o777 == 0o600
    file.path.write_bytes(b"\xef\xbb\xbf" + file.path.read_bytes().replace(b"\n", b"\r\n"))
    assert file.read() == {"version": 3, "a": 1}


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        ('{"version": 4}', NewerFormat, "has format version 4"),
        ('{"version": 3,\n,}', StoreError, "is damaged at line 2"),
        ("[" * 100_000, StoreError, "is damaged"),
        ("[3]", StoreError, "is damaged"),
    ],
    ids=["newer", "syntax", "deep", "shape"],
)
def test_json_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, text, kind, words):
    (path := tmp_path / "a.json").write_text(text)
    with pytest.raises(kind, match=f"a.json {words}"):
        JsonFile(path, 3).read()


def test_bounded_map_forgets_what_was_set_longest_ago():
    recent = BoundedMap(2)
    for key in "abac":
        recent[key] = key
    assert list(recent) == ["a", "c"]
