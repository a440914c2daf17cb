"""The real Hermes, with this plugin enabled, cut off from the network and from the user's home.

    with Hermes(tmp_path, upstream) as hermes:      # upstream: a StandIn, or None
        script = hermes.model.script(Call("delphi_list_markets", limit=2))
        hermes.run("-z", script.prompt)             # a CompletedProcess
        assert script.results[0]["ok"]

        hermes.configure({"thread_sessions_per_user": True})     # merged into config.yaml
        hermes.set_variables(DELPHI_WALLET_ADDRESS="0x...")      # merged into .env
        chat = hermes.add_chat()                    # the testchat platform, open to everyone
        hermes.start_gateway()                      # stop_gateway(kill=False); may start again
        chat.ask("alice", "hello", group="g", thread="t").text

`hermes.environ` is the process environment. `hermes.namespace.expose(port)` lets Hermes reach one
more loopback server of the test's.

DELPHI_TEST_HERMES names the environment whose Hermes is run; the default is pytest's own. `PYTHON`
is that environment's interpreter and `VERSION` its Hermes, as in `VERSION >= (0, 21, 4)`.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

import required_parts
import yaml
from hermes_chat import Chat
from hermes_model import PATIENCE, Model
from hermes_namespace import Namespace, NoNamespace
from packaging.utils import canonicalize_name

PLUGIN = "hermes-gensyn-delphi"
TOOLSETS = [PLUGIN, f"{PLUGIN}-insights"]
# The state file says "running" earlier, while messages are still being set aside.
READY = b"Press Ctrl+C to stop"
ENVIRONMENT = Path(os.environ.get("DELPHI_TEST_HERMES") or sys.prefix).expanduser().absolute()
PYTHON = str(ENVIRONMENT / "bin" / "python")


def release(text):
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


def installed():
    """The environment's distributions by name, read without running any of it."""
    folders = [str(folder) for folder in ENVIRONMENT.glob("lib/python3*/site-packages")]
    return {canonicalize_name(each.name): each for each in metadata.distributions(path=folders)}


def distribution():
    """Hermes's, whatever it is called. None if the environment has none."""
    packages = installed().values()
    return next((x for x in packages if x.entry_points.select(name="hermes")), None)


VERSION = release(getattr(distribution(), "version", ""))


class Profile:
    """One HERMES_HOME."""

    def __init__(self, home, namespace, model):
        self.home, self.namespace, self.model = home, namespace, model
        self.config, self.variables = {}, {}
        self.data = home / "plugin-data" / PLUGIN
        home.mkdir(parents=True)
        # Hermes would copy its bundled skills into each new home, which takes seconds.
        (home / ".no-bundled-skills").touch()
        served = {"provider": "custom", "base_url": model.url, "default": "scripted"}
        self.configure(
            {
                "model": {**served, "api_key": "none", "context_length": 128000},
                "security": {"tirith_enabled": False, "allow_lazy_installs": False},
                "auxiliary": {"title_generation": {"enabled": False}},
                # Newer Hermes would go on trying a provider that is down for several minutes.
                "agent": {"environment_probe": False, "auto_recovery_cycles": 0},
                "display": {"tool_progress": "off"},
                "plugins": {"enabled": [PLUGIN]},
            }
        )

    def configure(self, changes):
        merge(self.config, changes)
        _replace(self.home / "config.yaml", json.dumps(self.config, indent=1))  # JSON is YAML

    def disable_plugin(self):
        """By hand, since `hermes plugins disable` wants a download on 0.22.2."""
        self.config = yaml.safe_load((self.home / "config.yaml").read_text())
        self.config["plugins"]["enabled"].remove(PLUGIN)
        self.configure({})

    def set_variables(self, **changes):
        self.variables.update(changes)
        lines = [f"{name}={value}\n" for name, value in self.variables.items() if value]
        _replace(self.home / ".env", "".join(lines))

    def write_policy(self, text):
        """Writes the policy file, with the audit trail turned on."""
        self.data.mkdir(parents=True, exist_ok=True)
        _replace(self.data / "policy.toml", f'{text}\n[audit]\nfile = "audit.jsonl"\n')

    def callers(self):
        """The caller of each call so far, from the audit trail."""
        lines = "".join(file.read_text() for file in self.data.glob("audit.jsonl")).splitlines()
        return [json.loads(line)["caller"] for line in lines]

    def add_chat(self, toolsets=(*TOOLSETS, "no_mcp")):
        """With `toolsets=None` the platform gets Hermes's defaults, the terminal among them."""
        plugin = self.home / "plugins" / "testchat"
        plugin.mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("hermes_adapter.py"), plugin / "__init__.py")
        (plugin / "plugin.yaml").write_text("name: testchat\n")
        chat = Chat(self.namespace.listen())
        platform = {"enabled": True, "gateway_restart_notification": False}
        self.configure(
            {
                "plugins": {"enabled": [*self.config["plugins"]["enabled"], "testchat"]},
                "platforms": {"testchat": {**platform, "extra": {"port": chat.port}}},
                "platform_toolsets": {} if toolsets is None else {"testchat": list(toolsets)},
            }
        )
        self.set_variables(TESTCHAT_ALLOW_ALL_USERS="true", TESTCHAT_HOME_CHANNEL="home")
        return chat


