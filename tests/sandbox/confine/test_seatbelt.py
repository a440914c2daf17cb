"""How the macOS profile is made. Nothing here shows that macOS accepts or enforces it."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
import required_parts
from hermes_gensyn_delphi.sandbox.confine import Unavailable, choose, seatbelt
from hermes_gensyn_delphi.sandbox.confine.node import Node

NODE = Path("/Users/someone/.nvm/versions/node/v22/bin/node")
SCRIPT = Path("/Users/someone/plugin/bridge.cjs")
PROFILE, PARAMETERS = seatbelt.profile(NODE, SCRIPT)
ALLOWS = [rule for rule in PROFILE.splitlines() if rule.startswith("(allow ")]


@pytest.fixture
def backend():
    return seatbelt.Seatbelt(Node(NODE), {})


def test_it_denies_by_default_and_allows_no_fork_write_network_or_service():
    assert PROFILE.startswith("(version 1)\n(deny default)\n")
    assert "import" not in PROFILE
    operations = {word for rule in ALLOWS for word in rule.split("(")[1].split()[1:]}
    assert operations == {
        *("file-read*", "file-read-metadata", "file-map-executable"),
        *("process-exec", "process-info*", "sysctl-read"),
    }


def test_every_rule_is_narrowed_and_well_formed():
    assert all(rule.count("(") == rule.count(")") > 1 for rule in ALLOWS)
    assert set(re.findall(r'\(param "(\w+)"\)', PROFILE)) == PARAMETERS.keys()


def test_only_node_can_be_executed():
    (rule,) = (rule for rule in ALLOWS if "process-exec" in rule)
    assert rule.endswith(' (literal (param "NODE")))')


def test_no_rule_opens_other_processes():
    rules = [rule for rule in PROFILE.splitlines() if "process-info" in rule]
    assert rules == ["(deny process-info*)", "(allow process-info* (target self))"]
    assert "kern.proc" not in PROFILE
    assert re.findall(r'sysctl-name-\w+ "(.*?)"', PROFILE) == ["hw.optional."]


@pytest.mark.parametrize("binary", [NODE, Path("/node"), Path("/Cellar/node")])
def test_the_root_is_granted_as_a_literal_and_never_as_a_subtree(binary):
    text, parameters = seatbelt.profile(binary, SCRIPT)
    assert '(allow file-read* (literal "/"))' in text
    subtrees = re.findall(r'\(subpath "(.*?)"', text)
    subtrees += [parameters[name] for name in re.findall(r'\(subpath \(param "(\w+)"', text)]
    assert not any(SCRIPT.is_relative_to(subtree) for subtree in subtrees)


@pytest.mark.parametrize(
    "name", ['a")) (allow default) ;', "a\\", "a\n(allow network*)", "a b=c", "-D", "$(x)", "\xe9"]
)
def test_a_hostile_path_cannot_change_the_profile(name):
    binary, script = (Path(str(path).replace("someone", name)) for path in (NODE, SCRIPT))
    argv = seatbelt.Seatbelt(Node(binary), {}).launch(script, None).argv
    assert argv[:5] == ["/usr/bin/env", "-i", "/usr/bin/sandbox-exec", "-p", PROFILE]
    assert argv[argv.index(f"NODE={binary}") - 1] == "-D"
    assert argv[-1] == str(script)


def test_links_are_resolved(tmp_path):
    (tmp_path / "var").symlink_to(tmp_path / "private")
    _, parameters = seatbelt.profile(tmp_path / "var/bin/node", tmp_path / "var/bridge.cjs")
    assert parameters["NODE"] == str(tmp_path / "private/bin/node")
    assert str(tmp_path / "var") not in parameters.values()


def test_homebrews_libraries_are_readable_and_its_settings_are_not():
    text, parameters = seatbelt.profile(Path("/opt/homebrew/Cellar/node/22/bin/node"), SCRIPT)
    folders = [value for name, value in parameters.items() if name.startswith("LIBRARIES")]
    assert folders == ["/opt/homebrew/Cellar", "/opt/homebrew/opt"]
    reads = [rule for rule in text.splitlines() if "LIBRARIES" in rule and "file-read*" in rule]
    assert len(reads) == 2
    assert all("require-all" in rule and r"\.dylib$" in rule for rule in reads)


@pytest.mark.parametrize("status", [-signal.SIGABRT, 134])
def test_a_silent_abort_points_to_the_system_log(backend, status):
    refusal = backend.explain("", status)
    assert refusal.cause == "Node aborted while loading under the macOS sandbox."
    assert "log show" in refusal.remedy


@pytest.mark.parametrize(
    ("probe", "cause"),
    [
        ("print('open')", "can inspect other processes, so it will not be started"),
        ("import os; os.abort()", "could not be tested"),
    ],
)
def test_node_is_not_started_unless_other_processes_are_seen_to_be_hidden(
    tmp_path, monkeypatch, probe, cause
):
    (tmp_path / "probe.py").write_text(probe)
    monkeypatch.setattr(seatbelt, "_PRIVACY_PROBE", tmp_path / "probe.py")
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(choose.node, "binaries", lambda environ: [NODE])
    monkeypatch.setattr(choose.probes, "run", lambda *_: pytest.fail("Node was started"))
    with pytest.raises(Unavailable, match=cause):
        choose.choose("auto", {})


@required_parts.only_if(sys.platform == "darwin")
def test_on_a_mac_the_hosts_environment_is_out_of_reach():
    assert choose.choose("seatbelt", os.environ).node_version
