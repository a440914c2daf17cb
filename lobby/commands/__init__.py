"""`/delphi`: what a person can ask in a chat, at no cost in model turns.

Each module here lists the commands of its subject. Where Hermes sends the answer, it would attach a
file that the text names. So each answer passes through the sanitizer, as a whole.
"""

from ...gate import audit
from ...policy.denials import Denial, Failure
from ...policy.text import sanitize
from ..services import Command, Invocation
from . import bans, markets, status, whoami

__all__ = ["Invocation", "answer"]

MAX_CHARACTERS = 4000

USAGE = "Usage: /delphi odds WORDS, /delphi whoami or /delphi help."


def answer(asked: Invocation) -> str:
    try:
        text = _run(asked)
    except Failure as failure:
        text = failure.message
    return sanitize(text, MAX_CHARACTERS, multiline=True).text


def _run(asked: Invocation) -> str:
    name, *rest = asked.words.split(maxsplit=1) or ["whoami"]
    name, asked = name.lower(), asked._replace(words="".join(rest).strip())
    command = COMMANDS.get(name)
    if command is None:
        return USAGE
    if command.for_owners:
        _require_owner(asked, name, command)
    is_optional = command.takes.startswith("[") or name == "help"
    if bool(asked.words) != bool(command.takes) and not is_optional:
        return f"Usage: {_line(name)}."
    return command.run(asked)


def _require_owner(asked: Invocation, name: str, command: Command) -> None:
    """Each try at an owner's command is an audit event."""
    effective = asked.services.runtime.policies.current()
    person = effective.person(asked.caller)
    admitted = person.is_owner and (asked.direct or (command.in_groups and bool(asked.message)))
    denial = None if admitted else Denial("not_direct" if person.is_owner else "not_owner")
    audit.note(effective.policy, person, f"/delphi {name}", denial)
    if denial:
        raise denial


def _is_owner_in_private(asked: Invocation) -> bool:
    return asked.direct and asked.services.runtime.policies.current().person(asked.caller).is_owner


def _help(asked: Invocation) -> str:
    is_owner = _is_owner_in_private(asked)
    return "\n".join(_line(name) for name, x in COMMANDS.items() if is_owner or not x.for_owners)


def _line(name: str) -> str:
    command = COMMANDS[name]
    return f"/delphi {name} {command.takes}".strip() + f": {command.does}"


COMMANDS = {
    **markets.COMMANDS,
    **whoami.COMMANDS,
    "help": Command(_help, "this list"),
    **status.COMMANDS,
    **bans.COMMANDS,
}
