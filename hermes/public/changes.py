"""Changes to a profile's files, gathered in memory, with a line about each for the operator."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

from ...home import edit
from ...home.config import HomeConfig
from ...home.edit import Values, with_values, with_variables
from ...home.files import dotenv
from ...policy.failure import Failure
from ...policy.file import Policy, PolicyError, parse
from ...policy.file import edit as policy_edit
from ...policy.text import reveal


class Changes:
    """Only what we set is ever shown, so no secret of those files can be."""

    def __init__(self, profile: HomeConfig) -> None:
        self.profile = profile  # as it will be
        self.policy_file = profile.policy_path()[0].absolute()
        self.originals: dict[Path, edit.Original] = {}
        self.draft: dict[Path, str] = {}
        self.lines: dict[Path, dict[str, str]] = {}  # by file and setting
        self.policy = self._parsed({})[1]

    def set_policy(self, values: policy_edit.Changes) -> None:
        if values:
            text, self.policy = self._parsed(values)
            self._change(self.policy_file, text, _shown(values))

    def set_config(self, values: Values) -> None:
        file = self.profile.config_file
        # By their text, since True equals 1.
        if new := {k: v for k, v in values.items() if repr(self.profile.get(*k)) != repr(v)}:
            self._change(file, with_values(file, self._text(file), new), _shown(new))

    def set_variables(self, variables: Mapping[str, str]) -> None:
        file = self.profile.env_file
        text, now = self._text(file), dotenv(file, self.draft)
        written = {x.name: x.value for x in now.assignments}
        new = {name: value for name, value in variables.items() if written.get(name) != value}
        lines = {name: f"{name}={value}" for name, value in new.items()}
        if now.marked:
            lines[""] = "(its byte-order mark goes: it hides the first variable from Hermes)"
        if lines:
            self._change(file, with_variables(text, new), lines)

    def unpair(self, platform: str, keep: Collection[str]) -> None:
        for file, users in self.profile.paired(platform).items():
            if gone := {user: f"{user} is no longer paired" for user in users if user not in keep}:
                self._text(file)
                kept = {user: entry for user, entry in users.items() if user in keep}
                self._change(file, json.dumps(kept, indent=2), gone)

    def _parsed(self, values: policy_edit.Changes) -> tuple[str, Policy]:
        file, text = self.policy_file, self._text(self.policy_file)
        try:
            text = text if text.strip() else policy_edit.TEMPLATE.read_text()
            if values:
                text = policy_edit.edited(text.encode(), values)
            return text, parse(text.encode(), file.parent)
        except PolicyError as error:
            raise Failure("config", reveal(f"{file}: {error}")) from None

    def _text(self, file: Path) -> str:
        if file not in self.originals:
            self.originals[file] = edit.read(file)
        return self.draft.get(file, self.originals[file].text)

    def _change(self, file: Path, text: str, lines: Mapping[str, str]) -> None:
        self.draft[file] = text
        self.lines.setdefault(file, {}).update(lines)
        self.profile = HomeConfig(self.profile.home, self.profile.environ, dict(self.draft))


def _shown(values: Values) -> dict[str, str]:
    named = ((".".join(map(str, keys)), value) for keys, value in values.items())
    return {name: f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in named}
