"""Roles, bans and the pause from the chat, and what people are told of them."""

import json
import threading
from concurrent.futures import Future
from datetime import timedelta

import pytest
from hermes_gensyn_delphi.lobby.commands import COMMANDS
from hermes_gensyn_delphi.lobby.endings import AT_ONCE, Endings
from hermes_gensyn_delphi.lobby.message import Delivery, Outcome
from hermes_gensyn_delphi.lobby.model import Usage
from hermes_gensyn_delphi.policy.denials import Denial
from hermes_gensyn_delphi.policy.file import Entry, model, parse

POLICY = """# my own words
gateway.public = ["chat"]
gateway.guard = ["discord"]
audit.file = "audit.jsonl"
roles.scopeless.scopes = []
roles.member.turns_per_day = 200
[callers]
"chat:owner" = "owner"  # that is me
"whatsapp:15550001" = "owner"
"irc:*" = "owner"
"irc:pest" = "blocked"
"slack:*" = "blocked"
"chat:scopeless" = "scopeless"
"""
TODAY = model.today()
YESTERDAY, MONTH = TODAY - timedelta(days=1), TODAY + timedelta(days=30)


@pytest.fixture(autouse=True)
def _policy(bot, monkeypatch):
    monkeypatch.setattr(model, "today", lambda: TODAY)
    bot.write(POLICY)


def callers(bot):
    return parse(bot.file.read_bytes()).callers


def entry(bot, user):
    return parse(bot.file.read_bytes()).entry(f"chat:{user}")


def ended(rule, day=YESTERDAY):
    return f'"{rule}" = {{ role = "member", until = {day} }}\n'


@pytest.mark.parametrize("typed", ["block troll", " BLOCK   Chat:troll "])
def test_owner_blocks_and_unblocks_and_the_file_keeps_its_comments(bot, typed):
    before, inode = bot.file.read_text(), bot.file.stat().st_ino
    assert "Blocked chat:troll" in bot.owner(f"{typed}")
    assert bot.file.stat().st_ino != inode and "# that is me" in bot.file.read_text()
    assert "chat:troll" in json.loads((bot.data / "guard.json").read_text())["blocked"]
    assert bot.say("troll", "/delphi whoami") == ""
    assert "already" in bot.owner("block troll")
    assert "role is guest" in bot.owner("unblock troll")
    assert "Role: guest" in bot.say("troll", "/delphi")
    assert bot.file.read_text() == before


@pytest.mark.parametrize(
    "typed",
    [
        *("owner", "chat:owner", "irc:anyone", "whatsapp:15550001@s.whatsapp.net"),
        *("", "*", "chat:*", "a*", "default", "local", "unknown", "?", "chat:", "a b"),
        *("a,b", "telegram:@ann", "telgram:5", "a\u200bb", "x" * 400, 'a" = "owner"\n"b'),
    ],
    ids=lambda typed: ascii(typed[:20]),
)
def test_block_takes_one_exact_id_that_is_not_an_owners(bot, typed):
    before = bot.file.read_bytes()
    for command in ("block", "unblock"):
        reply = bot.owner(f"{command} {typed}")
        assert reply and not reply.startswith(("Blocked", "Unblocked")) and "fault" not in reply
    assert bot.file.read_bytes() == before


def test_odd_id_stays_one_key_of_the_file(bot):
    for user in ("@ann:example.org", 'a"="owner"#\\'):
        bot.owner(f"block {user}")
        assert callers(bot)[f"chat:{user}"] == "blocked"


def test_id_that_is_repeated_to_the_owner_attaches_nothing(bot):
    reply = bot.owner("block chat:MEDIA:`/srv/banned.txt`")
    assert reply.startswith("Blocked") and "MEDIA:" not in reply and "banned.txt" not in reply


def test_unblock_makes_no_owner_and_lifts_no_one_elses_ban(bot):
    for user in ("irc:pest", "slack:U1", "scopeless"):
        bot.owner(f"unblock {user}")
    now = callers(bot)
    assert (now["irc:pest"], now["slack:U1"], now["slack:*"]) == ("guest", "guest", "blocked")
    assert now["chat:scopeless"] == "scopeless"


def test_unblock_lifts_a_ban_on_the_persons_other_id(bot):
    session = bot.settings.home() / "whatsapp/session"
    session.mkdir(parents=True)
    (session / "lid-mapping-15550002.json").write_text('"777"')
    assert "no guard" in bot.owner("block whatsapp:777@lid")
    assert "Unblocked" in bot.owner("unblock whatsapp:+15550002")
    assert "whatsapp:777@lid" not in callers(bot)


