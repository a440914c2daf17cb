"""`hermes-gensyn bridge`"""

import argparse
import sys

from ...bridges import names, pins
from ...gate.explain import as_failure
from ...gate.settings import Settings
from ...hermes import bridged
from ...policy.bridges.model import Bridge
from ...policy.failure import Failure
from ...policy.file import Policy, PolicyError, PolicySource
from ...policy.file.error import unknown
from ...policy.text import reveal
from ...sandbox.confine import Unavailable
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
            action.add_argument("name", metavar="NAME")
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
        bridge = names.declared(policy, args.name)
        if args.action == "suggest":
            from ...bridges.suggest import draft

            print(draft(bridge, policy, settings))
            return 0
        if args.action == "pin":
            from .bridge_pin import pin

            return pin(bridge, _listed(policy, bridge), settings, ask=not args.yes)
        return _run(bridge, args.words, policy, settings)
    except PolicyError as error:
        raise as_failure(error) from None
    except Unavailable as refusal:
        evidence = f" ({reveal(refusal.evidence.strip()[-500:])})" if refusal.evidence else ""
        raise Failure("config", f"{refusal}{evidence}") from None


def _listed(policy: Policy, bridge: Bridge) -> list[names.Listed]:
    entries = names.listed(policy.bridges.values(), {*TOOLS, *bridged.taken()})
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
    from ...bridges import confined

    # Unlike a result, this refusal may name a path.
    confined.profile(bridge, policy, settings).check(words)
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
        servers = mcp_servers.servers(HomeConfig(settings.home(), settings.environ))
    except Unreadable as error:
        raise Failure("config", str(error)) from None
    if name not in servers:
        problem = unknown("entry of mcp_servers", name, servers) if servers else "no mcp_servers."
        raise Failure("config", f"In Hermes's config.yaml: {reveal(problem)}")
    print(mcp_servers.draft(name, servers[name]))
    return 0
