"""Whether a poll slows down as the database grows. Prints a Markdown table.

Two real servers run side by side, one on each database, and are polled in turn, so that the
machine's load falls on both alike. Each poll is of a random thread, and returns its last message.
"""

import argparse
import http.client
import json
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from ..chat.database import ChatDatabase
from ..chat.threads import Threads
from .figures import HEADER, Row, Timings, Unmeasurable, hardware

FEW, PER_THREAD, TARGET = 1_000, 200, 1.5
TEXT = "May I deploy the release candidate to staging tonight, or should it wait for the review?"


def fill(path: Path, messages: int) -> list[tuple[str, int]]:
    """Each thread's token, and the cursor before its last message. Threads are interleaved."""
    tokens = [secrets.token_urlsafe(32) for _ in range(messages // PER_THREAD)]
    with ChatDatabase(path, create=True) as database:
        with database.transaction() as sql:
            pass
        sql.execute("PRAGMA synchronous = OFF")  # for the filling only
        sql.execute("PRAGMA cache_size = -200000")
        store = Threads(database)
        for token in tokens:
            store.send(token, TEXT)
        with database.transaction(write=True) as sql:
            # Each thread's older history, in one statement: a million sends would take minutes.
            sql.execute(
                "WITH RECURSIVE numbers(n) AS ("
                "  SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?"
                ") INSERT INTO messages (thread, epoch, id, role, client_id, text) "
                "SELECT id, n, lower(hex(randomblob(8))), iif(n % 2, 'user', 'hermes'), "
                "iif(n % 2, n, NULL), ? FROM numbers CROSS JOIN threads",
                (PER_THREAD - 2, TEXT),
            )
        cursors = [(token, store.send(token, TEXT).epoch - 1) for token in tokens]
        if sql.execute("SELECT count(*) FROM messages").fetchone()[0] != messages:
            raise Unmeasurable("the database does not hold the stated number of messages")
    return cursors


@contextmanager
def connected(path: Path) -> Iterator[http.client.HTTPConnection]:
    program = Path(sys.executable).with_name("hermes-gensyn")
    command = [str(program), "chat", "serve", "--port", "0", "--db", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:  # nosec B603
        try:
            banner = server.stdout.readline().split() if server.stdout else []
            if not banner:
                raise Unmeasurable("the chat server did not start")
            with closing(http.client.HTTPConnection(urlsplit(banner[1]).netloc)) as connection:
                yield connection
        finally:
            server.terminate()


def poll(connection: http.client.HTTPConnection, token: str, cursor: int) -> None:
    headers = {"Authorization": f"Bearer {token}"}
    connection.request("GET", f"/api/chat/poll?since={cursor}", headers=headers)
    if len(json.load(connection.getresponse()).get("messages", ())) != 1:
        raise Unmeasurable("a poll did not return its one message")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="20,000 messages, not a million")
    many, polls = (20_000, 300) if parser.parse_args().quick else (1_000_000, 3_000)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        paths = {size: Path(folder, f"{size}.db") for size in (FEW, many)}
        threads = {size: fill(path, size) for size, path in paths.items()}
        servers = {size: stack.enter_context(connected(path)) for size, path in paths.items()}
        timings = {size: Timings() for size in paths}
        for _ in range(polls):
            for size, timing in timings.items():
                timing.time(partial(poll, servers[size], *secrets.choice(threads[size])))
    ratio = timings[many].median / timings[FEW].median
    print(f"{hardware()}\n\n{HEADER}")
    for size, timing in timings.items():
        print(Row(f"A poll with {size:,} messages stored, median / p99", str(timing)))
    print(Row("Ratio of the medians", f"{ratio:.2f}", f"at most {TARGET}", ratio <= TARGET))


if __name__ == "__main__":
    main()
