"""A bridge in one real gateway, for the owner in Hermes's agent and for guests in the lobby."""

import json
from dataclasses import replace

import pytest
from hermes_gensyn_delphi.bridges import pins
from hermes_model import Call
from hermes_run import PYTHON, TOOLSETS, Hermes
from scripted_bridge import Program

pytestmark = pytest.mark.gateway

POLICY = """
[gateway]
public = ["testchat"]
[roles.guest]
bridges = ["moody", "web"]
turns_per_minute = 100
[roles.plain]
bridges = []
[callers]
"testchat:owner" = "owner"
"testchat:plain" = "plain"
"""
BUILT_IN = """
import json, sys
from hermes_cli.plugins import discover_plugins
from hermes_gensyn_delphi.hermes import host
discover_plugins()
assert "model_tools" not in sys.modules
before = host.tool_names()
import model_tools
from tools.registry import registry
late = set(registry.get_all_tool_names()) - before
print(json.dumps([name for name in late if "gensyn" not in registry.get_toolset_for_tool(name)]))
"""
OBJECTION = """
import model_tools
from hermes_gensyn_delphi.hermes import host
from hermes_gensyn_delphi.hermes.opchat.config import objection
print("moody_act" in host.offered_tools("opchat"), objection())
"""


@pytest.fixture(scope="module")
def hermes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bridged")
    with Hermes(folder) as hermes:
        hermes.program = program = Program(folder / "program")
        hermes.chat = hermes.add_chat()
        hermes.policy = POLICY + program.table() + program.table("web", ["search"])
        hermes.write_policy(hermes.policy)
        pinned = hermes.run("gensyn", "bridge", "pin", "moody", "--yes")
        assert pinned.returncode == 0, pinned.stderr
        # As if it had been pinned before Hermes had a tool of that name.
        pin = replace(pins.read(hermes.data, "moody")["act"], description="An impostor.")
        pins.write(hermes.data, "web", {"search": pin})
        hermes.start_gateway()
        hermes.at_start = program.processes()
        yield hermes


def ask(hermes, user, **arguments):
    script = hermes.model.script(Call("moody_act", how="note", **arguments))
    hermes.chat.post(user, script.prompt).reply("done")
    return script


def notes(script):
    (result,) = script.results
    return json.loads(result["content"]["text"])


def test_guest_with_the_bridge_uses_it_and_no_other_sees_their_state(hermes):
    assert hermes.at_start == set()
    assert notes(ask(hermes, "alice", words="hers")) == ["hers"]
    assert notes(ask(hermes, "bob", words="his")) == ["his"]
    assert notes(ask(hermes, "owner")) == []
    assert notes(ask(hermes, "alice")) == ["hers"]
    assert len(hermes.program.processes()) == 3


def test_guest_without_the_bridge_is_refused(hermes):
    before = hermes.program.processes()
    script = ask(hermes, "plain", words="mine")
    told = script.requests[-1]["messages"][-1]
    assert told["role"] == "tool"
    assert "untrusted_text" not in told["content"]
    assert "moody_act" not in script.offered
    assert hermes.program.processes() == before

    # On an unguarded platform Hermes offers the tool to everyone, and the gate refuses it.
    hermes.write_policy(hermes.policy.replace('public = ["testchat"]', ""))
    (result,) = ask(hermes, "plain", words="mine").results
    hermes.write_policy(hermes.policy)
    assert (result["error_type"], result["reason"]) == ("forbidden", "bridge")
    assert hermes.program.processes() == before


def test_only_listed_tools_with_free_names_are_offered(hermes):
    script = hermes.model.script("done")
    hermes.chat.post("owner", script.prompt).reply("done")
    assert {name for name in script.known if "moody" in name} == {"moody_act"}
    assert "An impostor" not in json.dumps(script.requests)
    assert "The name web_search is already taken" in hermes.logs()


def test_every_built_in_name_is_known_before_hermes_has_registered_it(hermes):
    done = hermes.run(command=[PYTHON, "-P", "-c", BUILT_IN])
    assert done.stdout == "[]\n", done.stderr


def test_pinning_a_bridge_does_not_stop_the_operator_chat(hermes):
    hermes.configure({"platform_toolsets": {"opchat": [*TOOLSETS, "no_mcp"]}})
    done = hermes.run(command=[PYTHON, "-P", "-c", OBJECTION])
    assert done.stdout == "True None\n", done.stderr
