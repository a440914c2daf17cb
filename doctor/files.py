"""Who else can read or change the policy and Hermes's files, and whether the audit file works."""

import os
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path

from ..gate.audit.file import MAX_BYTES, AuditFileError, inspect
from ..gate.settings import Settings
from ..home.config import other_homes
from ..lobby.prompt import BadPrompt, public_prompt
from ..policy.file import Policy
from .audited import policy_fix
from .check import Check, Place, Status
from .fixes import access_fix


def checks(settings: Settings, policy: Policy) -> Iterator[Check]:
    home = settings.home()
    yield _private("files.policy", settings.policy_path()[0])
    yield _private("files.env", home / ".env")
    yield _private("files.config", home / "config.yaml", secret=False)
    yield _audit(settings, policy.audit.file)
    yield from _prompt(policy)
    # Whoever writes one of these decides who is admitted, or what the model is told.
    more = [("files.gateway", home / "gateway.json"), ("files.prompt", policy.gateway.prompt)]
    more += [("files.pins", file) for file in settings.data_dir().glob("pins/*.json")]
    for name, path in more:
        if path and os.path.lexists(path):
            yield _private(name, path, secret=False)
    for label, other in other_homes(home):
        yield _private(f"files.{label}/env", other / ".env")
        yield _private(f"files.{label}/config", other / "config.yaml", secret=False)


def _private(name: str, path: Path, *, secret: bool = True) -> Check:
    found: list[tuple[Status, str, str]] = []  # worst first
    # Whoever can write the folder can put their own file there, whether or not one exists.
    for folder in dict.fromkeys((path.absolute().parent, Path(os.path.realpath(path)).parent)):
        if _open_to_all(folder):
            detail = f"Any user can replace {path}, since they can write its folder."
            found.append(("fail", detail, f"chmod go-w {shlex.quote(str(folder))}"))
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        fine = f"There is no {path}."
    except OSError as error:
        fine = ""
        found.append(("fail", f"{path} cannot be examined ({error.strerror}).", access_fix(path)))
    else:
        fine = f"{path} has mode {stat.S_IMODE(status.st_mode):o}."
        found += _rights(path, status, secret) if stat.S_ISREG(status.st_mode) else []
    if not found:
        return Check(name, "pass", fine, "Keep it at mode 600.", Place(path))
    steps = "\n".join(fix for *_, fix in found)
    return Check(name, found[0][0], " ".join(x for _, x, _ in found), steps, Place(path))


def _rights(path: Path, status: os.stat_result, secret: bool) -> Iterator[tuple[Status, str, str]]:
    mode, quoted = f"(mode {stat.S_IMODE(status.st_mode):o})", shlex.quote(str(path))
    if status.st_mode & stat.S_IWOTH:
        yield "fail", f"Any user can write {path} {mode}.", f"chmod 600 {quoted}"
    elif status.st_mode & stat.S_IWGRP:
        yield "warn", f"Its group can write {path} {mode}.", f"chmod 600 {quoted}"
    elif secret and status.st_mode & (stat.S_IRGRP | stat.S_IROTH):
        yield "warn", f"Other users can read {path} {mode}.", f"chmod 600 {quoted}"
    if status.st_uid not in (0, os.geteuid()):
        fix = f"# Run doctor as that user, or:\nchown {os.geteuid()} {quoted}"
        yield "warn", f"{path} belongs to user {status.st_uid}.", fix


def _open_to_all(folder: Path) -> bool:
    try:
        mode = folder.stat().st_mode
    except OSError:
        return False
    return bool(mode & stat.S_IWOTH and not mode & stat.S_ISVTX)


def _prompt(policy: Policy) -> Iterator[Check]:
    try:
        public_prompt(policy.gateway.prompt)
    except BadPrompt as problem:
        detail = f"The lobby has no prompt, since {policy.gateway.prompt} {problem}."
        fix = f"Write the guests' prompt to {policy.gateway.prompt}, or remove that line."
        place = Place(None, ("gateway", "prompt"))
        yield Check("files.prompt", "fail", detail, fix, place)


def _audit(settings: Settings, path: Path | None) -> Check:
    name, place, edit = "files.audit", Place(None, ("audit", "file")), policy_fix(settings)
    if path is None:
        fix = f"To keep a file: {edit.set('audit.file', 'audit.jsonl')}"
        return Check(name, "pass", "Audit events go to Python logging only.", fix)
    other = settings.data_dir().absolute() / "audit.jsonl"
    other = other.with_name("audit-2.jsonl") if other == path.absolute() else other
    move = edit.set("audit.file", str(other))
    try:
        inspect(path)
    except AuditFileError as error:
        detail = f"{path} {error}, so events go to Python logging only."
        return Check(name, "fail", detail, move, place)
    if (room := _room(path)) >= MAX_BYTES:
        return Check(name, "pass", f"Audit events go to {path}.", "hermes-gensyn audit")
    fix = f"Free at least {MAX_BYTES >> 20} MiB on the disk that holds {path.parent}."
    if _room(other) >= MAX_BYTES:
        fix = f"# {fix} Or use another disk:\n{move}"
    if room:
        detail = f"The disk that holds {path} has only {room >> 10:,} KiB left."
        return Check(name, "warn", detail, fix, place)
    detail = f"The disk that holds {path} is full, so events go to Python logging only."
    return Check(name, "fail", detail, fix, place)


def _room(path: Path) -> int:
    """The bytes that this user can still write there."""
    nearest = next(x for x in (path, *path.absolute().parents) if x.exists())
    disk = os.statvfs(nearest)
    if nearest != path and disk.f_files and not disk.f_favail:
        return 0  # no file can be made
    return (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
