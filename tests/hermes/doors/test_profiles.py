"""One real gateway with several profiles: each is guarded by its own policy, or not at all."""

import time
from contextlib import closing

import pytest
from guest_checks import Scene
from hermes_gensyn_delphi.lobby.watches.store import Store
from hermes_model import Model
from hermes_run import Hermes
from hermes_telegram import BOT, OWNER, Telegram
from waiting import wait_until

pytestmark = pytest.mark.gateway

SHOP, BOB, CAT = "-100555", "43", "44"
# Hermes 0.19 continues a person's conversation, with its SOUL.md, in the next profile that they
# write to. So nobody here reaches Hermes's agent in two profiles.
USERS = {"first": (OWNER, BOB), "second": (OWNER, BOB), "private": (CAT,)}


def policy(owner, prompt, platforms='"telegram", "testchat"'):
    owners = f'"telegram:{owner}" = "owner"\n"testchat:{owner}" = "owner"'
    return f'[gateway]\npublic = [{platforms}]\nprompt = "{prompt}"\n[callers]\n{owners}\n'


@pytest.fixture(scope="module")
def hermes(tmp_path_factory):
    with Hermes(tmp_path_factory.mktemp("profiles")) as hermes:
        hermes.profiles = {"first": hermes}
        hermes.profiles |= {name: hermes.add_profile(name) for name in ("second", "private")}
        hermes.chats, hermes.bots = {}, {}
        for number, (name, profile) in enumerate(hermes.profiles.items()):
            profile.environ = hermes.environ
            hermes.chats[name], hermes.bots[name] = profile.add_chat(), Telegram(profile)
            profile.set_variables(
                TELEGRAM_BOT_TOKEN=f"7:made-up-{number}",
                TELEGRAM_ALLOWED_USERS=f"{OWNER},{BOB},{CAT}",
                TELEGRAM_REACTIONS="true",
            )
            (profile.home / "SOUL.md").write_text(f"soul-of-{name}")
            (profile.home / "lobby.md").write_text(f"lobby-of-{name}")
        second = hermes.profiles["second"]
        hermes.write_policy(policy(OWNER, hermes.home / "lobby.md"))
        second.write_policy(policy(BOB, second.home / "lobby.md"))
        routes = [
            {"name": name, "platform": "telegram", "chat_id": chat, "profile": name}
            for name, chat in (("second", SHOP), ("private", "-100556"))
        ]
        hermes.configure({"gateway": {"profile_routes": routes}})
        hermes.start_gateway()
        yield hermes
        for bot in hermes.bots.values():
            bot.close()


def answerer(hermes, chat, user, **where):
    """Whose agent or lobby answers this person."""
    script = hermes.model.script("answered")
    chat.post(user, script.prompt, **where).reply("answered")
    marks = [f"{what}-of-{name}" for what in ("soul", "lobby") for name in hermes.profiles]
    (mark,) = [mark for mark in marks if mark in str(script.requests)]
    return mark


@pytest.mark.parametrize("platform", ["bots", "chats"])
def test_each_profile_has_its_own_owner_and_lobby(hermes, platform):
    chats = getattr(hermes, platform).items()
    assert {name: [answerer(hermes, x, user) for user in USERS[name]] for name, x in chats} == {
        "first": ["soul-of-first", "lobby-of-first"],
        "second": ["lobby-of-second", "soul-of-second"],
        "private": ["soul-of-private"],
    }


def test_routed_chat_is_answered_by_the_lobby_of_the_profile_that_it_is_routed_to(hermes):
    assert answerer(hermes, hermes.bots["first"], "1001", group=SHOP) == "lobby-of-second"


def test_routed_chat_gets_its_digest_from_the_bot_that_is_in_it(hermes):
    bot = hermes.bots["first"]
    bot.post(BOB, "/delphi digest 09:00", group=SHOP).reply("daily")
    with closing(Store(hermes.profiles["second"].data)) as store, store.open() as rows:
        rows.add_notice("The digest", time.time(), digest=rows.digests()[0].id)
    bot.wait_for(("text", SHOP, "The digest"))
    assert not hermes.bots["second"].sent("text", SHOP)


def test_route_to_an_unguarded_profile_does_not_lead_around_the_bots_own_guard(hermes):
    assert answerer(hermes, hermes.bots["first"], BOB, group="-100556") == "lobby-of-first"


def test_alert_goes_to_the_owner_of_its_own_profile(hermes):
    def told(name):
        texts = hermes.bots[name].sent("text", BOB), hermes.chats[name].sent("text", f"dm-{BOB}")
        return "the policy file is broken" in str(texts)

    hermes.profiles["second"].write_policy("[gateway")
    wait_until(lambda: told("second"))
    assert not told("first")
    assert "policy file" not in str(hermes.bots["first"].sent("text", OWNER))


def test_addressed_command_keeps_its_words_on_a_bot_with_no_guard(hermes):
    bot = hermes.bots["private"]
    assert "Role: " in bot.post(OWNER, f"/delphi@{BOT['username']} whoami").reply("Role")


def test_platform_can_be_guarded_and_freed_while_the_gateway_runs(hermes):
    profile, bot = hermes.profiles["private"], hermes.bots["private"]
    wait_until(lambda: "model" in bot.menu())
    profile.write_policy(policy(OWNER, profile.home / "lobby.md"))
    assert answerer(hermes, bot, CAT) == "lobby-of-private"
    assert answerer(hermes, hermes.chats["private"], CAT) == "lobby-of-private"
    wait_until(lambda: "model" not in bot.menu() and "model" in bot.menu(OWNER))
    profile.write_policy(policy(OWNER, profile.home / "lobby.md", platforms=""))
    assert answerer(hermes, bot, CAT) == "soul-of-private"
    wait_until(lambda: "model" in bot.menu() and bot.menu(OWNER) == bot.menu())


def test_under_the_provider_moa_no_model_of_a_guests_gets_anything_of_the_owners(tmp_path):
    with Hermes(tmp_path) as hermes:
        scene, adviser = (
            Scene(hermes, Telegram(hermes), "telegram"),
            Model(hermes.namespace.listen()),
        )
        models = {"last": hermes.model, "adviser": adviser}
        preset = {
            "reference_models": [{"provider": "adviser", "model": "a"}],
            "aggregator": {"provider": "last", "model": "b"},
        }
        hermes.config["model"] = {"provider": "moa", "default": "mix", "context_length": 128000}
        hermes.configure(
            {
                "providers": {x: {"base_url": y.url, "api_key": "none"} for x, y in models.items()},
                "moa": {"presets": {"mix": preset}, "default_preset": "mix"},
            }
        )
        scene.make_public()
        hermes.start_gateway()
        assert scene.turn(scene.guest(), "hello")[1].text == "hello"
        assert not scene.canaries(hermes.model.requests, adviser.requests)
        scene.chat.ask(OWNER, "hello")
        assert "canary-soul" in scene.canaries(hermes.model.requests) and adviser.requests
        adviser.close()
        scene.chat.close()
