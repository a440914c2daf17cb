"""`policy`: write, check, explain, change or lock the policy file."""

import argparse
import os
import re
import shlex
import sys
import tomllib
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ...base.files import create_file
from ...doctor.audited import audit_settings
from ...doctor.rules import installed_toolsets
from ...gate import members
from ...gate.access import EffectivePolicy, require_not_lost
from ...gate.settings import Settings
from ...policy.bridges import delphi, risks
from ...policy.decide import decide
from ...policy.denials import Failure
from ...policy.file import BLOCKED, DEFAULT, OWNER, Entry, Policy, PolicyError, PolicySource
from ...policy.file.advice import Advice, about_id, about_role, advise, id_mistake
from ...policy.file.edit import TEMPLATE, Add, Changes, Edit, edit
from ...policy.file.resolve import entry_problem, rule_problem
from ...policy.file.syntax import folded, unknown
from ...policy.networks import DEFAULT_NETWORK
from ...policy.text import reveal
from . import policy_report as report

# `policy init`, `policy check` and `policy explain`.


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    init = actions.add_parser("init", help="write a commented file that holds the defaults")
    init.set_defaults(action=_init)
    check = actions.add_parser("check", help="validate a file, and show what it comes to")
    check.add_argument("file", nargs="?", type=Path, help="default: the file in force")
    check.set_defaults(action=_check)
    explain = actions.add_parser("explain", help="say what a caller may do, and why")
    explain.add_argument("caller", help="local, cron, unknown or <platform>:<user id>")
    explain.add_argument(
        "tool", nargs="?", help="as in delphi_get_market, or a bridge or toolset; default: the role"
    )
    explain.set_defaults(action=_explain)
    _configure_edits(actions)
    _configure_lock(actions)


def run(args: argparse.Namespace, settings: Settings) -> int:
    status: int = args.action(args, settings)
    return status


def _say(*lines: str) -> None:
    print("\n".join(map(reveal, lines)))


def _in_force(settings: Settings) -> tuple[Path, bool]:
    """Outside Hermes too, the file in force may be one that Hermes's .env names."""
    with suppress(Failure):  # doctor reports files of Hermes's that cannot be read
        settings = audit_settings(settings)
    return settings.policy_path()


def _load(path: Path, named: bool) -> Policy:
    try:
        return PolicySource(path, named).current()
    except PolicyError as error:
        raise Failure("config", reveal(f"{path}: {error}")) from None


def _init(args: argparse.Namespace, settings: Settings) -> int:
    path, _ = _in_force(settings)
    if os.path.lexists(path):
        raise Failure("config", reveal(f"{path} exists already, and was left as it is."))
    try:
        create_file(path, TEMPLATE.read_bytes())
    except OSError as error:
        raise Failure("config", reveal(f"{path} cannot be written: {error.strerror}.")) from None
    _say(
        f"Wrote {path}", "Next, list yourself under [callers], and run: hermes-gensyn policy check"
    )
    return 0


def _check(args: argparse.Namespace, settings: Settings) -> int:
    path, named = (args.file, True) if args.file else _in_force(settings)
    policy = _load(path, named)
    _say(
        f"There is no {path}, so the defaults apply." if policy is DEFAULT else f"{path} is valid."
    )
    _say("", *report.describe(policy))
    network = policy.network(DEFAULT_NETWORK)  # a preset is as safe on one as on another
    found = [
        risks.of(bridge, delphi.rules_of(bridge, network)) for bridge in policy.bridges.values()
    ]
    for _, detail, fix, *_ in chain(advise(policy, installed_toolsets(settings)), *found):
        _say("", f"Warning: {detail}", f"  {fix}")
    return 0


