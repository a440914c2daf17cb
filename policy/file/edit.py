"""Change values in the policy file. Its comments stay, and a reader never sees half of it.

tomlkit can edit any layout, but takes many seconds over thousands of members. So the plain lines of
[callers] are edited as lines, and tomlkit never sees them.
"""

import json
import re
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from ...base.decoding import decode
from ...base.files import locked, replace_file
from . import source, syntax
from .model import Entry, Policy
from .resolve import parse
from .syntax import PolicyError

TEMPLATE = Path(__file__).with_name("template.toml")

Changes = Mapping[tuple[str, ...], object]  # the keys that lead to a value -> that value
REMOVE = object()  # as a value: take the key out
_GONE = "\0removed"
_CALLERS = ("callers",)


class Add(NamedTuple):
    """As a value: put this in the list that the file has there."""

    item: str


class Edit(NamedTuple):
    before: Policy | None  # None if the edit mended a broken file
    after: Policy
    changes: Changes


def edited(data: bytes, changes: Changes) -> str:
    """The new text. Raises `PolicyError` if the policy would not be valid."""
    new = _changed(data, changes)
    parse(new.encode())
    return new


def edit(path: Path, changes: Changes | Callable[[Policy], Changes]) -> Edit:
    """Starts from the template if there is no file. Raises `PolicyError` or `OSError`.

    A function is given the policy as it stands, while no other edit can come between.
    """
    folder = path.absolute().parent
    with locked(path.resolve().parent):
        data = source.read(str(path))[1] if path.exists() else TEMPLATE.read_bytes()
        before: Policy | None = None
        if callable(changes):
            before = parse(data, folder)
            if not (changes := changes(before)):
                return Edit(before, before, changes)
        else:
            with suppress(PolicyError):
                before = parse(data, folder)
        new = _changed(data, changes).encode()
        after = parse(new, folder)
        replace_file(path, new)
    return Edit(before, after, changes)


def _changed(data: bytes, changes: Changes) -> str:
    text, rest = _by_line(syntax.as_text(data), syntax.read(data), changes)
    if rest:
        text = _by_tomlkit(text, rest)
    return text.replace("\n", "\r\n") if "\r\n" in decode(data, "replace") else text


def rule_of(keys: tuple[str, ...]) -> str | None:
    """The entry of [callers] that these keys name, if they name one."""
    is_entry = len(keys) == 2 and syntax.folded(keys[0], ()) == "callers"
    return syntax.folded(keys[1], _CALLERS) if is_entry else None


def _by_line(text: str, document: syntax.Document, changes: Changes) -> tuple[str, Changes]:
    """Makes the changes to [callers] that need no tomlkit, and gives back the others."""
    lines, last = text.split("\n"), document.callers.last
    plain = {syntax.folded(x.rule, _CALLERS): x.line - 1 for x in document.callers.plain}
    tables = [x for key, x in document.tables.items() if syntax.folded(key, ()) == "callers"]
    others = {syntax.folded(key, _CALLERS) for x in tables if isinstance(x, dict) for key in x}
    added: dict[str, str] = {}
    removed, rest = set(), {}
    for keys, value in changes.items():
        rule = rule_of(keys) or ""
        found = syntax.PLAIN_LINE.match(lines[plain[rule]]) if rule in plain else None
        if found and value is REMOVE:
            lines[plain[rule]] = found["comment"] or ""
            removed |= set() if found["comment"] else {plain[rule]}
        elif found:
            start, end = found.span("value")
            lines[plain[rule]] = found.string[:start] + _toml(value) + found.string[end:]
        elif ":" not in rule or rule in others or (tables and last is None):
            rest[keys] = value
        elif value is not REMOVE:
            added[rule] = f"{_toml(rule)} = {_toml(value)}"
    if last is None:
        new = ["", "[callers]", *added.values(), ""] if added else []
        last = len(lines) - (not lines[-1])
        lines = [*lines[:last], *new] if new else lines
    else:
        before = [line for index, line in enumerate(lines[:last]) if index not in removed]
        lines = [*before, *added.values(), *lines[last:]]
    return "\n".join(lines), rest


