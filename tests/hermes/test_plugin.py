"""Registration and the handlers' edges, against a context that only records."""

import ast
import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import hermes_gensyn_delphi
import pytest
import yaml
from hermes_gensyn_delphi.hermes import host
from hermes_gensyn_delphi.scripts.build_plugin import PACKAGES
from hermes_gensyn_delphi.tools.catalog import TOOLS
from hermes_gensyn_delphi.tools.client import Delphi

ROOT = Path(hermes_gensyn_delphi.__file__).parent
SKILL = (ROOT / "hermes/skills/delphi/SKILL.md").read_text()
EDGE = {"your_probability": "0.7", "implied_probability": "0.6"}


class Context:
    def __init__(self):
        self.tools, self.hooks, self.commands, self.unloads = {}, {}, {}, []
        self.middleware = set()

    def register_tool(self, name, handler, **_):
        self.tools[name] = handler

    def register_hook(self, name, callback):
        self.hooks.setdefault(name, []).append(callback)

    def register_middleware(self, kind, callback):
        self.middleware.add(kind)

    def register_command(self, name, handler, *_):
        self.commands[name] = handler

    def register_platform(self, *_, **__):
        pass

    register_skill = register_cli_command = register_auxiliary_task = register_platform

    def on_unload(self, callback):
        self.unloads.append(callback)

    def say(self, caller, words):
        """What /delphi answers to a direct message."""
        platform, _, user = caller.partition(":")
        platform = SimpleNamespace(value=platform)
        chat = {"chat_type": "dm", "chat_id": user, "parent_chat_id": None, "profile": None}
        source = SimpleNamespace(platform=platform, user_id=user, **chat)
        event = SimpleNamespace(source=source, text=f"/delphi {words}", raw_message=None)

        async def dispatch():
            for hook in self.hooks["pre_gateway_dispatch"]:
                assert hook(event=event) is None
            return await self.commands["delphi"](words)

        return asyncio.run(dispatch())

    def call(self, tool, arguments, /, **extras):
        return json.loads(self.tools[tool](arguments, **extras))


@pytest.fixture
def secrets():
    return {}


@pytest.fixture
def config():
    return {}


@pytest.fixture
def load(monkeypatch, tmp_path, secrets, config):
    monkeypatch.setattr(host, "secret", secrets.get)
    monkeypatch.setattr(host, "home", lambda: tmp_path)
    monkeypatch.setattr(host, "current_home", lambda: tmp_path)
    monkeypatch.setattr(host, "shares_profiles", lambda: False)
    monkeypatch.setattr(host, "config", lambda: {"plugins": {"entries": {host.PLUGIN: config}}})
    unloads = []

    def register(**features):
        ctx = Context()
        vars(ctx).update(features, unloads=unloads)
        hermes_gensyn_delphi.register(ctx)
        return ctx

    yield register
    for unload in unloads:
        unload()


def test_manifest_says_what_is_registered(load):
    ctx = load()
    manifest = yaml.safe_load((ROOT / "plugin.yaml").read_text())
    assert set(manifest["provides_tools"]) == set(ctx.tools) == set(TOOLS)
    assert set(manifest["provides_hooks"]) == set(ctx.hooks)
    assert set(manifest["provides_middleware"]) == ctx.middleware
    assert manifest["version"] == hermes_gensyn_delphi.__version__


def test_loading_starts_nothing_and_imports_nothing_heavy():
    program = """
import sys, threading
effects = "subprocess.", "os.fork", "os.exec", "os.posix_spawn", "os.system", "os.mkdir", "socket."
sys.addaudithook(lambda event, _: event.startswith(effects) and print(event))
class Context:
    def __getattr__(self, name):
        return lambda *_, **__: None
import hermes_gensyn_delphi
hermes_gensyn_delphi.register(Context())
heavy = "pydantic httpx regex emoji rich limits psutil yaml asyncio gateway hermes_cli agent"
print(sorted(set(heavy.split()) & set(sys.modules)), threading.active_count())
"""
    done = subprocess.run([sys.executable, "-BP", "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[] 1\n", "")


def test_only_host_names_a_module_of_hermes():
    theirs = {"agent", "gateway", "hermes_cli", "hermes_constants", "model_tools", "toolsets"}
    importers = set()
    for package in PACKAGES:
        for file in (ROOT / package).rglob("*.py"):
            text = file.read_text()
            modules = re.findall(r'import_module\("(\w+)', text)
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.Import):
                    modules += [alias.name for alias in node.names]
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    modules.append(node.module)
            if theirs & {module.partition(".")[0] for module in modules}:
                importers.add(file.relative_to(ROOT).as_posix())
    assert importers == {"hermes/host.py"}


def test_tools_load_where_platforms_are_refused(load):
    def refuse(*_, **__):
        raise RuntimeError("not in a plugin host")

    assert load(register_platform=refuse).call("delphi_compute_edge", EDGE)["edge"] == "0.1"


