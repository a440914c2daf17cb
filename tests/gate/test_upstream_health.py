"""What the owner is told of, and what a refusal says to a guest."""

import json
import re

import pytest
from hermes_gensyn_delphi.demo import Reply
from hermes_gensyn_delphi.gate.budgets import Unit
from hermes_gensyn_delphi.gate.quota import Quotas
from hermes_gensyn_delphi.gate.upstream_health import QUIET_SECONDS, UpstreamHealth
from hermes_gensyn_delphi.policy.decide import decide
from hermes_gensyn_delphi.policy.file import parse
from hermes_gensyn_delphi.policy.networks import NETWORKS, Route
from hermes_gensyn_delphi.sandbox.fault import UpstreamFault
from tool_rig import API_HOST, BUY, LIST, POSITIONS, ROOMY_POLICY, TRADE
from valkey_server import ValkeyServer

DOWN, REJECTED = UpstreamFault("status", status=503), UpstreamFault("status", status=401)
GUEST = "telegram:1"


class Watched:
    def __init__(self):
        self.now, self.told = 0.0, []
        self.trouble = UpstreamHealth(lambda _, text: self.told.append(text), lambda: self.now)

    def calls(self, *faults, route=Route.MARKETS, key="KEY"):
        """How many messages the owner has had by the end."""
        for fault in faults:
            self.trouble.note(NETWORKS["testnet"], key, {route: fault})
        return len(self.told)


def test_blip_is_not_an_outage_and_an_outage_is_told_once():
    bot = Watched()
    assert bot.calls(*[DOWN] * 4, None, *[DOWN] * 4) == 0
    assert bot.calls(*[DOWN] * 50) == 1 and "HTTP 503" in bot.told[0]
    bot.now += 2 * QUIET_SECONDS
    assert bot.calls(DOWN) == bot.calls(*[DOWN] * 9, route=Route.RPC) == 1


def test_quiet_bot_needs_fewer_calls_and_another_service_does_not_hide_it():
    bot = Watched()
    bot.calls(DOWN, DOWN)
    bot.calls(None, route=Route.RPC)
    bot.now += 60
    assert bot.calls(DOWN) == 1


@pytest.mark.parametrize("fault", [DOWN, REJECTED])
def test_trouble_that_comes_back_is_told_again_but_not_within_the_hour(fault):
    bot = Watched()
    assert bot.calls(*[*[fault] * 5, None] * 5, *[fault] * 5) == 1
    bot.now += QUIET_SECONDS
    assert bot.calls(fault, fault) == 2


@pytest.mark.parametrize("fault", [UpstreamFault("too_large"), UpstreamFault("status", status=404)])
def test_guest_cannot_raise_the_alarm_by_what_they_ask_for(fault):
    assert Watched().calls(*[fault] * 20) == 0


def test_each_key_is_followed_by_itself_and_only_on_the_api():
    bot = Watched()
    assert bot.calls(REJECTED, route=Route.RPC) == 0
    assert bot.calls(REJECTED, key="GUESTS") == bot.calls(None) == 1
    assert bot.trouble.rejected_keys() == ["GUESTS"] and "GUESTS (401)" in bot.told[0]
    bot.calls(None, key="GUESTS")
    assert bot.trouble.rejected_keys() == []


def test_outage_is_noticed_behind_an_old_copy(new_rig, later):
    told = []
    new_rig.delphi.runtime._tell_owner = told.append
    new_rig.ok("delphi_search_markets")
    new_rig.reply(Reply(503), API_HOST)
    for _ in range(5):
        later(61 if _ else 121)
        assert new_rig.ok("delphi_search_markets")["stale"]
    assert len(told) == 1 and "Delphi's API" in told[0]


@pytest.fixture(params=["memory", "valkey"])
def store(request, tmp_path):
    if request.param == "memory":
        yield "memory://"
        return
    server = ValkeyServer(tmp_path)
    server.start()
    yield server.url
    server.kill()


def test_daily_pool_is_told_of_once_at_80_percent(store, tmp_path):
    guest = "pool_per_day = 10\npool_tokens_per_day = 1000\nper_day = 5"
    policy, told = parse(f'limits.store = "{store}"\n[roles.guest]\n{guest}'.encode()), []
    quotas = Quotas(lambda _, text: told.append(text), tmp_path)

    def request(number):
        quotas.reserve(policy, decide(policy, f"telegram:{number // 5}"), 1)
        return len(told)

    assert [request(number) for number in range(12)] == [0] * 7 + [1] * 5
    assert "8 of 10 requests" in told[0] and "pool_per_day under [roles.guest]" in told[0]
    for tokens, messages in ((799, 1), (1, 2), (500, 2)):
        quotas.settle(policy, decide(policy, GUEST), tokens, Unit.TOKENS)
        assert len(told) == messages
    assert "80% spent: 800 of 1,000 tokens" in told[1]
    quotas.close()


def test_pools_that_fill_together_are_one_message():
    policy, told = parse(b"limits.per_day = 10\nroles.guest.pool_per_day = 10"), []
    quotas = Quotas(lambda _, text: told.append(text))
    for _ in range(10):
        quotas.reserve(policy, decide(policy, GUEST), 1)
    assert len(told) == 1


@pytest.mark.parametrize(
    ("rule", "call", "guest_hears", "owner_hears"),
    [
        ("scopes = []", (LIST, {}), "ask the bot's operator", "scopes under [roles.owner]"),
        ('scopes = ["positions"]', (POSITIONS, {}), "Name a wallet", "scopes under [roles.owner]"),
        ('key = "other"', (LIST, {}), "ask the bot's operator", "under [keys]"),
        ("per_day = 0", (BUY, TRADE), "ask the bot's operator", "per_day under [roles.owner]"),
        ("per_day = 1", (BUY, TRADE), "Try again in 24 hours", "per_day under [roles.owner]"),
        ("per_dya = 1", (LIST, {}), "tell the bot's operator", '"per_day"'),
    ],
)
def test_refusal_tells_a_guest_what_to_do_and_only_an_owner_the_policys_keys(
    rig, rule, call, guest_hears, owner_hears
):
    owner = f"telegram:owner{len(rule)}"
    start = f'callers."{owner}" = "owner"\nkeys.other = {{env = "K", networks = ["mainnet"]}}\n'
    rig.policy(start + ROOMY_POLICY)
    assert rig.delphi.whoami(owner)["role"] == "owner"
    rig.policy(f"{start}{ROOMY_POLICY}[roles.guest]\n{rule}\n[roles.owner]\n{rule}")
    refusal, owners = ([rig.call(*call, who) for _ in range(2)][1] for who in (GUEST, owner))
    assert guest_hears in refusal["message"] and owner_hears in owners["message"]
    assert not re.search(
        r"\[|policy|per_d", json.dumps([refusal["message"], refusal.get("fix")])[1:]
    )
    assert refusal.keys() == owners.keys()