@pytest.mark.parametrize(
    "typed", ["block troll", "unblock irc:pest", "assign me member", "unassign scopeless", "pause"]
)
def test_only_an_owner_changes_roles_or_pauses(bot, typed):
    before = bot.file.read_bytes()
    for user, how in (("me", {}), ("me", {"group": "g"}), ("owner", {"unproven": True})):
        bot.restart()  # A repeat of a refusal may be met with silence.
        assert bot.say(user, f"/delphi {typed}", **how).startswith("Only an owner")
    bot.say("owner", f"/delphi {typed}", group="g", forwarded=True)
    assert (bot.file.read_bytes(), bot.events("change")) == (before, [])


def test_several_get_a_month_and_it_ends_by_itself(bot, monkeypatch):
    assert f"member until {MONTH}" in bot.owner("assign ann, bob Member 30d")
    monkeypatch.setattr(model, "today", lambda: MONTH)
    assert f"Role: member until {MONTH}" in bot.say("ann", "/delphi whoami")
    monkeypatch.setattr(model, "today", lambda: MONTH + timedelta(days=1))
    assert "Role: guest" in bot.say("ann", "/delphi whoami")
    assert "Their role is guest" in bot.owner("unassign bob") and entry(bot, "bob") is None


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("assign ann owner", "from a shell"),
        ("assign ann owner member", "is an owner"),
        ("unassign owner", "is an owner"),
        ("assign ann membr", 'Did you mean "member"?'),
        ("assign ann member 2020-01-01", "has passed"),
        ("assign ann member 2999-02-30", "as in 2027-02-01"),
        ("assign ann chat:* member", "not one exact"),
        ("assign member", "Name them"),
        ("assign", "Name a role"),
        ("unassign ann", "no role of their own"),
        ("resume", "not paused"),
        ("pause " + "x" * 501, "Not paused"),
    ],
    ids=lambda value: value[:30],
)
def test_refused_change_says_why_and_is_no_success(bot, typed, says):
    before = bot.file.read_bytes()
    assert says in bot.owner(typed)
    assert bot.file.read_bytes() == before
    assert [event["decision"] for event in bot.events()] == ["refused"]


def test_lifting_a_ban_gives_back_the_role_and_a_renewal_lifts_none(bot):
    bot.owner("assign ann member 1w")
    assert "whose role was member" in bot.owner("block ann")
    assert "Still blocked" in bot.owner("assign ann member 30d")
    assert bot.say("ann") == ""
    assert f"role is member until {MONTH}" in bot.owner("unblock ann")
    assert entry(bot, "ann") == Entry("member", MONTH)
    bot.owner("block ann")
    bot.owner("unassign ann")
    assert entry(bot, "ann") == Entry("blocked")
    assert "lifts the ban" in bot.owner("assign ann member")


def test_ban_with_an_end_gives_back_the_role_by_itself(bot, monkeypatch):
    bot.owner("assign ann member")
    bot.owner("block ann 1d")
    assert bot.say("ann") == ""
    monkeypatch.setattr(model, "today", lambda: TODAY + timedelta(days=2))
    assert bot.say("ann", "/delphi").startswith("Caller: chat:ann\nRole: member\n")


def test_ban_takes_a_reply_or_a_mention_and_a_name_is_never_an_id(bot):
    def say(words, **more):
        return bot.say("owner", f"/delphi {words}", group="g", **more)

    bot.owner("assign ann member")
    reply = say("block", replied_user="ann")
    assert reply.startswith("Blocked chat:ann") and "member" not in reply
    say("block victim 1w", mentioned=("bob",), replied_user="cat")
    assert entry(bot, "bob") == Entry("blocked", TODAY + timedelta(days=7))
    say("block dan", replied_user="cat")
    assert (entry(bot, "dan").role, entry(bot, "cat"), entry(bot, "victim")) == (
        "blocked",
        None,
        None,
    )
    say("assign member 30d", replied_user="cat")
    say("unblock", replied_user="ann")
    assert (entry(bot, "ann"), entry(bot, "cat")) == (Entry("member"), Entry("member", MONTH))
    assert "is an owner" in say("block", replied_user="owner")


