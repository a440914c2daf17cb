"""Real chat servers on loopback: `Served` in a thread, `ServerProcess` as the real command."""

import os
import re
import secrets
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_network
from pathlib import Path

import httpx
from hermes_gensyn_delphi.chat import server
from hermes_gensyn_delphi.chat.database import ChatDatabase, wall_clock
from hermes_gensyn_delphi.chat.inbox import Inbox

PATIENCE = 60  # seconds; only a failing test waits this long
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # spares httpx the loading of certificates


def program(name):
    return str(Path(sys.executable).with_name(name))


def new_token():
    return secrets.token_urlsafe(32)


def stored(database, role="user"):
    with database.transaction() as sql:
        rows = sql.execute("SELECT text FROM messages WHERE role = ? ORDER BY rowid", (role,))
        return [text for (text,) in rows]


@contextmanager
def reserved_port():
    """A port that nothing else is given, though a server with SO_REUSEADDR can listen on it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


class Served:
    def __init__(self, path, proxies=(), max_threads=1000, clock=wall_clock, port=0):
        self.path = path
        self.database = ChatDatabase(path, create=True, clock=clock)
        self.inbox = Inbox(self.database)
        self._own = ChatDatabase(path, clock=clock), ChatDatabase(path)
        listener = server.listen("127.0.0.1", port)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._server = server.build(*self._own, [*map(ip_network, proxies)], max_threads)
        self._thread = threading.Thread(target=self._run, args=(listener,), daemon=True)
        self._thread.start()
        self.http = httpx.Client(
            base_url=self.url, verify=NO_TLS, trust_env=False, timeout=PATIENCE
        )

    def _run(self, listener):
        self._server.run([listener])
        for database in self._own:
            database.close()

    def send(self, token, text="hello", address=None, **fields):
        forwarded = {"X-Forwarded-For": address} if address else {}
        headers = {"Authorization": f"Bearer {token}", **forwarded}
        return self.http.post("/api/chat/send", json={"text": text, **fields}, headers=headers)

    def poll(self, token, **query):
        headers = {"Authorization": f"Bearer {token}"}
        return self.http.get("/api/chat/poll", params=query, headers=headers)

    def reply(self, text):
        """Answers the thread that wrote last."""
        with self.database.transaction() as sql:
            latest = "SELECT thread FROM messages WHERE role = 'user' ORDER BY rowid DESC"
            (thread,) = sql.execute(latest).fetchone()
        return self.inbox.reply(thread, text)

    def stored(self, role="user"):
        return stored(self.database, role)

    def stop(self):
        self._server.should_exit = True
        self._thread.join(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # Not joined: uvicorn takes 0.2 s to stop, which would be most of each test's time.
        self.http.close()
        self._server.should_exit = True
        self.database.close()


class ServerProcess:
    def __init__(self, path, *flags, port=0, command=None, log=None):
        command = command or [program("hermes-gensyn")]
        self._process = subprocess.Popen(
            [*command, "chat", "serve", "--db", path, "--port", str(port), *flags],
            env={"PATH": os.environ["PATH"], "HERMES_HOME": str(path.parent)},
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )
        self.pid = self._process.pid
        self.banner = self._process.stdout.readline()
        self.url, port = re.search(r"(http://\S+:(\d+))/", self.banner).groups()
        self.port = int(port)

    def kill(self):
        self._process.kill()
        self._process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process.returncode is None:
            self.kill()


class Scripted(ThreadingHTTPServer):
    """Gives `answers` in turn, then the last again: (status, body, headers...) or a function."""

    def __init__(self, *answers):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.seen = answers, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up on it by design."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen, answers = self.server.seen, self.server.answers
        seen.append(self)
        answer = answers[min(len(seen), len(answers)) - 1]
        if callable(answer):
            answer(self)
            return
        status, body, *headers = answer
        self.send_response(status)
        for header in [*headers, ("Content-Length", len(body.encode()))]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_CONNECT = do_GET

    def log_message(self, *_):
        pass
