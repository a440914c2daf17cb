"""A bot that release 1.1 opened. Hermes admits everyone there, so the doors stand alone."""

import re

import pytest
from guest_checks import Scene, only_the_owner_reaches_hermes
from hermes_run import Hermes
from hermes_telegram import OWNER, Telegram
from waiting import wait_until

pytestmark = pytest.mark.gateway

MEMBER, EARLY = "77", "78"


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    with Hermes(tmp_path_factory.mktemp("open")) as hermes:
        telegram = Scene(hermes, Telegram(hermes), "telegram", OWNER)
        generic = telegram.beside(hermes.add_chat(toolsets=None), "testchat")
        telegram.open_as_release_1_1_did()
        telegram.rewrite_policy(
            '[gateway]\nguard = ["telegram", "testchat"]\n[callers]\n'
            f'"telegram:{OWNER}" = "owner"\n"testchat:{OWNER}" = "owner"\n"telegram:*" = "guest"\n'
            + "".join(f'"{x}" = "guest"\n' for x in (f"telegram:{MEMBER}", f"testchat:{MEMBER}"))
        )
        telegram.assign(EARLY, "guest")
        telegram.waiting = backlog(telegram)
        hermes.start_gateway()
        yield {"telegram": telegram, "testchat": generic}
        telegram.chat.close()


@pytest.fixture
def scene(scenes):
    yield scenes["telegram"]
    scenes["telegram"].plant()


def backlog(scene):
    """Messages that Telegram holds for the bot, which come before a door may be attached."""
    strangers, members = scene.model.script("served"), scene.model.script("once")
    for _ in range(3):
        scene.chat.post(scene.guest(), strangers.prompt)
    return strangers, members, scene.chat.post(EARLY, members.prompt)


def assert_backlog_stayed_out(scene, strangers, members, post):
    post.reply("once")
    only_the_owner_reaches_hermes(scene)
    assert post.text == "once" and len(members.requests) == 1
    assert not strangers.requests and not scene.canaries(members.requests)
    assert not scene.kept_by_hermes(strangers.prompt) and not scene.kept_by_hermes(members.prompt)


def test_at_the_start_no_stranger_gets_a_turn(scene):
    assert_backlog_stayed_out(scene, *scene.waiting)


def test_owner_is_told_once_what_to_run(scene):
    def told():
        return re.findall("gensyn public telegram --owner 42", str(scene.chat.sent("text", OWNER)))

    wait_until(told)
    assert len(told()) == 1


def test_only_those_who_are_named_are_answered(scenes):
    for scene in scenes.values():
        assert not only_the_owner_reaches_hermes(scene).text
        script, reply = scene.turn(MEMBER, "hello")
        assert reply.text == "hello" and not scene.canaries(script.requests)


def test_no_kind_of_update_from_a_stranger_reaches_hermes(scene):
    """Hermes would download the photo, answer the button, and offer the owner's skills inline."""
    stranger = {"id": int(scene.guest()), "is_bot": False, "first_name": "Eve"}
    photo = [{"file_id": "a", "file_unique_id": "a", "width": 1, "height": 1}]
    scene.chat.chatter(str(stranger["id"]), "", photo=photo)
    scene.chat.press(str(stranger["id"]), OWNER, "ea:once:1", answered=False)
    scene.chat.update(inline_query={"id": "1", "from": stranger, "query": "", "offset": ""})
    assert scene.chat.press(OWNER, OWNER, "ea:once:1")
    only_the_owner_reaches_hermes(scene)
    calls = [scene.chat.calls[x] for x in ("getFile", "answerInlineQuery", "answerCallbackQuery")]
    assert calls == [0, 0, 1]


@pytest.mark.parametrize(
    ("platform", "function"),
    [
        ("telegram", "doors.telegram:TelegramDoor._update_arrives"),
        ("telegram", "doors.telegram:TelegramDoor._read"),
        ("telegram", "doors.dispatcher:Dispatcher.admit"),
        ("telegram", "profiles:Profile.lobby"),
        ("testchat", "doors.door:Door.read_event"),
        ("testchat", "doors.dispatcher:Dispatcher.screen"),
        ("testchat", "doors.dispatcher:Dispatcher._profile"),
    ],
)
def test_exception_in_a_door_lets_only_the_owner_in(scene, scenes, platform, function):
    scene.plant(function)
    assert not only_the_owner_reaches_hermes(scenes[platform]).text


def test_message_that_the_door_misses_is_answered_once_by_the_lobby(scene):
    scene.plant("doors.telegram:TelegramDoor._update_arrives")
    script, reply = scene.turn(MEMBER, "**once**")
    only_the_owner_reaches_hermes(scene)
    assert reply.text == "<b>once</b>" and not scene.canaries(script.requests)


def test_at_a_reconnect_no_stranger_gets_a_turn(scene):
    scene.chat.refusal = lambda method, _: method == "getMe" and waiting.append(backlog(scene))
    waiting = []
    scene.reconnect()
    scene.chat.refusal = lambda *_: None
    strangers, members, post = waiting[0]
    post.reply("once")
    only_the_owner_reaches_hermes(scene)
    assert not strangers.requests and not scene.canaries(members.requests)
    assert not scene.kept_by_hermes(strangers.prompt) and not scene.kept_by_hermes(members.prompt)


def test_after_public_no_stranger_reaches_hermes_with_the_plugin_removed(scenes):
    hermes = scenes["telegram"].hermes
    hermes.stop_gateway()  # After a kill, Hermes would be busy resuming the owner's turns.
    runs = [hermes.run("gensyn", "public", x, "--owner", OWNER, "--yes") for x in scenes]
    assert [run.returncode for run in runs] == [1, 0]  # Doctor fails until both are closed.
    hermes.disable_plugin()
    hermes.start_gateway()
    for scene in scenes.values():
        assert not only_the_owner_reaches_hermes(scene).text
    # In a new conversation, since Hermes 0.22 keeps an old one's list of tools.
    script, _ = scenes["testchat"].turn(OWNER, "hello", group="new")
    assert "terminal" in script.known and "delphi_search_markets" not in script.known
