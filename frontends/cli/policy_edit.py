"""`policy assign`, `policy set` and `policy add`: change one value in the policy file."""

import argparse
import tomllib
from pathlib import Path

from ...doctor.audited import audit_settings
from ...gate.access import require_not_lost
from ...gate.settings import Settings
from ...policy.failure import Failure
from ...policy.file import PolicyError
from ...policy.file.edit import Add, Changes, edit
from ...policy.text import reveal


def configure(actions: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    assign = actions.add_parser("assign", help="give a caller a role")
    assign.add_argument("caller", help="<platform>:<user id>, <platform>:*, cron or default")
    assign.add_argument("role")
    assign.set_defaults(action=_assign)
    change = actions.add_parser("set", help="change one value, and keep the file's comments")
    change.add_argument("key", help="with its tables, as in roles.guest.per_day")
    change.add_argument("value", help="a number, a [list] or text")
    change.set_defaults(action=_set)
    add = actions.add_parser("add", help="add one item to the list that the file has")
    add.add_argument("key", help="as in gateway.guard or doctor.accept")
    add.add_argument("item")
    add.set_defaults(action=_add)
    for parser in (assign, change, add):
        parser.add_argument("--file", type=Path, help="default: the file in force")


def _assign(args: argparse.Namespace, settings: Settings) -> int:
    role = args.role.strip().lower()
    path = _write(args, settings, {("callers", args.caller): role})
    print(reveal(f"{args.caller.strip()} has the role {role} in {path}."))
    return 0


def _set(args: argparse.Namespace, settings: Settings) -> int:
    try:
        value = tomllib.loads(f"value = {args.value}")["value"]
    except (ValueError, RecursionError):
        value = args.value
    # A caller's id may have dots of its own.
    keys = args.key.split(".", 1 if args.key.startswith("callers.") else -1)
    print(reveal(f"Set {args.key} in {_write(args, settings, {tuple(keys): value})}."))
    return 0


def _add(args: argparse.Namespace, settings: Settings) -> int:
    path = _write(args, settings, {tuple(args.key.split(".")): Add(args.item)})
    print(reveal(f"{args.key} has {args.item} in {path}."))
    return 0


def _write(args: argparse.Namespace, settings: Settings, changes: Changes) -> Path:
    try:
        in_force = audit_settings(settings).policy_path()[0]  # Hermes's .env may name it
    except Failure:
        if not args.file:
            raise
        in_force = settings.policy_path()[0]
    path: Path = args.file or in_force
    if path.resolve() == in_force.resolve():
        require_not_lost(settings, path)
    try:
        edit(path, changes)
    except PolicyError as error:
        raise Failure("config", reveal(f"{path} was left as it is: {error}")) from None
    return path
