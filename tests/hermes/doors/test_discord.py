"""Discord's door, in a real gateway with Hermes's adapter and discord.py, against a mock."""

import json
import re
import time
from contextlib import contextmanager

import guest_checks
import pytest
import tomlkit
from guest_checks import Scene, only_the_owner_reaches_hermes
from hermes_discord import (
    BOT_ROLE,
    CHANNEL,
    EPHEMERAL,
    NO_HISTORY,
    OWNER,
    PATRON,
    READ_ONLY,
    RULES,
    STAFF,
    STAFF_THREAD,
    SUPPRESS_EMBEDS,
    THREAD,
    Discord,
    direct,
)
from hermes_gensyn_delphi.demo import StandIn
from hermes_gensyn_delphi.hermes.doors.discord import split_markdown
from hermes_model import Call, Pause
from hermes_run import PLUGIN, VERSION, Hermes
from waiting import wait_until

# To save time these run on the oldest Hermes and the newest, and not on 0.21 between them.
gateway = pytest.mark.gateway(since="0.22" if VERSION >= (0, 21) else "0")


@contextmanager
def lived_in(folder, upstream=None):
    discord = None
    try:
        with Hermes(folder, upstream) as hermes:
            discord = Discord(hermes)
            yield Scene(hermes, discord, "discord", OWNER)
    finally:
        if discord:
            discord.close()


def await_door(scene):
    """Hermes 0.19 connects a moment before the door can be attached."""

    def is_answered():
        post = scene.chat.post(scene.guest(), "/help")
        scene.turn(OWNER, "hello")
        return post.text

    wait_until(is_answered)


def asked(script):
    return script.requests[0]["messages"][-1]["content"]


def is_lobbys(scene, script):
    """Whether the lobby had this turn, and Hermes did not."""
    return bool(script.requests) and not scene.canaries(script.requests)


def assert_ignored(scene, script, *posts):
    """Both the lobby and Hermes answer a later message, so they have had their time."""
    scene.turn(scene.guest(), "hello")
    scene.turn(OWNER, "hello")
    assert not scene.requests_with(script.prompt)
    assert not [x for post in posts for kind in ("message", "thread") for x in post.bodies(kind)]


def ask_approval(scene):
    """The owner asks to delete a folder. Gives it, the post and the message with buttons."""
    folder = scene.hermes.folder / f"folder-{scene.guest()}"
    folder.mkdir()
    script = scene.model.script(Call("terminal", command=f"rm -rf {folder}"))
    post = scene.chat.post(OWNER, script.prompt)
    scene.chat.wait_until(lambda: any(body.get("components") for body in post.bodies()))
    return folder, post, next(body["sent"] for body in post.bodies() if body.get("components"))


def only_the_owner_can_press(scene):
    folder, post, prompt = ask_approval(scene)
    presses = []

    def is_heard():
        """discord.py drops a press that comes before Discord has confirmed the message."""
        presses.append(scene.chat.press(scene.guest(), prompt, "(?i)once"))
        return any(press.bodies() for press in presses)

    wait_until(is_heard)
    assert presses[-1].gets().get("flags", 0) & EPHEMERAL and folder.exists()
    # Had a guest's press counted, the owner would be told in private that theirs came too late.
    assert not scene.chat.press(OWNER, prompt, "(?i)once").gets().get("flags", 0) & EPHEMERAL
    post.wait()
    assert not folder.exists()


def only_the_owner_has_hermes_slash_commands(scene):
    discord, threads = scene.chat, len(scene.chat.bodies("thread"))
    assert discord.slash(OWNER, "skill", typing=True, name="").gets("choices")["choices"]
    theirs = discord.slash(scene.guest(), "skill", typing=True, name="")
    assert theirs.gets("choices")["choices"] == []
    member = scene.guest()
    scene.assign(member, "guest")
    for name, options in (("thread", {"name": "mine"}), ("skill", {"name": "diary"})):
        assert "/help" in discord.slash(member, name, channel=CHANNEL, **options).reply()
    assert len(discord.bodies("thread")) == threads
    assert "Unauthorized slash" not in scene.hermes.logs()  # Hermes alerts the owner of each.


