"""`hermes-gensyn bridge pin`: the operator reads exactly what a model will be shown."""

import difflib
import json
import sys
import textwrap

from ...bridges import pins
from ...bridges.client import Json
from ...bridges.described import Unfit, to_pin
from ...bridges.names import Listed
from ...gate.settings import Settings
from ...policy.bridges.model import Bridge
from ...policy.failure import Failure
from ...policy.text import reveal
from ...policy.text.visible import count_hidden
from ...sandbox.confine.bridge import is_bare
from ...tools.client import Delphi

_NAMED = 100  # of the tools that are not listed
_NEEDS = (
    "It must speak MCP on standard input and output, find all its packages in `read`, and start"
    " without writing a file or starting a process."
)


def pin(bridge: Bridge, entries: list[Listed], settings: Settings, *, ask: bool) -> int:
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
    if found.fault:
        for line in found.last_words.splitlines():
            print(f"  | {reveal(line)}", file=sys.stderr)
        raise Failure(
            "upstream", f"The program {found.fault.what}, so nothing was pinned. {_NEEDS}"
        )
    return found.tools


def _show(entry: Listed, described: Json, old: pins.Pin | None) -> pins.Pin:
    try:
        new = to_pin(described)
    except Unfit as unfit:
        raise Failure("config", f"{entry.name} cannot be offered: {unfit}. Unlist it.") from None
    state = "new" if old is None else "unchanged" if old.sha256 == new.sha256 else "CHANGED"
    print(f"{entry.name} ({state})")
    lines = _lines(new)
    if old and state == "CHANGED":
        lines = list(difflib.unified_diff(_lines(old), lines, lineterm="", n=10**6))[3:] or [
            *lines,
            "What changed is nothing that a model is shown.",
        ]
    # The bar keeps the program's lines from passing for ours.
    print(textwrap.indent("\n".join(map(reveal, lines)), "  | ", lambda _: True))
    if hidden := count_hidden(json.dumps(described, ensure_ascii=False)):
        print(f"  Warning: the program's own text has invisible characters ({hidden}).")
    print()
    return new


def _lines(pin: pins.Pin) -> list[str]:
    schema = json.dumps(pin.parameters, indent=2, ensure_ascii=False)
    return [*pin.description.splitlines(), *schema.splitlines()]


def _agreed() -> bool:
    try:
        return input(
            "Show this text to the model, and open these tools? [y/N] "
        ).strip().lower() in ("y", "yes")
    except EOFError:
        print()
        return False
