import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from dotenv import dotenv_values
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate import audit
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.home import edit as writing
from hermes_gensyn_delphi.policy.file import edit, parse
from printed_fix import apply

CONFIG = "# mine: config\nmodel:\n  api_key: canary-model  # mine: key\ngateway: {}\n"
ENV = "# mine: env\nTELEGRAM_BOT_TOKEN=7:canary-token\nTELEGRAM_ALLOWED_USERS=42,7\n"
POLICY = '# mine: policy\n[callers]\n"irc:x" = "blocked"  # mine: ban\n'
USERS, OURS = "TELEGRAM_ALLOWED_USERS", "hermes-gensyn-delphi"
TELEGRAM = ("telegram", "--owner", "42")


class Home:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        self.config, self.env = folder / "config.yaml", folder / ".env"
        self.policy = folder / "plugin-data" / OURS / "policy.toml"
        self.policy.parent.mkdir(parents=True)
        self.fill(str.encode)

    def fill(self, encode):
        for file, text in ((self.config, CONFIG), (self.env, ENV), (self.policy, POLICY)):
            file.write_bytes(encode(text))
            file.chmod(0o640 if file == self.config else 0o600)

    def run(self, *words):
        environ = {"HERMES_HOME": str(self.folder), "PATH": os.environ["PATH"]}
        status = main(words, Settings(environ))
        return status, "".join(self._capsys.readouterr())

    def public(self, *words):
        return self.run("public", *(words or (*TELEGRAM, "--yes")))

    def state(self):
        return {x: x.is_file() and x.read_bytes() for x in self.folder.rglob("*")}

    def variables(self):
        return dotenv_values(self.env, encoding="utf-8-sig")

    def settings(self):
        return yaml.safe_load(self.config.read_bytes())

    def read_policy(self):
        return parse(self.policy.read_bytes())

    def add(self, file, text):
        with file.open("a", errors="surrogateescape") as opened:
            opened.write(text)

    def problems(self):
        checks = json.loads(self.run("doctor", "--json")[1])["checks"]
        found = {
            x["id"] for x in checks if x["id"].startswith("exposure.") and x["status"] != "pass"
        }
        return found - {"exposure.model"}  # which only Hermes can tell

    def as_release_1_1_opened_it(self):
        sample = Path(__file__).parents[2] / "released/v1.1/opened-home"
        places = {
            "env": self.env,
            **{x: self.policy.with_name(x) for x in ("policy.toml", "guard.json")},
        }
        for file in sample.iterdir():
            text = file.read_text().replace("/home/me/.hermes", str(self.folder))
            places.get(file.name, self.folder / file.name).write_text(text)

    def refuses(self, *words):
        before = self.state()
        status, said = self.public(*words)
        assert (status, self.state()) == (1, before), said
        return said


@pytest.fixture
def home(tmp_path, capsys):
    return Home(tmp_path / "my home", capsys)


@pytest.mark.parametrize("typed", ["", "n\n", "\n", "yep\n", None])
def test_nothing_changes_without_a_yes(home, monkeypatch, typed):
    monkeypatch.setattr("sys.stdin", typed if typed is None else io.StringIO(typed))
    assert "--yes" in home.refuses(*TELEGRAM)
    monkeypatch.setattr("sys.stdin", io.StringIO(" Y\n"))
    assert home.public(*TELEGRAM)[0] == 0


@pytest.mark.parametrize(
    ("platform", "owner", "says"),
    [
        ("telgram", "42", "Did you mean telegram"),
        ("email", "a@b.c", "forged"),
        ("webhook", "x", "no users"),
        ("telegram", "@ann", "a number"),
        ("telegram", "discord:42", "a number"),
        ("whatsapp", "1555", "drops everyone"),
        ("telegram", "telegram:-100123", "id of a chat"),
        ("slack", "@alice", "member id"),
        ("slack", "telegram:42", "another platform"),
        *(("slack", x, "one exact") for x in ("", "*", "?", "U1,U2", "U1\nX=1", "${A}")),
    ],
)
def test_wrong_platform_or_owner_is_named(home, platform, owner, says):
    assert says in home.refuses(platform, "--owner", owner, "--yes")


def test_links_to_dotfiles_stay_links(home, tmp_path):
    for file in (home.config, home.env, home.policy):
        file.symlink_to(file.rename(tmp_path / file.name))
    assert home.public()[0] == 0
    assert all(file.is_symlink() for file in (home.config, home.env, home.policy))
    assert f"{USERS}=42\n" in (tmp_path / ".env").read_text()
    assert "Nothing to change" in home.public()[1]


