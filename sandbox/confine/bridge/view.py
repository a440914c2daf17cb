"""What a bridge sees: its interpreter, its `read` folders, and the variables that we give it."""

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..backend import Unavailable
from . import interpreter
from .interpreter import Interpreter

_NARROW = "Install the program in a folder of its own, and list that folder in `read`."
# Other processes, devices, and the secrets that a service manager hands out.
_SYSTEM = tuple(map(Path, ("/proc", "/sys", "/dev", "/run/secrets", "/run/credentials")))
DEVICES = (Path(os.devnull), Path("/dev/urandom"))
_PYTHON_PATH = Path(__file__).with_name("python")
_NOWHERE = "/nonexistent"
SCRATCH = "/bridge-home"  # Not /tmp or /scratch, where it could cover a `read` folder.
_SCRIPTS = (".js", ".mjs", ".cjs", ".py")
_TRUST = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@dataclass(frozen=True)
class Program:
    """A bridge's program, as the operator declared it."""

    command: Sequence[str]
    read: Sequence[str | Path]
    #: Hermes's home and our own data. No `read` may lie above or inside one of these.
    private: Sequence[Path]
    scratch: bool = False


@dataclass(frozen=True)
class View:
    """One start of a program, as either back end builds it."""

    interpreter: Interpreter
    arguments: Sequence[str]
    read: Sequence[Path]
    env: Mapping[str, str]
    scratch: bool = False

    @property
    def folder(self) -> Path:
        """The program's working folder."""
        return next((path for path in self.read if path.is_dir()), Path("/"))

    @property
    def executables(self) -> list[Path]:
        return [path for path in (self.interpreter.binary, self.interpreter.loader) if path]

    @property
    def readable(self) -> list[Path]:
        ours = [_PYTHON_PATH] if self.interpreter.kind == "python" else []
        return [*self.interpreter.libraries, *self.interpreter.files, *DEVICES, *ours, *self.read]

    def environment(self, certificate: str) -> dict[str, str]:
        """All its variables. `certificate` is the file in which it finds the broker's authority."""
        # Some programs crash without a home. With a real PATH, some try to install things.
        variables = {"HOME": _NOWHERE, "PATH": _NOWHERE, "TZ": "UTC"}
        if self.scratch:
            variables |= {"HOME": SCRATCH, "TMPDIR": SCRATCH}
        # The loader's cache is out of sight, so it is told where the libraries are.
        searched = {"LD_LIBRARY_PATH": [str(path.parent) for path in self.interpreter.libraries]}
        variables["LD_ORIGIN_PATH"] = str(self.interpreter.binary.resolve().parent)  # for $ORIGIN
        if self.interpreter.kind == "python":
            variables |= {"PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}
            variables |= {"PYTHONDONTWRITEBYTECODE": "1"}
            # Otherwise a set has another order in each process, and so has every description or
            # default that a program builds from one. No pin would hold.
            variables["PYTHONHASHSEED"] = "0"
            searched["PYTHONPATH"] = [str(_PYTHON_PATH)]
        variables |= self.env
        for name, folders in searched.items():
            theirs = [variables[name]] if variables.get(name) else []
            variables[name] = os.pathsep.join(dict.fromkeys([*folders, *theirs]))
        variables |= {"OPENSSL_CONF": os.devnull, "SSL_CERT_DIR": _NOWHERE}
        return variables | dict.fromkeys(_TRUST, certificate)


def of(
    program: Program, environ: Mapping[str, str], env: Mapping[str, str], more: Sequence[str]
) -> View:
    """Checked against the disk as it is now, since a link may have moved since the last start."""
    texts = [*program.command, *more, *map(str, program.read), *env, *env.values()]
    if any("\0" in text for text in texts) or any(not name or "=" in name for name in env):
        cause = "The bridge's command or variables hold a character that no program can be given."
        raise Unavailable(cause, "Remove the zero byte, or the `=` from a variable's name.")
    read = [_existing(Path(path)) for path in program.read]
    _refuse_exposure(read, program.private, environ, declared=True)
    found, arguments = interpreter.find(program.command, read, environ)
    _refuse_exposure(found.files, program.private, environ, declared=False)
    arguments += more
    return View(found, arguments, [*read, *_script(found, arguments, read)], env, program.scratch)


def no_scratch(evidence: str = "") -> Unavailable:
    return Unavailable(
        "A scratch folder cannot be bounded here: only bubblewrap can mount one of a fixed size.",
        "Use bubblewrap where user namespaces are allowed, or remove `scratch` from the bridge.",
        evidence,
    )


def refuse_named_pipes(view: View) -> None:
    """A program with a scratch folder may open files for writing. A read-only mount then protects
    every file but a named pipe, which would be a way out to whoever reads it."""
    remedy = "Move it out of the bridge's folders, or remove `scratch` from the bridge."
    for path in (*view.interpreter.files, *view.read):
        if pipe := _named_pipe(path):
            cause = "With `scratch`, the bridge can see no named pipe or folder that hides one."
            raise Unavailable(cause, remedy, pipe)


def _named_pipe(top: Path) -> str | None:
    """The first below `top`, or a folder that can be entered but not listed."""
    folders = [str(top)] if top.is_dir() else []
    while folders:
        try:
            with os.scandir(folder := folders.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif not entry.is_file(follow_symlinks=False) and stat.S_ISFIFO(
                        entry.stat(follow_symlinks=False).st_mode
                    ):
                        return entry.path
        except OSError:
            if os.access(folder, os.X_OK):
                return folder
    return None


def _existing(path: Path) -> Path:
    if not (path.is_absolute() and (os.path.isdir(path) or os.path.isfile(path))):  # noqa: PTH112, PTH113
        remedy = "Give the absolute path of a folder that this user can open."
        raise Unavailable("A folder in the bridge's `read` was not found.", remedy, str(path))
    return path


def _refuse_exposure(
    paths: Sequence[Path], private: Sequence[Path], environ: Mapping[str, str], *, declared: bool
) -> None:
    """`declared` paths are those in `read`. The interpreter's own may lie inside a private folder:
    Hermes installs Node and Python in its home, and they hold nothing of the owner's."""
    ours = [place for path in private for place in _with_linked(path)]
    homes = [Path(environ["HOME"])] if environ.get("HOME", "").startswith("/") else []
    for path in paths:
        for what, places, inside_too in (
            ("Hermes's home or this plugin's data", ours, declared),
            ("the home folder", homes, False),
            ("the system's processes, devices or secrets", _SYSTEM, declared),
        ):
            for place in places:
                if _holds(path, place) or (inside_too and _holds(place, path)):
                    culprit = "`read`" if declared else "interpreter"
                    cause = f"The bridge's {culprit} would expose {what}."
                    raise Unavailable(cause, _NARROW, f"{path} exposes {place}")


def _with_linked(path: Path) -> Iterator[Path]:
    """A private folder, and what it links to: `.env` is often kept elsewhere."""
    yield path
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        yield from [Path(entry) for entry in os.scandir(path) if entry.is_symlink()]


def _holds(outer: Path, inner: Path) -> bool:
    """By name, which covers what does not exist yet, and by inode, which covers a second mount."""
    outer, inner = Path(os.path.realpath(outer)), Path(os.path.realpath(inner))
    if inner.is_relative_to(outer):
        return True
    for step in (inner, *inner.parents):
        with contextlib.suppress(OSError):
            if step.samefile(outer):
                return True
    return False


def _script(found: Interpreter, arguments: Sequence[str], read: Sequence[Path]) -> list[Path]:
    """The script to be run, if one is named. It must be in sight, or be an environment's own."""
    script = Path(arguments[0] if arguments else "")
    if not script.is_absolute():
        return []
    if script.suffix in _SCRIPTS and not os.path.exists(script):  # noqa: PTH110
        raise Unavailable("The bridge's script was not found.", "Check its path.", str(script))
    if not os.path.isfile(script):  # noqa: PTH113
        return []
    places = [*read, *found.files]
    if (marker := interpreter.environment_marker(found.binary)) in found.files:
        places.append(marker.with_name("bin"))
    if not any(_holds(place, script) for place in places):
        remedy = "Add the folder that it was installed in to `read`."
        raise Unavailable("The bridge's script is outside its `read`.", remedy, str(script))
    return [script]
