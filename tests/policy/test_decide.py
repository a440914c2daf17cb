import pytest
from hermes_gensyn_delphi.policy.decide import decide, key_for, key_variables
from hermes_gensyn_delphi.policy.denials import Denial
from hermes_gensyn_delphi.policy.file import DEFAULT, parse
from hermes_gensyn_delphi.policy.file.callers import canonical
from hermes_gensyn_delphi.policy.grants import Scope
from hypothesis import given, settings
from hypothesis import strategies as st

POLICY = parse(b"""
[callers]
"discord:*" = "blocked"
"discord:7" = "owner"
"slack:*" = "owner"
"slack:U1" = "blocked"
"matrix:@Ann:example.org" = "owner"
"email:Kim@Example.org" = "owner"
""")


@pytest.mark.parametrize(
    ("caller", "role"),
    [
        ("local", "owner"),
        ("cron", "guest"),
        ("unknown", "guest"),
        ("telegram:7", "guest"),
        ("opchat:abc", "guest"),
        ("discord:8", "blocked"),
        ("discord:7", "owner"),
        ("Discord:7", "owner"),
        ("slack:U1", "blocked"),
        ("slack:U2", "owner"),
        ("matrix:@Ann:example.org", "owner"),
        ("matrix:@ann:example.org", "guest"),
        ("email:kim@example.ORG", "owner"),
        ("email:\u212aim@example.org", "guest"),  # the Kelvin sign, which lower() makes a k
        ("discord:7 ", "blocked"),
        ("discord:7\n", "blocked"),
        ("discord:" + "7" * 10**6, "blocked"),
        ("slack:\x00", "guest"),
        ("slack:", "guest"),
        ("slack", "guest"),
        ("LOCAL", "guest"),
        ("local:1", "guest"),
        ("owner", "guest"),
        ("", "guest"),
        (None, "guest"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_caller_gets_the_most_exact_rule_and_an_odd_id_gains_nothing(caller, role):
    assert decide(POLICY, caller).role == role


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.tuples(st.sampled_from(["", "email:", "A:"]), st.text()).map("".join))
def test_any_id_becomes_a_short_printable_one_that_stays_put(caller):
    name = canonical(caller)
    assert name.isprintable()
    assert len(name) <= 320
    assert canonical(name) == name


def denial(policy, caller, scopes):
    try:
        decide(policy, caller, scopes)
    except Denial as found:
        return found
    return None


def test_by_default_only_the_owner_has_the_wallet_and_the_chat():
    assert decide(DEFAULT, "local", Scope).is_owner
    lacking = {s for s in Scope if denial(DEFAULT, "telegram:1", [s])}
    assert lacking == {Scope.OWN_WALLET, Scope.CHAT}


def test_a_refusal_says_what_the_operator_would_change():
    found = denial(DEFAULT, "telegram:1", [Scope.POSITIONS, Scope.OWN_WALLET])
    assert (found.code, found.extras["scope"]) == ("scope", "own_wallet")
    assert '"default" in [callers]' in found.for_owner
    assert '"own_wallet" to scopes under [roles.guest]' in found.for_owner
    assert "[" not in found.message


def test_a_reason_never_repeats_a_user_id():
    assert "Ann" not in decide(POLICY, "matrix:@Ann:example.org").reason


def test_unidentified_callers_can_be_blocked_alone():
    policy = parse(b'[callers]\nunknown = "blocked"')
    assert denial(policy, "", [Scope.LOCAL])
    assert not denial(policy, "telegram:1", [Scope.LOCAL])


def keys_of(policy, caller):
    def key(network):
        try:
            return key_for(policy, decide(policy, caller), network)
        except Denial:
            return None

    return [key("testnet"), key("mainnet")]


def test_each_role_gets_its_own_key_for_each_network():
    policy = parse(b"""
        roles.owner.key = ["main", "default"]
        roles.guest.key = "public"
        keys.main = { env = "MAIN_KEY", networks = ["mainnet"] }
        keys.public = { env = "PUBLIC_KEY", networks = ["testnet"] }
    """)
    assert keys_of(policy, "local") == ["DELPHI_API_ACCESS_KEY", "MAIN_KEY"]
    assert keys_of(policy, "telegram:1") == ["PUBLIC_KEY", None]
    assert key_variables(policy) == {"DELPHI_API_ACCESS_KEY", "MAIN_KEY", "PUBLIC_KEY"}


def test_a_key_bound_under_another_name_does_not_escape_as_the_default():
    policy = parse(b"""
        roles.owner.key = "main"
        keys.main = { env = "DELPHI_API_ACCESS_KEY", networks = ["mainnet"] }
    """)
    assert keys_of(policy, "telegram:1") == [None, "DELPHI_API_ACCESS_KEY"]


def test_a_caller_who_can_have_no_thread_is_denied_the_chat_whatever_their_role():
    policy = parse(b'roles.guest.scopes = ["chat", "local"]')
    assert not denial(policy, "telegram:1", [Scope.CHAT])
    for caller in ("unknown", "telegram:\n", "opchat:0123"):
        assert denial(policy, caller, [Scope.CHAT])
        assert not denial(policy, caller, [Scope.LOCAL])


def test_the_usual_variable_is_guarded_even_when_no_role_sends_it():
    assert key_variables(parse(b'keys.default.env = "MY_KEY"')) == {
        "MY_KEY",
        "DELPHI_API_ACCESS_KEY",
    }