def test_no_edit_starts_a_new_policy_in_the_place_of_a_lost_one_that_had_a_guard(home):
    assert home.public()[0] == 0
    home.policy.unlink()
    assert "Restore it" in home.refuses()
    assert home.run("policy", "assign", "irc:x", "blocked")[0] == 1
    assert not home.policy.exists()


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.rstrip().encode(),
        lambda _: b"",
        lambda _: "".encode("utf-8-sig"),
    ],
    ids=["commented", "BOM and CRLF", "no last newline", "empty", "only a BOM"],
)
def test_public_opens_the_lobby_closes_hermes_and_keeps_comments_and_backups(home, encode):
    home.fill(encode)
    before = {x: x.read_bytes() for x in (home.config, home.env, home.policy)}
    status, said = home.public()
    assert status == 0 and "canary" not in said and f"{USERS}=42\n" in said

    policy, variables = home.read_policy(), home.variables()
    assert (policy.callers["telegram:42"], policy.gateway.public) == ("owner", {"telegram"})
    assert (policy.links, policy.audit.file.name) == ("defang", "audit.jsonl")
    assert (variables[USERS], variables["DELPHI_POLICY"]) == ("42", str(home.policy))
    assert home.settings().keys() <= {"model", "gateway", "plugins", "platforms"}
    assert json.loads(home.policy.with_name("guard.json").read_text())["platforms"] == ["telegram"]
    assert not home.problems()
    for file, old in before.items():
        new, backup = file.read_bytes(), file.with_name(f"{file.name}.before-public")
        assert (backup.read_bytes(), backup.stat().st_mode & 0o777) == (old, 0o600)
        assert new.count(b"# mine") == old.count(b"# mine")
        assert b"\r" not in old or b"\n" not in new.replace(b"\r\n", b"")
    assert home.config.stat().st_mode & 0o777 == 0o640

    after = home.state()
    status, said = home.public("Telegram ", "--owner", " telegram:42")
    assert (status, "Nothing to change" in said, home.state()) == (0, True, after)


def test_guide_shows_what_public_writes(home):
    page = (Path(__file__).parents[3] / "docs/public-gateway.md").read_text()
    config, policy = (re.search(rf"```{x}\n(.*?)```", page, re.DOTALL)[1] for x in ("yaml", "toml"))
    home.config.unlink()
    home.policy.unlink()
    assert home.public("telegram", "--owner", "123", "--yes")[0] == 0
    assert (home.settings(), home.read_policy()) == (yaml.safe_load(config), parse(policy.encode()))


def test_dry_run_shows_the_changes_and_no_secret_of_a_file_on_one_line(home):
    home.config.write_text(json.dumps(yaml.safe_load(CONFIG)))
    before = home.state()
    status, said = home.public(*TELEGRAM, "--dry-run", "--yes")
    assert (status, home.state()) == (0, before)
    assert "require_mention = true" in said and "canary" not in said


@pytest.mark.parametrize(
    ("file", "more", "says"),
    [
        ("policy", '"telegram:*" = "owner"', "every stranger on telegram an owner"),
        ("env", "DISCORD_ALLOW_ALL_USERS=true", "exposure.discord.audience"),
        ("env", "DELPHI_NETWORK=mian", "DELPHI_NETWORK"),
        ("env", "HERMES_HOME=~/.hermes/profiles/shop", "HERMES_HOME starts with ~"),
        ("config", "telegram: {enabled: false}", "enabled: false"),
        ("config", "plugins: {isolation: host}", "plugins.isolation"),
        ("config", "a: [", "line 5"),
        ("policy", "= 1", "line 4"),
        ("env", "# caf\udce9", "line 4"),
    ],
)
def test_lobby_stays_closed_unless_it_can_work(home, file, more, says):
    home.add(getattr(home, file), more)
    assert says in home.refuses()


def test_hermes_that_admits_everyone_is_closed_though_doctor_fails(home):
    home.add(home.env, "TELEGRAM_ALLOW_ALL_USERS=true\nDELPHI_NETWORK=mian\n")
    status, said = home.public()
    assert (status, "Doctor still fails" in said) == (1, True)
    assert home.variables()["TELEGRAM_ALLOW_ALL_USERS"] == "false"


