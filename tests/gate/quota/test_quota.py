"""The same promises on the memory store and on a real Valkey."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hermes_gensyn_delphi.gate.quota import Quotas, shared
from hermes_gensyn_delphi.policy.decide import decide
from hermes_gensyn_delphi.policy.file import parse
from valkey_server import ValkeyServer


class Bot:
    def __init__(self, store):
        self.store = store
        self.quotas = Quotas()
        self.edit("")

    def edit(self, text):
        self.policy = parse(f'limits.store = "{self.store}"\n{text}'.encode())

    def reserve(self, caller, requests=1):
        return self.quotas.reserve(self.policy, decide(self.policy, caller), requests)

    def admitted(self, callers):
        return sum(self.reserve(caller) is None for caller in callers)

    def left(self, caller):
        left = self.quotas.remaining(self.policy, decide(self.policy, caller))
        return left["per_minute"], left["per_day"]


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    with ValkeyServer(tmp_path_factory.mktemp("valkey")) as server:
        yield server


@pytest.fixture(params=["memory", "valkey"])
def bot(request, monkeypatch):
    store = "memory://"
    if request.param == "valkey":
        monkeypatch.setattr(shared, "TIMEOUT", 30)  # a busy machine is no outage
        server = request.getfixturevalue("valkey")
        server.client().flushall()
        store = server.url
    bot = Bot(store)
    yield bot
    bot.quotas.close()


def strangers(count, platform="telegram"):
    return [f"{platform}:{n}" for n in range(count)]


def tier(people):
    entries = (f'callers."{caller}" = "member"' for caller in strangers(people, "slack"))
    return "\n".join(["roles.member.per_day = 1000", *entries])


def test_one_guest_gets_their_own_quota_and_a_time_to_retry(bot):
    assert bot.admitted(["telegram:1"] * 12) == 10
    spent = bot.reserve("telegram:1")
    assert spent.code == "caller_per_minute"
    assert 0 < spent.extras["retry_after_ms"] <= 60_000
    assert "[" not in spent.message  # the policy's keys are not for a guest
    assert bot.reserve("telegram:2") is None


def test_refused_caller_does_not_spend_the_shared_budget(bot):
    bot.admitted(["telegram:1"] * 100)
    assert bot.left("local") == (20, 19_990)
    assert bot.admitted(["telegram:2"] * 10) == 10


def test_a_caller_refused_by_the_pool_keeps_their_own_quota(bot):
    assert bot.admitted(strangers(18)) == 18
    assert bot.reserve("discord:1", 3).code == "pool_per_minute"
    assert bot.left("discord:1") == (2, 300)
    assert bot.reserve("discord:1", 2) is None


def test_guests_from_many_threads_get_the_pool_and_the_owner_the_rest(bot):
    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(bot.reserve, strangers(200))).count(None) == 20
    assert bot.admitted(["local"] * 11) == 10
    assert bot.reserve("local").code == "total_per_minute"


def test_the_owners_share_survives_several_pools_together(bot):
    bot.edit(f"limits.per_minute = 30\n{tier(3)}")
    assert bot.admitted(strangers(15) + strangers(3, "slack") * 10) == 20
    assert bot.reserve("slack:0").code == "non_owners_per_minute"
    assert bot.admitted(["local"] * 10) == 10


def test_guests_cannot_use_up_a_tiers_pool_and_limits_need_no_change(bot):
    bot.edit(f"roles.member.pool_per_minute = 90\n{tier(30)}")
    assert bot.admitted(strangers(100)) == 20
    assert bot.admitted(strangers(30, "slack") * 4) == 90
    assert bot.admitted(["local"] * 11) == 10


def test_under_a_ceiling_guests_give_way_to_members(bot):
    bot.edit(f"limits.per_minute = 30\nroles.member.pool_per_minute = 12\n{tier(30)}")
    assert bot.admitted(strangers(100)) == 8
    assert bot.admitted(strangers(30, "slack")) == 12
    assert bot.admitted(["local"] * 11) == 10


def test_minted_chat_tokens_cannot_drain_the_other_guests(bot):
    assert bot.admitted(strangers(50, "opchat")) == 10
    assert bot.reserve("opchat:new").code == "chat_per_minute"
    assert bot.admitted(strangers(50)) == 10


def test_a_spent_day_is_reported_before_a_spent_minute(bot):
    bot.edit("roles.guest.per_day = 10")
    bot.admitted(["telegram:1"] * 10)
    spent = bot.reserve("telegram:1")
    assert spent.code == "caller_per_day"
    assert 86_000_000 < spent.extras["retry_after_ms"] <= 86_400_000


def test_a_check_gives_the_same_answer_and_charges_nothing(bot):
    allow = decide(bot.policy, "telegram:1")
    bot.reserve("telegram:1", 8)
    assert bot.quotas.check(bot.policy, allow, 2) is None
    assert bot.quotas.check(bot.policy, allow, 3).code == "caller_per_minute"
    assert bot.left("telegram:1") == (2, 292)


def test_a_policy_edit_resets_no_counter(bot):
    bot.admitted(["telegram:1"] * 10)
    bot.edit("roles.guest.per_minute = 3")
    assert bot.admitted(["telegram:1"]) == 0
    assert bot.left("telegram:1") == (0, 290)
    bot.edit('roles.friend.per_minute = 12\ncallers."telegram:1" = "friend"')
    assert bot.admitted(["telegram:1"] * 10) == 2


def test_a_limit_of_zero_admits_nothing_but_calls_that_send_nothing(bot):
    bot.edit("roles.guest.per_minute = 0")
    result = bot.reserve("telegram:1").result("tool")
    assert "is less than the 1 needed" in result["message"]
    assert not result["retryable"] and "retry_after_ms" not in result
    assert bot.reserve("telegram:1", 0) is None


def test_the_largest_limits_still_count(bot):
    bot.edit(f"limits.per_minute = {10**12}\nlimits.per_day = {10**12}")
    assert bot.reserve("local", 7) is None
    assert bot.left("local") == (10**12 - 7, 10**12 - 7)
