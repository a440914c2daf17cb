"""`/delphi whoami`: a person's role, and the limits that they will really meet."""

from collections.abc import Iterator

from ...gate.budgets import DAY, MINUTE, Counter, Unit
from ...policy.decide import Allow
from ...policy.denials import Denial, Failure, in_words
from ...policy.file import Entry, Policy
from ...policy.file.callers import MAX_LENGTH
from ...policy.grants import Scope
from ...policy.text import sanitize
from ..services import Command, Invocation, Services
from ..turn import next_refusal
from ..watches.access import room

_IN_PLAIN_WORDS = {
    Scope.MARKETS: "markets",
    Scope.CHAIN: "odds and quotes",
    Scope.HISTORY: "past trades",
    Scope.POSITIONS: "a wallet that you name",
    Scope.OWN_WALLET: "the operator's wallet",
}


def answer(asked: Invocation) -> str:
    services = asked.services
    found = services.delphi.whoami(asked.caller)
    caller = f"Caller: {sanitize(found.get('caller', asked.caller.id), MAX_LENGTH).text}"
    if not found["ok"]:
        raise Failure(found["error_type"], f"{caller}\n{sanitize(found['message'], 1000).text}")
    effective = services.runtime.policies.current()
    policy, who = effective.policy, effective.person(asked.caller)
    in_lobby = effective.is_outsider(asked.caller)
    lines = [caller, f"Role: {Entry(who.role, who.until)}" + " (UTC)" * bool(who.until)]
    if in_lobby:
        topics = [words for scope, words in _IN_PLAIN_WORDS.items() if scope in who.scopes]
        lines += [f"You can ask about: {', '.join(topics)}."] if topics else []
    else:
        # The reason names the policy's rule. This may be an owner who has not yet listed their id.
        lines += [f"Scopes: {', '.join(found['scopes']) or 'none'}", who.reason]
    try:
        lines += _questions(services, policy, who) if in_lobby else []
        lines += _look_ups(services, policy, who) if who.scopes - {Scope.LOCAL} else []
    except ConnectionError:
        effect = "only owners are served" if who.is_owner else "you get no answers for now"
        lines.append(f"The quota store does not answer, so {effect}.")
    if in_lobby and (watches := room(policy, who)):
        lines.append(f"Watches: up to {watches:,}.")
    return "\n".join(lines)


def _questions(services: Services, policy: Policy, who: Allow) -> Iterator[str]:
    quotas = services.runtime.quotas
    turns = quotas.left(policy, who, Unit.TURNS)
    if refusal := next_refusal(services, policy, who):
        yield f"Questions: none {_why(refusal)} Commands such as this one still work."
        return
    yield f"Questions: up to {_least(turns, DAY)} more in 24 hours, and {_limit(turns)} a minute."
    allowance = quotas.left(policy, who, Unit.TOKENS) | quotas.left(policy, who, Unit.MONEY)
    if shares := {x: 100 * left // x.limit for x, left in allowance.items() if x.limit}:
        lowest = min(shares, key=shares.__getitem__)
        whose = "Your" if lowest.budget.shared_by == "caller" else "A shared"
        yield (
            f"{whose} daily allowance for text may run out sooner: {shares[lowest]}% is left."
            " Long conversations use it faster."
        )


def _look_ups(services: Services, policy: Policy, who: Allow) -> Iterator[str]:
    quotas, what = services.runtime.quotas, "Live look-ups, as for a quote or a wallet:"
    left = quotas.left(policy, who, Unit.REQUESTS)
    if refusal := quotas.check(policy, who, 1):
        yield f"{what} none {_why(refusal)}"
    else:
        now, today = min(left.values()), _least(left, DAY)
        yield f"{what} {now:,} left this minute, and {today} in 24 hours."


def _least(left: dict[Counter, int], span: int) -> str:
    return _figure([amount for counter, amount in left.items() if counter.span == span])


def _limit(left: dict[Counter, int]) -> str:
    return _figure([counter.limit for counter in left if counter.span == MINUTE])


def _figure(amounts: list[int]) -> str:
    return f"{min(amounts):,}" if amounts else "any number"


def _why(refusal: Denial) -> str:
    """Completes "none ..."."""
    wait = refusal.extras.get("retry_after_ms")
    if refusal.alert:
        return "for now, because the bot has a fault."
    if wait is None:
        return "with your role's limits. Ask the bot's operator."
    is_own = refusal.code.startswith(("caller", "turns", "tokens"))
    whose = "You have reached your limit" if is_own else "A limit that you share is reached"
    return f"for the next {in_words(wait / 1000)}. {whose}."


COMMANDS = {
    "whoami": Command(answer, "your id, your role, and what is left of your limits"),
}
