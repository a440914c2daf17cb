"""Slack's door, in the real gateway with Hermes's adapter and Bolt, against a mock of Slack.

The mock waits for the acknowledgement of each envelope, so every test checks that too.
"""

import contextlib
import itertools
import json
import re

import pytest
from guest_checks import (
    CHECKS,
    IN_PROMPT,
    Scene,
    only_the_owner_reaches_hermes,
    others_words_during_a_turn_are_inert,
    owner_keeps_terminal_and_memory,
)
from hermes_gensyn_delphi.demo import StandIn, samples
from hermes_model import Call, Pause
from hermes_run import PLUGIN, VERSION, Hermes
from hermes_slack import GROUP_DM, OTHER_TEAM, OWNER, TEAM, Slack, bot_user, new_ts
from waiting import wait_until

# To save time these run on the oldest Hermes and the newest, and not on 0.21 between them.
pytestmark = pytest.mark.gateway(since="0.22" if VERSION >= (0, 21) else "0")

MENTION, IGNORED = f"<@{bot_user()}>", "C0IGNORED"
BUTTON_PLUGIN = """
from hermes_constants import get_hermes_home

def register(ctx):
    pressed = get_hermes_home() / "pressed.txt"

    async def press(ack, body, action):
        with pressed.open("a") as file:
            print(body["user"]["id"], file=file)
        await ack()

    ctx.register_slack_action_handler("launch", press)
"""

_channels = itertools.count(1)


def new_channel():
    """Replies in one channel are paced, so tests do not share one."""
    return f"C{next(_channels):04}"


class SlackScene(Scene):
    def guest(self):
        return f"U{super().guest()}"

    def settle(self):
        """Returns once Hermes and the lobby have each answered a later message."""
        self.turn(self.owner, "hello")
        self.say(self.guest(), "!help")

    @contextlib.contextmanager
    def policy_as(self, text):
        before = self.policy.read_text()
        self.policy.unlink() if text is None else self.rewrite_policy(text)
        try:
            yield
        finally:
            self.rewrite_policy(before)


@contextlib.contextmanager
def lived_in(folder, upstream=None):
    with Hermes(folder, upstream) as hermes, Slack(hermes) as slack:
        scene = SlackScene(hermes, slack.install(hermes, (TEAM, OTHER_TEAM)), "slack", OWNER)
        scene.slack = slack
        yield scene


def run_public(hermes):
    done = hermes.run("gensyn", "public", "slack", "--owner", OWNER, "--yes")
    assert done.returncode == 0, done.stdout + done.stderr


def wait_for_door(app):
    """On Hermes 0.19 a new client has no door for a moment, and a stranger is then refused."""
    # Hermes acknowledges a slash command with a line of text, and the door with none.
    wait_until(lambda: app.slash("U0PROBE", "/hermes").ack is None)


def policy(gateway, callers=""):
    return f'[gateway]\n{gateway}\n[callers]\n"slack:{OWNER}" = "owner"\n{callers}\n'


def shared(text):
    return [{"is_share": True, "is_msg_unfurl": True, "text": text, "author_id": "U0AUTHOR"}]


