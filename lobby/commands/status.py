"""`/delphi health` and `/delphi stats`: how the bot is doing, for its owner."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from ...gate import audit, money
from ...gate.audit.file import AuditFileError, inspect
from ...gate.audit.summary import cost_line, summarize
from ...policy.file import BLOCKED, Policy
from ...policy.file.callers import MAX_LENGTH
from ...policy.text import sanitize
from ..services import Command, Invocation

# `/delphi health`: the policy, the doors, a live call to each upstream service, and the pools.

_NOBODY = "0x" + "0" * 39 + "1"
# Ordinary calls, with the owner's rights and quota.
_PROBES = {
    "Delphi's API and the key": ("delphi_get_positions", {"wallet": _NOBODY, "limit": 1}),
    "The chain's RPC server": ("delphi_get_prices", {"market_ids": [_NOBODY]}),
    "The subgraph": ("delphi_query_subgraph", {"mode": "meta"}),
}


def health(asked: Invocation) -> str:
    effective = asked.services.runtime.policies.current()
    policy = effective.policy
    lobby = list(_lobby(asked, policy))
    if effective.problem:
        broken = f"Policy: broken, so the lobby and Delphi tools are closed: {effective.problem}"
        return "\n".join([broken, *lobby])
    lines = ["Policy: valid", *lobby, *_upstream(asked), f"Audit file: {_audit_file(policy)}"]
    return "\n".join([*lines, *pool_lines(asked, policy), "For more, run: hermes gensyn doctor"])


def _lobby(asked: Invocation, policy: Policy) -> Iterator[str]:
    gateway = policy.gateway
    named = [f"{x} (public)" if x in gateway.public else x for x in sorted(gateway.guarded)]
    if gateway.paused:
        notice = f" Others are told: {gateway.pause_notice}" if gateway.pause_notice else ""
        yield f"PAUSED: only owners are answered, until you send /delphi resume.{notice}"
    yield f"Guard: {', '.join(named) or 'on no platform'}"
    yield from asked.services.doors()
    if gateway.guarded:
        failure = asked.services.runtime.health.model_failure()
        yield "The lobby's model: " + (f"FAILS. {failure}" if failure else "no failure seen")


def _upstream(asked: Invocation) -> Iterator[str]:
    bot, caller = asked.services.delphi, asked.caller
    with ThreadPoolExecutor(len(_PROBES)) as threads:  # the context says whose profile it is
        probes = (partial(bot.call, tool, sent, caller) for tool, sent in _PROBES.values())
        calls = [threads.submit(copy_context().run, probe) for probe in probes]
    results = [call.result() for call in calls]
    yield from {f"Network: {result['network']}" for result in results if result["ok"]}
    for name, result in zip(_PROBES, results, strict=True):
        yield f"{name}: {_verdict(result)}"
    # Guests may have a key of their own, which only their calls try.
    for variable in asked.services.runtime.health.rejected_keys():
        yield f"The key in {variable} was rejected when it was last sent."


def _verdict(result: dict[str, Any]) -> str:
    if not result["ok"]:
        return f"FAILS. {result['message']}"
    reasons = {market["reason"] for market in result.get("unavailable", ())}
    if result.get("stale") or "chain_unavailable" in reasons:
        return "FAILS. It gave no usable answer."
    return "ok"


def _audit_file(policy: Policy) -> str:
    if policy.audit.file is None:
        return "none"
    try:
        inspect(policy.audit.file)
    except AuditFileError as error:
        return f"FAILS. It {error}."
    return "ok"


def pool_lines(asked: Invocation, policy: Policy) -> list[str]:
    try:
        levels = asked.services.runtime.quotas.levels(policy)
    except ConnectionError:
        return ["Quota store: FAILS. It does not answer, so only owners are served."]
    return [str(level) for level in levels if level.used] or ["No daily pool has been drawn on."]


# `/delphi stats`: the last 24 hours of the audit file.

ROWS = 5


def stats(asked: Invocation) -> str:
    effective = asked.services.runtime.policies.current()
    policy = effective.policy
    if policy.audit.file is None:
        fix = "To keep one, run: hermes gensyn policy set audit.file audit.jsonl"
        lines = ["There is no audit file to count from." + f" {fix}" * (not effective.problem)]
    else:
        audit.flush()
        try:
            day = summarize(policy.audit.file, datetime.now(UTC) - timedelta(days=1))
            lines = list(_day(day, is_priced=policy.gateway.price is not None))
        except AuditFileError as error:
            lines = [f"The audit file {error}."]
    if effective.problem:
        return "\n".join([*lines, f"The policy file is broken: {effective.problem}"])
    bans = sum(role == BLOCKED for role in policy.callers.values())
    return "\n".join([*lines, f"Bans in the policy file: {bans}", *pool_lines(asked, policy)])


def _day(day: dict[str, Any], *, is_priced: bool) -> Iterator[str]:
    people: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in (*day["callers"], *day["spend"]):
        people[row["caller"]].update({x: n for x, n in row.items() if isinstance(n, int)})
    costs = {row["caller"]: row["cost"] for row in day["spend"]}
    yield "In the last 24 hours"
    yield f"Callers: {len(people):,}"
    yield "Turns: {turns:,}, with {tokens:,} tokens; {turns_refused:,} more refused".format_map(day)
    if is_priced or day["cost"]:
        yield cost_line(day)
        yield from (f"- {x['role']}: {_amount(x['cost'])}" for x in day["roles"] if x["cost"])
    yield "Calls: {calls:,}, of which {failed:,} failed and {refused:,} were refused".format_map(
        day
    )
    yield "Upstream requests: {requests:,}".format_map(day)
    if day["searches"]:
        yield "Searches: {searches:,}, of which {searches_empty:,} found nothing".format_map(day)
    for title, rows in (("Refusals", day["refusals"]), ("Failures", day["failures"])):
        causes: Counter[str] = Counter()
        for row in rows:
            causes[row["reason"]] += row["calls"]
        if causes:
            yield f"{title}: " + ", ".join(f"{x} {n:,}" for x, n in causes.most_common(ROWS))

    def refused(caller: str) -> int:
        return people[caller]["refused"] + people[caller]["turns_refused"]

    # Someone who floods the bot may have spent nothing.
    spenders = sorted(people, key=lambda x: (-people[x]["tokens"], -people[x]["calls"]))[:ROWS]
    floods = [x for x in sorted(people, key=refused, reverse=True)[:2] if refused(x)]
    yield from ["Busiest:"] if people else []
    for caller in dict.fromkeys([*spenders, *floods]):
        figures = "turns {turns:,}, tokens {tokens:,}, calls {calls:,}".format_map(people[caller])
        figures += f", cost {_amount(costs[caller])}" if costs.get(caller) else ""
        yield f"- {sanitize(caller, MAX_LENGTH).text} ({figures}, refused {refused(caller):,})"


def _amount(cost: float) -> str:
    return money.shown(money.millionths(cost))


COMMANDS = {
    "stats": Command(stats, "who used the bot in the last 24 hours", for_owners=True),
    "health": Command(health, "the policy, doors, upstream and pools", for_owners=True),
}