def test_route_that_is_set_outside_the_profile_is_named(home, tmp_path):
    (tmp_path / ".env").write_text("TELEGRAM_GROUP_ALLOWED_CHATS=-5")
    home.add(home.env, f"HERMES_MANAGED_DIR={tmp_path}")
    assert "by TELEGRAM_GROUP_ALLOWED_CHATS" in home.refuses()


def test_members_only_moves_listed_and_paired_users_and_opens_nothing(home):
    paired = home.folder / "platforms/pairing/telegram-approved.json"
    paired.parent.mkdir(parents=True)
    paired.write_text('{"42": {"user_name": "me"}, "8": {}, "9": {}}')
    home.add(home.policy, '"telegram:9" = "blocked"\n')
    home.add(home.env, "TELEGRAM_GROUP_ALLOWED_USERS=ann\nTELEGRAM_GROUP_ALLOWED_CHATS=-5\n")
    status, said = home.public(*TELEGRAM, "--members-only", "--yes")
    assert (status, "known for ann, TELEGRAM_GROUP_ALLOWED_CHATS" in said) == (0, True)
    policy = home.read_policy()
    assert (policy.gateway.guard, policy.gateway.public) == ({"telegram"}, set())
    roles = {rule[9:]: role for rule, role in policy.callers.items() if "telegram:" in rule}
    assert roles == {"42": "owner", "7": "guest", "8": "guest", "9": "blocked"}
    assert json.loads(paired.read_text()) == {"42": {"user_name": "me"}}
    assert (home.variables()[USERS], home.problems()) == ("42", set())


def test_members_only_does_not_claim_to_have_moved_someone_who_is_blocked(home):
    home.add(home.policy, 'default = "blocked"\n')
    said = home.public(*TELEGRAM, "--members-only", "--yes")[1]
    assert "The policy blocks 7" in said and "move from" not in said


def test_roles_that_public_gives_are_in_the_audit_trail(home):
    home.public(*TELEGRAM, "--members-only", "--yes")
    audit.flush()
    events = map(json.loads, home.policy.with_name("audit.jsonl").read_text().splitlines())
    given = {x["change"]["target"]: x["change"]["role"] for x in events}
    assert given == {"telegram:42": "owner", "telegram:7": "guest"}


def test_owner_whom_hermes_does_not_admit_is_named(home):
    home.public()
    home.run("policy", "assign", "telegram:456", "owner")
    assert home.problems() == {"exposure.telegram.audience"}
    home.public()
    assert not home.problems() and home.variables()[USERS] == "42,456"


def test_key_is_closed_in_every_place_that_has_it(home):
    listed = {"group_allowed_chats": ["-100"], "require_mention": False}
    block = {**listed, "extra": listed}
    places = {"telegram": block, "platforms": {"telegram": block}}
    home.config.write_text(json.dumps({**places, "gateway": places}, indent=1))
    assert home.public()[0] == 0
    assert "-100" not in (text := json.dumps(home.settings()))
    assert '"require_mention": false' not in text


def test_default_profile_is_not_opened_in_the_place_of_the_active_one(tmp_path, capsys):
    home = Home(tmp_path / ".hermes", capsys)
    (home.folder / "active_profile").write_text("shop\n")
    before = home.state()
    assert main(["public", *TELEGRAM, "--yes"], Settings({"HOME": str(tmp_path)})) == 1
    assert "active profile is shop" in capsys.readouterr().err and home.state() == before
    assert "`hermes` runs shop" in home.public()[1]


def test_isolated_plugin_host_is_found_in_any_spelling(home):
    home.add(home.config, "plugins: {isolation: ' Host'}\n")
    assert "isolation" in home.refuses(*TELEGRAM, "--yes")


def test_every_owner_keeps_hermes_and_the_others_are_named(home):
    home.add(home.policy, '"telegram:43" = "owner"\n')
    home.add(home.config, "telegram: {allow_from: [7], require_mention: false}\n")
    assert "to the lobby: 7." in home.public()[1]
    assert home.variables()[USERS] == "43,42"
    assert home.settings()["telegram"] == {"allow_from": ["43", "42"], "require_mention": True}


