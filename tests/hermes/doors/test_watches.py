"""What costs no model turn, through Hermes's real Telegram adapter, across two crashes."""

import json

import pytest
from guest_checks import Scene
from hermes_gensyn_delphi.demo import StandIn, address
from hermes_run import Hermes
from hermes_telegram import OWNER, Telegram
from waiting import wait_until

BLOCKED = {"error_code": 403, "description": "Forbidden: bot was blocked by the user"}
DOWN = {"error_code": 502, "description": "Bad Gateway"}


@pytest.fixture
def scene(tmp_path):
    with StandIn() as upstream, Hermes(tmp_path, upstream) as hermes:
        scene = Scene(hermes, Telegram(hermes), "telegram", OWNER)
        scene.world = upstream.world
        scene.make_public()
        yield scene
        scene.chat.close()


def start(scene):
    """Hermes 0.19 connects a moment before the door can be attached."""
    menus = scene.chat.calls["getMyCommands"]
    scene.hermes.start_gateway()
    wait_until(lambda: scene.chat.calls["getMyCommands"] > menus)


def test_guest_lists_movers_gets_a_chart_and_is_told_once_across_a_kill(scene):
    telegram, (guest, blocker, unlucky) = scene.chat, (scene.guest() for _ in range(3))
    ferry, trader = scene.world.add_market("Will the ferry sail on Friday?"), address("trader")
    ferry.buy(trader, 0, 100, at=scene.world.now)

    def alerts(user):
        return [x for x in telegram.messages if x["chat_id"] == user and "Watch 1:" in x["text"]]

    def audited(reason):
        lines = (scene.hermes.data / "audit.jsonl").read_text().splitlines()
        return sum((x["tool"], x["reason"]) == ("alert", reason) for x in map(json.loads, lines))

    start(scene)
    assert "ferry" in scene.say(guest, "/delphi movers", "%")
    telegram.post(guest, "/delphi chart ferry")
    (photo,) = wait_until(lambda: telegram.photos)
    assert photo["chat_id"] == guest and "ferry" in photo["caption"] and photo["is_png"]
    for user in (guest, blocker, unlucky):
        scene.say(user, "/delphi watch ferry above 80%", "Watch 1 is set")

    scene.hermes.stop_gateway(kill=True)
    ferry.buy(trader, 0, 600, at=scene.world.now)
    refusals = {blocker: BLOCKED, unlucky: DOWN}
    telegram.refusal = lambda method, fields: refusals.get(fields.get("chat_id"))
    start(scene)
    wait_until(lambda: audited("granted") and audited("chat_closed"))
    (alert,) = alerts(guest)
    assert f"above 80%. It is at {ferry.probability(0) / 10**16:.1f}%" in alert["text"]
    assert json.loads(alert["link_preview_options"]) == {"is_disabled": True}

    # This round's last alert is a new one, so a repeat would have come by then.
    scene.say(guest, "/delphi watch ferry above 90%", "Watch 2 is set")
    scene.hermes.stop_gateway(kill=True)
    ferry.buy(trader, 0, 1000, at=scene.world.now)
    refusals.clear()
    start(scene)
    wait_until(lambda: alerts(unlucky) and "Watch 2:" in str(telegram.sent("text", guest)))
    assert "no watch" in scene.say(blocker, "/delphi watches", "watch")
    assert [len(alerts(user)) for user in (guest, blocker, unlucky)] == [1, 0, 1]
    assert not scene.model.requests
