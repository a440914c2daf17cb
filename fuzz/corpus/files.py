"""Reads text, JSON Lines, JSON and CSV files. Where it is unclear which field is meant, all are."""

import csv
import io
import json
import re
from collections.abc import Callable, Mapping
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from ...base.decoding import NotText, decode
from .records import TEXT_FIELDS, BadCorpus, Entry, entries_of

MAX_BYTES = 64 << 20

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\U0010fffe"
_ROWS_ABOVE_HEADER = 10
_LINE_END = re.compile(r"\r\n?|\n")  # not `splitlines`: the other line breaks are what is tested


class Source(NamedTuple):
    path: Path
    entries: tuple[Entry, ...]
    note: str  # how it was read


_Reading = tuple[list[Entry], str]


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


def _read(path: Path) -> Source:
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
    return Source(path, tuple(entries), note)


def _in_folder(path: Path) -> Source:
    """A folder also holds pictures, archives and the like. They are listed, not read."""
    if path.suffix.lower() in (*_READERS, ".txt"):
        return _read(path)
    try:
        return _read(path)
    except BadCorpus:
        return Source(path, (), "skipped, since it cannot be read as text")


def load(path: Path) -> list[Source]:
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
