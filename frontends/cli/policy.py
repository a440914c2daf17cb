"""`policy`: write, check, explain, change or lock the policy file."""

import argparse
import os
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ...base.files import create_file
from ...doctor.audited import audit_settings
from ...gate.access import require_not_lost
from ...gate.budgets import MINUTE, counters
from ...gate.settings import Settings
from ...gate.whatsapp_ids import joined
from ...policy.bridges import delphi, risks
from ...policy.decide import decide, key_for
from ...policy.denials import Denial, Failure
from ...policy.file import DEFAULT, Policy, PolicyError, PolicySource
from ...policy.file.advice import advise
from ...policy.file.callers import Caller
from ...policy.file.edit import TEMPLATE, Add, Changes, edit
from ...policy.file.syntax import unknown
from ...policy.file.values import masked
from ...policy.grants import Grant, Scope
from ...policy.networks import DEFAULT_NETWORK
from ...policy.text import reveal

# `policy init`, `policy check` and `policy explain`. The other actions have files beside this.


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    init = actions.add_parser("init", help="write a commented file that holds the defaults")
    init.set_defaults(action=_init)
    check = actions.add_parser("check", help="validate a file, and show what it comes to")
    check.add_argument("file", nargs="?", type=Path, help="default: the file in force")
    check.set_defaults(action=_check)
    explain = actions.add_parser("explain", help="say whether a caller may use a tool, and why")
    explain.add_argument("caller", help="local, cron, unknown or <platform>:<user id>")
    explain.add_argument("tool", help="as in delphi_get_market")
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
    _say("", *_describe(policy))
    network = policy.network(DEFAULT_NETWORK)  # a preset is as safe on one as on another
    found = [
        risks.of(bridge, delphi.rules_of(bridge, network)) for bridge in policy.bridges.values()
    ]
    for _, detail, fix, *_ in chain(advise(policy), *found):
        _say("", f"Warning: {detail}", f"  {fix}")
    return 0


def _rate(per_minute: int | None, per_day: int | None) -> str:
    limits = ((per_minute, "a minute"), (per_day, "a day"))
    return (
        ", ".join(f"{n:,} {unit}" for n, unit in limits if n is not None) or "no limit of its own"
    )


def _scopes(scopes: frozenset[Scope]) -> str:
    return ", ".join(scope for scope in Scope if scope in scopes) or "none"


def _describe(policy: Policy) -> Iterator[str]:
    limits, others, chat = policy.limits, policy.non_owners, policy.chat
    yield f"All callers       {_rate(limits.per_minute, limits.per_day)}"
    yield f"All but the owner {_rate(others.per_minute, others.per_day)}"
    yield f"Operator chat     {_rate(chat.pool_per_minute, chat.pool_per_day)}"
    yield f"Chat model turns  {_rate(None, chat.turns_per_day)}"
    if chat.turns_per_address is not None:
        yield f"  for one address {_rate(None, chat.turns_per_address)}"
    yield f"Quota store       {masked(limits.store)}"
    yield f"Sandbox           {policy.sandbox.backend}"
    yield f"Audit file        {policy.audit.file or 'none'}"
    for name, role in sorted(policy.roles.items()):
        rules = sorted(rule for rule, given in policy.callers.items() if given == name)
        yield from ("", f"Role {name}", f"  callers  {', '.join(rules) or 'none'}")
        yield f"  scopes   {_scopes(role.scopes)}"
        if role.scopes:
            yield f"  each     {_rate(role.per_minute, role.per_day)}"
            yield f"  pool     {_rate(role.pool_per_minute, role.pool_per_day)}"
            for key in (policy.keys[name] for name in role.keys):
                yield f"  key      {key.env} for {', '.join(sorted(key.networks)) or 'no network'}"
    yield from _describe_bridges(policy)
    for name, network in policy.networks.items():
        added = [d for d in network.deployments if d.source == "operator"]
        if added or network.rpc_overridden:
            yield from ("", f"Network {name}", f"  rpc      {masked(network.rpc_url)}")
            yield from (
                f"  added    {d.pricing}: factory {d.factory}, gateway {d.gateway}" for d in added
            )


def _describe_bridges(policy: Policy) -> Iterator[str]:
    for name, bridge in policy.bridges.items():
        roles = sorted(role.name for role in policy.roles.values() if role.has_bridge(name))
        yield from ("", f"Bridge {name}", f"  roles    {', '.join(roles) or 'none'}")
        yield f"  tools    {', '.join(bridge.tools) or 'none'}"
        if bridge.preset:
            yield f"  preset   {bridge.preset}"
        for rule in bridge.allow:
            secret = f" with {rule.secret.env}" if rule.secret else ""
            yield f"  allow    {','.join(rule.methods)} {rule.host} {' '.join(rule.paths)}{secret}"


def _explain(args: argparse.Namespace, settings: Settings) -> int:
    from ...tools.catalog import TOOLS

    name = args.tool.strip().lower()
    tool = TOOLS.get(name) or TOOLS.get(f"delphi_{name}")
    if tool is None:
        print(f"hermes-gensyn: {unknown('tool', name, TOOLS)}", file=sys.stderr)
        return 2
    policy = _load(*_in_force(settings))
    who = decide(policy, joined(policy, args.caller.strip(), settings.home()))
    forms = {
        form: _verdict(policy, settings, who.caller, grant) for form, grant in tool.grants.items()
    }
    allowed = [yes for yes, _ in forms.values()]
    verdict = "allowed" if all(allowed) else "allowed in part" if any(allowed) else "denied"
    _say(f"{who.caller.id} -> {tool.name}: {verdict}", who.reason, "")
    for form, (_, lines) in forms.items():
        _say(*(["Form: " + form] if len(forms) > 1 else []), *(f"  {line}" for line in lines))
    if any(allowed):
        _say("", "Requests are charged to:")
        for counter in counters(policy, who):
            unit = "minute" if counter.span == MINUTE else "day"
            _say(f"  {counter.level:<10}  {counter.limit:>9,} a {unit}")
    return 0 if any(allowed) else 1


def _verdict(
    policy: Policy, settings: Settings, caller: Caller, grant: Grant
) -> tuple[bool, list[str]]:
    """The steps that a call takes, in their order."""
    try:
        allow = decide(policy, caller, grant.scopes)
        key = key_for(policy, allow, settings.network()) if grant.needs_key else "no key"
    except Denial as denial:
        return False, [f"Denied. {denial.for_owner}"]
    most = f" to {grant.requests + grant.extra_requests}" if grant.extra_requests else ""
    scopes = _scopes(frozenset(grant.scopes))
    return True, [f"Allowed. Scopes: {scopes}. Requests: {grant.requests}{most}. Sends {key}."]


# `policy assign`, `policy set` and `policy add`: change one value in the policy file.


def _configure_edits(actions: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    assign = actions.add_parser("assign", help="give a caller a role")
    assign.add_argument("caller", help="<platform>:<user id>, <platform>:*, cron or default")
    assign.add_argument("role", help="owner, guest, blocked, or one of your own")
    assign.set_defaults(action=_assign)
    change = actions.add_parser("set", help="change one value, and keep the file's comments")
    change.add_argument("key", help="with its tables, as in roles.guest.per_day")
    change.add_argument("value", help="a number, a [list] or text")
    change.set_defaults(action=_set)
    add = actions.add_parser("add", help="add one item to the list that the file has")
    add.add_argument("key", help="as in gateway.guard or doctor.accept")
    add.add_argument("item", help="the text to add")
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
