"""`hermes-gensyn bridge`"""

import argparse
import difflib
import json
import sys
import textwrap

from ...bridges import pins
from ...bridges.client import Json
from ...bridges.pins import ListedTool
from ...bridges.portable import Unfit, portable
from ...bridges.schemas import to_pin
from ...gate.explain import as_failure
from ...gate.settings import Settings
from ...hermes import bridged
from ...policy.bridges.model import Bridge
from ...policy.denials import Failure, needs_rule
from ...policy.file import Policy, PolicyError, PolicySource
from ...policy.file.syntax import unknown
from ...policy.text import reveal
from ...policy.text.characters import count_hidden
from ...sandbox.confine import Unavailable
from ...sandbox.confine.bridge import is_bare
from ...tools.catalog import TOOLS
from ...tools.client import Delphi

_ACTIONS = {
    "list": "show each bridge, its roles, its hosts and the state of its tools",
    "pin": "show a bridge's tools as a model will see them, and record them",
    "run": "run a bridge's command confined, on this terminal's streams",
    "import": "print a bridge drafted from an entry of Hermes's mcp_servers",
    "suggest": "print rules drafted from a bridge's refused requests",
}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, summary in _ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=summary)
        if name != "list":
            action.add_argument("name", metavar="NAME", help="of the bridge, or of the server")
        if name == "pin":
            action.add_argument("--yes", action="store_true", help="record them without asking")
        if name == "run":
            added = "after --, words to add to its command"
            action.add_argument("words", nargs="...", metavar="ARGUMENTS", help=added)


def run(args: argparse.Namespace, settings: Settings) -> int:
    if args.action == "import":
        return _import(args.name, settings)
    try:
        policy = PolicySource(*settings.policy_path()).current()
        if args.action == "list":
            return _list(policy, settings)
        bridge = pins.declared(policy, args.name)
        if args.action == "suggest":
            from ...bridges.suggest import draft

            print(draft(bridge, policy, settings))
            return 0
        if args.action == "pin":
            return pin(bridge, _listed(policy, bridge), settings, ask=not args.yes)
        return _run(bridge, args.words, policy, settings)
    except PolicyError as error:
        raise as_failure(error) from None
    except Unavailable as refusal:
        evidence = f" ({reveal(refusal.evidence.strip()[-500:])})" if refusal.evidence else ""
        raise Failure("config", f"{refusal}{evidence}") from None


def _listed(policy: Policy, bridge: Bridge) -> list[pins.ListedTool]:
    entries = pins.listed(policy.bridges.values(), {*TOOLS, *bridged.taken()})
    return [entry for entry in entries if entry.bridge is bridge]


def _list(policy: Policy, settings: Settings) -> int:
    if not policy.bridges:
        print("No bridge is declared. To draft one: hermes-gensyn bridge import NAME")
    for name, bridge in policy.bridges.items():
        roles = [role.name for role in policy.roles.values() if role.has_bridge(name)]
        hosts = list(dict.fromkeys(rule.host for rule in bridge.allow))
        rows = [
            ("command", " ".join(bridge.command)),
            ("reads", ", ".join(map(str, bridge.read))),
            *([("writes", "a scratch folder")] if bridge.scratch else []),
            ("hosts", ", ".join(hosts + [f"the preset {bridge.preset}"] * bool(bridge.preset))),
            ("roles", ", ".join(roles)),
        ]
        try:
            pinned = pins.read(settings.data_dir(), name)
        except Failure as failure:
            pinned = {}
            rows.append(("pins", failure.message))
        for entry in _listed(policy, bridge):
            state = "pinned" if entry.tool in pinned else "closed: not pinned"
            state = f"closed: {entry.problem}" if entry.problem else state
            rows.append(("tool", f"{entry.name} ({state})"))
        print(name, *(f"  {key:<8} {reveal(value or 'none')}" for key, value in rows), sep="\n")
    return 0


def _run(bridge: Bridge, words: list[str], policy: Policy, settings: Settings) -> int:
    from ...bridges import session

    # Unlike a result, this refusal may name a path.
    session.profile_of(bridge, policy, settings).check(words)
    with Delphi(settings) as delphi:
        result = delphi.bridges.run(bridge.name, words)
    if not result["ok"]:
        raise Failure(result["error_type"], result["message"])
    if result["refused"]:
        print(f"hermes-gensyn: A request was refused. {result['refused']}", file=sys.stderr)
    if result["exceeded"]:
        raise Failure("upstream", f"The program was stopped at its limit of {result['exceeded']}.")
    return int(result["status"])


def _import(name: str, settings: Settings) -> int:
    from ...hermes import mcp_servers
    from ...home.config import HomeConfig
    from ...home.files import Unreadable

    try:
        profile = HomeConfig(settings.home(), settings.environ)
    except Unreadable as error:
        raise Failure("config", str(error)) from None
    if name not in (servers := mcp_servers.servers(profile)):
        problem = unknown("entry of mcp_servers", name, servers) if servers else "no mcp_servers."
        raise Failure("config", f"In Hermes's config.yaml: {reveal(problem)}")
    print(mcp_servers.draft(name, mcp_servers.to_import(profile, name)))
    return 0


