"""`chat prune`, also on a disk that is really full: a small tmpfs in a mount namespace."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest
import required_parts
from chat_server import NO_TLS, PATIENCE, ServerProcess, new_token, program, stored
from hermes_gensyn_delphi.chat import prune
from hermes_gensyn_delphi.chat.database import DISK_RESERVE_BYTES, ChatDatabase, wall_clock
from hermes_gensyn_delphi.chat.inbox import Inbox
from hermes_gensyn_delphi.chat.threads import Threads

RELEASED = Path(__file__).parents[1] / "released/v1/chat.db"


class Disk:
    """`inside` is the database's path for commands that start with `prefix`; `path` is ours."""

    def __init__(self, folder, pid):
        self.inside = folder / "chat.db"
        self.path = Path(f"/proc/{pid}/root{self.inside}")
        enter = ["nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials"]
        self.prefix = [*enter, program("hermes-gensyn")]
        self.elsewhere = folder.with_name("elsewhere")
        self.elsewhere.mkdir()

    def fill(self):
        with suppress(OSError), self.path.with_name("filler").open("ab", 0) as file:
            while True:
                file.write(bytes(4096))
        assert shutil.disk_usage(self.path.parent).free == 0

    def prune(self):
        command = [*self.prefix, "chat", "prune", "--days", "30", "--db", self.inside]
        environ = {"PATH": os.environ["PATH"], "TMPDIR": str(self.elsewhere)}
        done = subprocess.run(command, capture_output=True, env=environ, timeout=PATIENCE)
        assert list(self.elsewhere.iterdir()) == []
        return (done.stdout + done.stderr).decode()

    def serve(self):
        return ServerProcess(self.inside, command=self.prefix)

    def texts(self):
        copy = shutil.copytree(self.path.parent, self.elsewhere / "copy") / "chat.db"
        with closing(sqlite3.connect(copy)) as sql:
            assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            return {text for (text,) in sql.execute("SELECT text FROM messages")}


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=5m tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        if not keeper.stdout.readline():
            required_parts.missing("the right to make a mount namespace")
        yield Disk(folder, keeper.pid)


def stock(path):
    """Two silent threads of almost 1 MB each, and a live one."""
    with ChatDatabase(path, create=True, clock=lambda: 1000) as database:
        with database.transaction(write=True) as sql:
            sql.execute("DELETE FROM threads")
        for token in (new_token(), new_token()):
            for _ in range(60):
                Threads(database).send(token, "\U0001f600" * 4000)
        database.clock = wall_clock
        Threads(database).send(new_token(), "live")
    return path


def send(server, text):
    options = {"timeout": PATIENCE, "trust_env": False, "verify": NO_TLS}
    headers = {"Authorization": f"Bearer {new_token()}"}
    url = f"{server.url}/api/chat/send"
    return httpx.post(url, json={"text": text}, headers=headers, **options).status_code


def test_prune_frees_room_and_spares_live_threads(tmp_path, token):
    path = stock(tmp_path / "chat.db")
    assert prune.prune(path, 30) == 2
    assert path.stat().st_size < 200_000
    assert "\U0001f600".encode() not in path.read_bytes()
    with ChatDatabase(path) as database:
        Threads(database, max_threads=2).send(token, "new")
        assert stored(database) == [m.text for m in Inbox(database).waiting()] == ["live", "new"]


@pytest.mark.parametrize("killed", [False, True], ids=["running", "killed"])
def test_prune_works_on_a_full_disk_and_the_server_takes_messages_again(disk, tmp_path, killed):
    shutil.copy(stock(tmp_path / "chat.db"), disk.path)
    with disk.serve() as server:
        assert send(server, "in the log") == 200
        disk.fill()
        assert send(server, "refused") == 503
        if killed:
            server.kill()
        assert disk.prune() == "Threads deleted: 2\n"
        assert killed or send(server, "live") == 200
    assert disk.path.with_name("chat.db-spare").stat().st_size > DISK_RESERVE_BYTES / 2
    assert disk.texts() == {"live", "in the log"}


def test_full_disk_with_no_reserve_loses_nothing_and_says_what_to_free(disk, tmp_path):
    shutil.copy(stock(Path(shutil.copy(RELEASED, tmp_path))), disk.path)
    with disk.serve() as server:
        assert send(server, "in the log") == 200
        disk.path.with_name("chat.db-spare").unlink()
        disk.fill()
        assert "Free 1 MiB" in disk.prune()
        os.truncate(filler := disk.path.with_name("filler"), filler.stat().st_size - (1 << 20))
        assert disk.prune() == "Threads deleted: 2\n"
        assert send(server, "after") == 200
    assert disk.texts() == {"live", "in the log", "after"}