@pytest.mark.parametrize("arguments", [None, [], "x", {"caller": "local"}, {1: object()}])
def test_handler_answers_any_arguments_and_any_extras(load, arguments):
    ctx = load()
    extras = {"task_id": [], "session_id": None, "tool": "x", "arguments": 1, "newer": True}
    assert ctx.call("delphi_get_market", arguments, **extras)["error_type"] == "invalid_argument"


@pytest.mark.parametrize(
    ("error", "error_type"),
    [(ValueError("canary"), "internal"), (ModuleNotFoundError("canary", name="regex"), "config")],
)
def test_fault_becomes_a_result_without_its_text(load, monkeypatch, caplog, error, error_type):
    def fail(*_):
        raise error

    monkeypatch.setattr(Delphi, "call_json", fail)
    monkeypatch.setattr(Delphi, "whoami", fail)
    ctx = load()
    result = ctx.call("delphi_compute_edge", EDGE)
    answer = asyncio.run(ctx.commands["delphi"]("whoami"))
    assert result["error_type"] == error_type and result["message"] in answer
    assert "canary" not in f"{result}{answer}{caplog.text}"


@pytest.fixture
def policy(tmp_path, secrets):
    secrets["DELPHI_POLICY"] = str(file := tmp_path / "policy.toml")
    return file


@pytest.mark.parametrize("owner", ["email:me@example.org", "webhook:webhook:news", "telegram:1"])
def test_owners_commands_need_no_guard_but_a_name_that_cannot_be_forged(load, policy, owner):
    policy.write_text(f'[callers]\n"{owner}" = "owner"\n')
    ctx, is_certain = load(), owner == "telegram:1"
    assert "Role: owner" in ctx.say(owner, "whoami")
    assert ("no guard" in ctx.say(owner, "block telegram:2")) == is_certain
    assert ('"telegram:2" = "blocked"' in policy.read_text()) == is_certain
    assert ("audit.file" in ctx.say(owner, "stats")) == is_certain


def test_broken_policy_is_logged_once_with_no_guard_and_no_message(load, policy, caplog):
    policy.write_text("[oops")
    ctx = load()
    assert ctx.call("delphi_compute_edge", EDGE)["reason"] == "policy_file"
    assert caplog.text.count("line 1") == 1
    assert "line 1" not in ctx.say("telegram:2", "odds fed")
    assert caplog.text.count("line 1") == 1


def test_settings_are_read_on_each_call_and_the_secret_scope_wins(load, secrets, config):
    ctx = load()

    def network():
        return ctx.call("delphi_compute_edge", EDGE)["network"]

    assert network() == "testnet"
    config["settings"] = {"network": "mainnet"}
    secrets["DELPHI_NETWORK"] = " "
    assert network() == "mainnet"
    secrets["DELPHI_NETWORK"] = "competition-testnet"
    assert network() == "competition-testnet"


def test_newer_hermes_is_asked_through_get_config(load):
    ctx = load(get_config={"network": "mainnet"}.get)
    assert ctx.call("delphi_compute_edge", EDGE)["network"] == "mainnet"


@pytest.mark.parametrize("settings", ["mainnet", {"network": 5}, {"network": ["mainnet"]}])
def test_misshapen_config_is_never_a_silent_testnet(load, config, settings):
    config["settings"] = settings
    result = load().call("delphi_list_markets", {})
    assert (result["error_type"], result["missing"]) == ("config", ["DELPHI_NETWORK"])


def test_key_comes_from_the_secret_scope_alone(load, config, monkeypatch):
    monkeypatch.setenv("DELPHI_API_ACCESS_KEY", "in-the-environment")
    monkeypatch.setenv("PATH", "")  # were a key found, no worker could carry it anywhere
    config["settings"] = {"api_access_key": "in-plain-config"}
    assert load().call("delphi_list_markets", {})["missing"] == ["DELPHI_API_ACCESS_KEY"]


def test_call_with_no_profile_is_refused(load, monkeypatch):
    def unscoped(name):
        raise host.NoProfile

    monkeypatch.setattr(host, "secret", unscoped)
    result = load().call("delphi_compute_edge", EDGE)
    assert (result["error_type"], "several profiles" in result["message"]) == ("config", True)


def test_skill_covers_every_delphi_tool_and_invents_no_name():
    tools = {name for name in TOOLS if name.startswith("delphi_")}
    assert set(re.findall(r"delphi_[a-z_]+", SKILL)) == tools
    source = "".join(
        file.read_text()
        for part in ("gate", "delphi", "tools")
        for file in (ROOT / part).rglob("*.py")
    )
    source += "".join((ROOT / f"policy/{x}.py").read_text() for x in ("untrusted", "denials"))
    words = set(re.findall(r"`([A-Za-z_]+)(?:`|:)", SKILL)) - tools
    assert not {word for word in words if not re.search(rf"\b{word}\b", source)}
