import socket
import threading
import time

import pytest
from hermes_gensyn_delphi.gate.budgets import Counter
from hermes_gensyn_delphi.gate.quota import Quotas, shared
from hermes_gensyn_delphi.policy.decide import decide
from hermes_gensyn_delphi.policy.file import parse
from valkey_server import ValkeyServer
from waiting import wait_until

PASSWORD = "store-password-canary"


@pytest.fixture
def valkey(tmp_path):
    with ValkeyServer(tmp_path, PASSWORD) as server:
        yield server


def connect(url):
    policy, quotas = parse(f'limits.store = "{url}"'.encode()), Quotas()

    def reserve(caller, requests=1):
        return quotas.reserve(policy, decide(policy, caller), requests)

    def left(caller):
        return quotas.remaining(policy, decide(policy, caller))

    return reserve, left


def test_in_an_outage_guests_are_refused_and_the_owner_goes_on_from_local_counts(valkey, caplog):
    reserve, left = connect(valkey.url)
    wait_until(lambda: left("telegram:1")["store"] == "shared")
    wait_until(lambda: reserve("telegram:1", 10) is None)
    valkey.kill()
    assert reserve("telegram:2").code == "store_down"
    assert left("telegram:2") == {"per_minute": 0, "per_day": 0, "store": "down"}
    assert reserve("local", 20) is None
    assert reserve("local").code == "total_per_minute"
    valkey.start()
    wait_until(lambda: reserve("telegram:2") is None)
    assert "is down" in caplog.text
    assert "is back" in caplog.text
    assert PASSWORD not in caplog.text


def test_a_call_refused_during_a_stall_is_not_charged_when_the_server_wakes(valkey):
    reserve, left = connect(valkey.url)
    wait_until(lambda: left("telegram:1")["store"] == "shared")
    with valkey.suspended():
        assert reserve("telegram:1", 5).code == "store_down"
        time.sleep(0.05)
    wait_until(lambda: left("telegram:1")["store"] == "shared")
    assert valkey.client().dbsize() == 0


def test_a_store_that_drips_for_ever_does_not_hold_the_call():
    """Each byte comes in time for the socket's own timeout."""
    answered = threading.Event()

    def drip(listener):
        with listener.accept()[0] as connection:
            for _ in range(600):
                connection.sendall(b"+")
                if answered.wait(0.05):
                    return

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = threading.Thread(target=drip, args=[listener], daemon=True)
        server.start()
        reserve, _ = connect(f"valkey://127.0.0.1:{listener.getsockname()[1]}")
        assert reserve("telegram:1").code == "store_down"
        assert server.is_alive()
        answered.set()


def test_a_wrong_password_is_an_outage_and_is_not_logged(valkey, caplog):
    reserve, _ = connect(valkey.url.replace(PASSWORD, "wrong-canary"))
    assert reserve("telegram:1").code == "store_down"
    assert "canary" not in caplog.text


def test_a_redis_url_works_with_the_valkey_client_and_every_key_expires(valkey):
    reserve, _ = connect(valkey.url.replace("valkey", "redis"))
    wait_until(lambda: reserve("telegram:1") is None)
    client = valkey.client()
    lifetimes = [client.ttl(key) for key in client.scan_iter()]
    assert len(lifetimes) == 8
    assert all(0 < seconds <= 86_400 for seconds in lifetimes)


def test_counts_that_earlier_releases_stored_still_hold_and_expire(valkey, monkeypatch):
    monkeypatch.setattr(shared, "TIMEOUT", 30)
    store, counter = shared.SharedStore(valkey.url), Counter("total", "", 60, 3)
    client = valkey.client()
    now = client.time()[0]
    client.lpush(f"{shared.PREFIX}:total:60:", now - 61, now - 20, now - 5)
    assert store.used([counter]) == [2]
    assert 10 < store.reserve([counter], 2).wait <= 41
    assert store.reserve([counter], 1) is None


@pytest.mark.parametrize("step", [90, 3600, 400 * 86_400])
def test_a_clock_that_steps_back_keeps_the_counts_and_no_wait_passes_a_window(
    valkey, monkeypatch, step
):
    monkeypatch.setattr(shared, "TIMEOUT", 30)
    store, counter = shared.SharedStore(valkey.url), Counter("total", "", 60, 3)
    client, key = valkey.client(), f"{shared.PREFIX}:total:60:"
    before = client.time()[0] + step
    client.hset(key, mapping={before + 59: 1, before + 60: 1})
    client.expire(key, step + 60)
    assert store.used([counter]) == [2]
    assert store.reserve([counter], 1) is None
    assert 0 < store.reserve([counter], 1).wait <= 60.001
    assert 0 < client.ttl(key) <= 60
