"""Change values in the policy file. Its comments stay, and a reader never sees half of it."""

import re
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any, NamedTuple

from ...base.decoding import decode
from ...base.files import locked, replace_file
from . import source, syntax
from .resolve import parse
from .syntax import PolicyError

TEMPLATE = Path(__file__).with_name("template.toml")

Changes = Mapping[tuple[str, ...], object]  # the keys that lead to a value -> that value
REMOVE = object()  # as a value: take the key out
_GONE = "\0removed"


class Add(NamedTuple):
    """As a value: put this in the list that the file has there."""

    item: str


def edited(data: bytes, changes: Changes) -> str:
    """The new text. Raises `PolicyError` if the policy would not be valid."""
    import tomlkit

    syntax.read(data)  # its limits, and its words for a mistake
    text = decode(data, "replace")
    try:
        document = tomlkit.parse(re.sub(r"\r\n?", "\n", text))
        for keys, value in changes.items():
            _set(document, keys, value, ())
    except tomlkit.exceptions.TOMLKitError as error:
        problem = "this file cannot be edited safely, so make the change by hand."
        raise PolicyError(problem, getattr(error, "line", None)) from None
    new = _without_gone(document.as_string()).replace("\n", "\r\n" if "\r\n" in text else "\n")
    parse(new.encode())
    return new


def edit(path: Path, changes: Changes) -> None:
    """Starts from the template if there is no file. Raises `PolicyError` or `OSError`."""
    with locked(path.resolve().parent):
        data = source.read(str(path))[1] if path.exists() else TEMPLATE.read_bytes()
        replace_file(path, edited(data, changes).encode())


def _set(table: Any, keys: tuple[str, ...], value: object, place: syntax.Place) -> None:
    name = syntax.folded(keys[0], place)
    # The file may spell one table in several ways. The spelling that holds the key is changed.
    spellings = [key for key in table if syntax.folded(key, place) == name]
    if len(keys) == 1:
        key = (spellings or [name])[0]
        if value is REMOVE:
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
