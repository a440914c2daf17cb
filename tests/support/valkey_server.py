"""A real Valkey on loopback that a test can kill, suspend and start again."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import required_parts
from waiting import wait_until


class ValkeyServer:
    def __init__(self, folder, password=None):
        search = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])
        program = shutil.which("valkey-server", path=search) or required_parts.missing(
            "valkey-server"
        )
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"valkey://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        self._log = Path(folder) / "valkey.log"
        self._command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._command += ["--dir", str(folder), *(["--requirepass", password] if password else [])]

    def start(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)

        def ready():
            assert self._process.poll() is None, self._log.read_text()
            return "Ready to accept connections" in self._log.read_text()

        wait_until(ready)

    def kill(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def suspended(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def client(self):
        import valkey

        return valkey.from_url(self.url)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