class Hermes(Profile):
    # Newer Hermes parses its own source for tools in each new home, which takes seconds. It notes
    # the outcome by each file's size and time, so one test's note serves the next.
    TOOL_NOTE, tool_note = "cache/tool_discovery_cache.json", None

    def __init__(self, folder, upstream=None):
        program = ENVIRONMENT / "bin" / "hermes"
        if not program.exists():
            required_parts.missing("Hermes Agent")
        try:
            namespace = Namespace()
        except NoNamespace as lack:
            required_parts.missing(str(lack))
        self.folder = Path(folder)
        self.user_home = self.folder / "home"
        # Under pytest, newer versions take ~/.hermes for a real home and will not write to it.
        super().__init__(self.user_home / "hermes", namespace, Model(namespace.listen()))
        if Hermes.tool_note:
            (self.home / self.TOOL_NOTE).parent.mkdir(mode=0o700)
            (self.home / self.TOOL_NOTE).write_bytes(Hermes.tool_note)
        self.command = [str(program)]
        self.gateway = None
        self.environ = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(self.user_home),
            "HERMES_HOME": str(self.home),
        }
        if upstream is not None:
            settings = upstream.environ()
            namespace.expose(urlsplit(settings["HTTPS_PROXY"]).port)
            ours = {name: settings.pop(name) for name in list(settings) if "DELPHI_" in name}
            self.set_variables(**ours)
            self.environ |= {**settings, "NO_PROXY": "127.0.0.1,localhost,api.telegram.org"}

    def add_profile(self, name):
        """A second profile, which the gateway will serve from the same process."""
        self.configure({"gateway": {"multiplex_profiles": True}})
        return Profile(self.home / "profiles" / name, self.namespace, self.model)

    def start(self, *arguments, command=None, **options):
        return subprocess.Popen(
            [*self.namespace.prefix, *(command or self.command), *arguments],
            env=self.environ,
            cwd=self.user_home,
            text=True,
            start_new_session=True,
            **{"stdin": subprocess.DEVNULL, **options},
        )

    def run(self, *arguments, command=None):
        """Runs `hermes`, or another command, to its end."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with self.start(*arguments, command=command, **pipes) as process:
            try:
                output, errors = process.communicate(timeout=PATIENCE)
            finally:
                end(process)
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def start_gateway(self):
        """Returns once every platform is up and messages are being taken."""
        starts = self._starts()
        with (self.folder / "gateway.out").open("a") as output:
            self.gateway = self.start("gateway", "run", stdout=output, stderr=output)
        deadline = time.monotonic() + PATIENCE
        while self._starts() == starts:
            alive = self.gateway.poll() is None and time.monotonic() < deadline
            assert alive, f"the gateway did not start:\n{self.logs()[-4000:]}"
            time.sleep(0.05)

    def _starts(self):
        return sum(log.read_bytes().count(READY) for log in self.home.glob("logs/gateway.log"))

    def stop_gateway(self, kill=False):
        gateway, self.gateway = self.gateway, None
        if gateway is None:
            return
        if not kill:
            gateway.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                gateway.wait(30)
        end(gateway)

    def logs(self):
        files = [*sorted(self.home.glob("logs/*.log")), *self.folder.glob("gateway.out")]
        return "\n".join(file.read_text(errors="replace") for file in files)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop_gateway(kill=True)
        with contextlib.suppress(FileNotFoundError):
            Hermes.tool_note = Hermes.tool_note or (self.home / self.TOOL_NOTE).read_bytes()
        self.model.close()
        self.namespace.close()


def merge(tree, changes):
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(tree.setdefault(key, {}), dict):
            merge(tree[key], value)
        else:
            tree[key] = value


def end(process):
    """Kills a process from `Hermes.start`, with its group, unless it has already ended."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _replace(file, text):
    """A running gateway must never read half a file."""
    draft = file.with_name(f"{file.name}.new")
    draft.write_text(text)
    draft.chmod(0o600)
    draft.replace(file)
