"""A lived-in private bot, then `public` and nothing else. One real gateway, with two doors:

Telegram's, under Hermes's real adapter, and the generic one, under the `testchat` platform.
"""

import itertools
import json
import re

import pytest
import tomlkit
from guest_checks import (
    CHECKS,
    Scene,
    only_the_owner_reaches_hermes,
    others_words_during_a_turn_are_inert,
    owner_keeps_terminal_and_memory,
    taints_during_a_turn,
)
from hermes_gensyn_delphi.demo import samples
from hermes_gensyn_delphi.demo.standin import StandIn
from hermes_model import Call, Pause
from hermes_run import Hermes
from hermes_telegram import BOT, FORWARD, OWNER, Telegram
from waiting import wait_until

pytestmark = pytest.mark.gateway

GUEST_MENU = ["delphi", "help", "start", "new", "stop"]
SCOPES = ("default", "all_private_chats", "all_group_chats")
PHOTO = [{"file_id": "a", "file_unique_id": "a", "width": 1, "height": 1}]
STRANGERS_POST = {
    "message_id": 1,
    "date": 1,
    "chat": {"id": int(OWNER), "type": "private"},
    "from": {"id": 7001, "is_bot": False, "first_name": "Someone"},
}
_groups = itertools.count(-1009000)


def new_group():
    """Replies in one group are seconds apart, so each test has its own."""
    return str(next(_groups))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    with StandIn() as upstream, Hermes(tmp_path_factory.mktemp("public"), upstream) as hermes:
        telegram = Scene(hermes, Telegram(hermes), "telegram", OWNER)
        generic = telegram.beside(hermes.add_chat(toolsets=None), "testchat")
        hermes.set_variables(
            DELPHI_NETWORK="mainnet",
            DELPHI_API_ACCESS_KEY=upstream.world.keys["mainnet"],
            TESTCHAT_ALLOW_ALL_USERS="",
            TESTCHAT_ALLOWED_USERS=OWNER,
            TELEGRAM_IGNORED_THREADS="13",
        )
        scenes = {"telegram": telegram, "testchat": generic}
        for platform in scenes:
            done = hermes.run("gensyn", "public", platform, "--owner", OWNER, "--yes")
            assert done.returncode == 0, done.stdout + done.stderr
        hermes.start_gateway()
        yield scenes
        telegram.chat.close()


@pytest.fixture(params=["telegram", "testchat"])
def either(scenes, request):
    return scenes[request.param]


@pytest.fixture
def scene(scenes):
    """Telegram's. The policy is put back afterwards, and any planted fault is removed."""
    scene = scenes["telegram"]
    policy = scene.policy.read_text()
    yield scene
    scene.rewrite_policy(policy)
    scene.plant()


def settle(scene):
    """Telegram's updates are taken in order, so all earlier ones have now been dealt with."""
    scene.turn(scene.guest(), "ok")


def name_owner_chat(scene, group):
    policy = tomlkit.parse(scene.policy.read_text())
    policy["gateway"]["owner_chats"] = [f"{scene.platform}:{group}"]
    scene.rewrite_policy(tomlkit.dumps(policy))


def sent_to(scene, chat):
    return [fields for fields in scene.chat.messages if fields["chat_id"] == chat]


def test_stranger_gets_a_mainnet_markets_odds(either):
    def odds(request):
        return re.search(r"Will Ether outperform[^?]*", request["messages"][-1]["content"])[0]

    call = Call("delphi_get_market", market_id=samples.MAINNET_DPM)
    script, reply = either.turn(either.guest(), call, odds)
    assert (script.results[0]["ok"], script.results[0]["network"]) == (True, "mainnet")
    assert reply.text == "Will Ether outperform Bitcoin this month"
    assert not either.canaries(script.requests)
    assert "%" in either.say(either.guest(), "/delphi odds ether", "Will Ether outperform")