def test_users_of_the_list_for_all_platforms_keep_the_other_platforms(home):
    home.add(home.env, "GATEWAY_ALLOWED_USERS=42,U2\nSLACK_BOT_TOKEN=x\nSLACK_ALLOWED_USERS=U1\n")
    assert home.public()[0] == 0
    variables = home.variables()
    assert (variables["GATEWAY_ALLOWED_USERS"], variables["SLACK_ALLOWED_USERS"]) == (
        "",
        "U1,42,U2",
    )


def test_switch_for_all_platforms_goes_off_with_the_last_one_that_needs_it(home):
    home.env.write_text("TELEGRAM_BOT_TOKEN=x\nSLACK_BOT_TOKEN=x\nGATEWAY_ALLOW_ALL_USERS=true\n")
    assert (home.public()[0], home.problems()) == (1, {"exposure.slack.audience"})
    assert (home.public("slack", "--owner", "U1", "--yes")[0], home.problems()) == (0, set())
    assert home.variables()["GATEWAY_ALLOW_ALL_USERS"] == "false"


def test_platform_that_must_close_with_discord_is_not_closed_in_silence(home):
    home.env.write_text("DISCORD_BOT_TOKEN=x\nSLACK_BOT_TOKEN=x\nGATEWAY_ALLOW_ALL_USERS=true\n")
    status, said = home.public("discord", "--owner", "42", "--yes")
    assert (status, "This closes slack too" in said, home.problems()) == (0, True, set())


def test_switch_for_all_that_a_shared_list_had_kept_idle_lets_nobody_in(home):
    home.add(home.env, "SLACK_BOT_TOKEN=x\nGATEWAY_ALLOWED_USERS=U2\nGATEWAY_ALLOW_ALL_USERS=1\n")
    assert home.public()[0] == 0
    assert home.variables()["SLACK_ALLOWED_USERS"] == "U2"


def test_owner_is_not_let_into_another_profile_that_takes_this_ones_variables(home, capsys):
    Home(home.folder / "profiles" / "bot", capsys).env.write_text("TELEGRAM_BOT_TOKEN=y")
    home.config.write_text("gateway: {multiplex_profiles: true}")
    assert "more on bot/telegram (43)" in home.refuses("telegram", "--owner", "43", "--yes")
    assert "On bot/telegram too, Hermes's agent no longer admits 7." in home.public()[1]


def test_discord_keeps_its_channels_and_loses_its_roles_and_strangers_talk(home):
    given = {"ALLOWED_ROLES": "5", "ALLOWED_CHANNELS": "6", "HISTORY_BACKFILL": "true"}
    home.add(home.env, "".join(f"DISCORD_{name}={value}\n" for name, value in given.items()))
    assert home.public("discord", "--owner", "42", "--yes")[0] == 0
    assert [home.variables()[f"DISCORD_{name}"] for name in given] == ["", "6", "false"]


def test_adapters_own_list_does_not_keep_strangers_from_the_lobby(home):
    home.config.write_text("irc: {allowed_users: [ann]}\nwecom: {dm_policy: allowlist}")
    assert "dm_policy" in home.refuses("wecom", "--owner", "ann", "--yes")
    assert "takes your nick" in home.public("irc", "--owner", "ann", "--yes")[1]
    assert (home.settings()["irc"]["allowed_users"], home.variables()["IRC_ALLOWED_USERS"]) == (
        [],
        "ann",
    )


def test_plugins_platform_is_closed_by_its_own_variables(home):
    plugin = home.folder / "plugins" / "walkie"
    plugin.mkdir(parents=True)
    (plugin / "plugin.yaml").write_text("name: walkie\n")
    (plugin / "__init__.py").write_text(
        "ctx.register_platform(name='walkie', allow_all_env='WT_OPEN', allowed_users_env='WT_WHO')"
    )
    home.config.write_text("plugins:\n  enabled: [walkie]\n")
    home.env.write_text("WT_OPEN=yes")
    assert home.public("walkie", "--owner", "@ann:example.org", "--yes")[0] == 0
    assert [home.variables()[x] for x in ("WT_OPEN", "WT_WHO")] == ["false", "@ann:example.org"]


