"""`/delphi watch`, `watches` and `unwatch` for everyone, and `/delphi digest` for an owner."""

import re
import time
from concurrent.futures import Future
from typing import Any

from ...policy.denials import Failure
from .. import watch_tool
from ..markets import find_market, named_outcome, search
from ..message import Delivery, Recipient
from ..services import Command, Invocation
from ..watches import wording
from ..watches.store import Setter, Watch

_SIDES: dict[str, Any] = {
    **dict.fromkeys(("above", "over", ">", ">="), "above"),
    **dict.fromkeys(("below", "under", "<", "<="), "below"),
}
# With no % sign the number may belong to the question, as in "oil above 80".
_LINE = re.compile(
    r"(?:(?:^|\s)(?P<side>above|over|below|under|at|passes|[<>]=?) ?|^| )"
    r"(?P<number>[-+]?[0-9]*[.,]?[0-9]+) ?(?P<sign>%|percent)?\.?$",
    re.I,
)
_TIME = re.compile(r"([01]?[0-9]|2[0-3])[:.]([0-5][0-9])(?: ?UTC)?", re.I)
_LISTED_CHARACTERS = 3600

_NO_DIRECT_CHAT = (
    "I cannot write to you directly, so that watch is not set. Send me a direct message, and set"
    " it there."
)


def watch(asked: Invocation) -> str:
    services, caller, words = asked.services, asked.caller, " ".join(asked.words.split())
    services.watches.require_room(caller)
    typed = _LINE.search(words)
    line = side = None
    if typed and typed["sign"] and (typed["side"] or not typed.start()):
        words, line = words[: typed.start()], watch_tool.threshold(typed["number"])
        side = _SIDES.get((typed["side"] or "").lower())
    if not words:
        raise Failure("invalid_argument", "Name a market, as in: /delphi watch fed cut above 80%")
    if typed and line is None and (typed["side"] or typed["sign"]):
        _require_in_question(asked, words[: typed.start()], typed["number"])
    row = find_market(services.delphi, caller, words)
    to = asked.message.sender if asked.message else Recipient.person(caller.id)
    outcome = named_outcome(row, words)
    made = watch_tool.set_watch(services, Setter(caller, to), row, outcome, line, side)
    if asked.direct:
        return wording.confirmation(made)

    def tell_if_closed(done: Future[Delivery]) -> None:
        if done.result() is Delivery.CLOSED and asked.channel:
            asked.channel.say(_NO_DIRECT_CHAT)

    done = watch_tool.confirm_in_private(services, made)
    if done.done() and done.result() is Delivery.CLOSED:
        return _NO_DIRECT_CHAT
    done.add_done_callback(tell_if_closed)
    return (
        f"I will tell you {wording.waits_for(made)}, in a direct message.\n{made.market.question}"
    )


def _require_in_question(asked: Invocation, words: str, number: str) -> None:
    """Half a line must not set a watch that has none, or one on a market that has that number."""
    if not 0 < float(number.replace(",", ".")) < 100:
        return
    rows = search(asked.services.delphi, asked.caller, words, 20)["markets"] if words else []
    boxes = [row["question"] for row in rows if row["question"]]
    boxes += [outcome["label"] for row in rows for outcome in row["outcomes"]]
    whole = re.compile(rf"(?<![0-9.,]){re.escape(number)}(?![0-9])")
    if not any(whole.search(box["text"]) for box in boxes):
        message = "Write a line with above or below and a % sign: /delphi watch fed cut above 80%"
        raise Failure("invalid_argument", message)


def watches(asked: Invocation) -> str:
    if not asked.direct:
        return watch_tool.IN_PRIVATE
    services = asked.services
    theirs = services.watches.of(asked.caller.id)
    if not theirs:
        return "You have no watch. To set one: /delphi watch fed cut above 80%"
    live = {each.id for each, _ in services.watches.not_on_hold(theirs)}
    entries: list[str] = []
    room = _LISTED_CHARACTERS
    for each in theirs:
        entry = _entry(each, is_live=each.id in live)
        if (room := room - len(entry) - 2) < 0:
            entries.append(f"And {len(theirs) - len(entries)} more.")
            break
        entries.append(entry)
    return "\n\n".join([*entries, f"{wording.CREATORS} To remove one: /delphi unwatch NUMBER"])


def _entry(each: Watch, *, is_live: bool) -> str:
    held = "" if is_live else " On hold: it is past your limit, or on another network."
    return (
        f"{each.number}. {each.market.question}\nI will tell you {wording.waits_for(each)}.{held}"
    )


def unwatch(asked: Invocation) -> str:
    typed, store = asked.words.lower().removeprefix("#"), asked.services.watches
    if typed == "all":
        store.forget(asked.caller.id)
        return "You have no watch now."
    if not re.fullmatch("[0-9]{1,9}", typed):
        raise Failure("invalid_argument", "Give its number from /delphi watches, or all.")
    store.remove(asked.caller.id, int(typed))
    return f"Watch {int(typed)} is removed."


def digest(asked: Invocation) -> str:
    if asked.message is None:
        raise Failure("invalid_argument", "Send this in the chat that is to get the digest.")
    store, setter = asked.services.watches, Setter(asked.caller, asked.message.place)
    if asked.words.lower() == "off":
        store.set_digest(setter, None)
    elif typed := _TIME.fullmatch(asked.words):
        store.set_digest(setter, 3600 * int(typed[1]) + 60 * int(typed[2]))
    elif asked.words:
        raise Failure(
            "invalid_argument", "Give a time in UTC, as in: /delphi digest 08:30. Or off."
        )
    if (found := store.digest_in(setter.to)) is None:
        return "This chat gets no digest."
    daily = time.strftime("%H:%M", time.gmtime(found.due))
    return f"This chat gets a digest daily at {daily} UTC. The next: {wording.moment(found.due)}."


COMMANDS = {
    "watch": Command(watch, "be told when it moves or ends", "WORDS [above N% | below N%]"),
    "watches": Command(watches, "your watches"),
    "unwatch": Command(unwatch, "remove a watch, or all", "N"),
    "digest": Command(
        digest,
        "post the movers and closings in this chat daily, at a time in UTC",
        "[HH:MM | off]",
        for_owners=True,
        in_groups=True,
    ),
}
