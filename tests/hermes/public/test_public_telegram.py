"""A bot that release 1.1 opened, and then `public`: Hermes's real adapter, a mock Bot API."""

import json
import shlex
from pathlib import Path

import pytest
import yaml
from dotenv import dotenv_values
from hermes_run import VERSION, Hermes, Profile
from hermes_telegram import OWNER, Telegram
from printed_fix import apply

pytestmark = pytest.mark.gateway

SAMPLE = Path(__file__).parents[2] / "released/v1.1/opened-home"
COMMAND = f"gensyn public telegram --owner {OWNER}"


def as_release_1_1_left_it(hermes):
    """The sample's files, with this rig's model and Bot API."""
    config = yaml.safe_load((SAMPLE / "config.yaml").read_text())
    hermes.configure(config | {"terminal": {"cwd": str(hermes.user_home)}})
    policy = hermes.data / "policy.toml"
    hermes.set_variables(**dotenv_values(SAMPLE / "env") | {"DELPHI_POLICY": str(policy)})
    hermes.data.mkdir(parents=True)
    for name in ("policy.toml", "guard.json"):
        (hermes.data / name).write_bytes((SAMPLE / name).read_bytes())


def doctor(hermes):
    done = hermes.run("gensyn", "doctor", "--json")
    return done.returncode, {x["id"]: x for x in json.loads(done.stdout)["checks"]}


def test_owner_is_told_what_to_run_and_it_opens_the_lobby_and_closes_hermes(tmp_path):
    with Hermes(tmp_path) as hermes:
        chat = Telegram(hermes)
        as_release_1_1_left_it(hermes)
        (hermes.home / "SOUL.md").write_text("canary-soul")

        def notices():
            return [x for x in chat.messages if COMMAND in x["text"].replace("\\", "")]

        hermes.start_gateway()
        chat.wait_until(notices, "the notice")
        early = hermes.model.script("unheard")
        chat.post("1001", early.prompt)
        chat.post(OWNER, "/delphi whoami").reply("owner")
        hermes.stop_gateway(kill=True)

        done = hermes.run(*COMMAND.split(), "--yes")
        assert done.returncode == 0, done.stdout + done.stderr
        assert "The lobby uses the model scripted" in done.stdout
        apply(done.stdout.partition("To get them back:")[2])
        hermes.start_gateway()
        guest, owner = hermes.model.script("welcome"), hermes.model.script("at your service")
        chat.post("1001", guest.prompt).reply("welcome")
        chat.post(OWNER, owner.prompt).reply("at your service")
        chat.close()

    assert not early.requests and "canary" not in json.dumps(guest.requests)
    assert all(name.startswith("delphi_") or name == "watch" for name in guest.offered)
    assert "terminal" in owner.offered and "canary-soul" in json.dumps(owner.requests)
    assert [str(x["chat_id"]) for x in notices()] == [OWNER]


def test_doctor_inside_hermes_knows_its_version_its_soul_and_a_missing_model(tmp_path):
    with Hermes(tmp_path) as hermes:
        hermes.configure({"model": {"provider": "no-such-provider", "base_url": ""}})
        hermes.configure({"platforms": {"opchat": {"enabled": True}}})
        hermes.write_policy('gateway.public = ["telegram", "discord", "slack"]')
        status, checks = doctor(hermes)
        assert (hermes.home / "SOUL.md").read_text().strip()
    assert (status, checks["exposure.model"]["status"]) == (1, "fail")
    passing = ("hermes", "exposure.doors", "exposure.opchat.guard")
    assert [checks[name]["status"] for name in passing] == ["pass"] * 3
    assert ".".join(map(str, VERSION)) in checks["hermes"]["detail"]


def test_printed_fix_closes_another_profile_alone_on_a_plugins_platform(tmp_path):
    with Hermes(tmp_path) as hermes:
        second = Profile(hermes.home / "profiles" / "bot", hermes.namespace, hermes.model)
        second.add_chat(toolsets=None)
        second.write_policy('[callers]\n"testchat:ann" = "owner"')
        check = doctor(hermes)[1]["exposure.bot/testchat.audience"]
        program, *words = shlex.split(check["fix"].splitlines()[-1])
        done = hermes.run(*words, "--yes")
    assert (check["status"], program, done.returncode) == ("fail", "hermes", 0), done.stdout
    variables = dotenv_values(second.home / ".env")
    assert variables["TESTCHAT_ALLOW_ALL_USERS"] == "false"
    assert variables["TESTCHAT_ALLOWED_USERS"] == "ann"
    assert not (hermes.data / "policy.toml").exists()
