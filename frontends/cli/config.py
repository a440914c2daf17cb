"""`config set`: change one value in Hermes's config.yaml or .env. Doctor's fixes are made of it."""

import argparse
import json
import os
import re
import time
from pathlib import Path

from ...base.files import replace_file
from ...gate.settings import Settings
from ...home import edit
from ...home.edit import with_values, with_variables
from ...home.files import Unreadable, dotenv
from ...policy.denials import Failure
from ...policy.text import reveal

_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    change = actions.add_parser("set", help="change one value, and keep the rest of the file")
    change.add_argument("key", help="with the keys above it, as in gateway.strict; or a variable")
    change.add_argument("value", help='text; in config.yaml also true, false, 5 or ["a", "b"]')
    change.add_argument("--file", type=Path, required=True, help="a config.yaml or a .env")


def run(args: argparse.Namespace, settings: Settings) -> int:
    file: Path = args.file.absolute()
    if not file.name.endswith((".env", ".yaml", ".yml")):
        raise Failure("config", "--file must name a .yaml or a .env. For the policy: policy set")
    try:
        old = edit.read(file)
        change = _with_variable if file.name.endswith(".env") else _with_value
        text = change(file, old.text, args.key, args.value)
        if text == old.text:
            print(reveal(f"{args.key} is set so already in {file}."))
            return 0
        # One backup a day, so that a run of fixes does not bury the file as it was before them.
        backup = file.with_name(f"{file.name}.before-{time.strftime('%Y-%m-%d')}")
        if old.data and not os.path.lexists(backup):
            replace_file(backup, old.data)
            print(reveal(f"Backup: {backup}"))
        edit.write({file: old}, {file: text})
    except Unreadable as error:
        raise Failure("config", f"{reveal(str(error))}. Nothing was changed.") from None
    except UnicodeEncodeError:
        raise Failure("config", "The value is not UTF-8. Nothing was changed.") from None
    print(reveal(f"Set {args.key} in {file}. If the gateway is running, restart it."))
    return 0


def _with_variable(file: Path, text: str, name: str, value: str) -> str:
    if not _VARIABLE.fullmatch(name):
        raise Failure("config", "A variable's name has only letters, digits and _.")
    new = with_variables(text, {name: value})
    if {x.name: x.value for x in dotenv(file, {file: new}).assignments}.get(name) != value:
        raise Unreadable(file, f"cannot be edited safely. Set {name} in it by hand")
    return new


def _with_value(file: Path, text: str, key: str, typed: str) -> str:
    keys = tuple(part.replace(r"\.", ".") for part in re.split(r"(?<!\\)\.", key))
    if not all(re.fullmatch(r"[\w.-]+", part) for part in keys):
        raise Failure("config", "A key is names joined by dots, as in gateway.strict.")
    try:
        value = json.loads(typed)
    except (ValueError, RecursionError):
        # To Hermes any text is true, and text in the place of a list leaves it every tool.
        if re.match(r"(?i)\s*([\[{]|(true|false|yes|no|on|off)\s*$)", typed):
            raise Failure("config", 'Write it as JSON: true, false or ["a", "b"].') from None
        value = typed
    return with_values(file, text, {keys: value})
