import sqlite3
from contextlib import closing

import pytest
from chat_server import new_token, stored
from hermes_gensyn_delphi.base.stored import database_files
from hermes_gensyn_delphi.chat import ChatError, threads
from hermes_gensyn_delphi.chat.database import ChatDatabase
from hermes_gensyn_delphi.chat.inbox import DAY_MS, MAX_ATTEMPTS, RETRY_SECONDS, Inbox
from hermes_gensyn_delphi.chat.threads import Threads

CAP = 100


class Clock:
    now = 1_800_000_000_000

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def database(tmp_path, clock):
    with ChatDatabase(tmp_path / "data" / "chat.db", create=True, clock=clock) as opened:
        yield opened


@pytest.fixture
def store(database):
    return Threads(database)


@pytest.fixture
def inbox(database):
    return Inbox(database)


def texts(messages):
    return [message.text for message in messages]


def take(inbox, cap=CAP, busy=()):
    message = inbox.next_due(busy)
    assert message is None or inbox.begin_turn(message, cap)
    return message


def test_database_and_its_log_are_private_and_hold_no_token(database, store, token):
    store.send(token, "hello")
    assert [file.stat().st_mode & 0o777 for file in database_files(database.path)] == [0o600] * 3
    assert database.path.parent.stat().st_mode & 0o777 == 0o700
    on_disk = b"".join(file.read_bytes() for file in database_files(database.path))
    assert b"hello" in on_disk
    assert token.encode() not in on_disk


def test_restored_database_is_made_private_again(tmp_path):
    path = tmp_path / "odd ?#% name.db"
    ChatDatabase(path, create=True).close()
    path.chmod(0o644)
    ChatDatabase(path, create=True).close()
    assert path.stat().st_mode & 0o777 == 0o600


def test_every_commit_is_synced(database):
    with database.transaction() as sql:
        assert sql.execute("PRAGMA synchronous").fetchone() == (2,)


@pytest.mark.parametrize("create", [True, False])
def test_newer_format_is_refused_and_left_untouched(tmp_path, create):
    path = tmp_path / "chat.db"
    ChatDatabase(path, create=True).close()
    with closing(sqlite3.connect(path)) as sql:
        sql.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(ChatError, match=r"version 2 .* Upgrade"):
        ChatDatabase(path, create=create)
    assert path.read_bytes() == before


def test_another_programs_file_is_refused_and_left_untouched(tmp_path):
    notes, other = tmp_path / "notes.txt", tmp_path / "other.db"
    notes.write_text("not a database\n" * 100)
    with closing(sqlite3.connect(other)) as sql:
        sql.executescript("CREATE TABLE t (x); PRAGMA user_version = 1")
    for path in (notes, other):
        before = path.read_bytes(), path.stat().st_mode
        with pytest.raises(ChatError, match="cannot be used"):
            ChatDatabase(path, create=True)
        assert (path.read_bytes(), path.stat().st_mode) == before


def test_epochs_increase_in_one_millisecond_and_when_the_clock_steps_back(
    store, inbox, clock, token
):
    cursor, seen = 0, []
    for number, step in enumerate([0, 0, 0, -3_600_000, 0, 1]):
        clock.now += step
        store.send(token, f"q{number}")
        inbox.reply(next(inbox.waiting()).thread, f"a{number}")
        page = store.poll(token, cursor)
        assert page.cursor > cursor
        cursor, seen = page.cursor, seen + texts(page.messages)
    assert seen == [f"{kind}{number}" for number in range(6) for kind in "qa"]


@pytest.mark.parametrize(("text", "count"), [("x", 450), ("\U0001f600" * 4000, 60)], ids="ab")
def test_long_thread_comes_in_bounded_pages_with_nothing_lost(store, token, text, count):
    sent = [store.send(token, text).id for _ in range(count)]
    pages = [store.poll(token)]
    while pages[-1].more:
        pages.append(store.poll(token, pages[-1].cursor))
    assert len(pages) > 1
    assert all(len("".join(texts(page.messages)).encode()) <= threads.PAGE_BYTES for page in pages)
    assert [message.id for page in pages for message in page.messages] == sent


