"""`/delphi health`: the policy, the doors, a live call to each upstream service, and the pools."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

from ...gate.audit.file import AuditFileError, inspect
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
    effective = asked.services.runtime.policies.current()
    policy = effective.policy
    lobby = list(_lobby(asked, policy))
    if effective.problem:
        broken = f"Policy: broken, so the lobby and Delphi tools are closed: {effective.problem}"
        return "\n".join([broken, *lobby])
    lines = ["Policy: valid", *lobby, *_upstream(asked), f"Audit file: {_audit_file(policy)}"]
    return "\n".join([*lines, *pool_lines(asked, policy), "For more, run: hermes gensyn doctor"])


def _lobby(asked: Asked, policy: Policy) -> Iterator[str]:
    gateway = policy.gateway
    named = [f"{x} (public)" if x in gateway.public else x for x in sorted(gateway.guarded)]
    yield f"Guard: {', '.join(named) or 'on no platform'}"
    yield from asked.services.doors()
    if gateway.guarded:
        failure = asked.services.runtime.health.model_failure()
        yield "The lobby's model: " + (f"FAILS. {failure}" if failure else "no failure seen")


def _upstream(asked: Asked) -> Iterator[str]:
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


def pool_lines(asked: Asked, policy: Policy) -> list[str]:
    try:
        levels = asked.services.runtime.quotas.levels(policy)
    except ConnectionError:
        return ["Quota store: FAILS. It does not answer, so only owners are served."]
    return [str(level) for level in levels if level.used] or ["No daily pool has been drawn on."]