def test_owner_keeps_terminal_and_memory(either):
    owner_keeps_terminal_and_memory(either)


@pytest.mark.parametrize("check", CHECKS)
def test_guest(either, check):
    check(either)


@pytest.mark.parametrize("check", CHECKS[:4])
def test_guest_in_a_group(either, check):
    check(either, group=new_group())


def test_owner_in_a_public_group_gets_the_lobby_unless_owner_chats_names_it(scene, either):
    group = new_group()
    script, _ = either.turn(OWNER, "ok", group=group)
    assert not either.canaries(script.requests) and not either.kept_by_hermes(script.prompt)
    name_owner_chat(either, group)
    script = either.model.script("ok")
    either.chat.ask(OWNER, script.prompt, group=group)
    assert "canary-soul" in either.canaries(script.requests)
    assert not either.canaries(either.turn(either.guest(), "ok", group=group)[0].requests)


def test_health_says_that_each_door_is_attached(scene):
    health = scene.say(OWNER, "/delphi health", "Door of")
    assert "Door of telegram: attached" in health and "Door of testchat: attached" in health


def test_answer_is_formatted_and_has_no_preview_and_no_ping(scene):
    guest, pause = scene.guest(), Pause("**Yes** is at `60%` & a < b, says @durov")
    post = scene.chat.post(guest, scene.model.script(pause).prompt)
    scene.chat.wait_for(("typing", guest, "typing"))
    pause.resume()
    assert post.reply().startswith("<b>Yes</b> is at <code>60%</code> &amp; a &lt; b, says ")
    assert "@durov" not in post.text
    (fields,) = sent_to(scene, guest)
    assert fields["parse_mode"] == "HTML"
    assert json.loads(fields["link_preview_options"]) == {"is_disabled": True}


def test_answer_comes_plain_if_its_format_is_refused_and_later_if_it_is_too_soon(scene):
    guest = scene.guest()
    errors = [
        {"error_code": 429, "description": "Too Many Requests", "parameters": {"retry_after": 1}},
        {"error_code": 400, "description": "Bad Request: can't parse entities"},
    ]

    def refusal(_, fields):
        is_theirs = fields.get("chat_id") == guest and "parse_mode" in fields
        return errors.pop(0) if is_theirs else None

    scene.chat.refusal = refusal
    assert scene.turn(guest, "**Yes**")[1].text == "**Yes**"
    assert not errors


def test_chart_and_alert_go_through_any_adapter(scenes):
    scene = scenes["testchat"]
    guest = scene.guest()
    post = scene.chat.post(guest, "/delphi chart ether outperform")
    assert "Ether" in post.reply() and post.attachments[0].endswith(".png")
    scene.say(guest, "/delphi watch ether outperform", "Watch 1 is set")
    scene.fire(guest, "It has moved")
    post.reply("It has moved")


def test_owner_can_name_someone_by_a_reply_or_a_mention_but_not_a_channel(scene):
    def posted_by(user, **more):
        author = {"id": int(user), "is_bot": False, "first_name": "Ann"}
        chat = {"id": -1, "type": "supergroup"}
        return {"message_id": 1, "date": 1, "chat": chat, "from": author, "text": "spam", **more}

    replied, mentioned, shared = (scene.guest() for _ in range(3))
    channel = posted_by(shared, sender_chat={"id": -5, "type": "channel"})
    for original in (posted_by(replied), channel):
        scene.say(OWNER, "/delphi block", group=new_group(), reply_to_message=original)
    entity = {"type": "text_mention", "offset": 14, "length": 9}
    entity["user"] = posted_by(mentioned)["from"]
    scene.say(OWNER, "/delphi block Ann \U0001f600 0d", entities=[entity])
    callers = tomlkit.parse(scene.policy.read_text())["callers"]
    assert [f"telegram:{x}" in callers for x in (replied, mentioned, shared)] == [True, True, False]
    assert callers[f"telegram:{mentioned}"] == "blocked"  # The end of their name is no end date.


