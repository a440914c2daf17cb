"""The file and line of a finding."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..home import files
from ..home.config import HomeConfig
from ..policy.file import PolicyError, spelling, syntax
from .check import Place

_MANIFEST = Path(__file__).parents[1] / "plugin.yaml"


def in_config(profile: HomeConfig, *keys: str) -> Place:
    return Place(profile.config_for(*keys), keys)


def of_variable(profile: HomeConfig, name: str) -> Place:
    for file in reversed(profile.dotenvs):
        if lines := [x.line for x in file.assignments if x.name == name]:
            return Place(file.file, (name,), lines[-1])
    return in_config(profile, name) if name in profile.config else Place(profile.env_file, (name,))


def locate(place: Place | None, policy: Path, spare: Sequence[Path] = ()) -> Place:
    """Always a file that exists, and a line: GitHub takes no result without them.

    A setting that is absent is placed at its table, and a finding about the machine at the top of
    the policy.
    """
    file, names, line = place or Place(None)
    if _is_file(file := file or policy):
        with suppress(files.Unreadable, PolicyError):
            line = line or _line(file, names, file == policy)
        return Place(file, names, line or 1)
    return Place(next(filter(_is_file, (policy, *spare)), _MANIFEST), (), 1)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _line(file: Path, names: tuple[str, ...], is_policy: bool) -> int | None:
    if not names:
        return None
    if is_policy:
        return spelling.fold(syntax.read(files.text(file).encode())).line(names)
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
