"""The tool with which the lobby's model sets, lists and removes the speaker's own watches.

It takes no caller and no chat, so whatever the model is told, it cannot reach anyone else's. The
commands are built on the same functions.
"""

from concurrent.futures import Future
from decimal import Decimal
from typing import Literal

from pydantic import Field

from ..delphi.search.outcomes import outcome_named
from ..gate.arguments import Arguments
from ..policy.decide import Allow
from ..policy.denials import Failure
from ..policy.file import Policy
from ..policy.untrusted import Untrusted
from .markets import Row, find_market, letter, named_outcome
from .message import Delivery, Message
from .model import Json
from .services import Services
from .watches import wording
from .watches.access import room
from .watches.store import Setter, Watch
from .watches.watcher import Side

NAME = "watch"
IN_PRIVATE = "Ask me that in a direct message, where nobody else reads what you watch."

_SCHEMA = {
    "name": NAME,
    "description": (
        "Alert the user later, in private, when an outcome passes percent; with no percent, at a"
        " 10-point move. Also at close and settlement."
    ),
    "parameters": {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["set", "list", "remove"]},
            "market": {"type": "string", "description": "Key words or id"},
            "outcome": {"type": "string"},
            "percent": {"type": "number"},
            "side": {"type": "string", "enum": ["above", "below"]},
            "number": {"type": "integer", "description": "To remove"},
        },
        "required": ["action"],
    },
}
_PERCENT = "a number between 0 and 100"
_MOST_LISTED = 30


class _Arguments(Arguments):
    action: Literal["set", "list", "remove"]
    market: str | None = Field(None, min_length=1, max_length=300)
    outcome: str | None = Field(None, min_length=1, max_length=300)
    percent: str | None = Field(None, max_length=20)
    side: Side | None = None
    number: int | None = Field(None, ge=1, le=10**9)


def schemas(policy: Policy, who: Allow) -> list[Json]:
    return [_SCHEMA] if room(policy, who) else []


def call(services: Services, message: Message, name: str, sent: object) -> Json:
    """Raises `Failure`."""
    if isinstance(sent, dict) and type(sent.get("percent")) in (int, float):
        sent = {**sent, "percent": str(sent["percent"])}  # Our arguments have no fractions.
    arguments, caller = _Arguments.parse(sent), message.caller
    result: Json = {"ok": True, "tool": name}
    if arguments.action == "list":
        if not message.direct:
            raise Failure("forbidden", IN_PRIVATE, reason="not_direct")
        theirs = services.watches.of(caller.id)
        return {**result, "count": len(theirs), "watches": [*map(_shown, theirs[:_MOST_LISTED])]}
    if message.forwarded:
        raise Failure("forbidden", "A forwarded message changes no watch.", reason="forwarded")
    if arguments.action == "remove":
        if arguments.number is None:
            raise arguments.refuse("number", "missing")
        services.watches.remove(caller.id, arguments.number)
        return {**result, "removed": arguments.number}
    if arguments.market is None:
        raise arguments.refuse("market", "missing")
    if arguments.side and arguments.percent is None:
        raise arguments.refuse("percent", "missing", _PERCENT)
    line = None if arguments.percent is None else threshold(arguments.percent)
    services.watches.require_room(caller)
    row = find_market(services.delphi, caller, arguments.market)
    outcome = named_outcome(row, arguments.market)
    if arguments.outcome:
        outcome = outcome_named([x["label"]["text"] for x in row["outcomes"]], arguments.outcome)
    if outcome is None and (arguments.outcome or (line is not None and _yes(row) is None)):
        labels = [each["label"] for each in row["outcomes"]]
        raise Failure("not_found", "Which outcome?", reason="which_outcome", outcomes=labels)
    watch = set_watch(services, Setter(caller, message.sender), row, outcome, line, arguments.side)
    if message.direct:
        return {**result, "set": _shown(watch)}
    confirm_in_private(services, watch)
    note = "It holds only if a confirmation reaches them. If none does, they must message me first."
    return {**result, "set": _shown(watch), "note": note}


def threshold(percent: str) -> Decimal:
    """As a probability, to a hundredth of a point."""
    try:
        probability = round(Decimal(percent.strip(" %").replace(",", ".")) / 100, 4)
        if 0 < probability < 1:
            return probability
    except ArithmeticError:
        pass
    raise Failure("invalid_argument", f"The percentage must be {_PERCENT}, such as 80%.")


def set_watch(
    services: Services,
    setter: Setter,
    row: Row,
    outcome: int | None,
    line: Decimal | None,
    side: Side | None,
) -> Watch:
    """In a market of Yes and No, a line with no outcome is for Yes."""
    if line is not None and outcome is None and (outcome := _yes(row)) is None:
        labels = wording.market_of(row, "").labels
        message = "\n".join(
            [
                "Which outcome? Put it before the line, by its name or as: outcome A above 80%",
                *(f"{letter(index)}. {label}" for index, label in enumerate(labels)),
            ]
        )
        raise Failure("not_found", message, reason="which_outcome")
    return services.watches.add(setter, row, outcome, line, side)


def confirm_in_private(services: Services, watch: Watch) -> Future[Delivery]:
    """For a watch that was set in a group. Many bots may not begin a direct chat."""
    return services.watches.greet(watch, wording.cleaned(wording.confirmation(watch)))


def _yes(row: Row) -> int | None:
    labels = [outcome["label"]["text"].casefold() for outcome in row["outcomes"]]
    return labels.index("yes") if sorted(labels) == ["no", "yes"] else None


def _shown(watch: Watch) -> Json:
    state, market = watch.state, watch.market
    shown = {"number": watch.number, "question": _boxed(market.question), "status": state.status}
    if state.outcome is not None:
        shown["outcome"] = _boxed(market.labels[state.outcome])
    if state.line:
        shown[state.line.side] = wording.exactly(state.line.probability)
        shown["is_past_it_already"] = not state.armed
    return shown


def _boxed(stored: str) -> Json:
    return Untrusted.of(stored.strip('"')).as_dict()