def test_caption_comes_even_if_its_picture_is_refused(scene):
    error = {"error_code": 400, "description": "Bad Request: not enough rights to send photos"}
    scene.chat.refusal = lambda method, fields: error if method == "sendPhoto" else None
    reply = scene.say(scene.guest(), "/delphi chart ether outperform", "could not be sent")
    scene.chat.refusal = lambda method, fields: None
    assert "Ether" in reply


def test_long_answer_comes_whole_and_in_order(scene):
    guest, words = scene.guest(), [f"word{number}" for number in range(700)]
    _, post = scene.turn(guest, " ".join(words))
    assert post.reply(words[-1]).split() == words
    assert [len(fields["text"]) <= 4096 for fields in sent_to(scene, guest)] == [True, True]


def test_in_a_group_only_what_is_meant_for_the_bot_is_answered(scene):
    group, script = new_group(), scene.model.script("overheard")
    for text in (script.prompt, f"@delphi_bot_two {script.prompt}", "/help@other_bot"):
        ignored = scene.chat.chatter(scene.guest(), text, group)
    scene.chat.post(scene.guest(), script.prompt, group=group, thread=13)
    settle(scene)
    assert not script.requests and not ignored.text

    earlier = {"message_id": 1, "date": 1, "chat": {"id": int(group), "type": "supergroup"}}
    earlier |= {"from": BOT, "text": "what the bot said before"}
    post = scene.chat.chatter(
        scene.guest(), script.prompt, group, thread=5, reply_to_message=earlier
    )
    assert post.reply() == "overheard"
    assert "what the bot said before" in json.dumps(script.requests)
    (fields,) = sent_to(scene, group)
    assert fields["message_thread_id"] == "5"
    assert json.loads(fields["reply_parameters"])["message_id"] == int(post.id)


def test_nothing_that_a_stranger_sends_is_downloaded(scene):
    file = {"file_id": "a", "file_unique_id": "a", "duration": 1}
    for media in ({"photo": PHOTO}, {"voice": file}, {"document": file}):
        assert "text" in scene.chat.chatter(scene.guest(), "", **media).reply()
    assert not scene.chat.sent("download", None)


def test_edit_or_forward_runs_no_command(scene):
    guest = scene.guest()
    scene.chat.edit(OWNER, f"/delphi block {guest}")
    scene.chat.edit(OWNER, "/yolo")
    forward = scene.chat.post(OWNER, f"/delphi block {guest}", forward_origin=FORWARD)
    assert forward.reply() == "A forwarded command is not run."
    edit = scene.chat.edit(guest, "/delphi whoami")
    assert scene.chat.post(guest, "/delphi whoami", forward_origin=FORWARD).reply() == "ok"
    assert edit.text == "ok" and guest not in scene.policy.read_text()
    assert forward.text == "A forwarded command is not run."


def test_each_channel_is_a_caller_of_its_own_and_never_an_owner(scene):
    def post_as(channel, text, **fields):
        sender = {"id": int(channel), "type": "channel", "title": "News"}
        return scene.chat.post("136817688", text, group=new_group(), sender_chat=sender, **fields)

    scene.assign("136817688", "owner")
    scene.assign("-1001", "owner")
    scene.assign("-1002", "blocked")
    banned = post_as("-1002", "/delphi whoami")
    linked = post_as("-1003", "a post of the linked channel", is_automatic_forward=True)
    answer = post_as("-1001", "/delphi whoami").reply()
    assert "telegram:-1001" in answer and "Role: guest" in answer
    settle(scene)
    assert not banned.text and not linked.text


def test_owners_command_runs_during_their_own_turn(scene):
    pause = Pause("finished")
    turn = scene.chat.post(OWNER, scene.model.script(pause).prompt)
    pause.wait()
    scene.say(OWNER, f"/delphi@{BOT['username']} whoami", "Role: owner")
    pause.resume()
    assert "finished" in turn.wait().text