@gateway
class TestPublicBot:
    @pytest.fixture(scope="class")
    @classmethod
    def scene(cls, tmp_path_factory):
        with StandIn() as upstream, lived_in(tmp_path_factory.mktemp("public"), upstream) as scene:
            hermes, mainnet = scene.hermes, upstream.environ("mainnet")
            hermes.set_variables(**{x: mainnet[x] for x in mainnet if x.startswith("DELPHI_")})
            hermes.configure(
                {"discord": {"ignored_channels": ["#rules"]}, "approvals": {"mode": "manual"}}
            )
            done = hermes.run("gensyn", "public", "discord", "--owner", OWNER, "--yes")
            assert done.returncode == 0, done.stdout + done.stderr
            hermes.start_gateway()
            await_door(scene)
            yield scene

    def test_stranger_gets_a_mainnet_markets_odds(self, scene):
        def tell_odds(request):
            (market,) = json.loads(request["messages"][-1]["content"])["markets"]
            return f"Odds: {market['outcomes'][0]['probability']}"

        script, post = scene.turn(scene.guest(), Call("delphi_search_markets", limit=1), tell_odds)
        (result,) = script.results
        assert result["network"] == "mainnet"
        assert re.fullmatch(r"Odds: 0\.\d+", post.text)
        assert not scene.canaries(script.requests, post.text)
        question = result["markets"][0]["question"]["text"]
        word = max(re.findall(r"[A-Za-z]+", question), key=len)
        odds = scene.chat.slash(scene.guest(), "delphi", args=f"odds {word}").reply()
        assert word in odds and re.search(r"\d%", odds)

    def test_owner_keeps_terminal_and_memory(self, scene):
        guest_checks.owner_keeps_terminal_and_memory(scene)

    @pytest.mark.parametrize("check", guest_checks.CHECKS, ids=lambda check: check.__name__)
    def test_guest(self, scene, check):
        check(scene)

    @pytest.mark.parametrize("place", [CHANNEL, THREAD])
    def test_mention_is_answered_where_it_was_made(self, scene, place):
        script, post = scene.turn(scene.guest(), "here", group=place)
        assert is_lobbys(scene, script) and scene.chat.mention not in asked(script)
        assert str(post.gets()["message_reference"]["message_id"]) == post.id
        assert not post.bodies("thread")

    def test_chart_is_a_file_with_a_quiet_caption(self, scene):
        posts = [
            scene.chat.post(scene.guest(), "/delphi chart ether outperform", group=NO_HISTORY),
            scene.chat.slash(scene.guest(), "delphi", args="chart ether outperform"),
        ]
        for sent in (post.gets("file") for post in posts):
            assert "Ether" in sent["content"] and sent["allowed_mentions"] == {"parse": []}

    def test_alert_goes_to_the_direct_channel_until_it_is_closed_or_the_role_is_gone(self, scene):
        discord, before = scene.chat, scene.policy.read_text()
        policy = tomlkit.parse(before)
        policy["callers"] |= {"discord:*": "reader", f"discord:role:{PATRON}": "guest"}
        policy.setdefault("roles", {})["reader"] = {"watches": 0}
        scene.rewrite_policy(tomlkit.dumps(policy))
        users = patron, blocker, leaver = [scene.guest() for _ in range(3)]
        discord.roles = {user: [PATRON] for user in users}
        words = "watch ether outperform"
        discord.slash(scene.guest(), "delphi", channel=CHANNEL, args=words).reply("cannot set")
        for user in users:
            discord.slash(user, "delphi", channel=CHANNEL, args=words).reply("direct message")
            discord.wait_until(lambda user=user: discord.bodies("message", direct(user)))
        discord.blockers.add(blocker)
        del discord.roles[leaver]
        for user in users:
            scene.fire(user, "It has moved")
        wait_until(lambda: not scene.watches(blocker) and not scene.watches(leaver))
        discord.wait_until(lambda: len(discord.bodies("message", direct(patron))) == 2)
        assert discord.bodies("message", direct(patron))[1]["flags"] & SUPPRESS_EMBEDS
        assert len(discord.bodies("message", direct(leaver))) == 1 and scene.watches(patron)
        scene.rewrite_policy(before)

    def test_owner_who_never_wrote_hears_that_a_channel_takes_no_digest(self, scene):
        discord, before, second = scene.chat, scene.policy.read_text(), scene.guest()
        scene.assign(second, "owner")
        discord.blockers.add(OWNER)
        discord.slash(second, "delphi", channel=READ_ONLY, args="digest 09:00").reply("daily")
        with scene.watch_rows() as rows:
            rows.add_notice("The digest", time.time(), digest=rows.digests()[0].id)
        discord.wait_until(lambda: "has ended" in str(discord.bodies("message", direct(second))))
        discord.blockers.clear()
        scene.rewrite_policy(before)

    def test_owner_can_name_someone_by_a_reply_or_a_mention(self, scene):
        discord, before, replied, named = scene.chat, scene.policy.read_text(), "8001", "8002"
        spam = discord.post(replied, "spam", channel=CHANNEL).payload
        discord.post(OWNER, "/delphi block", group=CHANNEL, reply_to=spam).reply(replied)
        discord.slash(OWNER, "delphi", channel=CHANNEL, args=f"block <@{named}>").reply(named)
        added = set(tomlkit.parse(scene.policy.read_text())["callers"])
        added -= set(tomlkit.parse(before)["callers"])
        assert added == {f"discord:{replied}", f"discord:{named}"}
        scene.rewrite_policy(before)

    def test_mention_of_the_bots_role_is_answered(self, scene):
        script, _ = scene.turn(scene.guest(), "here", text=f"<@&{BOT_ROLE}> {{}}", channel=CHANNEL)
        assert BOT_ROLE + ">" not in asked(script)

    def test_reply_to_the_bot_is_answered_with_its_words(self, scene):
        _, first = scene.turn(scene.guest(), "rain is likely", group=CHANNEL)
        script, _ = scene.turn(scene.guest(), "yes", channel=CHANNEL, reply_to=first.gets()["sent"])
        assert "rain is likely" in json.dumps(script.requests[0])

    def test_thread_has_a_history_of_its_own(self, scene):
        guest = scene.guest()
        first, _ = scene.turn(guest, "one", group=THREAD)
        outside, _ = scene.turn(guest, "two", group=CHANNEL)
        inside, _ = scene.turn(guest, "three", group=THREAD)
        assert first.prompt in json.dumps(inside.requests)
        assert first.prompt not in json.dumps(outside.requests)

    def test_other_talk_is_dropped(self, scene):
        discord, script = scene.chat, scene.model.script("served")
        first = discord.post(scene.guest(), script.prompt, channel=CHANNEL)
        posts = [
            discord.post(scene.guest(), script.prompt, channel=THREAD),
            discord.post(scene.guest(), f"@everyone <@99> {script.prompt}", channel=CHANNEL),
            discord.post(scene.guest(), script.prompt, channel=CHANNEL, reply_to=first.payload),
            discord.post(scene.guest(), script.prompt, group=CHANNEL, type=18),  # a thread's name
            discord.post(scene.guest(), "/help", channel=CHANNEL),
        ]
        assert_ignored(scene, script, first, *posts)

    def test_bots_and_webhooks_get_no_answer(self, scene):
        script = scene.model.script("served")
        bot = scene.chat.post("88", script.prompt, group=CHANNEL, bot=True)
        hook = scene.chat.post("89", script.prompt, group=CHANNEL, webhook_id="89")
        assert_ignored(scene, script, bot, hook)

    def test_channel_that_is_ignored_or_read_only_costs_no_turn(self, scene):
        script = scene.model.script("served")
        posts = [scene.chat.post(scene.guest(), script.prompt, group=x) for x in (RULES, READ_ONLY)]
        posts.append(scene.chat.slash(scene.guest(), "help", channel=RULES))
        assert_ignored(scene, script, *posts)

    def test_answer_arrives_where_the_bot_may_not_reply(self, scene):
        assert scene.turn(scene.guest(), "here", group=NO_HISTORY)[1].text == "here"

    def test_typing_is_shown(self, scene):
        pause = Pause("done")
        post = scene.chat.post(scene.guest(), scene.model.script(pause).prompt)
        post.gets("typing")
        assert not post.text
        pause.resume()
        post.reply("done")

    def test_long_answer_is_split_around_its_code(self, scene):
        code = "```python\n" + "\n".join(f"odds = {n}" for n in range(100)) + "\n```"
        _, post = scene.turn(scene.guest(), f"{'word ' * 300}\n{code}\nend")
        post.reply("end")
        parts = [body["content"] for body in post.bodies()]
        assert len(parts) == 2 and code in parts[1]

    def test_reply_pings_nobody_and_shows_no_preview(self, scene):
        _, post = scene.turn(scene.guest(), f"<@{OWNER}> <@&{BOT_ROLE}> @everyone", group=CHANNEL)
        slash = scene.chat.slash(scene.guest(), "help", channel=CHANNEL)
        for body in (post.gets(), slash.gets()):
            allowed = body["allowed_mentions"]
            assert allowed["parse"] == [] and not any(allowed.values())
            assert body["flags"] & SUPPRESS_EMBEDS

    def test_commands_answer_is_not_read_as_markdown(self, scene):
        guest = scene.guest()
        scene.rewrite_policy(scene.policy.read_text() + "\n[roles.an_early_bird]\n")
        scene.assign(guest, "an_early_bird")
        post = scene.chat.post(guest, "/delphi whoami")
        assert r"Role: an\_early\_bird" in post.gets()["content"]

    def test_only_the_owners_file_is_downloaded(self, scene):
        discord, files = scene.chat, {"attachments": [scene.chat.attachment()]}
        assert discord.post(scene.guest(), "", **files).reply()
        scene.turn(scene.guest(), "hello", group=CHANNEL, **files)
        assert not discord.bodies("download")
        scene.turn(OWNER, "hello", **files)
        assert discord.bodies("download")

    def test_edit_runs_no_command(self, scene):
        guest = scene.guest()
        first, post = scene.turn(guest, "one")
        scene.chat.edit(post, "/new")
        scene.chat.edit(scene.turn(OWNER, "hello")[1], f"/delphi block {guest}")
        scene.turn(OWNER, "hello")
        assert first.prompt in json.dumps(scene.turn(guest, "two")[0].requests)

    def test_forward_runs_no_command(self, scene):
        guest = scene.guest()
        assert "not run" in scene.chat.forward(OWNER, f"/delphi block {guest}").reply()
        script = scene.model.script("read")
        assert scene.chat.forward(guest, f"/new {script.prompt}").reply() == "read"

    def test_forward_during_a_turn_is_sanitized_and_expands_no_reference(self, scene):
        def send(own, theirs):
            scene.chat.forward(OWNER, f"{own} {theirs}")

        guest_checks.others_words_during_a_turn_are_inert(scene, send)

    @pytest.mark.gateway(before="0.21.4")
    def test_quotation_during_a_turn_is_sanitized_and_expands_no_reference(self, scene):
        def send(own, theirs):
            said = scene.chat.post(scene.guest(), theirs, channel=CHANNEL).payload
            scene.chat.post(OWNER, own, reply_to=said)

        guest_checks.others_words_during_a_turn_are_inert(scene, send)

    @pytest.mark.gateway(before="0.21.4")
    def test_reply_to_a_strangers_file_during_a_turn_taints(self, scene):
        post, files = scene.chat.post, [scene.chat.attachment()]
        said = post(scene.guest(), "", channel=CHANNEL, attachments=files).payload
        guest_checks.taints_during_a_turn(scene, lambda own: post(OWNER, own, reply_to=said))

    def test_message_that_arrives_twice_is_answered_once(self, scene):
        guest = scene.guest()
        script, post = scene.turn(guest, "one")
        scene.chat.dispatch("MESSAGE_CREATE", post.payload)
        scene.turn(guest, "two")
        assert len(script.requests) == 1 and post.reply("two") == "one\ntwo"

    @pytest.mark.parametrize("place", [None, CHANNEL])
    def test_guest_has_native_commands(self, scene, place):
        guest = scene.guest()
        first, _ = scene.turn(guest, "one", group=place)
        expected = {"help": "/delphi", "start": "/delphi", "stop": "Nothing", "new": "forgotten"}
        for name, words in expected.items():
            assert words in scene.chat.slash(guest, name, channel=place).reply()
        whoami = scene.chat.slash(guest, "delphi", channel=place, args="whoami")
        assert "Role: guest" in whoami.reply()
        for body in (whoami.gets("deferred"), whoami.gets()):
            assert bool(body.get("flags", 0) & EPHEMERAL) == bool(place)
        assert first.prompt not in json.dumps(scene.turn(guest, "two", group=place)[0].requests)

    def test_owners_native_commands_go_to_hermes(self, scene):
        chat = scene.chat.post(OWNER, "", type=6)  # A notice, which marks where to read from.
        scene.chat.slash(OWNER, "help")
        assert "/model" in chat.reply("/diary")

    def test_owners_delphi_runs_during_their_turn_and_does_not_end_it(self, scene):
        pause = Pause("finished")
        post = scene.chat.post(OWNER, scene.model.script(pause).prompt)
        pause.wait()
        try:
            assert "Role: owner" in scene.chat.slash(OWNER, "delphi", args="whoami").reply()
            assert "Role: owner" in scene.say(OWNER, "/delphi whoami")
        finally:
            pause.resume()
        assert "finished" in post.wait().text

    def test_guest_has_no_other_slash_command(self, scene):
        only_the_owner_has_hermes_slash_commands(scene)

    def test_guest_cannot_press_the_owners_button(self, scene):
        only_the_owner_can_press(scene)

    def test_owner_in_a_server_gets_the_lobby_alone(self, scene):
        script, post = scene.turn(OWNER, "for all to read", group=CHANNEL)
        assert "/help" in scene.chat.slash(OWNER, "status", channel=CHANNEL).reply()
        scene.turn(OWNER, "hello")
        assert is_lobbys(scene, script) and len(script.requests) == 1
        assert post.text == "for all to read" and not post.bodies("thread")

    def test_owner_chats_gives_the_owner_hermes_there_and_nobody_else(self, scene):
        policy, discord = scene.policy.read_text(), scene.chat
        line = f'owner_chats = ["discord:{STAFF}"]'
        scene.rewrite_policy(policy.replace("owner_chats = []", line))
        try:
            script = scene.model.script("in private")
            thread = discord.post(OWNER, script.prompt, group=STAFF).gets("thread")["id"]
            discord.wait_until(lambda: discord.bodies("message", thread))
            assert scene.canaries(script.requests) >= guest_checks.IN_PROMPT
            assert not is_lobbys(scene, scene.turn(OWNER, "hello", group=STAFF_THREAD)[0])
            assert is_lobbys(scene, scene.turn(scene.guest(), "hello", group=STAFF_THREAD)[0])
        finally:
            scene.rewrite_policy(policy)

    def test_door_survives_a_resumed_session(self, scene):
        scene.chat.hang_up(4000)
        assert is_lobbys(scene, scene.turn(scene.guest(), "hello")[0])

    def test_answer_in_progress_goes_out_on_the_new_client(self, scene):
        pause = Pause("late")
        post = scene.chat.post(scene.guest(), scene.model.script(pause).prompt)
        pause.wait()
        scene.reconnect()
        await_door(scene)
        pause.resume()
        assert post.reply() == "late"
        assert "/delphi" in scene.chat.slash(scene.guest(), "help").reply()