def edit(app, user, text, **where):
    now = app.message(user, text, edited={"user": user, "ts": new_ts()}, **where)
    place = {key: now.pop(key) for key in ("channel", "channel_type")}
    change = {"subtype": "message_changed", "message": now, "ts": (ts := new_ts()), "event_ts": ts}
    app.event({"type": "message", **place, **change})
    if where:
        app.event({**now, "type": "app_mention", "channel": place["channel"]})


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A private bot, then `public` and nothing else."""
    with StandIn() as upstream, lived_in(tmp_path_factory.mktemp("slack"), upstream) as scene:
        hermes, settings = scene.hermes, upstream.environ("mainnet")
        hermes.set_variables(**{x: settings[x] for x in settings if x.startswith("DELPHI_")})
        hermes.configure({"platforms": {"slack": {"extra": {"ignored_channels": [IGNORED]}}}})
        run_public(hermes)
        hermes.start_gateway()
        wait_for_door(scene.chat)
        scene.market = next(x for x in upstream.world.on("mainnet") if x.id == samples.MAINNET_DPM)
        yield scene


@pytest.fixture
def app(scene):
    return scene.chat


def test_stranger_gets_a_mainnet_markets_odds_and_the_owner_keeps_everything(scene):
    def tell_odds(request):
        (market,) = json.loads(request["messages"][-1]["content"])["markets"]
        return str(market["outcomes"][0]["probability"])

    ask = Call("delphi_search_markets", query="Ether outperform Bitcoin", limit=1)
    script, post = scene.turn(scene.guest(), ask, tell_odds)
    assert script.results[0]["network"] == "mainnet"
    assert float(post.text) == pytest.approx(scene.market.probability(0) / 10**18, abs=1e-3)
    assert not scene.canaries(script.requests, post.text)
    owner_keeps_terminal_and_memory(scene)


@pytest.mark.parametrize("check", CHECKS)
def test_guest_in_a_channel(scene, check):
    check(scene, group=new_channel())


def test_direct_chat_is_one_conversation_until_new(scene, app):
    guest = scene.guest()
    first, post = scene.turn(guest, "one")
    assert post.replies[0].fields.get("thread_ts") is None
    assert first.prompt in str(scene.turn(guest, "two")[0].requests)
    app.slash(guest, "/new").reply()
    assert first.prompt not in str(scene.turn(guest, "three")[0].requests)


def test_mention_is_answered_once_in_its_thread_though_slack_repeats_it(scene, app):
    guest, channel = scene.guest(), new_channel()
    script, post = scene.turn(guest, "one", group=channel)
    app.event(post.sent, retry=1)
    scene.turn(guest, "two", group=channel, thread=post.ts)
    assert post.texts == ["one", "two"] and len(script.requests) == 1
    assert {reply.fields["thread_ts"] for reply in post.replies} == {post.ts}
    assert "UBOT" not in str(script.requests)


def test_mention_that_comes_only_as_app_mention_is_answered(scene, app):
    script = scene.model.script("heard")
    event = app.message(scene.guest(), f"{MENTION} {script.prompt}", group=new_channel())
    app.event(event | {"type": "app_mention"})
    app.wait_for(lambda: app.calls("chat.postMessage", channel=event["channel"]), "the answer")


def test_thread_goes_on_without_a_mention_for_whoever_asked_in_it(scene, app):
    guest, channel, talk = scene.guest(), new_channel(), scene.model.script("overheard")
    first, post = scene.turn(guest, "one", group=channel)
    there = {"group": channel, "thread": post.ts, "mention": False}
    app.post(scene.guest(), talk.prompt, **there)
    app.post(guest, f"<@U0FRIEND> {talk.prompt}", **there)
    app.post(guest, talk.prompt, group=channel, mention=False)
    assert first.prompt in str(scene.turn(guest, "two", **there)[0].requests)
    scene.say(guest, "!new", **there)
    assert first.prompt not in str(scene.turn(guest, "three", **there)[0].requests)
    assert not scene.requests_with(talk.prompt)


def test_reply_to_a_message_of_the_bots_needs_no_mention(scene):
    there = {"group": new_channel(), "thread": new_ts(), "parent_user_id": bot_user()}
    assert scene.turn(scene.guest(), "yes", mention=False, **there)[1].text == "yes"


def test_group_dm_is_not_direct(scene, app):
    talk = scene.model.script("overheard")
    app.post(scene.guest(), talk.prompt, group=GROUP_DM, mention=False)
    script, _ = scene.turn(OWNER, "hello", group=GROUP_DM)
    assert not scene.canaries(script.requests) and not scene.requests_with(talk.prompt)


def test_channel_that_hermes_is_told_to_ignore_gets_no_answer(scene, app):
    posts = [app.post(scene.guest(), "!help", group=IGNORED)]
    posts.append(app.slash(scene.guest(), "/help", group=IGNORED))
    scene.settle()
    assert [post.text for post in posts] == ["", ""]


def test_owner_in_a_channel_gets_the_lobby_alone_unless_owner_chats_names_it(scene, app):
    channel, staff = new_channel(), new_channel()
    with scene.policy_as(policy(f'public = ["slack"]\nowner_chats = ["slack:{staff}"]')):
        script, post = scene.turn(OWNER, "in the lobby", group=channel)
        asked = scene.model.script("in the lobby too")
        app.slash(OWNER, f"/hermes {asked.prompt}", group=channel).reply("too")
        private, answer = scene.turn(OWNER, "in Hermes", group=staff)
        assert answer.wait().texts == ["in Hermes"]
        guests, _ = scene.turn(scene.guest(), "hello", group=staff)
    assert post.texts == ["in the lobby"]
    assert not scene.canaries(script.requests, asked.requests, guests.requests)
    assert scene.canaries(private.requests) >= IN_PROMPT


def test_owners_delphi_runs_once_though_it_comes_twice(scene, app):
    staff = new_channel()
    with scene.policy_as(policy(f'public = ["slack"]\nowner_chats = ["slack:{staff}"]')):
        post = app.post(OWNER, "!delphi whoami", group=staff)
        app.event(post.sent, retry=1)
        post.reply("Role:")
        scene.settle()
    assert len(post.texts) == 1


@pytest.mark.parametrize(
    "marks",
    [
        {"bot_id": "B0APP"},
        {"app_id": "A0APP", "client_msg_id": None},
        {"subtype": "bot_message", "bot_id": "B0HOOK", "user": None},
        {"user": "USLACKBOT"},
        {"user": bot_user(OTHER_TEAM), "bot_id": f"B{OTHER_TEAM}"},
    ],
    ids=["as the owner", "with no bot id", "webhook", "slackbot", "our other workspace"],
)
def test_bot_is_never_an_owner_and_gets_no_answer(scene, app, marks):
    script = scene.model.script("served")
    app.event(app.message(OWNER, script.prompt) | marks)
    scene.settle()
    assert not scene.requests_with(script.prompt)


def test_each_workspace_is_answered_with_its_own_token(scene, app):
    guest, channel, talk = scene.guest(), new_channel(), scene.model.script("overheard")
    app.post(guest, f"{MENTION} {talk.prompt}", group=channel, team=OTHER_TEAM, mention=False)
    _, post = scene.turn(guest, "hello", group=channel, team=OTHER_TEAM)
    assert [reply.team for reply in post.replies] == [OTHER_TEAM]
    assert not scene.requests_with(talk.prompt)
    # In a shared channel the sender may be of a workspace that does not have the app.
    event = app.message(guest, f"<@{bot_user(OTHER_TEAM)}> !help", group=channel, team="T0GUESTS")
    app.event(event, team=OTHER_TEAM)
    post.reply("/delphi")
    assert {reply.team for reply in post.replies} == {OTHER_TEAM}


def test_reply_pings_nobody_hides_no_link_and_unfurls_nothing(scene):
    said = "**Yes** & <!channel> <@U1> <!subteam^S1> <https://a.example|b> &lt;!here&gt; @here"
    _, post = scene.turn(scene.guest(), said)
    ((_, _, fields),) = post.replies
    assert fields["text"].startswith("*Yes* &amp; &lt;")
    assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)|@\w", fields["text"])
    switches = {x: fields[x] for x in ("unfurl_links", "unfurl_media", "link_names", "mrkdwn")}
    assert switches == dict.fromkeys(switches, False) | {"mrkdwn": True}


def test_chart_is_uploaded_and_a_slash_commands_only_to_its_sender(scene, app):
    guest, since = scene.guest(), len(app.requests)
    app.slash(guest, "/delphi chart ether outperform", group=new_channel()).reply("Ether")
    (shared,) = app.wait_for(lambda: app.calls("files.completeUploadExternal", since), "a file")
    assert shared.fields["channel_id"] == f"D{guest}"
    assert app.calls("upload", since)[0].fields["content"].startswith(b"\x89PNG")


def test_alert_uses_its_own_workspace_and_a_chat_that_is_gone_ends_watches(scene, app):
    guest = scene.guest()
    app.post(guest, "!delphi watch ether outperform", team=OTHER_TEAM).reply("Watch 1 is set")
    scene.fire(guest, "It has moved")
    (alert,) = app.wait_for(lambda: app.calls("chat.postMessage", text="It has moved"), "an alert")
    assert (alert.team, alert.fields["channel"]) == (OTHER_TEAM, f"D{guest}")
    app.gone.add(f"D{guest}")
    scene.fire(guest, "It has moved again")
    wait_until(lambda: not scene.watches(guest))


def test_owner_can_name_someone_by_a_mention(scene, app):
    with scene.policy_as(scene.policy.read_text()):
        app.post(OWNER, "!delphi block <@U8001|ann>", group=new_channel()).reply("U8001")
        assert '"slack:U8001"' in scene.policy.read_text()
        assert bot_user() not in scene.policy.read_text()


def test_markdown_becomes_mrkdwn(scene):
    said = "## **Odds**\n- **Yes** is *likely*, ~~No~~\n2 * 3 * 4, `**x**`\n```python\n**y**\n```"
    shown = "*Odds*\n\u2022 *Yes* is _likely_, ~No~\n2 * 3 * 4, `**x**`\n```\n**y**\n```"
    assert scene.turn(scene.guest(), said)[1].text == shown


def test_long_reply_comes_whole_and_in_order_and_its_code_stays_code(scene):
    lines = [f"line {number} of the table" for number in range(300)]
    _, post = scene.turn(scene.guest(), "\n".join(["```", *lines, "```", "the end"]))
    assert re.findall("line .*", post.reply("the end")) == lines
    assert len(post.texts) == 2
    assert all(len(text) <= 4000 and text.count("```") == 2 for text in post.texts)


def test_model_reads_what_the_sender_saw(scene):
    text = "{} a &lt; b &amp;amp; <https://a.example/?x&amp;y> <http://b.example|b.example>"
    script, _ = scene.turn(scene.guest(), "ok", text=text)
    assert "a < b &amp; https://a.example/?x&y http://b.example" in str(script.requests)


def test_reply_that_slack_puts_off_is_sent_again(scene, app):
    app.busy["chat.postMessage"] = 1
    assert scene.turn(scene.guest(), "hello")[1].texts == ["hello"]
    assert app.busy["chat.postMessage"] == 0


def test_thread_shows_a_status_until_the_reply(scene, app):
    pause, channel = Pause("done"), new_channel()
    post = app.post(scene.guest(), scene.model.script(pause).prompt, group=channel)

    def statuses():
        return app.calls("assistant.threads.setStatus", channel_id=channel, thread_ts=post.ts)

    app.wait_for(statuses, "a status")
    pause.resume()
    post.reply("done")
    assert len(statuses()) == 1


def test_commands_work_in_each_form_and_only_the_sender_sees_a_slash_commands_answer(scene, app):
    for line in ("/delphi whoami", "/hermes delphi whoami"):
        post = app.slash(guest := scene.guest(), line, group=new_channel())
        assert f"slack:{guest}" in post.reply("Role: guest")
        fields = post.replies[0].fields
        assert (fields["response_type"], fields["unfurl_links"]) == ("ephemeral", False)
    for name in ("help", "start", "new", "stop"):
        forms = [(app.slash, f"/{name}"), (app.slash, f"/hermes {name}")]
        forms += [(app.post, f"!{name}"), (app.post, f" /{name}")]
        answers = {post.reply() for post in [send(scene.guest(), line) for send, line in forms]}
        assert len(answers) == 1 and answers != {scene.model.default}
    assert "/delphi" in app.slash(scene.guest(), "/hermes").reply()


def test_owners_commands_go_to_hermes(scene, app):
    post = app.slash(OWNER, "/help")
    assert post.ack["response_type"] == "ephemeral" and "/model" in post.reply()
    for line in ("/delphi whoami", "/hermes delphi whoami"):
        app.slash(OWNER, line).reply("Role: owner")


def test_edit_or_shared_message_runs_no_command(scene, app):
    guest, victim, channel = scene.guest(), scene.guest(), new_channel()
    before, since = scene.policy.read_text(), len(app.requests)
    edit(app, OWNER, f"!delphi block {victim}")
    edit(app, OWNER, "!help")
    edit(app, guest, f"{MENTION} !help", group=channel)
    scene.say(OWNER, "", attachments=shared(f"/delphi block {victim}"))
    assert scene.say(guest, "", attachments=shared("/delphi whoami")) == scene.model.default
    scene.settle()
    assert scene.policy.read_text() == before
    assert not app.calls("chat.postMessage", channel=channel)
    assert "/model" not in str(app.requests[since:])
    scene.say(OWNER, f"!delphi block <@{victim}>", f"Blocked slack:{victim}")


def test_shared_message_is_quoted_to_the_model(scene):
    script, _ = scene.turn(scene.guest(), "ok", attachments=shared("rain is certain"))
    assert "rain is certain" in str(script.requests)


def test_preview_during_a_turn_is_sanitized_and_expands_no_reference(scene, app):
    thread = new_ts()

    def send(own, theirs):
        app.post(OWNER, own, thread=thread, attachments=[{"title": "News", "text": theirs}])

    others_words_during_a_turn_are_inert(scene, send, thread=thread)


def test_guard_alone_answers_only_those_named(scene, app):
    named, other, channel = scene.guest(), scene.guest(), new_channel()
    callers = f'"slack:{named}" = "guest"\n"slack:*" = "guest"'
    with scene.policy_as(policy('guard = ["slack"]', callers)):
        posts = [app.post(other, "hello"), app.slash(other, "/help")]
        assert not scene.canaries(scene.turn(named, "hello")[0].requests)
        owners, post = scene.turn(OWNER, "hello", group=channel)
        post.wait()
    assert scene.canaries(owners.requests) >= IN_PROMPT
    assert [post.text for post in posts] == ["", ""]


def test_door_survives_a_new_connection_and_a_new_adapter(scene, app):
    for reconnect in (app.hang_up, scene.reconnect):
        before = app.connections
        reconnect()
        app.wait_for(lambda before=before: app.connections > before, "a new connection")
        wait_for_door(app)
        assert scene.turn(scene.guest(), "hello")[1].texts == ["hello"]


def test_with_the_plugin_removed_only_the_owner_is_answered(tmp_path):
    with lived_in(tmp_path) as scene:
        run_public(scene.hermes)
        config = scene.hermes.home / "config.yaml"
        config.write_text(config.read_text().replace(PLUGIN, "removed"))
        scene.hermes.start_gateway()
        assert only_the_owner_reaches_hermes(scene).text == ""
        assert only_the_owner_reaches_hermes(scene, group=new_channel()).text == ""


@pytest.fixture(scope="class")
def opened(tmp_path_factory):
    with lived_in(tmp_path_factory.mktemp("opened")) as scene:
        hermes = scene.hermes
        scene.open_as_release_1_1_did()
        plugin = hermes.home / "plugins" / "button"
        plugin.mkdir()
        (plugin / "__init__.py").write_text(BUTTON_PLUGIN)
        (plugin / "plugin.yaml").write_text("name: button\nkind: standalone\n")
        hermes.configure({"plugins": {"enabled": [*hermes.config["plugins"]["enabled"], "button"]}})
        scene.early = write_before_the_connection(scene)
        hermes.start_gateway()
        yield scene


def write_before_the_connection(scene):
    named, script, strangers = scene.guest(), scene.model.script("once"), scene.model.script("no")
    scene.assign(named, "guest")
    scene.chat.post(scene.guest(), strangers.prompt, wait=False)
    return script, strangers, scene.chat.post(named, script.prompt, group=new_channel(), wait=False)


def lobby_answers_once_and_hermes_never(scene, script, strangers, post):
    post.reply()
    only_the_owner_reaches_hermes(scene)
    assert post.texts == ["once"] and len(script.requests) == 1
    assert not scene.canaries(script.requests) and not scene.requests_with(strangers.prompt)


class TestHomeThatRelease11Opened:
    """Hermes admits everyone here, so only the doors keep a stranger out."""

    @pytest.fixture
    def scene(self, opened):
        return opened

    def test_at_the_start(self, scene):
        lobby_answers_once_and_hermes_never(scene, *scene.early)

    def test_at_a_reconnect(self, scene):
        with scene.chat.holding_envelopes():
            early = write_before_the_connection(scene)
            scene.reconnect()
        lobby_answers_once_and_hermes_never(scene, *early)

    def test_stranger_reaches_no_command_button_or_view_of_hermess(self, scene, app):
        stranger, since = scene.guest(), len(app.requests)
        config = (scene.hermes.home / "config.yaml").read_bytes()
        for line in ("/model", "/sethome", "/hermes restart", "/unheard-of"):
            assert app.slash(stranger, line).ack is None
        for user in (stranger, OWNER):
            button = {"type": "button", "action_id": "launch", "block_id": "b"}
            app.interact(user, "block_actions", group=f"D{user}", actions=[button])
        view = {"type": "modal", "callback_id": "c", "team_id": TEAM}
        for kind in ("shortcut", "message_action", "view_submission", "block_suggestion"):
            app.interact(stranger, kind, callback_id="c", view=view)
        only_the_owner_reaches_hermes(scene)
        assert (scene.hermes.home / "pressed.txt").read_text().split() == [OWNER]
        assert (scene.hermes.home / "config.yaml").read_bytes() == config
        assert not app.calls("respond", since)

    def test_strangers_other_events_cost_nothing(self, scene, app):
        stranger, since = scene.guest(), len(app.requests)
        chat = f"D{stranger}"
        thread = {"user_id": stranger, "channel_id": chat, "thread_ts": new_ts()}
        app.post(stranger, "read this", subtype="file_share", files=[app.file()])
        app.event({"type": "file_shared", "user_id": stranger, "channel_id": chat, "file_id": "F1"})
        app.event({"type": "assistant_thread_started", "assistant_thread": thread})
        app.event({"type": "app_home_opened", "user": stranger, "channel": chat, "tab": "messages"})
        for user in (stranger, OWNER):
            app.event({"type": "pin_added", "user": user, "channel_id": f"D{user}"})
        only_the_owner_reaches_hermes(scene)
        assert stranger not in str(app.requests[since:]) and not scene.kept_by_hermes(stranger)
        assert not app.calls("files.info") and not app.calls("download")

    @pytest.mark.parametrize("text", ["[gateway\n", None], ids=["broken", "lost"])
    def test_with_no_usable_policy(self, scene, text):
        with scene.policy_as(text):
            only_the_owner_reaches_hermes(scene)

    @pytest.mark.parametrize(
        "function", ["slack:SlackDoor._read", "slack:_team", "dispatcher:Dispatcher.admit"]
    )
    def test_with_an_exception_in_the_door(self, scene, app, function):
        scene.plant(f"doors.{function}")
        try:
            assert only_the_owner_reaches_hermes(scene).text == ""
            assert app.slash(scene.guest(), "/model").ack is None
        finally:
            scene.plant()
        assert "The door of slack failed with RuntimeError" in scene.hermes.logs()


def test_each_profile_has_a_door_and_a_policy_of_its_own(tmp_path):
    with lived_in(tmp_path) as scene:
        hermes, first = scene.hermes, scene.chat
        scene.make_public()
        profile = hermes.add_profile("second")
        second = scene.slack.install(profile)
        profile.write_policy('[gateway]\nguard = ["slack"]\n[callers]\n"slack:U1" = "guest"')
        profile.set_variables(SLACK_ALLOWED_USERS="U0OTHER", SLACK_ALLOWED_CHANNELS="C1")
        hermes.start_gateway()
        wait_for_door(first)
        wait_for_door(second)
        unanswered = [second.post("U2", "!help"), second.post("U1", "!help", group="C2")]
        unanswered.append(second.post(OWNER, "!help"))
        assert first.post("U2", "hello", group="C2").reply() == "ok"
        assert second.post("U1", "hello", group="C1").reply() == "ok"
        assert [post.text for post in unanswered] == ["", "", ""]
        assert "slack:U1" in profile.callers() and "slack:U1" not in hermes.callers()
