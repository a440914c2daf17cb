from ipaddress import ip_network

import pytest
from hermes_gensyn_delphi.chat import ChatError
from hermes_gensyn_delphi.chat.routes import Throttle, sender_address


def test_retry_after_is_exact_and_refusals_do_not_lengthen_it():
    now = 0
    throttle = Throttle(lambda: now)
    for now in range(20):  # noqa: B007
        throttle.admit("address", "thread")
    for now in (100, 599):
        with pytest.raises(ChatError) as refusal:
            throttle.admit("address", "thread")
        assert refusal.value.retry_after_ms == (600 - now) * 1000
    now = 600
    throttle.admit("address", "thread")
    with pytest.raises(ChatError):
        throttle.admit("address", "thread")


def test_memory_is_bounded_and_a_busy_sender_is_not_the_one_forgotten():
    throttle = Throttle(lambda: 0, max_senders=100)
    for round_ in range(20):
        throttle.admit("busy", "busy")
        for number in range(40):
            throttle.admit(f"{round_}.{number}", f"{round_}.{number}")
    assert len(throttle) == 100
    with pytest.raises(ChatError):
        throttle.admit("busy", "busy")


@pytest.mark.parametrize(
    ("peer", "headers", "expected"),
    [
        ("198.51.100.1", ["192.0.2.9"], "198.51.100.1"),
        ("10.0.0.1", [], "10.0.0.1"),
        ("10.0.0.1", ["192.0.2.9"], "192.0.2.9"),
        ("10.0.0.1", ["192.0.2.1, 192.0.2.9"], "192.0.2.9"),
        ("10.0.0.1", ["192.0.2.1", " 192.0.2.9 ,10.0.0.2"], "192.0.2.9"),
        ("10.0.0.1", ["192.0.2.1, nonsense"], "10.0.0.1"),
        ("::ffff:10.0.0.1", ["::ffff:192.0.2.9"], "192.0.2.9"),
        ("10.0.0.1", ["2001:db8::1:2:3:4"], "2001:db8::/64"),
    ],
)
def test_sender_is_the_nearest_hop_that_is_not_a_listed_proxy(peer, headers, expected):
    assert sender_address(peer, headers, [ip_network("10.0.0.0/24")]) == expected
