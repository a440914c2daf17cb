"""How the requests upstream are divided. `tests/gate/quota` spends them."""

import pytest
from hermes_gensyn_delphi.policy.file import parse
from hermes_gensyn_delphi.policy.file.advice import advise

CEILING = "limits = { per_minute = 30, per_day = 20000 }\n"
TIER = "roles.member = { per_minute = 6, per_day = 1000, pool_per_minute = 100 }\n"


def listed(count):
    return "".join(f'callers."irc:u{n}" = "member"\n' for n in range(count))


def guests(policy):
    return policy.pool("guest", "per_minute"), policy.pool("guest", "per_day")


def about_pools(policy):
    return {x.code: x for x in advise(policy) if x.code.startswith(("pools_", "owner_share"))}


@pytest.mark.parametrize("members", [0, 1, 500])
def test_unset_limits_hold_every_pool_whoever_has_the_role(members):
    policy = parse((TIER + listed(members)).encode())
    assert (policy.limits.per_minute, policy.limits.per_day) == (20 + 100 + 10, 35_000)
    assert (policy.non_owners.per_minute, policy.non_owners.per_day) == (120, 30_000)
    assert guests(policy) == (20, 15_000) and not about_pools(policy)


@pytest.mark.parametrize(
    ("callers", "left"),
    [
        ("", (20, 15_000)),
        (listed(1), (14, 14_000)),
        (listed(2), (8, 13_000)),
        (listed(500), (5, 3750)),
        ('callers."discord:role:5" = "member"', (5, 3750)),
        ('callers."slack:*" = "member"', (10, 7500)),
    ],
    ids=["nobody", "one", "two", "many", "a Discord role", "a platform"],
)
def test_under_a_ceiling_guests_give_up_what_members_can_use_but_never_all(callers, left):
    policy = parse((CEILING + TIER.replace("= 100 ", "= 20 ") + callers).encode())
    assert guests(policy) == left


def test_the_advice_names_the_cut_and_a_ceiling_that_ends_it():
    advice = about_pools(parse((CEILING + TIER + listed(30)).encode()))
    assert "The pool of guest is cut to 3,750." in advice["pools_per_day"].detail
    changes = (x for period in ("minute", "day") for x in advice[f"pools_per_{period}"].changes)
    mended = parse(("".join(f"{key} = {n}\n" for key, n in changes) + TIER + listed(30)).encode())
    assert guests(mended) == (20, 15_000) and not about_pools(mended)