def _toml(value: object) -> str:
    """An entry of [callers], or a part of one."""
    if isinstance(value, Entry):
        fields = {"role": value.role, "until": value.until, "was": value.was}
        given = {key: each for key, each in fields.items() if each}
        return _toml(given if len(given) > 1 else value.role)
    if isinstance(value, Mapping):
        keys = {x: x if re.fullmatch("[a-z]+", x) else _toml(x) for x in value}
        return "{ " + ", ".join(f"{keys[x]} = {_toml(value[x])}" for x in value) + " }"
    if isinstance(value, date):
        return value.isoformat()
    return json.dumps(value, ensure_ascii=False, default=str)


def _by_tomlkit(text: str, changes: Changes) -> str:
    import tomlkit

    short, runs = _without_plain_lines(text)
    try:
        document = tomlkit.parse(short)
        for keys, value in changes.items():
            item = tomlkit.value(_toml(value)) if isinstance(value, Entry) else value
            _set(document, keys, item, ())
    except tomlkit.exceptions.TOMLKitError as error:
        problem = "this file cannot be edited safely, so make the change by hand."
        raise PolicyError(problem, None if runs else getattr(error, "line", None)) from None
    new = _without_gone(document.as_string())
    return re.sub(r'(?m)^"\\u0000lines (\d+)" = 0$', lambda found: runs[int(found[1])], new)


def _without_plain_lines(text: str) -> tuple[str, list[str]]:
    """Puts one entry in place of each run of plain lines, with the comments among them."""
    lines = text.split("\n")
    spans: list[list[int]] = []
    for plain in syntax.read(text.encode()).callers.plain:
        between = lines[spans[-1][1] : plain.line - 1] if spans else None
        if between is not None and all(x.lstrip()[:1] in ("", "#") for x in between):
            spans[-1][1] = plain.line
        else:
            spans.append([plain.line - 1, plain.line])
    runs = ["\n".join(lines[start:end]) for start, end in spans]
    for number, (start, end) in reversed(list(enumerate(spans))):
        lines[start:end] = [rf'"\u0000lines {number}" = 0']
    return "\n".join(lines), runs


def _set(table: Any, keys: tuple[str, ...], value: object, place: syntax.Place) -> None:
    name = syntax.folded(keys[0], place)
    # The file may spell one table in several ways. The spelling that holds the key is changed.
    spellings = [key for key in table if syntax.folded(key, place) == name]
    if len(keys) == 1:
        key = (spellings or [name])[0]
        if value is REMOVE:
            if spellings:
                table[key] = _GONE
        elif not isinstance(value, Add):
            table[key] = value
        elif not isinstance(listed := table.get(key), list):
            table[key] = [value.item] if listed is None else [listed, value.item]
        elif value.item not in listed:
            listed.append(value.item)
        return
    inner = (*place, name)
    tables = [table[key] for key in spellings]
    if not all(isinstance(x, MutableMapping) for x in tables):
        raise PolicyError("that key holds a value, not a table.")
    wanted = syntax.folded(keys[1], inner)
    holding = [x for x in tables if any(syntax.folded(key, inner) == wanted for key in x)]
    if tables:
        _set((holding or tables)[0], keys[1:], value, inner)
        return
    if value is REMOVE:
        return
    value = [value.item] if isinstance(value, Add) else value
    for key in reversed(keys[1:]):
        value = {key: value}
    table[name] = value


def _without_gone(text: str) -> str:
    """Takes out the entries that `_set` has marked. Deleting a key would drop its comment too."""
    key = r"""(?:"(?:\\.|[^"\\\n])*+"|'[^'\n]*+'|[\w-]++)"""
    entry = rf'{key}(?:[ \t]*\.[ \t]*{key})*+[ \t]*=[ \t]*"\\u0000removed"[ \t]*'
    text = re.sub(rf"(?m)^[ \t]*{entry}(?:\n|\Z|(?=#))", "", text)
    return re.sub(rf",\s*{entry}|(?<={{)\s*{entry},?", "", text)  # in an inline table
