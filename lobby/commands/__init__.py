"""`/delphi`: what a person can ask in a chat, at no cost in model turns.

Each module here lists the commands of its subject. Where Hermes sends the answer, it would attach a
file that the text names. So each answer passes through the sanitizer, as a whole.
"""

from ...gate import audit
from ...policy.decide import Allow
from ...policy.denials import Denial, Failure
from ...policy.text import sanitize
from ..markets import CallFailed, WhichOne
from ..services import Command, Invocation
from . import markets, members, personal, status, trust, watches, whoami

__all__ = ["Invocation", "answer"]

MAX_CHARACTERS = 4000

USAGE = "Usage: /delphi odds WORDS, /delphi top, or /delphi help for the rest."
_NOT_REFUSALS = ("upstream", "timeout", "not_found")  # The command ran, and found no answer.


def answer(asked: Invocation) -> str:
    name, *rest = asked.words.split(maxsplit=1) or ["whoami"]
    name, asked = name.lower(), asked._replace(words="".join(rest).strip())
    text = _audited(asked, name) if name in COMMANDS else USAGE
    # A command that has sent its own answer gives none, which the sanitizer would call "(blank)".
    return text and sanitize(text, MAX_CHARACTERS, multiline=True).text


def _audited(asked: Invocation, name: str) -> str:
    """Each try at an owner's command is an audit event, and so is anyone's command that fails."""
    # Read first, since the command may change the policy.
    effective = asked.services.runtime.policies.current()
    person, command = effective.person(asked.caller), COMMANDS[name]

    def record(failure: Failure | None) -> None:
        is_refused = failure and failure.error_type not in _NOT_REFUSALS
        decision = "refused" if is_refused else "allowed"
        audit.note(effective.policy, person, f"/delphi {name}", failure, decision=decision)

    try:
        _check(asked, name, person)
        text = command.run(asked)
    except WhichOne as doubt:
        return markets.which_one(asked, name, doubt)
    except Failure as failure:
        if command.for_owners or not isinstance(failure, CallFailed):
            record(failure)
        if isinstance(failure, Denial) and failure.alert:
            asked.services.runtime.alert(failure.code, f"/delphi {name} fails: {failure.alert}")
        return failure.message
    except Exception:
        if command.for_owners:
            record(Denial("fault"))
        raise
    if command.for_owners:
        record(None)
    return text


def _check(asked: Invocation, name: str, person: Allow) -> None:
    command = COMMANDS[name]
    if command.for_owners and not person.is_owner:
        raise Denial("not_owner")
    is_fit_place = asked.direct or command.anywhere or (command.in_groups and asked.message)
    if command.for_owners and not is_fit_place:
        raise Denial("not_direct")
    is_optional = command.takes.startswith("[") or name == "help"
    if bool(asked.words) != bool(command.takes) and not is_optional:
        raise Failure("invalid_argument", f"Usage: {_line(name)}.")


def _is_owner_in_private(asked: Invocation) -> bool:
    return asked.direct and asked.services.runtime.policies.current().person(asked.caller).is_owner


def _help(asked: Invocation) -> str:
    is_owner = _is_owner_in_private(asked)
    lines = [_line(name) for name, x in COMMANDS.items() if is_owner or not x.for_owners]
    return "\n".join([*lines, "", "WORDS can also be a market's link, or #2 for one in a list."])


def _line(name: str) -> str:
    command = COMMANDS[name]
    return f"/delphi {name} {command.takes}".strip() + f": {command.does}"


COMMANDS = {
    **markets.COMMANDS,
    **watches.COMMANDS,
    **personal.COMMANDS,
    **whoami.COMMANDS,
    "help": Command(_help, "this list"),
    **status.COMMANDS,
    **members.COMMANDS,
    **trust.COMMANDS,
}
