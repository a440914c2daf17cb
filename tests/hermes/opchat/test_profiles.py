"""One real gateway serves several profiles, and each one's chat stays its own."""

import json
import re
from contextlib import ExitStack
from contextvars import copy_context
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from chat_server import Served, new_token
from hermes_gensyn_delphi.hermes.opchat.turn import TURN, ChatTurn, tool_is_called
from hermes_model import Call
from hermes_run import TOOLSETS, VERSION, Hermes
from waiting import wait_until

pytestmark = pytest.mark.gateway

DOCS = Path(__file__).parents[3] / "docs" / "chat.md"
# Newer Hermes loads a plugin only in the profiles that enable it, and so refuses by itself.
NOT_ENABLED = "has not enabled the plugin" if VERSION < (0, 21, 4) else "'off': skipping platform"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    (shown,) = re.findall(r"```yaml\n(.*?)```", DOCS.read_text(), re.DOTALL)
    with Hermes(tmp_path_factory.mktemp("profiles")) as hermes, ExitStack() as stack:
        profiles = {name: hermes.add_profile(name) for name in ("public", "loose", "off")}
        profiles["default"], chats = hermes, {}
        for name, profile in profiles.items():
            profile.configure(yaml.safe_load(shown))
            profile.write_policy("")
            (profile.home / "SOUL.md").write_text(f"SOUL-OF-{name}")
            chats[name] = stack.enter_context(Served(profile.data / "chat.db"))
        profiles["loose"].configure({"platform_toolsets": {"opchat": [*TOOLSETS, "terminal"]}})
        profiles["off"].configure({"plugins": {"enabled": []}})
        hermes.start_gateway()
        yield SimpleNamespace(hermes=hermes, profiles=profiles, chats=chats)


def ask(gateway, name, *steps):
    script = gateway.hermes.model.script(*steps)
    gateway.chats[name].send(new_token(), script.prompt).raise_for_status()
    return script


def answered(gateway, name, text):
    wait_until(lambda: text in gateway.chats[name].stored("hermes"), f"the answer of {name}")


@pytest.mark.parametrize("name", ["default", "public"])
def test_turn_has_the_prompt_tools_and_audit_trail_of_its_own_profile(gateway, name):
    script = ask(gateway, name, Call("delphi_get_positions"), f"From {name}.")
    answered(gateway, name, f"From {name}.")
    assert set(re.findall(r"SOUL-OF-([a-z]+)", json.dumps(script.requests))) == {name}
    assert {tool.partition("_")[0] for tool in script.known} == {"delphi"}
    assert script.results[0]["error_type"] == "forbidden"
    (caller,) = wait_until(gateway.profiles[name].callers)
    assert caller.startswith("opchat:")


@pytest.mark.parametrize(("name", "cause"), [("loose", "also get terminal"), ("off", NOT_ENABLED)])
def test_profile_that_is_unfit_is_refused_though_the_gateways_own_is_fit(gateway, name, cause):
    script = ask(gateway, name, "Never said.")
    wait_until(lambda: cause in gateway.hermes.logs(), cause)
    ask(gateway, "public", f"Not held up by {name}.")
    answered(gateway, "public", f"Not held up by {name}.")
    assert script.requests == []


def test_tool_added_to_one_profile_pauses_only_its_chat(gateway):
    public = gateway.profiles["public"]
    try:
        public.configure({"platform_toolsets": {"opchat": [*TOOLSETS, "web", "no_mcp"]}})
        script = ask(gateway, "public", "Back again.")
        wait_until(lambda: "also get web" in gateway.hermes.logs(), "the pause")
        ask(gateway, "default", "Still here.")
        answered(gateway, "default", "Still here.")
        assert script.requests == []
    finally:
        public.configure({"platform_toolsets": {"opchat": [*TOOLSETS, "no_mcp"]}})
    answered(gateway, "public", "Back again.")


def test_tool_that_another_profile_switched_on_is_blocked_in_a_chat_turn_only():
    in_turn = copy_context()
    in_turn.run(TURN.set, ChatTurn())
    assert in_turn.run(tool_is_called, "kanban_create")["action"] == "block"
    assert in_turn.run(tool_is_called, "delphi_get_market") is None
    assert tool_is_called("kanban_create") is None