def _explain(args: argparse.Namespace, settings: Settings) -> int:
    from ...tools.catalog import TOOLS

    effective = EffectivePolicy(_load(*_in_force(settings)), settings.home())
    policy, who = effective.policy, effective.person(_spelt(_rule(args.caller)))
    of_role = about_role(policy, who.role, installed_toolsets(settings))
    if args.tool is None:
        _say(*report.describe_caller(effective, who))
        _warn_of_ids([who.caller.id])
        _warn(of_role)
        is_answered = not effective.is_outsider(who.caller) or effective.admits(who)
        return 0 if is_answered and who.role != BLOCKED else 1
    name = args.tool.strip().lower()
    if tool := TOOLS.get(name) or TOOLS.get(f"delphi_{name}"):
        name, forms = tool.name, report.forms(policy, settings, who, tool)
    elif name in report.other_names(policy):
        forms = {"": report.other_verdict(effective, who, name)}
        if any(x.code == "toolset" and x.detail.startswith(f'"{name}"') for x in of_role):
            forms = forms if name in policy.bridges else {"": (False, ["Denied. No such toolset."])}
    else:
        print(f"hermes-gensyn: {unknown('tool', name, [*TOOLS, 'web'])}", file=sys.stderr)
        return 2
    allowed = [yes for yes, _ in forms.values()]
    verdict = "allowed" if all(allowed) else "allowed in part" if any(allowed) else "denied"
    _say(f"{who.caller.id} -> {name}: {verdict}", *report.reasons(effective, who), "")
    for form, (_, lines) in forms.items():
        _say(*(["Form: " + form] if len(forms) > 1 else []), *(f"  {line}" for line in lines))
    if any(allowed) and tool:
        _say(*report.charges(effective, who))
    _warn_of_ids([who.caller.id])
    _warn(of_role)
    return 0 if any(allowed) else 1


def _rule(typed: str) -> str:
    """As the file spells it. The first id of a list that was saved by a spreadsheet has a BOM."""
    return folded(typed.lstrip("\ufeff"), ("callers",))


def _spelt(rule: str) -> str:
    """Slack writes an id in capitals, so no other spelling would match anyone."""
    return f"slack:{rule[6:].upper()}" if rule.startswith("slack:") else rule


def _warn_of_ids(rules: Iterable[str]) -> None:
    _warn(about_id(rule, mistake) for rule in rules if (mistake := id_mistake(rule)))


def _warn(found: Iterable[Advice]) -> None:
    for advice in found:
        print(reveal(f"Warning: {advice.detail} {advice.fix}"), file=sys.stderr)


# `policy assign`, `unassign`, `set` and `add`: change the policy file.


