"""A real gateway that serves three profiles from one process."""

import json

import pytest
from hermes_gensyn_delphi.demo import StandIn, samples
from hermes_model import Call
from hermes_run import PLUGIN, TOOLSETS, VERSION, Hermes

pytestmark = pytest.mark.gateway

MY_POSITIONS = Call("delphi_get_positions")


@pytest.fixture(scope="module")
def hermes(tmp_path_factory):
    with StandIn() as upstream, Hermes(tmp_path_factory.mktemp("profiles"), upstream) as hermes:
        hermes.upstream = upstream
        hermes.write_policy('[callers]\n"testchat:ann" = "owner"')
        hermes.set_variables(DELPHI_WALLET_ADDRESS=samples.WALLET)

        second, keyless, unaware = map(hermes.add_profile, ("second", "keyless", "unaware"))
        second.write_policy('[callers]\n"testchat:bob" = "owner"')
        settings = {"network": "mainnet", "wallet_address": samples.EMPTY_WALLET}
        second.configure({"plugins": {"entries": {PLUGIN: {"settings": settings}}}})
        key = upstream.environ("mainnet")["DELPHI_API_ACCESS_KEY"]
        second.set_variables(DELPHI_API_ACCESS_KEY=key)
        unaware.configure({"plugins": {"enabled": []}})

        profiles = {"first": hermes, "second": second, "keyless": keyless, "unaware": unaware}
        hermes.chats = {x: p.add_chat([*TOOLSETS, "delegation"]) for x, p in profiles.items()}
        hermes.start_gateway()
        yield hermes


def call(hermes, profile, user, step):
    script = hermes.model.script(step)
    hermes.chats[profile].ask(user, script.prompt)
    return script.results[0]


def test_each_profile_has_its_own_key_network_wallet_and_owner(hermes):
    first = call(hermes, "first", "ann", MY_POSITIONS)
    assert (first["network"], first["wallet"]) == ("testnet", samples.WALLET)
    second = call(hermes, "second", "bob", MY_POSITIONS)
    assert (second["network"], second["wallet"]) == ("mainnet", samples.EMPTY_WALLET)
    assert (
        hermes.variables["DELPHI_API_ACCESS_KEY"] not in hermes.upstream.seen[-1].headers.values()
    )
    assert call(hermes, "second", "ann", MY_POSITIONS)["error_type"] == "forbidden"
    assert call(hermes, "first", "bob", MY_POSITIONS)["error_type"] == "forbidden"


def test_profile_with_no_key_does_not_borrow_the_launchers(hermes):
    result = call(hermes, "keyless", "ann", Call("delphi_list_markets"))
    assert (result["error_type"], result["missing"]) == ("config", ["DELPHI_API_ACCESS_KEY"])


def test_profile_that_did_not_enable_the_plugin_is_refused(hermes):
    edge = Call("delphi_compute_edge", your_probability="0.7", implied_probability="0.6")
    script = hermes.model.script(edge)
    hermes.chats["unaware"].ask("ann", script.prompt)
    if VERSION < (0, 21, 4):
        assert "not enabled" in script.results[0]["message"]
    else:  # Hermes itself now keeps each profile's plugins apart.
        assert not [name for name in script.known if name.startswith("delphi_")]
        assert "does not exist" in script.requests[-1]["messages"][-1]["content"]


def test_subagent_stays_in_its_parents_profile(hermes):
    once = iter([MY_POSITIONS])  # Hermes repeats the goal when it reports back to the parent
    child = hermes.model.script(lambda _: next(once, "done"), "done")
    script = hermes.model.script(Call("delegate_task", goal=child.prompt))
    hermes.chats["second"].ask("bob", script.prompt, group="delegating")
    assert child.results[0].get("wallet") == samples.EMPTY_WALLET, json.dumps(child.results)


def test_whoami_follows_the_profile_or_refuses_to_guess(hermes):
    assert "Role: owner" in hermes.chats["second"].ask("bob", "/delphi whoami").text
    assert "Role: guest" in hermes.chats["second"].ask("ann", "/delphi whoami").text
    launcher = hermes.chats["first"].ask("ann", "/delphi whoami").text
    if VERSION < (0, 21, 4):  # Hermes names no profile for a command in the one that launched it.
        assert "several profiles" in launcher and "Role" not in launcher
    else:
        assert "Role: owner" in launcher
