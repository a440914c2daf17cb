"""The systemd unit of docs/chat.md."""

import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import httpx
import required_parts
from chat_server import NO_TLS, PATIENCE, program

DOCS = Path(__file__).parents[2] / "docs" / "chat.md"
(UNIT,) = re.findall(r"```ini\n(.*?)```", DOCS.read_text(), re.DOTALL)


def test_systemd_finds_nothing_wrong_with_the_unit(tmp_path):
    analyze = shutil.which("systemd-analyze") or required_parts.missing("systemd-analyze")

    def verify(text):
        (file := tmp_path / "hermes-chat.service").write_text(text)
        done = subprocess.run([analyze, "verify", file], capture_output=True, text=True)
        # An unknown key is only a warning, and the host's own units may have some.
        return done.returncode, [line for line in done.stderr.splitlines() if "hermes-chat" in line]

    assert verify(UNIT) == (0, [])
    assert verify(UNIT.replace("ProtectHome", "ProtectHouse"))[1] != []


def test_units_command_serves_with_no_home_and_stops_when_told(tmp_path):
    line = re.search(r"^ExecStart=(.*)", UNIT, re.MULTILINE)[1]
    command = [*shlex.split(line.replace("${STATE_DIRECTORY}", str(tmp_path))), "--port", "0"]
    environ = {"PATH": str(Path(program("hermes-gensyn")).parent), "HOME": str(tmp_path / "none")}
    with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            page = httpx.get(url, verify=NO_TLS, trust_env=False, timeout=PATIENCE)
            assert page.status_code == 200
            server.terminate()
            assert server.wait(PATIENCE) in (0, -signal.SIGTERM)
        finally:
            server.kill()
    assert [path.name for path in tmp_path.iterdir() if not path.name.startswith("chat.db")] == []
