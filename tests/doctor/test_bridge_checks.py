import json
from dataclasses import replace

import confined
import pytest
from hermes_gensyn_delphi.bridges import pins
from hermes_gensyn_delphi.doctor import bridges
from hermes_gensyn_delphi.policy.file import PolicySource
from hermes_gensyn_delphi.sandbox.confine.bridge import PROBES, BridgeSandbox
from scripted_bridge import ScriptedBridge


@pytest.fixture
def moody(tmp_path, environ):
    return ScriptedBridge(tmp_path, environ)


def statuses(moody):
    policy = PolicySource(*moody.settings.policy_path()).current()
    return {check.id: check.status for check in bridges.checks(moody.settings, policy)}


def test_profile_is_probed_and_the_pins_are_judged(moody):
    assert statuses(moody) == {"bridge.moody.sandbox": "pass", "bridge.moody.pins": "warn"}
    moody.pin()
    assert statuses(moody)["bridge.moody.pins"] == "pass"
    pins.path(moody.data, "moody").write_text("{")
    assert statuses(moody)["bridge.moody.pins"] == "fail"


def test_the_known_gaps_of_landlock_are_one_warning(moody):
    confined.confinement("landlock")
    moody.policy(f'[sandbox]\nbackend = "landlock"\n{moody.table(tools=[])}')
    assert statuses(moody) == {"bridge.moody.gaps": "warn", "bridge.moody.sandbox": "pass"}


def test_bridge_that_cannot_run_or_takes_a_name_fails(moody):
    moody.policy(moody.table("web", ["search"]).replace('"node"', '"npx"'))
    assert statuses(moody) == {"bridge.web.sandbox": "fail", "bridge.web.pins": "fail"}


def test_probe_that_gets_out_fails(moody, monkeypatch):
    probe, name = BridgeSandbox.probe, next(iter(PROBES))

    def leaky(self):
        report = probe(self)
        return replace(report, escapes=(name,), outcomes={**report.outcomes, name: "open"})

    monkeypatch.setattr(BridgeSandbox, "probe", leaky)
    found = statuses(moody)
    assert found[f"bridge.moody.probe.{name}"] == "fail"
    assert "bridge.moody.sandbox" not in found


def test_an_env_file_beside_the_program_is_named(moody, monkeypatch):
    monkeypatch.setattr(bridges, "_probes", lambda *_: ())
    (moody.folder / ".env").write_text("WALLET_PRIVATE_KEY=canary")
    assert statuses(moody)["bridge.moody.env_file"] == "warn"


def test_each_entry_that_hermes_runs_unconfined_is_named(moody):
    servers = {
        "github": {"command": "npx", "args": ["server-github"]},
        "lookalike": {"command": "npx", "args": ["hermes-gensyn", "mcp"]},
        "off": {"command": "npx", "enabled": False},
        "remote": {"url": "https://mcp.example/"},
        "ours": {"command": "/usr/bin/hermes-gensyn", "args": ["mcp"]},
    }
    (moody.settings.home() / "config.yaml").write_text(json.dumps({"mcp_servers": servers}))
    moody.policy("")
    assert statuses(moody) == {"mcp_servers.github": "warn", "mcp_servers.lookalike": "warn"}
