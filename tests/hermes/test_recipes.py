"""The commands of docs/recipes.md, as they are written there, on a real gateway."""

import json
import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hermes_discord import CHANNEL, PATRON, Discord
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_model import Pause
from hermes_run import Hermes
from hermes_telegram import GROUP, OWNER, Telegram
from waiting import wait_until

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text("utf-8")
MEMBERS = [str(user) for user in range(1001, 1031)]


def section(title):
    return re.search(rf"(?ms)^#+ {re.escape(title)}\n(.*?)(?=^## |\Z)", PAGE)[1]


def commands(title):
    """What a shell would make of each line, with this rig's owner and members."""
    listed = " ".join(f"telegram:{user}" for user in MEMBERS)
    lines = "".join(re.findall(r"(?s)```sh\n(.*?)```", section(title)))
    lines = lines.replace("$(cat members.txt)", listed).replace("--owner 123", f"--owner {OWNER}")
    lines = lines.replace("role:555", f"role:{PATRON}")
    return [shlex.split(line)[1:] for line in lines.splitlines()]


def chat_command(trouble):
    return re.search(rf"\| {trouble} \| `([^`]*)`", section("An emergency"))[1]


def follow(hermes, words):
    """Without Hermes's own command, which takes seconds to start."""
    assert words[0] == "gensyn"
    assert main(words[1:], Settings({"HERMES_HOME": str(hermes.home)})) == 0


@pytest.fixture(scope="module")
def bot(tmp_path_factory):
    with Hermes(tmp_path_factory.mktemp("recipes")) as hermes:
        chat, discord = Telegram(hermes), Discord(hermes)
        opening, restart = commands("Recipes")
        done = hermes.run(*opening, "--yes")
        assert (done.returncode, restart) == (0, ["gateway", "restart"]), done.stdout + done.stderr
        closing, by_role, _ = commands("Discord")
        follow(hermes, [*closing, "--yes"])
        hermes.start_gateway()
        for words in (*commands("A paid tier"), by_role):
            follow(hermes, words)
        yield hermes, chat, discord
        chat.close()
        discord.close()


def test_members_are_served_while_guests_use_up_their_pool_and_the_cost_is_one_command(bot, capsys):
    hermes, chat, _ = bot
    assert "Members get 200" in chat.post("2000", "/start").reply()
    hermes.model.tokens = 700_000  # At the recipe's price, more than guests have for a day.
    assert chat.post("2001", "hello").reply() == "ok"
    hermes.model.tokens = 8_000
    with chat.together():
        guests = [chat.post(str(user), "hello") for user in range(2002, 2012)]
        members = [chat.post(user, "hello") for user in MEMBERS]
    assert [post.reply() for post in members] == ["ok"] * 30
    assert all("This bot has reached its limit" in post.reply() for post in guests)
    assert "Questions: none" in chat.post("2012", "/delphi whoami").reply()
    month = datetime.now(UTC).date() + timedelta(days=30)
    assert f"member until {month}" in chat.post(MEMBERS[0], "/delphi whoami").reply()

    # Tomorrow, all this will be a day old.
    events = [json.loads(x) for x in (hermes.data / "audit.jsonl").read_text().splitlines()]
    noon = f"{datetime.now(UTC).date() - timedelta(days=1)}T12:00:00.000Z"
    with (hermes.data / "audit.jsonl").open("a") as trail:
        trail.writelines(json.dumps({**event, "time": noon}) + "\n" for event in events)
    capsys.readouterr()
    (cost,) = commands("What did it cost?")
    follow(hermes, cost)
    assert f"{(700_000 + 30 * 8_000) * 3 / 10**6:.2f}" in capsys.readouterr().out


def test_bot_is_paused_and_resumed_from_the_chat(bot):
    hermes, chat, _ = bot
    held = Pause("too late")
    running = chat.post(MEMBERS[1], hermes.model.script(held).prompt)
    held.wait()
    chat.post(OWNER, chat_command("The bot must stop now")).reply("Paused on discord, telegram")
    held.resume()
    assert running.reply() == chat.post(MEMBERS[2], "hello").reply() == "Back at noon."
    chat.post(OWNER, chat_command("It is over")).reply("Resumed")
    assert chat.post(MEMBERS[2], "hello").reply() == "ok"


def test_owner_bans_by_reply_and_lifting_it_gives_the_month_back(bot):
    _, chat, _ = bot
    user, group = MEMBERS[3], {"id": int(GROUP), "type": "supergroup"}
    sender = {"id": int(user), "is_bot": False, "first_name": "Ann"}
    spam = {"message_id": 1, "date": 1, "chat": group, "from": sender, "text": "spam"}
    ban = chat.post(OWNER, chat_command("One person"), group=GROUP, reply_to_message=spam)
    ban.reply(f"Blocked telegram:{user}")
    ignored = chat.post(user, "hello")
    chat.post(OWNER, f"/delphi unblock {user}").reply("role is member until")
    assert not ignored.text


def test_raid_shuts_out_guests_alone_and_a_member_is_told_of_their_end(bot):
    hermes, chat, _ = bot
    pause, resume, shut, reopen = commands("An emergency")
    follow(hermes, pause)
    chat.post(MEMBERS[4], "hello").reply("paused")
    follow(hermes, resume)
    follow(hermes, shut)
    raider = chat.post("3000", "/start")
    assert (chat.post(MEMBERS[5], "hello").reply(), raider.text) == ("ok", "")
    follow(hermes, reopen)
    chat.post("3000", "/start").reply("Members get")

    over = f'{{ role = "member", until = {datetime.now(UTC).date() - timedelta(days=1)} }}'
    follow(hermes, ["gensyn", "policy", "set", "callers.telegram:4000", over])
    (notice,) = wait_until(lambda: [x for x in chat.messages if str(x["chat_id"]) == "4000"])
    assert "has ended" in notice["text"]


def test_discord_role_makes_a_member_until_it_is_taken_away_or_they_are_banned(bot):
    _, _, discord = bot
    discord.roles = {user: [PATRON] for user in ("71", "72", "73")}
    assert "Role: member" in discord.post("71", "/delphi whoami", group=CHANNEL).reply()
    discord.post(OWNER, "/delphi block <@72>", group=CHANNEL).reply("Blocked discord:72")
    del discord.roles["71"]
    first, *_ = (discord.post(x, "/delphi whoami", group=CHANNEL) for x in ("71", "72", "74", "73"))
    assert re.findall(r"discord:7\d", first.reply("discord:73")) == ["discord:73"]
