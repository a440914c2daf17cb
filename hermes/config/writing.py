"""Writes a home's files, and never over an edit that someone has made since they were read."""

import os
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ...policy.decoding import NotText
from ...policy.file.edit import locked, replace_file
from . import files
from .files import Draft, Unreadable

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
        with locked(file) as target:
            _require_unchanged(file, originals[file])
            replace_file(target, text.encode())


def _require_unchanged(file: Path, old: Original) -> None:
    if read(file) != old:
        raise Unreadable(file, "has changed since it was read. Run this again")
