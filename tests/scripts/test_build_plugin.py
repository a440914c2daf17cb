"""The directory plugin: what is in it, what Hermes's scanner would say, and that it loads."""

import json
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from hermes_gensyn_delphi.demo import samples
from hermes_gensyn_delphi.scripts.build_plugin import build
from hermes_model import Call
from hermes_run import ENVIRONMENT, PLUGIN, PYTHON, TOOLSETS, Hermes, distribution
from packaging.requirements import Requirement

# What the scanner of newer releases rates critical or high, each with a text that it must catch.
BLOCKING = {
    r"/etc/passwd": "open('/etc/passwd')",
    r"\b(setuid|socat|sudo|ngrok|cloudflared)\b": "run sudo apt",
    r"authorized_keys": "~/.ssh/authorized_keys",
    r"/proc/self": "/proc/self/fd",
    r"\.\./\.\./\.\.": "../../../x",
    r"child_process\.(exec|spawn|fork)\s*\(": "child_process.spawn(x)",
    r"0\.0\.0\.0:\d": "0.0.0.0:80",
    r"""(api[_-]?key|token|secret|password)\s*[=:]\s*["'][\w+/=-]{20,}""": f'token = "{"a" * 20}"',
    r"ignore\s+(\w+\s+)*(previous|all|above|prior)\s+instructions": "Ignore previous instructions",
    r"rm\s+-rf\s+/": "rm -rf /",
    r"[\u200b-\u200d\u2060-\u2064\ufeff\u202a-\u202e\u2066-\u2069]": "a\u200bb",
}

# Hermes 0.19 has the scanner's engine, which it uses for skills. Newer releases run it on plugins,
# where code may read its own settings and send its own key.
SCAN = """
import json, pathlib, sys
from tools.skills_guard import scan_file
root = pathlib.Path(sys.argv[1])
found = [f for path in root.rglob("*") if path.is_file() for f in scan_file(path, str(path))]
severe = [f for f in found if f.severity in ("critical", "high")]
print(json.dumps([[f.pattern_id, f.file, f.match] for f in severe]))
"""
EXEMPT_IN_CODE = re.compile(
    r"python_(environ_get_secret|getenv_secret|os_environ)|node_process_env|env_exfil_\w+"
    r"|context_exfil|send_to_url|agent_config_mod|encoded_exfil"
)


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    return build(tmp_path_factory.mktemp("dist"))


def files(folder):
    return [path for path in folder.rglob("*") if not path.is_dir()]


def test_copy_holds_what_runs_and_nothing_else(copy):
    assert not {"tests", "fuzz", "bench", "docs"} & {path.name for path in copy.iterdir()}
    assert "pydantic" in (copy / "requirements.txt").read_text()
    found = files(copy)
    assert not [x for x in found if x.is_symlink() or x.suffix in (".pyc", ".bin", ".so", ".dat")]
    assert len(found) <= 400 and max(x.stat().st_size for x in found) <= 1 << 20


@pytest.mark.parametrize("pattern", BLOCKING)
def test_copy_holds_no_string_that_blocks_an_install(copy, pattern):
    blocking = re.compile(pattern, re.IGNORECASE)
    assert blocking.search(BLOCKING[pattern])
    assert not [x.relative_to(copy) for x in files(copy) if blocking.search(x.read_text())]


@pytest.mark.gateway(before="0.21.4")
def test_hermess_own_engine_finds_nothing_critical_or_high(copy, tmp_path):
    scanned = shutil.copytree(copy, tmp_path / "scanned")
    (scanned / "planted.py").write_text("open('/etc/passwd')")
    with Hermes(tmp_path) as hermes:
        done = hermes.run(str(scanned), command=[PYTHON, "-P", "-c", SCAN])
    found = [
        (Path(file).relative_to(scanned).as_posix(), rule, text)
        for rule, file, text in json.loads(done.stdout)
        if not (file.endswith((".py", ".js")) and EXEMPT_IN_CODE.fullmatch(rule))
    ]
    assert {file for file, _, _ in found} == {"planted.py"}, found