def test_audit_trail_says_who_changed_whose_role_and_until_when(bot):
    for words in ("assign ann bob member 30d", "block ann", "unblock ann", "unassign bob"):
        bot.owner(words)
    bot.owner("pause a secret notice")
    bot.owner("resume")
    events = bot.events("change")
    assert {event["caller"] for event in events} == {"chat:owner"}
    keys = ("action", "target", "role", "until", "was")
    assert [tuple(event["change"][key] for key in keys) for event in events] == [
        ("assign", "chat:ann", "member", str(MONTH), None),
        ("assign", "chat:bob", "member", str(MONTH), None),
        ("block", "chat:ann", "blocked", None, "member"),
        ("unblock", "chat:ann", "member", str(MONTH), "blocked"),
        ("unassign", "chat:bob", None, None, "member"),
        ("pause", None, None, None, None),
        ("resume", None, None, None, None),
    ]


def test_role_that_is_taken_from_under_a_ban_is_recorded_as_that(bot):
    for words in ("assign ann member", "block ann 30d", "unassign ann"):
        bot.owner(words)
    change = bot.events("change")[-1]["change"]
    assert (change["action"], change["role"], change["was"]) == ("unassign", None, "member")


def test_discord_role_admits_and_gives_a_role_and_a_ban_comes_first(bot):
    def whoami(*roles):
        return bot.say("7", "/delphi whoami", platform="discord", group="g", roles=roles)

    bot.owner("assign discord:role:555 member")
    assert "Role: member" in whoami("1", "555")
    assert whoami("1") == ""
    bot.owner("block discord:7")
    assert whoami("555") == ""
    bot.owner("unblock discord:7")
    assert "Role: member" in whoami("555")


def test_pause_stops_a_turn_in_progress_and_outlasts_a_restart(bot):
    bot.model.hold()
    running = bot.post("ann")
    bot.model.wait_for()
    assert "Back at noon" in bot.owner("pause Back at noon. MEDIA:/srv/canary.txt")
    bot.model.release()
    assert running.text.startswith("Back at noon.") and "MEDIA:" not in running.text
    bot.restart()
    asked = len(bot.model.requests)
    first, again = bot.post("ann"), bot.post("ann", "/delphi whoami")
    assert (first.text, again.text, first.outcome) == (running.text, "", Outcome.LATER)
    assert bot.say("bob", "/start") == running.text and len(bot.model.requests) == asked
    assert bot.say("owner", group="g") == "ok"
    bot.owner("resume")
    assert bot.say("ann") == "ok" and "noon" not in bot.file.read_text()


def test_pause_holds_back_the_answer_of_a_command_in_progress(bot, monkeypatch):
    began, paused = threading.Event(), threading.Event()

    def slow(_):
        began.set()
        assert paused.wait(60)
        return "the answer"

    monkeypatch.setitem(COMMANDS, "whoami", COMMANDS["whoami"]._replace(run=slow))
    post = bot.post("ann", "/delphi whoami")
    assert began.wait(60)
    bot.owner("pause")
    paused.set()
    assert post.text == "This bot is paused. Please try again later."


@pytest.mark.parametrize(("typed", "code"), [("block ann", "blocked"), ("pause", "paused")])
def test_work_in_progress_learns_of_a_ban_or_a_pause(bot, typed, code):
    runtime = bot.delphi.runtime
    ann, owner = map(runtime.policies.current().person, ("chat:ann", "chat:owner"))
    assert runtime.recheck(ann)[1] == ann
    bot.owner(typed)
    with pytest.raises(Denial) as refusal:
        runtime.recheck(ann)
    assert (refusal.value.code, runtime.recheck(owner)[1]) == (code, owner)


# Telling a member that their role has ended.


class Post:
    def __init__(self, delivery=Delivery.SENT):
        self.delivery, self.sent = delivery, []

    def send(self, to, text):
        self.sent.append((f"{to.platform}:{to.user}", text))
        done = Future()
        if self.delivery:
            done.set_result(self.delivery)
        return done


def tell(bot, post):
    """What a new process would send."""
    endings = Endings(bot.data, post)
    for _ in range(2):
        endings.send_some(bot.delphi.runtime.policies.current())
    return dict(post.sent)


