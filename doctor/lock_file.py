"""The lock on disk: writing it, reading it, and comparing it with what is allowed now."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from ..base.decoding import decode
from ..base.files import replace_file
from ..policy.failure import Failure
from ..policy.text import reveal
from .check import Check, Place

VERSION = 1
MAX_BYTES = 16 << 20
_MOST_SHOWN = 200
_HEADER = (
    "# All that hermes-gensyn-delphi may reach. Written by `policy lock`, checked by"
    f" `doctor --expect`.\nallowlist-lock {VERSION}\n"
)


class BadLock(Failure):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__("config", reveal(f"{path} {problem}"))


def text(entries: Sequence[str]) -> str:
    return _HEADER + "".join(f"{entry}\n" for entry in entries)


def write(path: Path, entries: Sequence[str]) -> None:
    """In one step, and never over a file of another kind, such as the policy."""
    if path.exists() and not (path.is_file() and path.stat().st_size == 0):
        try:
            read(path)
        except BadLock as bad:
            raise Failure("config", f"{bad.message} It was left as it is.") from None
    try:
        replace_file(path, text(entries).encode(), 0o644)
    except OSError as error:
        raise BadLock(path, f"cannot be written ({error.strerror}).") from None


def read(path: Path) -> dict[str, int]:
    """Each entry, with its line. Raises `BadLock`, which never quotes the file."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadLock(path, f"cannot be read ({error.strerror}).") from None
    if len(data) > MAX_BYTES:
        raise BadLock(path, f"is over {MAX_BYTES >> 20} MiB.")
    lines = (" ".join(line.split()) for line in re.split(r"\r\n?|\n", decode(data, "replace")))
    entries = [(line, n) for n, line in enumerate(lines, 1) if line and not line.startswith("#")]
    first, number = entries[0] if entries else ("", 1)
    if not (version := re.fullmatch(r"allowlist-lock (\d{1,9})", first, re.IGNORECASE)):
        raise BadLock(path, f'is not a lock: line {number} should be "allowlist-lock {VERSION}".')
    if int(version[1]) != VERSION:
        raise BadLock(path, f"is a version {version[1]} lock, and this release reads {VERSION}.")
    return dict(entries[1:])


def compare(path: Path, entries: Sequence[str]) -> Check:
    relock = f"hermes-gensyn policy lock {shlex.quote(str(path.absolute()))}"
    try:
        locked = read(path)
    except BadLock as bad:
        fix = f"# Name the right file. Or move any other out of the way, and write it:\n{relock}"
        return Check("lock", "fail", bad.message, fix, Place(path))
    gone, new = locked.keys() - entries, set(entries) - locked.keys()
    if not gone and not new:
        detail = f"The allowlist is as {path} says, in all {len(locked)} entries."
        return Check("lock", "pass", detail, f"After a change that you mean: {relock}", Place(path))
    # Sorted by their first words, so that an entry stands beside what replaced it.
    changes = sorted(gone | new, key=lambda entry: (entry.split()[:4], entry in new, entry))
    shown = [f"{'+' if x in new else '-'} {x[:2000]}" for x in changes[:_MOST_SHOWN]]
    if len(changes) > _MOST_SHOWN:
        shown.append(f"... and {len(changes) - _MOST_SHOWN} more")
    head = f"The allowlist differs from {path} (- locked only, + allowed now):"
    before = (line for entry, line in locked.items() if entry < changes[0])
    line = locked.get(changes[0]) or max(before, default=1)
    note = "Undo the change, unless an update made it. Or, if you have read it and mean it:"
    fix = f"# {note}\n{relock}"
    return Check("lock", "fail", "\n".join([head, *shown]), fix, Place(path, (), line))
