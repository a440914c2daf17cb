"""Find Node and the files that it needs, and say how it is started. Nothing here runs Node."""

import os
import re
import struct
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .. import descriptors
from . import process
from .backend import Unavailable

Version = tuple[int, ...]
OLDEST: Version = (20, 18)
INSTALL = "Install Node.js 20.18 or newer and put the folder of the real binary first on PATH."

FLAGS = (
    "--jitless",  # no writable code pages, no WebAssembly, and a small address space
    "--disallow-code-generation-from-strings",
    "--disable-proto=throw",
    "--no-addons",
    "--no-warnings",
    f"--max-old-space-size={process.HEAP_MIB}",
    "--v8-pool-size=1",
    "--openssl-config=/dev/null",  # Node exits if the system's file exists but cannot be read
)

# Runs before the script, and sends Node's version as a frame. If the host died before the
# parent-death signal was armed, that write fails and the script never runs. Compiling the script
# here also keeps Node from searching the folders above it for a package.json.
_PROLOGUE = (
    "{const fs=require('node:fs'),v=process.versions.node,filename=process.argv[1];"
    "fs.writeSync(1,String.fromCharCode(0,0,0,v.length)+v);"
    "require('node:vm').compileFunction(fs.readFileSync(filename,'utf8'),"
    "['require','module','exports'],{filename})(require,module,exports)}"
)

# Where asdf, mise, nodenv, Volta and snap keep real binaries, from the folder above their shims.
_BEHIND_SHIMS = ("installs/node*/*", "versions/*", "tools/image/node/*", "node/current")

# Debian and Fedora keep some of Node's built-in modules outside libnode.
_BUILTIN_FOLDERS = (Path("/usr/share/nodejs"), Path("/usr/lib/node_modules"))
_BUILTINS = ("acorn", "acorn-walk", "cjs-module-lexer", "minimatch", "undici")


@dataclass(frozen=True)
class Node:
    """A Node binary, and on Linux everything else that it opens to start."""

    binary: Path
    loader: Path | None = None
    libraries: Mapping[str, Path] = field(default_factory=dict)  # by the name that is asked for
    builtins: tuple[Path, ...] = ()


def arguments(script: str, permission: str | None) -> list[str]:
    """What follows the binary on a worker's command line."""
    model = [permission, f"--allow-fs-read={script}"] if permission else []
    return [*FLAGS, *model, "--eval", _PROLOGUE, script]


def permission_flag(version: Version) -> str:
    """The switch for Node's own permission model: one more layer, and never relied on."""
    stable = version >= (23, 5) or (22, 13) <= version < (23,)
    return "--permission" if stable else "--experimental-permission"


def on_path(name: str, environ: Mapping[str, str]) -> Iterator[Path]:
    """Each program of that name on PATH. A relative entry would trust the working directory."""
    for folder in environ.get("PATH", os.defpath).split(os.pathsep):
        path = Path(folder, name)
        if path.is_absolute() and os.access(path, os.X_OK) and path.is_file():
            yield path


def binaries(environ: Mapping[str, str]) -> list[Path]:
    """The real Node binaries that PATH leads to, in its order.

    A version manager's shim would have to run unconfined to say which Node it means, so the
    manager's installed versions stand in for it, newest first.
    """
    found: list[Path] = []
    entries = [*on_path("node", environ), *on_path("nodejs", environ)]
    for entry in entries:
        candidates = [entry] if _is_real(entry) else _behind(entry)
        found += [candidate.resolve() for candidate in candidates]
    if not found:
        shim = "The `node` on PATH is a script or a shim, which cannot run in the sandbox."
        raise Unavailable(shim if entries else "Node.js was not found on PATH.", INSTALL)
    return list(dict.fromkeys(found))


def _is_real(path: Path) -> bool:
    return is_native(path) and path.resolve().name.startswith("node")


def is_native(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        descriptors.reraise(error)
        return False
    return magic in (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def _behind(shim: Path) -> list[Path]:
    root = shim.parent.parent
    installed = [path for place in _BEHIND_SHIMS for path in root.glob(f"{place}/bin/node")]
    installed.sort(key=lambda path: [int(n) for n in re.findall(r"\d+", path.parts[-3])])
    return [path for path in reversed(installed) if _is_real(path)]


def describe(binary: Path, environ: Mapping[str, str]) -> Node:
    """Read the binary's loader from its header, and ask the loader for the libraries."""
    if sys.platform != "linux":
        return Node(binary)
    try:
        loader = loader_of(binary)
        libraries = libraries_of(loader, binary, environ) if loader else {}
    except (OSError, ValueError, struct.error, subprocess.SubprocessError) as error:
        descriptors.reraise(error)
        raise Unavailable("Node's libraries could not be found.", INSTALL, str(error)) from error
    builtins: tuple[Path, ...] = ()
    if any(name.startswith("libnode.") for name in libraries) and binary.is_relative_to("/usr"):
        places = (folder / name for folder in _BUILTIN_FOLDERS for name in _BUILTINS)
        builtins = tuple(place for place in places if place.is_dir())
    return Node(binary, loader, libraries, builtins)


def loader_of(binary: Path) -> Path | None:
    """The PT_INTERP entry of an ELF file; None if it is linked statically."""
    with binary.open("rb") as file:
        header = file.read(64)
        if header[:6] != b"\x7fELF\x02\x01":
            raise ValueError(f"{binary} is not a 64-bit little-endian ELF file")
        table, size, count = struct.unpack_from("<Q14xHH", header, 32)
        for index in range(count):
            file.seek(table + index * size)
            kind, offset, length = struct.unpack("<I4xQ16xQ", file.read(40))
            if kind == 3:
                file.seek(offset)
                return Path(os.fsdecode(file.read(min(length, 4096)).rstrip(b"\0")))
    return None


def libraries_of(
    loader: Path, binary: Path, environ: Mapping[str, str], later: Sequence[str] = ()
) -> dict[str, Path]:
    """What `binary` links to, and what the libraries that it may load `later` do."""
    listing = subprocess.run(  # nosec B603
        [loader, "--list", binary],  # maps the libraries and prints them; runs none of their code
        env=library_path(environ) | {"LD_PRELOAD": " ".join(later)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=10,
        check=False,
    )
    if listing.returncode:
        raise ValueError(os.fsdecode(listing.stderr).strip())
    lines = re.findall(r"(?m)^\s*(?:(\S+) => )?(/.*) \(0x\w+\)$", os.fsdecode(listing.stdout))
    own = loader.resolve()
    return {name or path: Path(path) for name, path in lines if Path(path).resolve() != own}


def library_path(environ: Mapping[str, str]) -> dict[str, str]:
    """The one variable without which some installs of Node or Python do not load."""
    return {name: environ[name] for name in ("LD_LIBRARY_PATH",) if name in environ}
