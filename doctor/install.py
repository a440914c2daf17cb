"""Which Hermes is installed, and whether our own files are as they were installed."""

import base64
import csv
import hashlib
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from ..gate.settings import Settings
from ..hermes import host
from ..hermes.host import PLUGIN
from ..policy.file import Policy
from .check import Check, Place, some

# The installed files against the package's own record of them.
#
# This finds an edit or a damaged copy. Whoever can change the files can change the record too.

PACKAGE_ROOT = Path(__file__).parents[1]
_ID = "install.files"
_COPY = "Copy the plugin again from a fresh `make plugin`, in place of this folder."


def installed_files(root: Path) -> Check:
    installed = next(iter(metadata.distributions(name=PLUGIN, path=[str(root.parent)])), None)
    if installed and (hashes := _hashes(installed.read_text("RECORD"), f"{root.name}/")):
        fix = _reinstall(installed)
    elif (root / "RECORD").is_file():  # a directory plugin, whose record is in the same format
        hashes, fix = _hashes((root / "RECORD").read_text("utf-8", "replace"), ""), _COPY
    elif (root / "pyproject.toml").is_file() and (root / "setup.py").is_file():
        detail = f"{root} is a source tree, which has no record to compare with."
        return Check(_ID, "pass", detail, "To see what was changed there: git status")
    else:
        detail = f"{root} has no record of its files, so an edit to them would go unseen."
        return Check(_ID, "fail", detail, _reinstall(installed) if installed else _COPY)

    present = set(_files(root)) - {"RECORD"}
    found = {
        "Changed": sorted(x for x in present & hashes.keys() if _hash(root / x) != hashes[x]),
        "Missing": sorted(hashes.keys() - present),
        "Added": sorted(present - hashes.keys()),
    }
    if not any(found.values()):
        return Check(_ID, "pass", f"All {len(hashes)} files match the package's record.", fix)
    listed = " ".join(f"{how}: {some(names)}." for how, names in found.items() if names)
    steps = [shlex.join(["rm", str(root / name)]) for name in found["Added"][:20]]
    if found["Changed"] or found["Missing"]:
        steps.append(fix)
    first = next(name for names in found.values() for name in names)
    detail = f"The files in {root} are not those that were installed. {listed}"
    return Check(_ID, "fail", detail, "\n".join(steps), Place(root / first))


def _hashes(record: str | None, prefix: str) -> dict[str, str]:
    rows = (row for row in csv.reader((record or "").splitlines()) if len(row) == 3)
    return {
        name.removeprefix(prefix): digest
        for name, digest, _ in rows
        if name.startswith(prefix) and digest and "__pycache__/" not in name
    }


def _files(root: Path) -> Iterator[str]:
    """Python imports no hidden file, and writes the caches itself."""
    for folder, folders, names in os.walk(root):
        folders[:] = [x for x in folders if x != "__pycache__" and not x.startswith(".")]
        links = (x for x in folders if Path(folder, x).is_symlink())
        for name in (*names, *links):
            if not name.startswith("."):
                yield Path(folder, name).relative_to(root).as_posix()


def _hash(file: Path) -> str | None:
    if not file.is_file():
        return None
    digest = hashlib.sha256(file.read_bytes()).digest()
    return f"sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"


def _reinstall(installed: metadata.Distribution) -> str:
    """From where it came. By name alone, an index could supply someone else's package."""
    match json.loads(installed.read_text("direct_url.json") or "{}"):
        case {"url": str(url), "vcs_info": {"vcs": str(system), "commit_id": str(commit)}}:
            source = f"{system}+{url}@{commit}"
        case {"url": str(url)} if "?" not in url:  # a query may hold a token
            source = url
        case _:
            return "Install the package again from where you got it, with --force-reinstall."
    pip = [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps"]
    return shlex.join([*pip, source])


# Which Hermes is installed.

TESTED_HERMES = ("0.19.0", "0.21.4", "0.22.2")


def checks(settings: Settings, policy: Policy) -> list[Check]:
    return [_hermes(), installed_files(PACKAGE_ROOT)]


def _hermes() -> Check:
    if (version := host.version()) is None:
        detail = "Hermes is not in this Python environment. The command line and MCP need none."
        fix = "For the plugin, install this package beside Hermes."
        return Check("hermes", "pass", detail, fix)
    number = _number(version)
    if number in map(_number, TESTED_HERMES):
        return Check("hermes", "pass", f"Hermes {version}.", "Run doctor after each update.")
    detail = f"The plugin was not tested on Hermes {version}, only on {', '.join(TESTED_HERMES)}."
    if number and number < _number(TESTED_HERMES[0]):
        return Check("hermes", "warn", detail, "hermes update")
    fix = (
        "Write to the bot from an account that is not an owner's, and see that it has none of"
        ' your tools. See that "/delphi whoami" still names you.'
    )
    return Check("hermes", "warn", detail, fix)


def _number(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
