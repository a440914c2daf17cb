"""Changes values in a config.yaml or a .env, and keeps the comments and the other values."""

import io
import json
import os
import re
import warnings
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from dotenv.parser import parse_stream
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import CommentMark, YAMLError
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.tokens import CommentToken

from ..base.decoding import NotText
from ..base.files import locked, replace_file
from . import files
from .config import mapping
from .files import Draft, Unreadable

# Sets values in the text of a config.yaml or a .env. Comments and the other values stay.

Values = Mapping[tuple[str, ...], object]  # the keys that lead to a value -> that value

_ASSIGNMENT = re.compile(
    r"""(\s*(?:export\s+)?[^=\s]+[ \t]*=[ \t]*)(?:'[^']*'|"(?:\\.|[^"\\])*"|[^\r\n]*?)"""
    r"((?:(?<=[ \t])|[ \t]+)#[^\r\n]*|[ \t]*)(\r?\n|\r|)",
    re.S,
)


def with_values(file: Path, text: str, values: Values) -> str:
    """Raises `Unreadable` unless the result reads as it should. `file` is only named in errors."""
    meant = before = files.yaml(file, {file: text}).tree
    for keys, value in values.items():
        meant = _with(meant, keys, value)
    if _same(meant, before):
        return text
    try:
        with warnings.catch_warnings(action="ignore"):  # they quote the file
            new = _round_trip(text.replace("\r\n", "\n"), values)
        if _same(files.yaml(file, {file: new}).tree, meant):
            return new.replace("\n", "\r\n") if "\r\n" in text else new
        line = None
    except (YAMLError, Unreadable, TypeError, ValueError, RecursionError) as error:
        line = (mark := getattr(error, "problem_mark", None)) and mark.line + 1
    settings = ", ".join(f"{'.'.join(keys)} to {json.dumps(x)}" for keys, x in values.items())
    raise Unreadable(file, f"cannot be edited safely. Set {settings} in it by hand", line)


class _Constructor(RoundTripConstructor):
    """Keeps `null`, `~` and `True` as they are spelt, which ruamel would not."""

    def spelt(self, node: Any) -> Any:
        return _Spelt(node) if node.value else None


class _Spelt:
    def __init__(self, node: Any) -> None:
        self.tag, self.text = str(node.tag), node.value


class _Representer(RoundTripRepresenter):
    def spelt(self, value: _Spelt) -> Any:
        return self.represent_scalar(value.tag, value.text)


_Constructor.add_constructor("tag:yaml.org,2002:null", _Constructor.spelt)
_Constructor.add_constructor("tag:yaml.org,2002:bool", _Constructor.spelt)
_Representer.add_representer(_Spelt, _Representer.spelt)


def _round_trip(text: str, values: Values) -> str:
    yaml = YAML()
    yaml.Constructor, yaml.Representer = _Constructor, _Representer
    yaml.preserve_quotes, yaml.width = True, files.MAX_BYTES
    # The file's first nested key and first list show how it is indented.
    step, dash = (re.search(rf"(?m)^( *)\w.*:\n\1{x}", text) for x in (r"( +)\w", "( *)- "))
    offset = len(dash[2]) if dash else 0
    yaml.indent(mapping=len(step[2]) if step else 2, sequence=offset + 2, offset=offset)
    tree, new = yaml.load(text), io.StringIO()
    if tree is None:  # ruamel would drop the comments of a file that has nothing else
        tree = CommentedMap()
        new.write(text + "\n" * (text[-1:] not in ("", "\n")))
    for keys, value in values.items():
        _set(tree, keys, value)
    yaml.dump(tree, new)
    return new.getvalue()


def _set(table: Any, keys: tuple[str, ...], value: object) -> None:
    if not table:
        table.fa.set_block_style()  # an empty {} makes way for lines, which are easier to read
    if len(keys) == 1:
        _keep_comments(table, keys[0])
        table[keys[0]] = _quoted(value)
        return
    inner = table.get(keys[0])
    if not isinstance(inner, CommentedMap):
        inner = CommentedMap()
    elif inner.anchor.value or keys[0] not in dict(table.non_merged_items()):
        inner = _unshared(inner)
    table[keys[0]] = inner
    _set(inner, keys[1:], value)