# `hermes-gensyn bridge pin`: the operator reads exactly what a model will be shown.

_NAMED = 100  # of the tools that are not listed
_NEEDS = (
    "It must speak MCP on standard input and output, find all its packages in `read`, and start"
    " without starting a process or, unless it has `scratch`, writing a file."
)
_TRUSTED = (
    "Once pinned, these descriptions are trusted: the owner's model reads them in every turn, and"
    " they taint no conversation. Pin nothing that gives it orders."
)


def pin(bridge: Bridge, entries: list[ListedTool], settings: Settings, *, ask: bool) -> int:
    """All of the listed tools are recorded, or none."""
    if problems := [entry.problem for entry in entries if entry.problem]:
        raise Failure("config", " ".join(dict.fromkeys(problems)))
    if is_bare(bridge.command):
        why = f"The command of {bridge.name} names no server, so it has no tools to pin."
        raise Failure("config", f"{why} A script needs no pin: use `bridge run`.")
    tools = _survey(bridge, settings)
    others = [reveal(name[:64]) for name in tools if name not in bridge.tools][:_NAMED]
    has = f"Its tools that are not listed: {', '.join(others)}." if others else ""
    if missing := [tool for tool in bridge.tools if tool not in tools]:
        raise Failure("config", f"The program has no tool {', '.join(missing)}. {has}")
    if not entries:
        raise Failure("config", f"Add tools = [...] under [bridges.{bridge.name}] first. {has}")
    try:
        old = pins.read(settings.data_dir(), bridge.name)
    except Failure:
        old = {}
        print("The pin file cannot be used, and will be replaced.\n")
    new = {entry.tool: _show(entry, tools[entry.tool], old.get(entry.tool)) for entry in entries}
    if has:
        print(has)
    print(_TRUSTED)
    if ask and not _agreed():
        raise Failure("config", "Nothing was pinned. To pin without being asked, add --yes.")
    pins.write(settings.data_dir(), bridge.name, new)
    where = reveal(str(pins.path(settings.data_dir(), bridge.name)))
    print(f"Pinned {', '.join(entry.name for entry in entries)} in {where}.")
    print("Hermes reads descriptions as it starts, so restart it to offer these.")
    return 0


def _survey(bridge: Bridge, settings: Settings) -> dict[str, Json]:
    with Delphi(settings) as delphi:
        found = delphi.bridges.survey(bridge.name)
    cause = found.hint or _NEEDS
    if refusal := found.traffic.refusal:
        host = reveal(found.traffic.refused_host or "no host")
        cause = f"As it started, the broker stopped its request to {host}. {refusal.message}"
        if needs_rule(refusal):
            cause += f" To draft a rule: hermes-gensyn bridge suggest {bridge.name}"
    if found.fault:
        for line in found.last_words.splitlines():
            print(f"  | {reveal(line)}", file=sys.stderr)
        raise Failure("upstream", f"The program {found.fault.what}, so nothing was pinned. {cause}")
    if refusal:  # It may list fewer tools for that.
        print(f"Note: {cause}\n", file=sys.stderr)
    return found.tools


def _show(entry: ListedTool, described: Json, old: pins.Pin | None) -> pins.Pin:
    try:
        new = to_pin(described)
    except Unfit as unfit:
        raise Failure("config", f"{entry.name} cannot be offered: {unfit}. Unlist it.") from None
    state = "new" if old is None else "unchanged" if old.covers(described) else "CHANGED"
    print(f"{entry.name} ({state})")
    lines = _lines(entry, new)
    if old and state == "CHANGED":
        lines = list(difflib.unified_diff(_lines(entry, old), lines, lineterm="", n=10**6))[3:] or [
            *lines,
            "What changed is nothing that a model is shown.",
        ]
    # The bar keeps the program's lines from passing for ours.
    print(textwrap.indent("\n".join(map(reveal, lines)), "  | ", lambda _: True))
    for shown, own in portable(new.parameters).renamed.items():
        print(
            f"  A provider would refuse the name {reveal(own)}, so the model knows it as {shown}."
        )
    if hidden := count_hidden(json.dumps(described, ensure_ascii=False)):
        print(f"  Warning: the program's own text has invisible characters ({hidden}).")
    print()
    return new


def _lines(entry: ListedTool, pin: pins.Pin) -> list[str]:
    try:
        schema = json.dumps(pins.shown(entry, pin).schema, indent=2, ensure_ascii=False)
    except Failure:  # An old pin that was never offered is replaced like any other.
        schema = ""
    return [*pin.description.splitlines(), *schema.splitlines()]


def _agreed() -> bool:
    try:
        return input(
            "Show this text to the model, and open these tools? [y/N] "
        ).strip().lower() in ("y", "yes")
    except EOFError:
        print()
        return False
