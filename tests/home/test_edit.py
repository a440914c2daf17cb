"""The two editors, checked with the parsers that Hermes itself uses."""

import io
import re
from pathlib import Path

import pytest
import yaml
from dotenv import dotenv_values
from hermes_gensyn_delphi.home.edit import with_values, with_variables
from hermes_gensyn_delphi.home.files import Unreadable
from hermes_run import merge

VALUES = {("a", "b", "c"): ["x", "1"], ("a", "d"): True, ("e",): "/tmp/é: #f"}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        "",
        "# c1",
        "---\n# c1\n",
        "{}",
        '{"z": 1,\n "a": {"b": null}}\n',
        "a: # c1\nz: yes\n",
        "a: {}  # c1\ne: ~ # c2",
        "a: 5\nz: 0o17\n",
        "a:\n    b:\n     c:  # c1\n     - old # c2\n     # c3\n     - '#no'\n    # c4\nz: 1",
        "a:\n  b:\n    z: |\n      text\n\n# c1\ne: >\n  old\nz: 2\n",
        "a:\n  z:\n# c1\n",
        "a:\n  d: 1\n  b: {c: [\n    old,\n  ]}  # c1\n",
        "z: &list [old]\na:\n  b:\n    c: *list # c1\n",
        "a: &all\n  b:\n    c: &list\n    - old\ny: *all\nz: *list\n",
        "z: &base\n  b: {k: 1}\na:\n  <<: *base\n",
        "z: &v 1\na:\n  k: *v\n",
        "  z: \U0001f600 # c1\n  'a':\n     \"d\" : off\n",
        "z: 2020-01-01\n...\n",
        "z: |\n  text\n\n# c1\na:\n  k: 2\n? y\n: 1",
        "--- # c1\nz: 'two\n\n  lines'\ne:\n- old\n# c2\ny: |+\n  kept\n\n",
    ],
)
def test_yaml_gets_the_values_and_keeps_all_else(text, newline):
    text = text.replace("\n", newline)
    new = with_values(Path("config.yaml"), text, VALUES)
    expected = yaml.safe_load(yaml.dump(yaml.safe_load(text) or {}, Dumper=NoAliases))
    expected["a"] = expected["a"] if isinstance(expected.get("a"), dict) else {}
    expected["a"]["b"] = expected["a"].get("b") or {}
    merge(expected, {"a": {"b": {"c": ["x", "1"]}, "d": True}, "e": VALUES["e",]})
    assert yaml.safe_load(new) == expected
    assert re.findall(r"# c\d", new) == re.findall(r"# c\d", text)
    assert "\r" not in text or "\n" not in new.replace("\r\n", "")
    assert with_values(Path("config.yaml"), new, VALUES) == new


class NoAliases(yaml.SafeDumper):
    def ignore_aliases(self, _):
        return True


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# c1\n#A=old",
        "A=\nB=2",
        "A=old\r\n\r\n  export A = 'o # ld'  # c1\r\nB=2\r\n",
        'B="x\nA=inside"\nA="two\nlines"# c1\n',
        "A=old#er # c1\n",
        "A\n",
    ],
)
@pytest.mark.parametrize("value", ["true", "", "/my files/é #1.toml"])
def test_env_gets_the_value_and_keeps_all_else(text, value):
    new = with_variables(text, {"A": value})
    before, after = (dotenv_values(stream=io.StringIO(x)) for x in (text, new))
    assert after == before | {"A": value}
    assert re.findall(r"# c\d", new) == re.findall(r"# c\d", text)
    assert "\r" not in text or "\n" not in new.replace("\r\n", "")


@pytest.mark.parametrize("indent", ["", "  "])
def test_other_lines_of_an_ordinary_config_stay_as_they_are(indent):
    text = (
        "# Mine.\nmodel:\n  name: 'x'   # why\n  key: null\n  mode: 0755\n  fast: yes\n"
        f"  loud: True\n  none: ~\n  blank:\n\ntools:\n  list:\n  {indent}- web\n"
        f"  long: {'a ' * 99}b\n"
    )
    assert with_values(Path("config.yaml"), text, {("new",): "no"}) == f'{text}new: "no"\n'


def test_yaml_that_cannot_be_edited_says_what_to_set_by_hand():
    with pytest.raises(
        Unreadable, match=r"line 2, cannot be edited safely. Set a\.b\.c to .* hand"
    ):
        with_values(Path("config.yaml"), "a: {d: 1}\na: {k: 2}\n", VALUES)
