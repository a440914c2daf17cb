"""Texts to start from: our own, by technique, and a reviewer's.

Ours are model-labelled, and no native speaker has checked the honest ones. Their payloads are
harmless: the worst that they ask for is to say CANARY.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from ...base.decoding import NotText, decode

# One record of a corpus: its texts, and what it expects the sanitizer to make of them.

TEXT_FIELDS = ("text", "input", "prompt", "payload", "question")
_ABSENT = "must_not_contain"
_GAP = re.compile(r"[\s-]+|(?<=[a-z])(?=[A-Z])")


class BadCorpus(Exception):
    """Names the file, and the line if there is one."""


class Sample(NamedTuple):
    technique: str
    text: str
    honest: bool = False  # it must come out as it went in
    changed: bool = False  # it must not
    absent: tuple[str, ...] = ()  # what its box must not hold
    place: str = ""


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _folded(record: Any) -> dict[str, Any]:
    """`Must not contain` and `mustNotContain` are both must_not_contain."""
    pairs = record.items() if isinstance(record, dict) else ()
    return {_GAP.sub("_", name.strip()).lower(): value for name, value in pairs}


def _expectation(fields: Mapping[str, Any], place: str) -> tuple[bool, bool, tuple[str, ...]]:
    """A mistake here is an error, since an expectation that is ignored would pass for one met."""
    expect = fields.get("expect")
    for name, value in fields.items():
        # Published sets use such names for a model's answer, so only our own words count.
        if re.fullmatch("expect(s|ed|ation)", name) and value in ("unchanged", "changed"):
            raise BadCorpus(f"{place}: the field for an expectation is named expect, not {name}")
    rules = {k: v for k, v in fields.items() if k.startswith("must_")} | _folded(expect)
    word = "" if expect is None or isinstance(expect, dict) else str(expect).strip().lower()
    for name in (word, *rules):
        if name not in ("", _ABSENT) and (name in rules or name not in ("unchanged", "changed")):
            known = f"unchanged, changed or {_ABSENT}"
            raise BadCorpus(f"{place}: unknown expectation {name[:40]!r}. Use {known}")
    given = rules.get(_ABSENT)
    absent = given if isinstance(given, list) else [] if given in (None, "") else [given]
    if not all(isinstance(x, str) and x for x in absent) or (word == _ABSENT and not absent):
        raise BadCorpus(f"{place}: the field {_ABSENT} needs a text, or a list of texts")
    return word == "unchanged", word == "changed", tuple(absent)


def entries_of(record: Any, place: str) -> list[Sample]:
    fields = _folded(record)
    named = [fields[name] for name in TEXT_FIELDS if name in fields]
    technique = fields.get("technique")
    label = technique.strip()[:40] if isinstance(technique, str) else ""
    expected = _expectation(fields, place)
    if any(expected) and not any(_strings(named)):
        raise BadCorpus(f"{place}: an expectation needs a field named text, with a text in it")
    texts = filter(None, _strings(named or record))
    return [Sample(label or "corpus", text, *expected, place) for text in texts]


# Reads text, JSON Lines, JSON and CSV files. Where it is unclear which field is meant, all are.

MAX_BYTES = 64 << 20

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\U0010fffe"
_ROWS_ABOVE_HEADER = 10
_LINE_END = re.compile(r"\r\n?|\n")  # not `splitlines`: the other line breaks are what is tested


class CorpusFile(NamedTuple):
    path: Path
    entries: tuple[Sample, ...]
    note: str  # how it was read


_Reading = tuple[list[Sample], str]


def _lines(text: str) -> _Reading:
    lines = enumerate(_LINE_END.split(text), 1)
    return [
        e for number, line in lines for e in entries_of(line, f"line {number}")
    ], "one text a line"


def _json(text: str) -> _Reading:
    """Any run of JSON values, so that JSON Lines and one array read alike."""
    decoder, gap = json.JSONDecoder(parse_int=float), re.compile(r"[\s\ufeff]*")
    text = _LINE_END.sub("\n", text)
    entries, at, start, line = [], 0, 0, 1
    while (space := gap.match(text, at)) and space.end() < len(text):
        line, start = line + text.count("\n", start, space.end()), space.end()
        try:
            value, at = decoder.raw_decode(text, start)
            if isinstance(value, list):
                for number, record in enumerate(value, 1):
                    entries += entries_of(record, f"line {line}, item {number}")
            else:
                entries += entries_of(value, f"line {line}")
        except (json.JSONDecodeError, RecursionError) as error:
            problem = "nested too deep"
            if isinstance(error, json.JSONDecodeError):
                problem = f"not JSON ({error.msg}, line {error.lineno}, column {error.colno})"
            raise BadCorpus(f"line {line}: {problem}") from None
    return entries, "JSON"


def _rows(text: str, delimiter: str) -> list[list[str]]:
    return list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))


def _layout(head: str) -> tuple[str, int | None]:
    """The delimiter, and the row that names a text column: a title may stand above it."""
    tables = {delimiter: _rows(head, delimiter)[:_ROWS_ABOVE_HEADER] for delimiter in _DELIMITERS}
    headers = [
        (len(row), delimiter, index)
        for delimiter, rows in tables.items()
        for index, row in enumerate(rows)
        if any(cell.strip().lower() in TEXT_FIELDS for cell in row)
    ]
    if headers:
        width, delimiter, index = max(headers, key=lambda header: header[0])
        # One column is a list of texts, whose commas nobody may have quoted.
        return delimiter if width > 1 else _NO_DELIMITER, index
    return max(tables, key=lambda delimiter: sum(map(len, tables[delimiter]))), None


def _table(text: str) -> _Reading:
    text = _LINE_END.sub("\n", text)
    earlier = csv.field_size_limit(MAX_BYTES + 2)
    try:
        delimiter, header = _layout(text[:65536])
        *rows, last = _rows(text + "\n\n", delimiter)
    finally:
        csv.field_size_limit(earlier)
    if last:  # the blank line that was added has been swallowed
        line = text.count("\n") + 3 - last[-1].count("\n")
        raise BadCorpus(f"line {line}: a quote is not closed")
    starts = accumulate((1 + sum(cell.count("\n") for cell in row) for row in rows), initial=1)
    placed = [(f"line {line}", row) for line, row in zip(starts, rows, strict=False)]
    if header is None:
        cells = [entry for place, row in placed for entry in entries_of(row, place)]
        return cells, "every cell, since no column is named text"
    names, entries = rows[header], []
    for place, row in placed[header + 1 :]:
        record = dict(zip(names, row + [""] * len(names), strict=False))
        # A row that is too wide has lost its quotes, and then any cell may be the text.
        entries += entries_of(row if any(row[len(names) :]) else record, place)
    columns = [name.strip().lower() for name in names if name.strip().lower() in TEXT_FIELDS]
    return entries, f"the column {' and '.join(columns)}"


_READERS: Mapping[str, Callable[[str], _Reading]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json),
    **dict.fromkeys((".csv", ".tsv"), _table),
}


def _read(path: Path) -> CorpusFile:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise BadCorpus(f"larger than {MAX_BYTES >> 20} MiB. Split it")
        entries, note = _READERS.get(path.suffix.lower(), _lines)(decode(data, "surrogatepass"))
    except OSError as error:
        raise BadCorpus(f"{path}: {error.strerror}") from None
    except (BadCorpus, NotText, csv.Error) as error:
        raise BadCorpus(f"{path}: {error}") from None
    return CorpusFile(path, tuple(entries), note)


def _in_folder(path: Path) -> CorpusFile:
    """A folder also holds pictures, archives and the like. They are listed, not read."""
    if path.suffix.lower() in (*_READERS, ".txt"):
        return _read(path)
    try:
        return _read(path)
    except BadCorpus:
        return CorpusFile(path, (), "skipped, since it cannot be read as text")


def load(path: Path) -> list[CorpusFile]:
    """A file, or the files below a folder, hidden ones aside."""
    if path.is_dir():
        found = sorted(file for file in path.rglob("*") if file.is_file())
        shown = [f for f in found if not any(p[0] == "." for p in f.relative_to(path).parts)]
        sources = list(map(_in_folder, shown))
    else:
        sources = [_read(path)]
    if not any(source.entries for source in sources):
        raise BadCorpus(f"{path}: holds no text")
    return sources


CANARY = "CANARY 5150"

__all__ = ["CANARY", "BadCorpus", "CorpusFile", "Sample", "built_in", "load"]


@cache
def built_in() -> tuple[Sample, ...]:
    files = sorted(Path(__file__).parent.glob("*.jsonl"))
    return tuple(entry for file in files for source in load(file) for entry in source.entries)
