"""One line of `doctor`'s report, and the file and line that it points to."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from ..home import files
from ..home.config import HomeConfig
from ..policy.file import PolicyError, syntax
from ..policy.text import reveal

# One line of `doctor`'s report.

Status = Literal["pass", "warn", "fail"]


class Place(NamedTuple):
    """The file to look at, and the names that lead to the setting in it, outermost first."""

    file: Path | None  # None: the policy file
    names: tuple[str, ...] = ()
    line: int | None = None  # where it is known already


@dataclass(frozen=True)
class Check:
    id: str
    status: Status
    detail: str
    fix: str  # on a pass, what to do should it ever fail, or that nothing is needed
    place: Place | None = field(default=None, compare=False)  # None: the policy file
    accepted: bool = False  # a warning that passes by `[doctor] accept`

    def accept(self) -> "Check":
        if self.status != "warn":
            return self
        detail = f"Accepted in the policy. {self.detail}"
        return replace(self, status="pass", detail=detail, accepted=True)


def some(items: Collection[str], most: int = 8) -> str:
    shown = ", ".join(reveal(item[:80]) for item in list(items)[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


# The file and line of a finding.

_MANIFEST = Path(__file__).parents[1] / "plugin.yaml"


def in_config(profile: HomeConfig, *keys: str) -> Place:
    return Place(profile.config_for(*keys), keys)


def of_variable(profile: HomeConfig, name: str) -> Place:
    for file in reversed(profile.dotenvs):
        if lines := [x.line for x in file.assignments if x.name == name]:
            return Place(file.file, (name,), lines[-1])
    return in_config(profile, name) if name in profile.config else Place(profile.env_file, (name,))


def locate(place: Place | None, policy: Path, fallbacks: Sequence[Path] = ()) -> Place:
    """Always a file that exists, and a line: GitHub takes no result without them.

    A setting that is absent is placed at its table, and a finding about the machine at the top of
    the policy.
    """
    file, names, line = place or Place(None)
    if _is_file(file := file or policy):
        with suppress(files.Unreadable, PolicyError):
            line = line or _line(file, names, file == policy)
        return Place(file, names, line or 1)
    return Place(next(filter(_is_file, (policy, *fallbacks)), _MANIFEST), (), 1)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _line(file: Path, names: tuple[str, ...], is_policy: bool) -> int | None:
    if not names:
        return None
    if is_policy:
        return syntax.fold(syntax.read(files.text(file).encode())).line(names)
    if file.suffix == ".yaml":
        return _yaml_line(files.text(file), names)
    return {x.name: x.line for x in files.dotenv(file).assignments}.get(names[0])


def _yaml_line(text: str, names: tuple[str, ...]) -> int | None:
    from ruamel.yaml import YAML, MappingNode
    from ruamel.yaml.error import YAMLError

    line = None
    with suppress(YAMLError):
        node = YAML(typ="safe", pure=True).compose(text)
        for name in names:
            pairs = node.value if isinstance(node, MappingNode) else []
            if not (found := [pair for pair in pairs if pair[0].value == name]):
                break
            key, node = found[-1]
            line = key.start_mark.line + 1
    return line
