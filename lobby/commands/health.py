"""`/delphi health`: the policy, one live call to each upstream service, and the daily pools."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

from ...gate.audit.file import AuditFileError, inspect
from ...gate.quota import pools
from ...policy.file import Policy
from .asked import Asked

_NOBODY = "0x" + "0" * 39 + "1"
# Ordinary calls, with the owner's rights and quota.
_PROBES = {
    "Delphi's API and the key": ("delphi_get_positions", {"wallet": _NOBODY, "limit": 1}),
    "The chain's RPC server": ("delphi_get_prices", {"market_ids": [_NOBODY]}),
    "The subgraph": ("delphi_query_subgraph", {"mode": "meta"}),
}


def answer(asked: Asked) -> str:
    standing = asked.guard.standing()[1]
    policy = standing.policy
    guard = f"Guard: {', '.join(sorted(policy.gateway.guard)) or 'on no platform'}"
    if standing.problem:
        return f"Policy: broken, so the Delphi tools are closed: {standing.problem}\n{guard}"
    lines = ["Policy: valid", guard, *_upstream(asked), f"Audit file: {_audit_file(policy)}"]
    return "\n".join([*lines, *pool_lines(asked, policy), "For more, run: hermes gensyn doctor"])


def _upstream(asked: Asked) -> Iterator[str]:
    bot, caller = asked.bot(), asked.who.charged()
    with ThreadPoolExecutor(len(_PROBES)) as threads:  # the context says whose profile it is
        probes = (partial(bot.call, tool, sent, caller) for tool, sent in _PROBES.values())
        calls = [threads.submit(copy_context().run, probe) for probe in probes]
    results = [call.result() for call in calls]
    yield from {f"Network: {result['network']}" for result in results if result["ok"]}
    for name, result in zip(_PROBES, results, strict=True):
        yield f"{name}: {_verdict(result)}"
    # Guests may have a key of their own, which only their calls try.
    for variable in bot.shared().trouble.rejected_keys():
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


def pool_lines(asked: Asked, policy: Policy) -> list[str]:
    try:
        levels = [
            *asked.bot().shared().quotas.levels(policy, pools.of_requests(policy)),
            *asked.guard.profile().meter.quotas.levels(policy, pools.of_tokens(policy)),
        ]
    except ConnectionError:
        return ["Quota store: FAILS. It does not answer, so only owners are served."]
    return [str(level) for level in levels if level.used] or ["No daily pool has been drawn on."]