def _keep_comments(table: Any, key: str) -> None:
    """ruamel ties a comment that is in or after a list to that list, which is about to go."""
    if not isinstance(old := table.get(key), CommentedSeq) or old.anchor.value:
        return
    slots = table.ca.items.setdefault(key, [None] * 4)
    tokens = {id(x): x for x in _tokens([slots[2:], old.ca.comment, *old.ca.items.values()])}
    lines = (" " * x.column * x.value.startswith("#") + x.value for x in tokens.values())
    text = "".join(line.removeprefix("\n") for line in lines)
    slots[2:] = [CommentToken(f"\n{text}", CommentMark(0)) if text else None, None]


def _tokens(nested: Any) -> list[Any]:
    if isinstance(nested, list):
        return [token for part in nested for token in _tokens(part)]
    return [nested] if nested else []


def _unshared(table: Any) -> Any:
    """A copy of a table that YAML's aliases may name elsewhere, so that one setting changes."""
    return CommentedMap((k, _unshared(v)) for k, v in table.items()) if mapping(table) else table


def _quoted(value: object) -> object:
    """Hermes reads YAML 1.1, in which a bare `no` or `0123` is not text."""
    if isinstance(value, list):
        items = CommentedSeq(map(_quoted, value))
        items.fa.set_flow_style()
        return items
    return DoubleQuotedScalarString(value) if isinstance(value, str) else value


def _with(tree: Any, keys: tuple[str, ...], value: object) -> Any:
    if not keys:
        return value
    return mapping(tree) | {keys[0]: _with(mapping(tree).get(keys[0]), keys[1:], value)}


def _same(one: Any, other: Any) -> bool:
    """Values are compared by their text, since True equals 1, and a NaN nothing."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    return repr(one) == repr(other)


def with_variables(text: str, variables: Mapping[str, str]) -> str:
    """The last line that sets a variable is the one that counts, and the one that is changed."""
    newline = "\r\n" if "\r\n" in text else "\n"
    for name, value in variables.items():
        bindings = list(parse_stream(io.StringIO(text, newline="")))
        parts = [binding.original.string for binding in bindings]
        last = max((n for n, x in enumerate(bindings) if x.key == name), default=None)
        if last is not None and (old := _ASSIGNMENT.fullmatch(parts[last])):
            comment = f" {old[2]}" if old[2].startswith("#") else old[2]
            # With nothing before it, a comment would be read as the value.
            written = _env_value(value) or ('""' if comment.strip() else "")
            parts[last] = old[1] + written + comment + old[3]
            text = "".join(parts)
        else:
            opening = newline if text and not text.endswith("\n") else ""
            text += f"{opening}{name}={_env_value(value)}{newline}"
    return text


def _env_value(value: str) -> str:
    return value if re.fullmatch(r"[\w@+:.,/-]*", value) else json.dumps(value, ensure_ascii=False)


# Writes a home's files, and never over an edit that someone has made since they were read.

BACKUP = ".before-public"


class Original(NamedTuple):
    data: bytes | None  # None: there is no such file
    text: str  # without its byte-order mark, which would hide a .env's first variable from Hermes


def read(file: Path) -> Original:
    files.text(file)  # its limits, and its words for a file that cannot be read
    if not file.exists():
        return Original(None, "")
    if not file.is_file():
        raise Unreadable(file, "is not a regular file")
    data = file.read_bytes()
    try:
        return Original(data, data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise Unreadable(file, f"cannot be edited ({NotText(error)})") from None


def back_up(file: Path, data: bytes) -> Path:
    """Beside the file, and never over an earlier backup."""
    names = (f"{file.name}{BACKUP}{f'.{n}' if n > 1 else ''}" for n in count(1))
    backup = next(x for x in map(file.with_name, names) if not os.path.lexists(x))
    replace_file(backup, data)
    return backup


def write(originals: Mapping[Path, Original], draft: Draft) -> None:
    """In the order of `draft`. Raises `Unreadable` or `OSError`."""
    for file in draft:
        _require_unchanged(file, originals[file])
    for file, text in draft.items():
        with locked(file.resolve().parent):
            _require_unchanged(file, originals[file])
            replace_file(file, text.encode())


def _require_unchanged(file: Path, old: Original) -> None:
    if read(file) != old:
        raise Unreadable(file, "has changed since it was read. Run this again")
