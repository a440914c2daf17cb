"""Who may have watches. It is asked when one is set, at each reading and before each alert."""

from ...gate.access import EffectivePolicy
from ...policy.decide import Allow
from ...policy.file import Policy
from ...policy.file.callers import CHAT_PLATFORM, is_anonymous
from ...policy.grants import Scope

MOST_WATCHES = 1000  # for a role with no limit
_NEEDED = frozenset({Scope.MARKETS, Scope.CHAIN})


def room(policy: Policy, who: Allow) -> int:
    """How many watches their role allows. None at all, if they have no direct chat of their own."""
    caller = who.caller
    is_unsure = caller.unproven or caller.suspects or is_anonymous(caller.id)
    if is_unsure or caller.platform in ("", CHAT_PLATFORM) or not who.scopes >= _NEEDED:
        return 0
    limit = policy.roles[who.role].watches
    return MOST_WATCHES if limit is None else limit


def allowed(effective: EffectivePolicy, who: Allow) -> int:
    """The same, if they are let in. Only the lobby can know that of someone who is no owner."""
    return room(effective.policy, who) if who.is_owner or effective.admits(who) else 0