@gateway
class TestHomeThatRelease11Opened:
    """Hermes admits everyone here, so only the plugin keeps a stranger out."""

    @pytest.fixture(scope="class")
    @classmethod
    def scene(cls, tmp_path_factory):
        with lived_in(tmp_path_factory.mktemp("opened")) as scene:
            scene.open_as_release_1_1_did()
            scene.hermes.set_variables(DISCORD_ALLOW_BOTS="all")
            scene.hermes.configure({"approvals": {"mode": "manual"}})
            scene.early = scene.model.script("served")
            # These come with each new session, before Hermes has finished connecting.
            scene.chat.on_connect = lambda: scene.chat.post(scene.guest(), scene.early.prompt)
            scene.hermes.start_gateway()
            yield scene

    def test_stranger_causes_no_thread_and_no_download(self, scene):
        files = [scene.chat.attachment()]
        post = only_the_owner_reaches_hermes(scene, group=CHANNEL, attachments=files)
        assert not post.text and not post.bodies("thread") and not scene.chat.bodies("download")

    def test_member_is_answered_once(self, scene):
        member = scene.guest()
        scene.assign(member, "guest")
        script, post = scene.turn(member, "one", group=CHANNEL)
        scene.turn(OWNER, "hello")
        assert is_lobbys(scene, script) and post.text == "one" and not post.bodies("thread")

    @pytest.mark.parametrize("mark", [{"bot": True}, {"webhook_id": "1"}], ids=["bot", "webhook"])
    def test_bot_or_webhook_is_never_an_owner(self, scene, mark):
        user, script = scene.guest(), scene.model.script("served")
        scene.assign(user, "owner")
        post = scene.chat.post(user, script.prompt, group=CHANNEL, **mark)
        scene.turn(OWNER, "hello")
        assert not script.requests and not post.bodies("thread")

    def test_stranger_has_no_slash_command_of_hermes(self, scene):
        only_the_owner_has_hermes_slash_commands(scene)

    def test_stranger_cannot_press_the_owners_button(self, scene):
        only_the_owner_can_press(scene)

    @pytest.mark.parametrize(
        "function",
        [
            "doors.discord:DiscordDoor._read_message",
            "doors.discord:DiscordDoor._see_message",
            "doors.dispatcher:Dispatcher.admit",
        ],
    )
    def test_fault_in_the_door_lets_only_the_owner_in(self, scene, function):
        errors = scene.hermes.logs().count("failed with RuntimeError")
        scene.plant(function)
        try:
            only_the_owner_reaches_hermes(scene)
            if "Dispatcher" in function:
                only_the_owner_can_press(scene)
        finally:
            scene.plant()
        assert scene.hermes.logs().count("failed with RuntimeError") > errors
        assert not only_the_owner_reaches_hermes(scene, group=CHANNEL).bodies("thread")

    def test_member_whom_the_door_missed_is_answered_once(self, scene):
        member = scene.guest()
        scene.assign(member, "guest")
        scene.plant("doors.discord:DiscordDoor._see_message")
        try:
            script, post = scene.turn(member, "one")
        finally:
            scene.plant()
        assert is_lobbys(scene, script) and post.text == "one"
        assert post.gets()["flags"] & SUPPRESS_EMBEDS

    @pytest.mark.parametrize("text", ["[gateway", None], ids=["broken", "lost"])
    def test_policy_that_cannot_be_used_lets_only_the_owner_in(self, scene, text):
        policy = scene.policy.read_text()
        scene.rewrite_policy(text) if text else scene.policy.unlink()
        try:
            assert not only_the_owner_reaches_hermes(scene, group=CHANNEL).bodies("thread")
            only_the_owner_reaches_hermes(scene)
        finally:
            scene.rewrite_policy(policy)

    def test_no_stranger_gets_a_turn_at_the_start_or_a_reconnect(self, scene):
        """It comes last, since Hermes reconnects nothing in its first 10 seconds."""
        assert not only_the_owner_reaches_hermes(scene).text
        scene.reconnect()
        assert not only_the_owner_reaches_hermes(scene).text
        assert scene.chat.sessions == 2 and not scene.requests_with(scene.early.prompt)