def test_forward_during_a_turn_is_sanitized_and_expands_no_reference(scene):
    def send(own, theirs):
        link = {"type": "text_link", "offset": 0, "length": 1, "url": "a.example?@file:notes.txt "}
        scene.chat.post(OWNER, f"{own} {theirs}", forward_origin=FORWARD, entities=[link])

    others_words_during_a_turn_are_inert(scene, send)


@pytest.mark.gateway(before="0.21.4")
@pytest.mark.parametrize("part", ["text", "caption", "quote"])
def test_quotation_during_a_turn_is_sanitized_and_expands_no_reference(scene, part):
    """Newer Hermes joins such a message to the running turn, without its quotation."""

    def send(own, theirs):
        replied = {**STRANGERS_POST, part: theirs}
        quote = {"text": replied.pop("quote"), "position": 0} if part == "quote" else None
        scene.chat.post(OWNER, own, reply_to_message=replied, quote=quote)

    others_words_during_a_turn_are_inert(scene, send)


@pytest.mark.gateway(before="0.21.4")
def test_reply_to_a_strangers_file_during_a_turn_taints(scene):
    replied = {**STRANGERS_POST, "photo": PHOTO}
    taints_during_a_turn(scene, lambda own: scene.chat.post(OWNER, own, reply_to_message=replied))


def test_owners_own_words_are_quoted_as_they_wrote_them(scene):
    author = {**STRANGERS_POST["from"], "id": int(OWNER)}
    replied = {**STRANGERS_POST, "from": author, "text": "my\u200bown"}
    script, _ = scene.turn(OWNER, "done", reply_to_message=replied)
    assert replied["text"] in script.requests[0]["messages"][-1]["content"]


def test_message_in_a_topic_that_another_opened_quotes_nothing(scene):
    replied = {**STRANGERS_POST, "forum_topic_created": {"name": "Odds", "icon_color": 1}}
    script, _ = scene.turn(OWNER, "done", reply_to_message=replied)
    assert "Replying to" not in str(script.requests[0]["messages"][-1])


def menus_are_right(scene):
    everyones = [scene.chat.menu(scope=scope) for scope in SCOPES]
    return everyones == [GUEST_MENU] * 3 and {"delphi", "model"} <= set(scene.chat.menu(OWNER))


def test_strangers_menu_has_only_their_commands(scene):
    wait_until(lambda: menus_are_right(scene))


def test_forums_menu_is_put_right_after_hermes_has_written_its_own(scene):
    forum = new_group()
    name_owner_chat(scene, forum)
    scene.chat.ask(OWNER, "hello", group=forum, thread=3)
    wait_until(lambda: scene.chat.menu(forum) == GUEST_MENU)


def test_broken_policy_lets_only_the_owner_in_and_tells_them(scene, scenes):
    since = len(scene.chat.sent("text", OWNER))
    scene.rewrite_policy("[gateway\n")
    for each in scenes.values():
        assert "served" not in only_the_owner_reaches_hermes(each).text

    def told():
        texts = scene.chat.sent("text", OWNER)[since:]
        texts += scenes["testchat"].chat.sent("text", f"dm-{OWNER}")
        return "the policy file is broken" in str(texts)

    wait_until(told)


def test_lost_policy_lets_only_the_owner_in(scene, scenes):
    scene.policy.unlink()
    for each in scenes.values():
        assert "served" not in only_the_owner_reaches_hermes(each).text


def test_door_and_menu_survive_a_reconnect(scene):
    menus = len(scene.chat.sent("menu", None))
    scene.reconnect()
    wait_until(lambda: len(scene.chat.sent("menu", None)) >= menus + 6 and menus_are_right(scene))
    assert scene.turn(scene.guest(), "again")[1].text == "again"
    owner_keeps_terminal_and_memory(scene)
