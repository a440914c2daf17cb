"""Policy, quotas and audit through `Delphi.call`, the real sandbox and the stand-in.

The limits that bind are the daily ones, so a slow machine cannot let a window pass.
"""

import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hermes_gensyn_delphi.demo import samples
from hermes_gensyn_delphi.policy.networks import NETWORKS
from valkey_server import ValkeyServer
from waiting import wait_until

LIST = ("delphi_list_markets", {"limit": 1})
NO_COPIES = "cache.market_seconds = 0\n"  # so that each call is charged
EDGE = ("delphi_compute_edge", {"your_probability": "0.6", "implied_probability": "0.5"})


@pytest.fixture
def policy(environ):
    environ["DELPHI_POLICY"] = str(Path(environ["HERMES_HOME"], "policy.toml"))
    return Path(environ["DELPHI_POLICY"])


def outcome(result):
    return (
        result.get("limit")
        if result.get("error_type") == "rate_limited"
        else result.get("error_type", "ok")
    )


def test_500_guests_on_16_threads_get_the_pool_and_the_owner_their_share(delphi, upstream, policy):
    policy.write_text(NO_COPIES + "limits.per_day = 26\nroles.guest.pool_per_day = 20")
    callers = [f"telegram:{n}" for n in range(500)]
    for place in (5, 15, 25, 100, 300, 505):
        callers.insert(place, "local")
    with ThreadPoolExecutor(16) as threads:
        results = list(threads.map(lambda caller: delphi.call(*LIST, caller), callers))
    served = Counter(
        c == "local" for c, result in zip(callers, results, strict=True) if result["ok"]
    )
    assert served == {False: 20, True: 6}
    assert {result.get("error_type") for result in results} == {None, "rate_limited"}
    assert len(upstream.seen) == 26


GATEWAY = """
import json, sys
from hermes_gensyn_delphi import Delphi
with Delphi.from_env() as delphi:
    for caller in sys.stdin:
        result = delphi.call("delphi_list_markets", {"limit": 1}, caller.strip())
        print(json.dumps(result), flush=True)
"""


@pytest.fixture
def gateways(environ, policy):
    """Sends one call to each of four processes at once."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environ}
    processes = [subprocess.Popen([sys.executable, "-P", "-c", GATEWAY], **pipes) for _ in range(4)]

    def call(caller):
        for index, process in enumerate(processes):
            print(caller.format(index), file=process.stdin, flush=True)
        return [json.loads(process.stdout.readline()) for process in processes]

    yield call
    for process in processes:
        process.communicate(timeout=60)


def test_four_processes_share_one_limit_and_outlive_the_store(gateways, upstream, policy, tmp_path):
    def served_until_the_pool_is_spent():
        outcomes = Counter()

        def spent():
            found = Counter(map(outcome, gateways("telegram:{}")))
            outcomes.update(found)
            return found["pool_per_day"] == 4

        wait_until(spent, seconds=120)
        # On a busy machine an answer can come too late, with its request already charged.
        assert 6 - outcomes["store_down"] <= outcomes["ok"] <= 6
        return outcomes["ok"]

    with ValkeyServer(tmp_path) as valkey:
        policy.write_text(f'{NO_COPIES}limits.store = "{valkey.url}"\nroles.guest.pool_per_day = 6')
        served = served_until_the_pool_is_spent()
        assert len(upstream.seen) == served

        valkey.kill()
        assert {(outcome(r), r["retryable"]) for r in gateways("slack:{}")} == {
            ("store_down", True)
        }
        assert {outcome(result) for result in gateways("local")} == {"ok"}

        valkey.start()
        served += served_until_the_pool_is_spent()
        assert len(upstream.seen) == served + 4


def test_an_edit_holds_from_the_next_call_and_a_lost_file_closes_the_tools(delphi, policy):
    policy.write_text("version = 1")
    assert delphi.call(*EDGE, "discord:1")["ok"]
    policy.write_text('callers."discord:*" = "blocked"')
    refusal = delphi.call(*EDGE, "discord:1")
    assert (refusal["error_type"], refusal["retryable"]) == ("forbidden", False)
    assert "ask the bot's operator" in refusal["message"]
    policy.write_text("\n[caller]")
    assert "line 2" in delphi.call(*EDGE)["message"]
    policy.unlink()
    assert outcome(delphi.call(*EDGE)) == "config"


def test_each_role_sends_its_own_key_and_a_bound_key_stays_home(delphi, upstream, environ, policy):
    policy.write_text("""
        roles.guest.key = "public"
        keys.public = { env = "GUEST_KEY", networks = ["testnet"] }
    """)
    environ["GUEST_KEY"] = "the-key-for-guests"
    delphi.call(*LIST, "telegram:1")
    environ |= upstream.environ("mainnet")
    assert outcome(delphi.call(*LIST, "telegram:1")) == "forbidden"
    assert delphi.call(*LIST)["ok"]
    assert [(seen.host, seen.headers["x-api-key"]) for seen in upstream.seen] == [
        (NETWORKS["testnet"].api_host, "the-key-for-guests"),
        (NETWORKS["mainnet"].api_host, upstream.world.keys["mainnet"]),
    ]


def test_an_rpc_url_gets_no_key_even_on_the_api_host(delphi, upstream, environ, policy):
    policy.write_text(f'networks.testnet.rpc_url = "https://{NETWORKS["testnet"].api_host}/canary"')
    arguments = {"market_address": samples.FED_CUT, "outcome_idx": 0, "shares": "1"}
    assert "canary" not in delphi.call_json("delphi_quote_buy", arguments)
    assert [seen.path for seen in upstream.seen] == ["/canary"]
    assert environ["DELPHI_API_ACCESS_KEY"] not in repr(upstream.seen)


def test_each_call_and_refusal_is_audited_with_no_key_or_creator_text(delphi, environ, policy):
    policy.write_text(NO_COPIES + 'audit.file = "audit.jsonl"\nroles.guest.per_day = 1')
    market = ("delphi_get_market", {"market_id": samples.HOSTILE})
    question = delphi.call(*market, "telegram:1")["market"]["question"]["text"]
    delphi.call(*market, "telegram:1")
    delphi.call("delphi_get_positions", {}, "telegram:1")
    text = policy.with_name("audit.jsonl").read_text()
    served, *refused = map(json.loads, text.splitlines())
    assert (served["caller"], served["role"], served["requests"]) == ("telegram:1", "guest", 1)
    assert (served["routes"], served["hosts"]) == (["market"], [NETWORKS["testnet"].api_host])
    assert served["findings"][samples.HOSTILE]
    assert [(event["decision"], event["reason"], event["requests"]) for event in refused] == [
        ("refused", "caller_per_day", 0),
        ("refused", "scope", 0),
    ]
    assert environ["DELPHI_API_ACCESS_KEY"] not in text
    assert question[:12] not in text


@pytest.mark.parametrize("arguments", [EDGE[1], {"no": "such field"}])
def test_while_the_policy_is_broken_an_event_claims_no_role(delphi, policy, caplog, arguments):
    caplog.set_level("INFO", "hermes_gensyn_delphi.audit")
    policy.write_text('callers."telegram:1" = "owner"\n[limits')
    for caller in ("Telegram:1", "local"):
        delphi.call(EDGE[0], arguments, caller)
    events = [json.loads(line) for line in caplog.messages]
    assert [(e["caller"], e["role"]) for e in events] == [
        ("telegram:1", "unknown"),
        ("local", "unknown"),
    ]
