"""Which Hermes is installed."""

import re

from ..gate.settings import Settings
from ..hermes import host
from ..policy.file import Policy
from .check import Check

TESTED_HERMES = ("0.19.0", "0.21.4", "0.22.2")


def checks(settings: Settings, policy: Policy) -> list[Check]:
    if (version := host.version()) is None:
        detail = "Hermes is not in this Python environment. The command line and MCP need none."
        fix = "For the plugin, install this package beside Hermes."
        return [Check("hermes", "pass", detail, fix)]
    number = _number(version)
    if number in map(_number, TESTED_HERMES):
        return [Check("hermes", "pass", f"Hermes {version}.", "Run doctor after each update.")]
    detail = f"The plugin was not tested on Hermes {version}, only on {', '.join(TESTED_HERMES)}."
    if number and number < _number(TESTED_HERMES[0]):
        return [Check("hermes", "warn", detail, "hermes update")]
    fix = (
        "Write to the bot from an account that is not an owner's, and see that it has none of"
        ' your tools. See that "/delphi whoami" still names you.'
    )
    return [Check("hermes", "warn", detail, fix)]


def _number(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
