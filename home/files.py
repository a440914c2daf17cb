"""Hermes's YAML, JSON and .env files, each parsed as Hermes parses it."""

import io
import json
import os
import re
import stat
import warnings
from codecs import BOM_UTF8
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from ..base.decoding import decode

MAX_BYTES = 1 << 20
_RELOADS = 8
# Hermes repairs a lost line break by splitting the line at a name that it knows.
_RUN_TOGETHER = re.compile(r"[^\s?&]*_(USERS|CHATS|BOTS|ROLES|TOKEN|ENABLED)=")


class Unreadable(Exception):
    """Names the file and the line, never what is on it."""

    def __init__(self, file: Path, problem: str, line: int | None = None) -> None:
        super().__init__(f"{file}{f', line {line},' if line else ''} {problem}")
        self.file, self.line = file, line


# The texts that are about to be written. They are read in place of what is on the disk.
Draft = Mapping[Path, str]
ON_DISK: Draft = MappingProxyType({})


def mode_of(path: Path) -> int:
    """0 if there is no such file. From Python 3.14, `is_dir` takes a closed folder for none."""
    try:
        return path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def text(file: Path, draft: Draft = ON_DISK) -> str:
    """Empty if there is no such file. A stray byte hides nothing around it."""
    return draft[file] if file in draft else decode(_data(file), "replace")


def _utf8(file: Path, draft: Draft) -> str:
    """Hermes ignores the whole of such a file for one stray byte, and runs on its defaults."""
    try:
        return draft[file] if file in draft else _data(file).decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(file, "is not UTF-8, so Hermes ignores all of it", line) from None


def _data(file: Path) -> bytes:
    try:
        status = file.stat()
        if stat.S_ISCHR(status.st_mode) and status.st_rdev == Path(os.devnull).stat().st_rdev:
            return b""  # mounted over a file to blank it
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable(file, "is not a regular file")
        with file.open("rb") as opened:
            data = opened.read(MAX_BYTES + 1)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise Unreadable(file, f"cannot be read ({error.strerror})") from None
    if len(data) > MAX_BYTES:
        raise Unreadable(file, f"is over {MAX_BYTES} bytes")
    return data


class Yaml(NamedTuple):
    tree: dict[Any, Any]
    repeats: list[int]  # the lines of keys that an earlier line has set already


def yaml(file: Path, draft: Draft = ON_DISK) -> Yaml:
    """YAML 1.1, in which `yes` and `off` are booleans. Of a repeated key, the last counts."""
    repeats: list[int] = []
    if not (document := _utf8(file, draft).removeprefix("\ufeff")):
        return Yaml({}, repeats)
    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import SafeConstructor

    class Constructor(SafeConstructor):
        def check_mapping_key(self, _: Any, at: Any, mapping: Any, key: Any, __: Any) -> bool:
            if key in mapping:
                repeats.append(at.start_mark.line + 1)
            return True

        def boolean(self, node: Any) -> Any:
            # A bare y or n is a boolean only to newer Hermes, so it must not count as a safe one.
            return node.value if len(node.value) == 1 else self.construct_yaml_bool(node)

    Constructor.add_constructor("tag:yaml.org,2002:bool", Constructor.boolean)
    reader = YAML(typ="safe", pure=True)
    reader.Constructor, reader.version = Constructor, (1, 1)
    try:
        with warnings.catch_warnings(action="ignore"):  # they quote the file
            tree = reader.load(document)
        if file not in draft and find_spec("yaml"):
            # Hermes 0.19's own parser refuses a little more, such as a tab inside [...].
            import_module("yaml").safe_load(document)
    except Exception as error:  # a bad tag or date raises whatever its constructor does
        mark = getattr(error, "problem_mark", None)
        raise Unreadable(file, "is not valid YAML", mark and mark.line + 1) from None
    if tree is not None and not isinstance(tree, dict):
        raise Unreadable(file, "does not hold `key: value` settings")
    return Yaml(tree or {}, repeats)


def json_object(file: Path, draft: Draft = ON_DISK) -> dict[Any, Any]:
    try:
        tree = json.loads(_utf8(file, draft).strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise Unreadable(file, "is not valid JSON", getattr(error, "lineno", None)) from None
    if tree and not isinstance(tree, dict):
        raise Unreadable(file, "does not hold a JSON object")
    return tree or {}


class Assignment(NamedTuple):
    name: str
    value: str  # with each ${NAME} still in it
    line: int


class Dotenv(NamedTuple):
    file: Path
    assignments: list[Assignment]
    unclear: list[int]  # lines that Hermes skips, or reads as several
    marked: bool  # it starts with UTF-8's byte-order mark

    def load(
        self, environ: Mapping[str, str], *, override: bool = True, once: bool = False
    ) -> dict[str, str]:
        """The variables that a running gateway ends up with.

        Hermes 0.19 loads the file at each turn, so a ${NAME} that a later line sets gets that
        value too. Newer ones leave it blank, as `once` does.
        """
        variables, kept = dict(environ), {} if override else environ
        for _ in range(_RELOADS):
            before, size = dict(variables), 0
            for name, value, line in self.assignments:
                if name in kept:
                    continue
                parts = []
                for atom in _atoms(value):
                    parts.append(atom.resolve(variables))
                    if (size := size + len(parts[-1])) > 4 * MAX_BYTES:
                        raise Unreadable(self.file, "grows too large as ${...} is filled in", line)
                variables[name] = "".join(parts)
            if once or variables == before:
                break
        return variables


def references(value: str) -> list[str]:
    """The variables that a value names with no default."""
    return [x.name for x in _atoms(value) if getattr(x, "default", "") is None]


def _atoms(value: str) -> list[Any]:
    from dotenv.variables import parse_variables

    return list(parse_variables(value))


def dotenv(file: Path, draft: Draft = ON_DISK) -> Dotenv:
    from dotenv.parser import parse_stream

    found = Dotenv(file, [], [], file not in draft and _data(file).startswith(BOM_UTF8))
    # Hermes drops NUL bytes and trims each line before python-dotenv sees the file.
    lines = io.StringIO(text(file, draft).replace("\0", ""), newline=None)
    for binding in parse_stream(io.StringIO("\n".join(map(str.strip, lines)))):
        written = binding.original.string
        line = binding.original.line + len(written) - len(written.lstrip("\n"))
        if binding.error or _RUN_TOGETHER.match(binding.value or ""):
            found.unclear.append(line)
        if binding.key and binding.value is not None:
            found.assignments.append(Assignment(binding.key, binding.value, line))
    return found