@gateway
def test_with_the_plugin_removed_only_the_owner_is_answered(tmp_path):
    with lived_in(tmp_path) as scene:
        hermes = scene.hermes
        done = hermes.run("gensyn", "public", "discord", "--owner", OWNER, "--yes")
        assert done.returncode == 0, done.stdout + done.stderr
        config = hermes.home / "config.yaml"
        config.write_text(config.read_text().replace(PLUGIN, "removed"))
        hermes.start_gateway()
        assert not only_the_owner_reaches_hermes(scene).text
        assert not only_the_owner_reaches_hermes(scene, group=CHANNEL).text
        assert "delphi" not in scene.chat.commands and "help" in scene.chat.commands


@gateway
def test_each_profiles_bot_has_its_own_policy(tmp_path):
    with lived_in(tmp_path) as scene:
        hermes, first = scene.hermes, scene.chat
        scene.make_public()
        profile = hermes.add_profile("second")
        second = Discord(hermes, profile, beside=first)
        profile.write_policy(
            f'[gateway]\nguard = ["discord"]\n[roles.member]\n'
            f'[callers]\n"discord:{OWNER}" = "owner"\n"discord:77" = "member"\n'
        )
        profile.set_variables(DISCORD_ALLOWED_CHANNELS=STAFF)
        hermes.start_gateway()
        await_door(scene)
        script = scene.model.script("served")
        unheard = [second.post("78", script.prompt), second.post("77", "/help", group=CHANNEL)]
        assert "Role: member" in second.post("77", "/delphi whoami", group=STAFF).reply()
        assert "Role: guest" in first.post("77", "/delphi whoami", group=CHANNEL).reply()
        assert second.post("77", scene.model.script("two").prompt).reply() == "two"
        assert not script.requests and not [post for post in unheard if post.text]
        assert not first.bodies("message", direct("77"))


def units(text):
    return len(text.encode("utf-16-le")) // 2


@pytest.mark.parametrize("closing", ["\n```", ""], ids=["closed", "cut short"])
def test_code_that_fits_no_message_keeps_its_fences_and_lines(closing):
    lines = [f"    odds[{n}] = '\N{GAME DIE}'" for n in range(400)]
    first, *parts = split_markdown("See:\n```python\n" + "\n".join(lines) + closing, 2000)
    assert first == "See:" and len(parts) > 3
    assert all(units(part) <= 2000 for part in parts)
    assert all(part.startswith("```python\n") and part.endswith("\n```") for part in parts)
    assert [line for part in parts for line in part.splitlines()[1:-1]] == lines


@pytest.mark.parametrize(
    "text", ["a" * 2001, "\N{GAME DIE}" * 1001, "`" * 5000, "a ```b``` " * 900]
)
def test_no_part_is_too_long_and_no_word_is_lost(text):
    parts = split_markdown(text, 2000)
    assert all(0 < units(part) <= 2000 for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())
