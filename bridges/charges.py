"""What one allowed request of a bridge needs from its caller: a scope, and room in a quota.

A request to Delphi is the caller's own, as if a Delphi tool had made it. So a bridge is no way
around a role. Any other request counts against the bridge.
"""

from ..gate.budgets import Unit
from ..gate.explain import allowed, within
from ..gate.quota import Quotas
from ..policy.bridges.delphi import Needs
from ..policy.bridges.model import Bridge
from ..policy.decide import Allow, decide
from ..policy.file import Policy


def check_scopes(policy: Policy, allow: Allow, needs: Needs) -> None:
    allowed(decide(policy, allow.caller, needs.scopes))


def charge(
    quotas: Quotas, policy: Policy, allow: Allow, bridge: Bridge, needs: Needs | None, count: int
) -> None:
    """Raises `Denial`, and then has charged nothing."""
    if needs:
        within(quotas.reserve(policy, allow, needs.requests))
    else:
        within(quotas.reserve(policy, allow, count, Unit.BRIDGE_REQUESTS, bridge))


def check_call(quotas: Quotas, policy: Policy, allow: Allow, bridge: Bridge) -> None:
    within(quotas.check(policy, allow, 1, Unit.BRIDGE_CALLS, bridge))


def count_call(quotas: Quotas, policy: Policy, allow: Allow, bridge: Bridge) -> None:
    quotas.reserve(policy, allow, 1, Unit.BRIDGE_CALLS, bridge)
