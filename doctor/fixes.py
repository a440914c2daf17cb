"""How a fix is printed: as commands and comments, so that it can be pasted into a shell.

Lines to paste into a file would repeat a table or a key, which breaks the file or drops settings.
"""

import json
import os
import re
import shlex
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..gate.settings import Settings
from ..hermes.settings import HermesSettings
from ..home.config import HomeConfig, hermes_command
from ..policy.denials import Failure

PROGRAM = "hermes-gensyn"  # inside Hermes, doctor prints `hermes gensyn` in its place
YOU = "YOUR_USER_ID"


class PolicyFix(NamedTuple):
    file: Path

    def add(self, key: str, item: str) -> str:
        """Unlike `set`, two of these printed side by side do not undo each other."""
        return _command("policy add", key, item, self.file)

    def accept(self, check: str, note: str) -> str:
        return steps(note, self.add("doctor.accept", check))

    def assign(self, caller: str, role: str) -> str:
        return _command("policy assign", caller, role, self.file)

    def set(self, key: str, value: object) -> str:
        return _command("policy set", key, _typed(value), self.file)


def program(settings: Settings) -> str:
    """How the operator runs a fix. A directory plugin has no `hermes-gensyn` program."""
    if isinstance(settings, HermesSettings):
        with suppress(Failure):
            return f"{hermes_command(settings.home())} gensyn"
    return PROGRAM


def spelt(fix: str, settings: Settings) -> str:
    return re.sub(rf"(?<!\S){PROGRAM}(?= )", lambda _: program(settings), fix)


def steps(note: str, *commands: str) -> str:
    """The note as a comment, then the commands."""
    if any(YOU in command for command in commands):
        note += f"\nFor {YOU}, put the user id that /delphi whoami shows you."
    comments = (f"# {line}" for line in note.splitlines() if line)
    return "\n".join([*comments, *filter(None, commands)])


def config_fix(profile: HomeConfig, values: Mapping[tuple[str, ...], object]) -> str:
    """Sets each value, in the config.yaml that decides it."""
    commands = []
    for path, value in values.items():
        key = ".".join(name.replace(".", r"\.") for name in path)
        commands.append(_command("config set", key, _typed(value), profile.config_for(*path)))
    return "\n".join(commands)


def env_fix(profile: HomeConfig, variables: Mapping[str, str]) -> str:
    return "\n".join(
        _command("config set", name, value, profile.env_for(name))
        for name, value in variables.items()
    )


def access_fix(file: Path, otherwise: str = "Correct that file.") -> str:
    """What to do about a file that cannot be used, where the cause is on the way to it."""
    # The outermost first, since nothing inside a closed folder can be examined.
    for path in (*reversed(file.absolute().parents), file):
        try:
            mode = path.stat().st_mode
        except OSError:
            break
        if path != file and not stat.S_ISDIR(mode):
            return f"{path} is not a folder. Correct HERMES_HOME, or move that file away."
        wanted = os.X_OK if path != file else os.R_OK | (os.X_OK if stat.S_ISDIR(mode) else 0)
        if not os.access(path, wanted):
            note = "# Run doctor as the user that Hermes runs as. If you are that user:"
            return f"{note}\nchmod u+rwX {shlex.quote(str(path))}"
    return otherwise


def mend_policy(path: Path) -> str:
    return access_fix(path, f"Mend it, then: {PROGRAM} policy check {shlex.quote(str(path))}")


def _typed(value: object) -> str:
    """Text that cannot be taken for a number or a list needs no quotes of its own."""
    plain = isinstance(value, str) and re.fullmatch(r"(?!true$|false$|null$)[a-z/].*", value)
    return str(value) if plain else json.dumps(value, ensure_ascii=False)


def _command(action: str, key: str, value: str, file: Path) -> str:
    where = ["--file", str(file.absolute())]
    like_a_flag = key.startswith("-") or value.startswith("-")
    words = [*where, "--", key, value] if like_a_flag else [key, value, *where]
    return f"{PROGRAM} {action} {shlex.join(words)}"