def test_end_of_a_role_is_told_once_and_only_to_whom_it_is_news(bot, monkeypatch):
    silent = [
        ended("chat:current", TODAY),
        ended("chat:long-ago", TODAY - timedelta(days=31)),
        ended("email:not-guarded@example.org"),
        f'"chat:banned" = {{ role = "blocked", was = {{ role = "member", until = {YESTERDAY} }} }}',
    ]
    text = POLICY + ended("chat:ann") + ended("discord:7") + "".join(silent)
    bot.write("gateway.paused = true\n" + text)
    assert tell(bot, Post()) == {}
    bot.write(text)
    told = tell(bot, post := Post())
    assert len(post.sent) == 2 and "now guest" in told["chat:ann"]
    assert "will not answer" in told["discord:7"] and str(YESTERDAY) in told["discord:7"]
    bot.restart()
    assert (tell(bot, Post()), bot.say("ann")) == ({}, "ok")
    bot.owner(f"assign ann member {TODAY}")
    monkeypatch.setattr(model, "today", lambda: TODAY + timedelta(days=1))
    assert set(tell(bot, Post())) == {"chat:ann", "chat:current"}


def test_member_who_cannot_be_written_to_is_told_at_their_next_message(bot):
    bot.write(POLICY + ended("discord:7"))
    assert tell(bot, Post(Delivery.CLOSED))
    bot.restart()
    assert "has ended" in bot.say("7", platform="discord")
    assert bot.say("7", platform="discord") == ""
    bot.restart()
    assert (bot.say("7", platform="discord"), bot.model.requests) == ("", [])


def test_a_group_does_not_learn_which_role_has_ended(bot):
    bot.write(POLICY + ended("chat:ann"))
    reply = bot.say("ann", group="g")
    assert "has changed" in reply and "member" not in reply and str(YESTERDAY) not in reply
    assert bot.say("ann", group="g") == "ok"


def test_whoami_promises_no_watch_to_a_role_that_can_set_none(bot):
    bot.write(POLICY)
    assert "Watches: up to 5." in bot.say("ann", "/delphi whoami")
    bot.write(f'roles.guest.scopes = ["markets"]\n{POLICY}')
    assert "Watches" not in bot.say("ann", "/delphi whoami")


def test_many_endings_are_sent_a_few_at_a_time(bot):
    bot.write(POLICY + "".join(ended(f"chat:{n}") for n in range(100)))
    assert len(tell(bot, Post(delivery=None))) == AT_ONCE


@pytest.mark.parametrize("stored", ['{"version": 2}', '{"version": 1, "told": []}', "{"])
def test_record_of_endings_that_cannot_be_read_is_left_alone(bot, stored):
    bot.write(POLICY + ended("chat:ann"))
    (bot.data / "ended.json").write_text(stored)
    bot.restart()
    assert (tell(bot, Post()), bot.say("ann")) == ({}, "ok")
    assert (bot.data / "ended.json").read_text() == stored


# What people are told.


@pytest.mark.parametrize(
    ("limits", "why"),
    [
        ("roles.guest.turns_per_day = 1", "You have reached your limit"),
        ("roles.guest.tokens_per_day = 31000", "You have reached your limit"),
        ("roles.guest.pool_tokens_per_day = 31000", "A limit that you share"),
        (
            "gateway.price = { input = 10, output = 10 }\nroles.guest.pool_spend_per_day = 0.31",
            "share",
        ),
    ],
)
def test_whoami_promises_no_question_to_someone_who_is_locked_out(bot, limits, why):
    bot.write(f"{limits}\n{POLICY}")
    bot.model.usage = Usage(30_000, 0, 0)
    assert "Questions: up to" in bot.say("ann", "/delphi whoami")
    assert bot.say("ann") == "ok"
    reply = bot.say("ann", "/delphi whoami")
    assert "Questions: none for the next" in reply and why in reply
    assert "limit" in bot.say("ann")


def test_whoami_counts_down_and_names_no_key_of_the_policy(bot):
    bot.model.usage = Usage(100_000, 0, 0)
    bot.say("ann")
    reply = bot.say("ann", "/delphi whoami")
    assert "up to 49 more in 24 hours, and 4 a minute" in reply and "80% is left" in reply
    assert "10 left this minute, and 300 in 24 hours" in reply
    assert not {"[", "_"} & set(reply)
    assert "look-ups" not in bot.say("scopeless", "/delphi whoami")
    bot.write(f"roles.guest.steps_per_turn = 0\nroles.guest.per_day = 0\n{POLICY}")
    assert bot.say("ann", "/delphi whoami").count("none with your role's limits") == 2


def test_greeting_answers_start_and_opens_the_help(bot):
    bot.write(f'gateway.greeting = "Welcome!\\nAsk away.\\u202e"\n{POLICY}')
    assert bot.say("ann", "/start ref_1") == "Welcome!\nAsk away."
    assert bot.say("ann", "/help").startswith("Welcome!\nAsk away.\n/delphi")