def test_bot_that_release_1_1_opened_is_closed_and_gets_its_toolsets_back(home):
    home.as_release_1_1_opened_it()
    checks = {x["id"]: x for x in json.loads(home.run("doctor", "--json")[1])["checks"]}
    check = checks["exposure.telegram.audience"]
    assert check["status"] == "fail" and check["fix"].endswith("public telegram --owner 42")

    status, said = home.public()
    assert (status, home.problems(), home.read_policy().gateway.public) == (0, set(), {"telegram"})
    assert (home.variables()["TELEGRAM_ALLOW_ALL_USERS"], home.variables()[USERS]) == (
        "false",
        "42",
    )
    apply(said.partition("To get them back:")[2])
    config = home.settings()
    assert config["platform_toolsets"]["telegram"] == ["hermes-telegram", "web"]
    assert (config["terminal"]["cwd"], set(config["memory"].values())) == ("/srv/work", {True})
    assert "get them back" not in home.public()[1]


def test_undo_closes_the_lobby_and_keeps_later_edits(home):
    assert home.public()[0] == home.public("slack", "--owner", "U1", "--yes")[0] == 0
    assert home.run("policy", "assign", "telegram:9", "blocked")[0] == 0
    home.add(home.config, "later: 1\n")
    before = home.config.read_bytes(), home.env.read_bytes()
    assert home.public("telegram", "--undo", "--yes")[0] == 0
    policy = home.read_policy()
    assert (policy.gateway.guarded, policy.callers["telegram:9"]) == ({"slack"}, "blocked")
    assert (home.config.read_bytes(), home.env.read_bytes()) == before
    assert "Nothing to change" in home.public("telegram", "--undo")[1]


def test_undo_on_a_bot_that_release_1_1_opened_gives_strangers_nothing(home):
    home.as_release_1_1_opened_it()
    jobs = home.folder / "cron/jobs.json"
    jobs.parent.mkdir()
    jobs.write_text('[{"id": "j1", "origin": {"platform": "telegram", "user_id": "9"}}]')
    assert "would run again: j1" in home.refuses("telegram", "--undo", "--yes")
    jobs.unlink()
    status, said = home.public("telegram", "--undo", "--yes")
    assert (status, "agent admits 42, 77." in said) == (0, True)
    assert home.variables()["TELEGRAM_ALLOW_ALL_USERS"] == "false"


@pytest.mark.parametrize("writes", range(3))
def test_run_that_fails_midway_loses_no_member(home, monkeypatch, writes):
    real, left = writing.replace_file, iter(range(3 + writes))  # three are the backups

    def replace_file(path, data):
        if next(left, None) is None:
            raise OSError(28, "No space left on device")
        real(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(writing, "replace_file", replace_file)
        assert home.public(*TELEGRAM, "--members-only", "--yes")[0] == 1
    assert home.public(*TELEGRAM, "--members-only", "--yes")[0] == 0
    assert (home.read_policy().callers["telegram:7"], home.problems()) == ("guest", set())


def test_edit_made_while_the_question_stands_is_not_undone(home, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: home.config.write_text("a: 1") and "y")
    status, said = home.public(*TELEGRAM)
    assert (status, "has changed" in said, home.settings()) == (1, True, {"a": 1})
    assert home.policy.read_text() == POLICY


def test_byte_order_mark_that_hides_the_token_is_removed(home):
    home.env.write_text("\ufeffTELEGRAM_BOT_TOKEN=x\n")
    assert "byte-order mark" in home.public()[1]
    assert dotenv_values(home.env)["TELEGRAM_BOT_TOKEN"] == "x"


def test_files_that_root_makes_belong_to_the_owner_of_the_home(home, monkeypatch):
    shutil.rmtree(home.folder / "plugin-data")
    if os.geteuid() == 0:
        for path in (home.folder, home.config, home.env):
            os.chown(path, 10000, 10000)
        assert home.public()[0] == 0
        assert {path.stat().st_uid for path in home.state()} == {10000}
        return
    # Only root can give a file away, so any other user sees that each one would be.
    given = set()
    monkeypatch.setattr(edit, "_hand_over", lambda path, _: given.add(path.name))
    assert home.public()[0] == 0
    assert {path.name for path in home.state()} == given


def test_config_that_is_a_mount_point_is_written_in_place(home, tmp_path):
    outside = Path(shutil.copy(home.config, tmp_path / "mounted.yaml"))
    program = [Path(sys.executable).with_name("hermes-gensyn"), "config", "set", "a", "1"]
    mounts = ["bwrap", "--dev-bind", "/", "/", "--bind", outside, home.config]
    subprocess.run([*mounts, *program, "--file", home.config], check=True)
    assert (outside.read_text(), home.config.read_text()) == (f"{CONFIG}a: 1\n", CONFIG)
