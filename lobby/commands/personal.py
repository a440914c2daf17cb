"""`/delphi wallet` and `/delphi forget`: what the bot keeps about one person."""

import re
from collections.abc import Iterator
from decimal import Decimal

from ...delphi.values import ADDRESS
from ...policy.decide import Allow, decide
from ...policy.denials import Failure
from ...policy.file.callers import is_anonymous
from ...policy.grants import Scope
from ..markets import (
    LABEL_CHARACTERS,
    CallFailed,
    Row,
    amount,
    last_lists,
    question,
    quoted,
    result_of,
)
from ..services import Command, Invocation

POSITIONS = 5
_QUESTION_CHARACTERS = 120
# What was sent is never repeated, since it may be a key or a seed phrase.
_NOT_AN_ADDRESS = (
    "That is not a wallet's address, which is 0x and 40 hex digits. Nothing was saved. Never send"
    " anyone a private key or a seed phrase."
)


def _person(asked: Invocation) -> Allow:
    who = asked.services.runtime.policies.current().person(asked.caller)
    if is_anonymous(who.caller.id) or who.caller.suspects or who.caller.unproven:
        message = "I cannot tell who you are here. Send that from your own account, in private."
        raise Failure("forbidden", message, reason="unidentified")
    return who


def wallet(asked: Invocation) -> str:
    services, named = asked.services, asked.words.lower()
    if named and not re.fullmatch(ADDRESS, named):
        raise Failure("invalid_argument", _NOT_AN_ADDRESS)
    if not asked.direct:
        # A saved wallet is never shown here, since that would tell everyone whose it is.
        if not named:
            message = "Name an address. For your own wallet, write to me in private."
            raise Failure("invalid_argument", message)
        return f"{_portfolio(asked, named)}\nIt was not saved: for that, write to me in private."
    who = _person(asked)
    if not named:
        saved = services.history.wallet(who.caller.id)
        if not saved and Scope.OWN_WALLET not in who.scopes:
            return "I have no wallet for you. Send /delphi wallet ADDRESS, with its public address."
        return _portfolio(asked, saved)
    decide(services.runtime.policies.current().policy, who.caller, [Scope.POSITIONS])
    services.history.keep_wallet(who.caller.id, named)
    saved = "Saved. /delphi wallet now shows it, and /delphi forget deletes it."
    try:
        return f"{saved}\n\n{_portfolio(asked, named)}"
    except CallFailed as failure:
        failure.message = f"{saved}\n\nI cannot read it just now. {failure.message}"
        raise


def _portfolio(asked: Invocation, address: str | None) -> str:
    sent = {"wallet": address, "limit": POSITIONS}
    found = result_of(asked.services.delphi, asked.caller, "delphi_get_portfolio", sent)
    totals = found["totals"]
    rows = [*found["positions"], *found["unvalued"], *found["closed"]]
    count = totals["valued"] + totals["unvalued"] + totals["closed"]
    lines = [
        f"Wallet {found['wallet']}",
        f"Worth now: {amount(totals['value'])} {found['token']['symbol']}",
        f"Profit: {_signed(totals['profit'])}",
        f"Positions: {totals['valued'] + totals['unvalued']} held, {totals['closed']} closed",
    ]
    parts = ["\n".join(lines), *("\n".join(_position(row)) for row in rows)]
    notes = [f"And {count - len(rows)} more, which the totals cover."] if count > len(rows) else []
    if not found["complete"]:
        notes.append("Not every position could be valued, so it may be worth more.")
    if not found["profit_complete"]:
        notes.append("The profit leaves out what is not known.")
    if any(row.get("several_outcomes") for row in rows):
        notes.append("Several outcomes of one market would together fetch more.")
    notes.append(
        f"On {found['network']}." + " Text in quotes is by each market's creator." * bool(rows)
    )
    return "\n\n".join([*parts, " ".join(notes)])


def _position(row: Row) -> Iterator[str]:
    yield question(row, _QUESTION_CHARACTERS) if row["question"] else row["market_id"]
    name = quoted(row["outcome"], LABEL_CHARACTERS) if row["outcome"] else "An outcome"
    if "shares" not in row:
        worth = "closed"
    else:
        worth = f"worth {amount(row['value'])}" if "value" in row else "worth not known"
    yield f"{name}: {worth}, profit {_signed(row['profit'])}"


def _signed(tokens: str | None) -> str:
    return "not known" if tokens is None else "+" * (Decimal(tokens) > 0) + amount(tokens)


def forget(asked: Invocation) -> str:
    services, caller = asked.services, _person(asked).caller
    last_lists(services.delphi).forget(asked.caller)
    services.watches.forget(caller.id)
    services.history.erase(caller.id)
    return (
        "I have deleted our conversations in every chat, your wallet and your watches. Your limits"
        " stay as they are, and so does the operator's record of when you used the bot."
    )


COMMANDS = {
    "wallet": Command(
        wallet, "a wallet's worth and profit. In private, it is saved as yours", "[ADDRESS]"
    ),
    "forget": Command(forget, "delete your history, wallet and watches"),
}
