import shutil
from pathlib import Path

import httpx
from chat_server import NO_TLS, Served, ServerProcess, new_token
from hermes_gensyn_delphi.base.stored import database_files
from hermes_gensyn_delphi.chat import shares
from hermes_gensyn_delphi.chat.database import ChatDatabase, wall_clock
from hermes_gensyn_delphi.chat.inbox import DAY_MS, Inbox
from hermes_gensyn_delphi.chat.prune import prune
from hermes_gensyn_delphi.chat.threads import MAX_THREADS, Threads


def test_default_shares_leave_most_for_others():
    assert (shares.default_threads(MAX_THREADS), shares.default_turns(200)) == (100, 40)


def test_address_keeps_to_its_share_of_threads_until_they_are_pruned(tmp_path, token):
    path, options = tmp_path / "chat.db", {"proxies": ["127.0.0.1"], "max_threads": 50}
    with Served(path, **options) as served:
        for number in range(5):
            served.send(new_token(), address=f"2001:db8::{number}").raise_for_status()
    with Served(path, **options) as restarted:
        refused = restarted.send(token, address="2001:db8::ffff")
        assert (refused.status_code, refused.json()["error"]) == (507, "thread_limit")
        assert restarted.inbox.totals().threads == 5
        assert restarted.send(token, address="192.0.2.1").status_code == 200
        assert restarted.send(token, address="2001:db8::ffff").status_code == 200  # not a new one
        on_disk = b"".join(file.read_bytes() for file in database_files(path))
        assert not [text for text in (b"192.0.2.1", b"2001:db8") if text in on_disk]
        assert prune(path, 1, lambda: wall_clock() + 2 * DAY_MS) == 6
        assert restarted.send(new_token(), address="2001:db8::ffff").status_code == 200


def test_operator_can_set_the_share_of_threads(tmp_path):
    with (
        ServerProcess(tmp_path / "chat.db", "--threads-per-address", "1") as server,
        httpx.Client(base_url=server.url, verify=NO_TLS, trust_env=False, timeout=60) as http,
    ):
        headers = [{"Authorization": f"Bearer {new_token()}"} for _ in range(2)]
        answers = [http.post("/api/chat/send", json={"text": "a"}, headers=h) for h in headers]
    assert [answer.status_code for answer in answers] == [200, 507]


def test_address_has_its_share_of_turns_whatever_threads_it_uses(tmp_path, token):
    now = [wall_clock() + 2 * DAY_MS]
    released = shutil.copy(Path(__file__).parents[1] / "released/v1/chat.db", tmp_path)

    def answered():
        with ChatDatabase(Path(released), create=True, clock=lambda: now[0]) as database:
            inbox, texts = Inbox(database), []
            while message := inbox.next_due(share=2):
                assert inbox.begin_turn(message, 100, 2)
                inbox.answer(message, "ok")
                texts.append(message.text)
            assert not any(inbox.begin_turn(message, 100, 2) for message in inbox.waiting())
            return sorted(texts)

    with ChatDatabase(Path(released), create=True) as database:
        store = Threads(database)
        store.send(token, "other", address="192.0.2.2")
        for thread in (token, new_token(), new_token()):
            store.send(thread, "greedy", address="192.0.2.1")
    assert answered() == ["Still waiting", "greedy", "greedy", "other"]
    now[0] += DAY_MS - 1
    assert answered() == []
    now[0] += 1
    assert answered() == ["greedy"]
