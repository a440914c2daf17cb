"""Settings, the order of checks, and the default budget of 30 requests in 60 seconds."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hermes_gensyn_delphi.demo import Reply, address, samples
from holdings import add_position
from tool_rig import API_HOST, BUY, EDGE, LIST, POSITIONS, READS, SELL, SUBGRAPH, TRADE

KEY, NETWORK, WALLET = "DELPHI_API_ACCESS_KEY", "DELPHI_NETWORK", "DELPHI_WALLET_ADDRESS"
KEYED = [form for form, (_, _, hosts) in READS.items() if API_HOST in hosts]


def setup_error(rig, tool, arguments=None):
    """The setting at fault, and what is wrong with it."""
    result = rig.fails("config", tool, arguments)
    (setting,) = result["missing"]
    assert (result["needed_for"], result["retryable"]) == (tool, False)
    keyless = {"delphi_get_prices", "delphi_quote_budget", "delphi_get_price_history"}
    assert set(result["works_without_key"]) == {SUBGRAPH, BUY, SELL, EDGE, *keyless}
    assert setting in result["message"]
    assert result["fix"] in result["message"]
    assert rig.upstream.seen == []
    return setting, result["problem"]


@pytest.mark.parametrize("form", READS)
def test_without_a_key_only_what_reads_the_api_is_refused(rig, form):
    tool, arguments, _ = READS[form]
    rig.environ[KEY] = ""
    if form in KEYED:
        assert setup_error(rig, tool, arguments) == (KEY, "absent")
        assert "https://api-access.delphi.fyi/" in rig.text
    else:
        rig.ok(tool, arguments)


def test_mainnet_says_where_its_own_keys_are_issued(rig):
    rig.environ.update({NETWORK: "mainnet", KEY: ""})
    assert "https://api-access.delphi.fyi/" in rig.fails("config", LIST)["fix"]


@pytest.mark.parametrize(
    "key", ["ok", "USDC", "0", "two words here", "key-\r\nHost:x", "schl\xfcssel-1"]
)
def test_an_implausible_key_is_diagnosed_and_spoils_no_keyless_result(rig, key):
    rig.environ[KEY] = key
    assert setup_error(rig, LIST) == (KEY, "invalid")
    rig.ok(BUY, TRADE)


@pytest.mark.parametrize("name", ["canarynet", "Mainnet"])
def test_a_mistyped_network_is_invalid_and_never_a_silent_choice(rig, name):
    rig.environ[NETWORK] = name
    for tool, arguments, _ in READS.values():
        assert setup_error(rig, tool, arguments) == (NETWORK, "invalid")
        assert name not in rig.text


def test_settings_are_read_on_every_call_and_an_empty_one_is_unset(rig):
    rig.on("mainnet")
    assert rig.ok(SUBGRAPH, mode="meta")["network"] == "mainnet"
    rig.environ[NETWORK] = ""
    assert rig.ok(SUBGRAPH, mode="meta")["network"] == "testnet"


def test_the_first_failing_check_wins(rig):
    rig.environ.update({NETWORK: "canarynet", WALLET: "", KEY: ""})
    rig.fails("invalid_argument", POSITIONS, limit=0)
    assert setup_error(rig, POSITIONS) == (NETWORK, "invalid")
    rig.environ[NETWORK] = "testnet"
    assert setup_error(rig, POSITIONS) == (WALLET, "absent")
    rig.environ[WALLET] = "0xCANARY"
    assert setup_error(rig, POSITIONS) == (WALLET, "invalid")
    assert "canary" not in rig.text.lower()
    rig.environ[WALLET] = samples.WALLET
    assert setup_error(rig, POSITIONS) == (KEY, "absent")
    rig.on("testnet")
    rig.ok(POSITIONS)


def test_a_missing_runtime_is_named_with_its_remedy(new_rig, tmp_path):
    new_rig.environ["PATH"] = str(tmp_path)
    result = new_rig.fails("config", BUY, TRADE)
    assert "Node" in result["message"]
    assert (result["reason"], new_rig.upstream.tunnels) == ("no_sandbox", [])
    assert result["missing"] == ["node"]
    assert "Node.js" in result["fix"]


def test_a_policy_path_under_an_unknown_user_is_a_missing_file(rig):
    rig.environ["DELPHI_POLICY"] = "~no-such-user/policy.toml"
    assert rig.fails("config", BUY, TRADE)["reason"] == "policy_file"


def test_a_broken_policy_file_closes_even_the_offline_edge(rig):
    rig.policy("version = 1\n[limits\n", "broken.toml")
    result = rig.fails("config", EDGE, your_probability="1", implied_probability="0")
    assert "line 2" in result["message"].lower()


def test_each_form_reserves_what_it_sends_and_the_31st_request_waits(new_rig, tmp_path):
    def left():
        return new_rig.delphi.whoami()["remaining"]["per_minute"]

    assert left() == 30
    for form, (tool, arguments, hosts) in READS.items():
        before = left()
        new_rig.upstream.seen.clear()
        new_rig.ok(tool, arguments)
        sent = hosts[1:] if form == "settlement" else hosts  # "trades" has found the deployment
        assert (new_rig.hosts, before - left()) == (sent, len(hosts))

    # Nothing is refunded, not even a request that was never sent.
    new_rig.reply(Reply(500))
    for _ in range(8):
        new_rig.fails("upstream", *READS["edge"][:2])
    new_rig.upstream.intercept = None
    new_rig.ok(LIST)
    assert left() == 1

    new_rig.upstream.seen.clear()
    new_rig.fails("rate_limited", *READS["trades"][:2])  # all or nothing
    new_rig.ok(BUY, TRADE)
    result = new_rig.fails("rate_limited", LIST)
    assert (result["limit"], result["retryable"]) == ("total_per_minute", True)
    assert 0 < result["retry_after_ms"] <= 60_000
    assert len(new_rig.upstream.seen) == 1

    new_rig.environ[KEY] = ""
    new_rig.fails("config", LIST)  # the key is checked before the quota
    assert list(tmp_path.iterdir()) == []  # without a policy file, nothing is written


def test_calls_from_many_threads_each_get_their_own_answer(rig):
    wallets = [address("wallet", number) for number in range(8)]
    for wallet in wallets:
        add_position(rig.world, wallet, rig.market.id)
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda each: rig.delphi.call(POSITIONS, {"wallet": each}), wallets)
    assert [result["positions"][0]["wallet"] for result in results] == wallets
