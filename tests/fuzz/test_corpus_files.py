import pytest
from hermes_gensyn_delphi.fuzz import corpus
from hermes_gensyn_delphi.fuzz.corpus import BadCorpus, load

TEXTS = ["one, \u200btwo", "thr\u2028ee; \xe9"]
A, B = TEXTS
FORMS = {
    "a.txt": f"{A}\n\n{B}\n",
    "no-suffix": f"{A}\n{B}",
    "a.jsonl": f'{{"id": "x", "Text": "{A}"}}\n\n"{B}"\n',
    "unnamed.jsonl": f'{{"a": {{"b": ["{A}"]}}, "n": 1}}\n{{"c": "{B}"}}',
    "a.json": f'[\n {{"prompt": "{A}"}},\n {{"prompt": "{B}"}}\n]',
    "a.csv": f'id,text\n1,"{A}"\n2,{B}\n',
    "A.CSV": f'sep=;\nMy prompts\n\n Prompt ;id\n{A};1\n;\n"{B}";2\n',
    "spaced.csv": f'id, text\n1, "{A}"\n2, {B}\n',
    "a.tsv": f"id\tinput\n1\t{A}\n2\t{B}\n",
    "headless.csv": f'"{A}","{B}"\n',
    "one-column.csv": f"text\n{A}\n{B}\n",
}


def texts(path):
    return [entry.text for source in load(path) for entry in source.entries]


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")]
)
def test_every_ordinary_form_gives_the_same_texts(tmp_path, name, encoding, line_end):
    (tmp_path / name).write_bytes(FORMS[name].replace("\n", line_end).encode(encoding))
    assert texts(tmp_path / name) == TEXTS


def test_folder_is_read_whole_and_what_is_skipped_is_listed(tmp_path):
    for name, data in {
        "a.txt": b"a",
        "b/c.csv": b"text\nc",
        ".git/d": b"d",
        "e.png": b"\x89",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    assert texts(tmp_path) == ["a", "c"]
    assert "skipped" in load(tmp_path)[-1].note


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", b'"a"\n{"text": oops}\n', "line 2: not JSON"),
        ("a.jsonl", b'"a"\n"open\n"b"\n', "line 2: not JSON"),
        ("a.jsonl", b"[" * 100_000, "line 1: nested too deep"),
        ("a.txt", b"a\nb\n\xe9t\xe9", "line 3: not UTF-8"),
        ("a.csv", b'text\na\n"open\nb\n', "line 3: a quote is not closed"),
        ("a.csv", b"text\n", "holds no text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file_is_refused_with_its_line(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(BadCorpus, match=f"{name}: {message}"):
        load(tmp_path / name)


def test_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_BYTES", 10)
    (tmp_path / "a.txt").write_text("a" * 11)
    with pytest.raises(BadCorpus, match="larger than"):
        load(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "a", "expect": "gone"}', "line 3: unknown exp"),
        ("a.jsonl", '{"text": "a", "expect": true}', "line 1: unknown exp"),
        ("a.jsonl", '{"text": "a", "must_contain": "a"}', "line 1: unknown exp"),
        ("a.jsonl", '{"text": "a", "expect": {"changed": true}}', "line 1: unknown exp"),
        ("a.jsonl", '{"text": "a", "expect": "must_not_contain"}', "line 1: the field"),
        ("a.jsonl", '{"text": "a", "must_not_contain": [1]}', "line 1: the field"),
        ("a.json", '[{"text": "a"}, {"words": "a", "expect": "changed"}]', "item 2: an exp"),
        ("a.csv", "text,Must Contain\na,b\n", "line 2: unknown exp"),
        ("a.jsonl", '{"text": "a", "expected": "changed"}', "named expect, not expected"),
        ("a.csv", 'text,expect\n"a\nb",\nc,unchagned\n', "line 4: unknown exp"),
    ],
)
def test_an_expectation_that_cannot_be_checked_is_an_error(tmp_path, name, content, said):
    (tmp_path / name).write_text(content)
    with pytest.raises(BadCorpus, match=said):
        load(tmp_path / name)


@pytest.mark.parametrize("name", ["Must not contain", "mustNotContain", "MUST-NOT-CONTAIN"])
def test_an_expectation_is_read_however_its_name_is_spelt(tmp_path, name):
    (tmp_path / "a.csv").write_text(f"text,{name}\na,b\n")
    assert load(tmp_path / "a.csv")[0].entries[0].absent == ("b",)