def test_a_poll_does_the_same_work_however_much_else_is_stored(database, store, token):
    def steps():
        count = []
        with database.transaction() as sql:
            sql.set_progress_handler(lambda: count.append(1), 1)
        assert texts(store.poll(token, cursor).messages) == ["mine"]
        sql.set_progress_handler(None, 1)
        return len(count)

    def fill(count):
        with database.transaction(write=True) as sql:
            for (thread,) in sql.execute("SELECT id FROM threads").fetchall():
                for _ in range(count):
                    threads.append(sql, thread, "hermes", "old", 0, None)
        return store.send(token, "mine").epoch - 1

    store.send(token, "first")
    store.send(new_token(), "another thread")
    cursor = fill(1)
    few = steps()
    cursor = fill(500)
    assert steps() <= few


def test_each_message_waits_for_an_answer_of_its_own(store, inbox, token):
    store.send(token, "one")
    store.send(token, "two")
    first = take(inbox)
    assert first.text == "one"
    assert take(inbox, busy={first.thread}) is None
    inbox.answer(first, "answer")
    assert take(inbox).text == "two"


def test_talkative_thread_does_not_starve_the_others(store, inbox, clock, token):
    for text in ("a1", "a2", "a3"):
        store.send(token, text)
    clock.now += 10
    store.send(new_token(), "b1")
    order = []
    while message := take(inbox):
        order.append(message.text)
        inbox.answer(message, "ok")
    assert order == ["a1", "b1", "a2", "a3"]


def test_daily_cap_outlasts_a_restart_and_a_step_of_the_clock(database, store, inbox, clock):
    for _ in range(3):
        store.send(new_token(), "question")
    inbox.answer(take(inbox, cap=2), "ok")
    inbox.answer(take(inbox, cap=2), "ok")
    with ChatDatabase(database.path, clock=clock) as reopened:
        again = Inbox(reopened)
        for step in (0, -2 * DAY_MS, 3 * DAY_MS - 1):
            clock.now += step
            assert again.turns_today() == 2
            assert not again.begin_turn(next(again.waiting()), 2)
        clock.now += 1
        assert take(again, cap=2).text == "question"


def test_two_gateways_cannot_begin_the_same_turn(store, inbox, token):
    store.send(token, "question")
    message = inbox.next_due()
    assert [inbox.begin_turn(message, CAP) for _ in range(2)] == [True, False]


def test_failing_message_is_retried_with_pauses_then_left_for_a_person(store, inbox, clock, token):
    store.send(token, "fails")
    store.send(token, "next")
    for pause in RETRY_SECONDS:
        inbox.postpone(take(inbox))
        clock.now += pause * 1000 - 1
        assert inbox.next_due() is None
        clock.now += 1
    inbox.postpone(take(inbox))
    assert take(inbox).text == "next"
    assert [(m.text, m.attempts) for m in inbox.waiting()] == [("fails", MAX_ATTEMPTS), ("next", 1)]


def test_models_answer_is_dropped_once_a_person_has_answered(database, store, inbox, token):
    store.send(token, "question")
    message = take(inbox)
    inbox.reply(message.thread, "from a person")
    inbox.answer(message, "from the model")
    assert stored(database, "hermes") == ["from a person"]


def test_very_long_answer_is_split_and_not_cut(database, store, inbox, token):
    store.send(token, "question")
    inbox.answer(take(inbox), "ab" * 20_000)
    assert [len(text) for text in stored(database, "hermes")] == [16_000, 16_000, 8_000]


def test_inbox_gives_text_whole_but_without_hidden_characters_or_directives(store, inbox, token):
    store.send(token, "a\u202e\U000e0041b\n\x1b[2J @file:x MEDIA:/a.png " + "![" * 1900 + "end")
    (text,) = texts(inbox.waiting())
    assert text.startswith("ab\n")
    assert text.endswith("end")
    assert not [part for part in ("\x1b", "@file:", "MEDIA:/", "![") if part in text]