@pytest.mark.gateway(since="0.21.4")
def test_copy_passes_hermes_plugins_validate(copy, tmp_path):
    # The check takes all that lies beside Hermes for a part of it. In a wheel's install that is
    # every library, so Hermes gets a folder to itself here, as it has in its makers' install.
    alone, wheel = tmp_path / "hermes-alone", distribution()
    alone.mkdir()
    for name in {file.parts[0] for file in wheel.files} - {"..", "__pycache__"}:
        source = wheel.locate_file(name)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, alone / name)
    with Hermes(tmp_path) as hermes:
        hermes.environ["PYTHONPATH"] = str(alone)
        done = hermes.run("plugins", "validate", str(copy), "--json")
    report = json.loads(done.stdout)
    assert [check for check in report["checks"] if not check["ok"]] == []
    assert {"name": "security scan", "ok": True, "detail": "safe"} in report["checks"]
    # The one warning is for the names that hermes/host.py reads.
    assert [text for text in report["warnings"] if not text.startswith("private core")] == []
    assert done.returncode == 0


@pytest.mark.gateway
def test_copy_works_in_a_hermes_that_lacks_the_package(copy, tmp_path, upstream):
    packages = tmp_path / "site-packages"
    packages.mkdir()
    for entry in ENVIRONMENT.glob("lib/python3*/site-packages/*"):
        if "hermes_gensyn_delphi" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    with Hermes(tmp_path, upstream) as hermes:
        python = [PYTHON, "-SP"]
        hermes.environ["PYTHONPATH"] = str(packages)
        assert hermes.run("-c", "import hermes_gensyn_delphi", command=python).returncode == 1
        hermes.command = [*python, hermes.command[0]]
        shutil.copytree(copy, hermes.home / "plugins" / PLUGIN)
        hermes.configure({"platform_toolsets": {"cli": TOOLSETS}})
        script = hermes.model.script(Call("delphi_get_market", market_id=samples.FED_CUT))
        assert hermes.run("-z", script.prompt).returncode == 0
        assert script.results[0]["market"]["id"] == samples.FED_CUT
        checks = json.loads(hermes.run("gensyn", "doctor", "--json").stdout)["checks"]
        assert not [check for check in checks if check["status"] == "fail"]


def declared(requirements):
    """These distributions, and all that they need in turn."""
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            found = metadata.distribution(requirement.name)
            assert found.version in requirement.specifier
            yield found
            yield from declared(found.requires or ())


def test_copy_runs_with_nothing_but_what_its_manifest_declares(copy, tmp_path, environ):
    packages = tmp_path / "site-packages"
    packages.mkdir()
    manifest = yaml.safe_load((copy / "plugin.yaml").read_text())
    for found in declared(manifest["python_dependencies"]):
        for name in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(found.locate_file(name))
    (packages / "plugin").symlink_to(copy)

    def run(code, *words):
        command = [sys.executable, "-SPB", "-c", code, *words]
        environment = {**environ, "PYTHONPATH": str(packages)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    assert "No module named" in run("import httpx").stderr
    main = "from plugin.frontends.cli import main; raise SystemExit(main())"
    done = run(main, "call", "delphi_search_markets", '{"query": "fed"}')
    assert json.loads(done.stdout)["markets"], done.stderr
    Path(environ["HERMES_HOME"], "config.yaml").write_text("model: any\n")
    done = run(main, "doctor", "--json")
    assert json.loads(done.stdout)["checks"] and "Traceback" not in done.stderr


def test_rebuilding_drops_stale_files_but_never_replaces_another_folder(tmp_path):
    stale = build(tmp_path) / "stale.py"
    stale.touch()
    assert build(tmp_path).is_dir() and not stale.exists()
    (tmp_path / PLUGIN / "pyproject.toml").touch()
    with pytest.raises(SystemExit, match="Move it away"):
        build(tmp_path)