def _configure_edits(actions: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    whom = "<platform>:<user id>, discord:role:<id>, <platform>:*, cron or default"
    assign = actions.add_parser("assign", help="give callers a role, perhaps until a day")
    assign.add_argument("caller", nargs="+", help=whom)
    assign.add_argument("role", help="owner, guest, blocked, or one of your own")
    assign.add_argument(
        "--until", metavar="DATE", help="its last day in UTC, as in 2027-02-01, or 30d or 4w"
    )
    assign.set_defaults(action=_assign)
    unassign = actions.add_parser("unassign", help="take callers' roles back, or lift their bans")
    unassign.add_argument("caller", nargs="*", help=whom)
    unassign.add_argument("--ended", action="store_true", help="every entry whose day has passed")
    unassign.set_defaults(action=_unassign)
    change = actions.add_parser("set", help="change one value, and keep the file's comments")
    change.add_argument("key", help="with its tables, as in roles.guest.per_day")
    change.add_argument("value", help="a number, a [list] or text")
    change.set_defaults(action=_set)
    add = actions.add_parser("add", help="add one item to the list that the file has")
    add.add_argument("key", help="as in gateway.guard or doctor.accept")
    add.add_argument("item", help="the text to add")
    add.set_defaults(action=_add)
    for parser in (assign, unassign, change, add):
        parser.add_argument("--file", type=Path, help="default: the file in force")


def _assign(args: argparse.Namespace, settings: Settings) -> int:
    rules, role = _rules(map(_spelt, _rules(args.caller))), args.role.strip().lower()
    if not rules:
        raise Failure("invalid_argument", "Name a caller.")
    try:
        until = members.last_day(args.until) if args.until is not None else None
    except ValueError as problem:
        raise Failure("invalid_argument", f"--until: {problem}") from None

    def given(policy: Policy) -> Changes:
        for rule in rules:
            problem = rule_problem(rule) or entry_problem(rule, Entry(role, until), policy.roles)
            # A list of members often has the operator in it.
            if len(rules) > 1 and role != OWNER and policy.callers.get(rule) == OWNER:
                problem = "this is an owner. Leave them out of the list, or name them alone."
            if problem:
                raise PolicyError(f"{rule}: {problem}")
        return {("callers", x): members.assigned(policy, x, role, until) for x in rules}

    path, made = _write(args, settings, given)
    whom = f"{rules[0]} has" if len(rules) == 1 else f"{len(rules):,} callers have"
    _say(f"{whom} the role {Entry(role, until)} in {path}.")
    if role != OWNER and made.before and made.before.callers.get(rules[0]) == OWNER:
        _say(f"{rules[0]} is no longer an owner.")
    for rule in rules if role != BLOCKED else ():
        if _is_banned(made.after, rule):
            _say(f"But {rule} is still banned. To lift that: policy unassign {shlex.quote(rule)}")
        elif _is_banned(made.before, rule):
            _say(f"That lifts the ban on {rule}.")
    _warn_of_ids(rules)
    return 0


def _unassign(args: argparse.Namespace, settings: Settings) -> int:
    rules = _rules(args.caller)
    if not (rules or args.ended):
        raise Failure("invalid_argument", "Name a caller, or give --ended.")

    def taken(policy: Policy) -> Changes:
        ended = [x for x in policy.terms if not policy.entry_in_force(x)] if args.ended else []
        listed = [x for x in (*rules, *ended) if x in policy.callers]
        return {("callers", x): members.unassigned(policy, x) for x in listed}

    path, made = _write(args, settings, taken)
    _say(f"Took back {len(made.changes):,} of the roles in {path}.")
    missing = [x for x in rules if ("callers", x) not in made.changes]
    for rule in rules:
        if rule in missing:
            print(reveal(f"{rule} has no entry under [callers]."), file=sys.stderr)
        elif len(rules) == 1 or _is_banned(made.before, rule):
            now = decide(made.after, rule)
            lifted = "Their ban is lifted. " * _is_banned(made.before, rule)
            _say(f"{rule}: {lifted}Their role is now {Entry(now.role, now.until)}.")
    return 1 if missing and not made.changes else 0


def _rules(typed: Iterable[str]) -> list[str]:
    each = (part for words in typed for part in words.split(",") if part.strip())
    return list(dict.fromkeys(map(_rule, each)))


def _is_banned(policy: Policy | None, rule: str) -> bool:
    entry = policy.entry_in_force(rule) if policy else None
    return entry is not None and entry.role == BLOCKED


def _set(args: argparse.Namespace, settings: Settings) -> int:
    try:
        value = tomllib.loads(f"value = {args.value}")["value"]
    except (ValueError, RecursionError):
        value = args.value
    if re.fullmatch(r"callers\..+:.+\.(role|until|was)", args.key):
        raise Failure("invalid_argument", "An entry is changed whole, with: policy assign")
    # A caller's id may have dots of its own.
    keys = args.key.split(".", 1 if args.key.startswith("callers.") else -1)
    print(reveal(f"Set {args.key} in {_write(args, settings, {tuple(keys): value})[0]}."))
    return 0


def _add(args: argparse.Namespace, settings: Settings) -> int:
    path, _ = _write(args, settings, {tuple(args.key.split(".")): Add(args.item)})
    print(reveal(f"{args.key} has {args.item} in {path}."))
    return 0


def _write(
    args: argparse.Namespace, settings: Settings, changes: Changes | Callable[[Policy], Changes]
) -> tuple[Path, Edit]:
    try:
        in_force = audit_settings(settings).policy_path()[0]  # Hermes's .env may name it
    except Failure:
        if not args.file:
            raise
        in_force = settings.policy_path()[0]
    path: Path = args.file or in_force
    is_in_force = path.resolve() == in_force.resolve()
    if is_in_force:
        require_not_lost(settings, path)
    try:
        made = edit(path, changes)
    except PolicyError as error:
        raise Failure("config", reveal(f"{path} was left as it is: {error}")) from None
    if is_in_force:  # A change to a draft has happened to nobody yet.
        members.record_from_shell(made)
    # A file from an earlier release sets [limits], so a new tier takes from the guests' pool.
    known = {x.detail for x in advise(made.before)} if made.before and made.before.cut_pools else ()
    found = advise(made.after) if made.after.cut_pools else ()
    _warn(x for x in found if x.code.startswith("pools_") and x.detail not in known)
    return path, made


# `policy lock`: write down the whole allowlist.


def _configure_lock(actions: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    lock = actions.add_parser("lock", help="write down the allowlist, for doctor --expect")
    lock.add_argument("file", type=Path, help="the lock to write, or - for standard output")
    lock.set_defaults(action=_lock)


def _lock(args: argparse.Namespace, settings: Settings) -> int:
    from ...doctor import in_force, install, lock

    entries = lock.lock_entries(*in_force(settings))
    if (installed := install.installed_files(install.PACKAGE_ROOT)).status != "pass":
        print(reveal(f"Warning: {installed.detail}"), file=sys.stderr)
    if str(args.file) == "-":
        sys.stdout.write(lock.lock_text(entries))
    else:
        lock.write_lock(args.file, entries)
        print(reveal(f"Wrote {len(entries)} entries to {args.file}. Read them, and commit it."))
    return 0
