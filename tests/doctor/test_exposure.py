"""The exposure audit on files alone. Its fixes meet the real Hermes in ../hermes."""

import json
import os
import runpy
import subprocess
import sys
from importlib.metadata import distribution

import pytest
import yaml
from hermes_gensyn_delphi.doctor import exposure, install
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.hermes import host
from hermes_gensyn_delphi.policy.file import parse
from hermes_run import PLUGIN, TOOLSETS
from printed_fix import apply

BOT = "TELEGRAM_BOT_TOKEN=canary-bot-secret\n"
PUBLIC = BOT + "TELEGRAM_ALLOW_ALL_USERS=true\n"
CLOSED = BOT + "TELEGRAM_ALLOWED_USERS=1\n"
OWNER = '[callers]\n"telegram:1" = "owner"\n'


class Audit:
    def __init__(self, home):
        self.home = home
        self.environ = {"HERMES_HOME": str(home), "HOME": str(home), "PATH": os.environ["PATH"]}
        self.policy = Settings(self.environ).policy_path()[0]

    def __call__(self, env=PUBLIC, config=None, policy=OWNER):
        self.write({".env": env, "config.yaml": config or "", self.policy: policy})
        return self.again()

    def write(self, files):
        for name, content in files.items():
            text = yaml.safe_dump(content) if isinstance(content, dict) else content
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    def config(self):
        return yaml.safe_load((self.home / "config.yaml").read_text())

    def again(self):
        checks = exposure.checks(Settings(self.environ), None)
        assert "canary" not in repr(checks)
        assert all(check.detail and check.fix for check in checks)
        return {check.id.removeprefix("exposure."): check for check in checks}

    def after(self, *checks):
        """The findings once these fixes have been applied as they were printed."""
        for check in checks:
            apply(check.fix, self.environ)
        return self.again()


@pytest.fixture
def audit(tmp_path):
    return Audit(tmp_path)


def statuses(checks):
    return {name: check.status for name, check in checks.items()}


def toolsets(*names, **more):
    return {"platform_toolsets": {"telegram": list(names)}, **more}


def test_home_with_no_gateway_passes_and_is_not_written_to(tmp_path):
    checks = exposure.checks(Settings({"HERMES_HOME": str(tmp_path)}), parse(b"version = 1"))
    assert [check.status for check in checks] == ["pass"]
    assert not list(tmp_path.iterdir())


def test_private_bot_may_keep_its_terminal(audit):
    assert statuses(audit(BOT + "TELEGRAM_ALLOWED_USERS=1")) == {"telegram.audience": "pass"}


def test_paired_user_counts_as_a_guest(audit, tmp_path):
    (tmp_path / "platforms/pairing").mkdir(parents=True)
    (tmp_path / "platforms/pairing/telegram-approved.json").write_text('{"77": {}}')
    assert "77" in audit(BOT + "TELEGRAM_ALLOWED_USERS=1")["telegram.audience"].detail


def test_global_switch_is_idle_beside_a_list_and_warns_with_no_platform(audit):
    switch = "GATEWAY_ALLOW_ALL_USERS=true\n"
    assert statuses(audit(BOT + switch + "TELEGRAM_ALLOWED_USERS=1")) == {
        "telegram.audience": "pass"
    }
    assert statuses(audit(switch)) == {"platforms": "warn"}


def test_disabled_platform_is_no_finding(audit):
    assert statuses(audit(config={"platforms": {"telegram": {"enabled": False}}})) == {
        "platforms": "pass"
    }


def test_owner_known_only_by_an_email_address_warns(audit):
    env = "EMAIL_IMAP_HOST=mail.invalid\nEMAIL_ALLOWED_USERS=me@mail.invalid"
    checks = audit(env, policy='[callers]\n"email:me@mail.invalid" = "owner"')
    assert statuses(checks) == {"email.audience": "warn"}


def test_isolated_plugin_host_warns(audit):
    assert audit("", {"plugins": {"isolation": "host"}})["isolation"].status == "warn"


@pytest.mark.parametrize(
    "line",
    [
        "\ufeff\r\nTELEGRAM_ALLOW_ALL_USERS=true\r\n",
        "  export TELEGRAM_ALLOW_ALL_USERS = 'TRUE'  ",
        'TELEGRAM_ALLOW_ALL_USERS="1" # public',
        "TELEGRAM_ALLOW_ALL_USERS=yes # public",
        "TELEGRAM_ALLOW_ALL_USERS=true".encode("utf-16"),
    ],
)
def test_ordinary_spellings_of_the_files_read_alike(audit, line):
    config = "\ufeffplatform_toolsets:\r\n  telegram: [file]  \r\n"
    assert audit(line, config) == audit(PUBLIC, toolsets("file"))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("a: 1\nb: canary: 2\n", "line 2"),
        ("- canary", "key: value"),
        ("[" * 5000, "not valid YAML"),
        ("#" * (2 << 20), "over"),
        # Hermes runs on its defaults for each of these, with a terminal for everyone.
        (b"a: 1\n# caf\xe9 canary\n", "line 2, is not UTF-8"),
        ("a: 1\n".encode("utf-16"), "not UTF-8"),
        ("a: 1\nb: [c,\td]\n", "line 2"),
        ("a: &x 1\nb: &x 2\n", "line 2"),
    ],
    ids=["syntax", "list", "deep", "huge", "latin-1", "utf-16", "tab", "anchor"],
)
def test_unreadable_config_fails_with_its_cause(audit, config, cause):
    (check,) = audit(config=config).values()
    assert (check.status, cause in check.detail) == ("fail", True)


@pytest.mark.parametrize("junk", [5, "text", [1, [2]], {"telegram": 5}, {"telegram": {"extra": 5}}])
def test_settings_of_the_wrong_shape_never_hide_the_finding(audit, junk):
    keys = ("platforms", "gateway", "telegram", "platform_toolsets", "mcp_servers", "terminal")
    assert audit(config=dict.fromkeys(keys, junk))["telegram.audience"].status == "fail"


def test_standalone_audit_needs_nothing_of_hermes(tmp_path):
    (tmp_path / ".env").write_text(PUBLIC)
    (tmp_path / "config.yaml").write_text("platform_toolsets: {telegram: [terminal]}")
    program = """
import sys
sys.modules.update(dict.fromkeys("hermes_cli hermes_constants gateway agent toolsets".split()))
from hermes_gensyn_delphi.frontends.cli import main
raise SystemExit(main(["doctor", "--json"]))
"""
    environ = {"HOME": str(tmp_path), "HERMES_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-P", "-c", program], env=environ, capture_output=True)
    checks = {check["id"]: check["status"] for check in json.loads(done.stdout)["checks"]}
    assert (done.returncode, checks["exposure.telegram.audience"]) == (1, "fail")


def test_relay_is_never_reported_as_no_platform(audit):
    assert statuses(audit("GATEWAY_RELAY_URL=wss://canary.example")) == {"relay": "warn"}
    config = {"platforms": {"relay": {"enabled": True, "extra": {"relay_url": "wss://canary"}}}}
    assert statuses(audit("", config)) == {"relay": "warn"}


def test_named_profile_sees_its_siblings(audit, tmp_path):
    audit()
    audit.write({"profiles/a/.env": "", "profiles/b/config.yaml": "a: b: c"})
    environ = {"HERMES_HOME": str(tmp_path / "profiles/a")}
    found = {x.id: x.status for x in exposure.checks(Settings(environ), None)}
    assert found["exposure.default/telegram.audience"] == found["exposure.b/config"] == "fail"


GUARDED = OWNER + '[gateway]\nguard = ["telegram"]\n'
ENABLED = {"plugins": {"enabled": [PLUGIN]}}


@pytest.mark.parametrize(
    ("line", "name", "status"),
    [
        ('A="canary', "config", "fail"),
        ("OPENAI_API_KEY=canaryTELEGRAM_ALLOWED_USERS=*", "config", "fail"),
        ("A=canary\n" + "A=${A}${A}\n" * 40, "config", "fail"),
        ("TELEGRAM_ALLOW_ALL_USERS=${FROM_THE_UNIT}", "variables", "warn"),
    ],
    ids=["quote", "run together", "doubling", "unset"],
)
def test_line_of_env_that_is_in_doubt_is_never_a_pass(audit, line, name, status):
    check = audit(f"{BOT}\n\n{line}")[name]
    assert (check.status, check.place.file.name) == (status, ".env")
    assert check.place.line == 4 or "${A}" in line


def test_repeated_key_is_named_and_the_last_counts(audit):
    checks = audit(BOT, 'telegram: {allow_from: [1]}\ntelegram: {allow_from: "*"}', GUARDED)
    assert checks["telegram.audience"].status == checks["repeated_key"].status == "fail"
    assert "line 2" in checks["repeated_key"].detail


def test_aliases_do_not_multiply_the_work(audit):
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(30)]
    assert audit(config="\n".join(["a0: &a0 x", *levels]))["telegram.audience"].status == "fail"


def test_folder_in_place_of_a_file_is_not_taken_for_no_file(audit):
    (audit.home / ".env").mkdir()
    assert statuses(audit.again()) == {"config": "fail"}


def test_another_profile_accepts_a_warning_in_its_own_policy(audit):
    audit.write({"profiles/b/.env": "GATEWAY_RELAY_URL=wss://relay.example"})
    check = audit(env="")["b/relay"]
    assert (check.status, audit.after(check)["b/relay"].status) == ("warn", "pass")


def test_device_in_the_place_of_a_file_fails_unless_it_is_the_null_device(audit):
    for device, failed in (("/dev/null", False), ("/dev/zero", True)):
        (audit.home / ".env").unlink(missing_ok=True)
        (audit.home / ".env").symlink_to(device)
        assert ("fail" in statuses(audit.again()).values()) == failed


@pytest.mark.parametrize(
    ("files", "config"), [({"SOUL.md": "canary"}, {}), ({}, {"memory": {"provider": "mine"}})]
)
def test_operator_chat_fails_with_the_owners_prompt_until_it_is_guarded(audit, files, config):
    on = {"platforms": {"opchat": {"enabled": True}}, **ENABLED}
    audit.write({"skills/a/SKILL.md": "A thread can run no skill."})
    assert statuses(audit("", on)) == {"opchat.guard": "pass"}
    audit.write(files)
    check = audit("", on | config)["opchat.guard"]
    assert check.status == "fail"
    assert audit.after(check)["opchat.guard"].status == "pass"


def test_list_of_users_that_a_byte_order_mark_hides_from_hermes_fails(audit):
    env = f"TELEGRAM_ALLOWED_USERS=1\n{BOT}GATEWAY_ALLOW_ALL_USERS=true\n"
    assert audit(f"\ufeff{env}")["first_line"].status == "fail"
    assert statuses(audit(f"\ufeff\n{env}")) == {"telegram.audience": "pass"}


def test_mark_that_hides_the_token_is_named(audit):
    check = audit(f"\ufeff{BOT}TELEGRAM_ALLOWED_USERS=1")["first_line"]
    assert (check.status, "TELEGRAM_BOT_TOKEN" in check.detail) == ("warn", True)


def test_another_programs_variable_is_no_platform(audit):
    found = audit(BOT + "TELEGRAM_ALLOWED_USERS=1\nTA_TELEGRAM_ALLOWED_USERS=*")
    assert statuses(found) == {"telegram.audience": "pass"}


@pytest.mark.parametrize(
    ("env", "config", "cause"),
    [
        ("TELEGRAM_ALLOW_ALL_USERS=true", toolsets(*TOOLSETS, "no_mcp"), "TELEGRAM_ALLOW_ALL"),
        ("GATEWAY_ALLOW_ALL_USERS=yes", {}, "GATEWAY_ALLOW_ALL_USERS"),
        ("", {"gateway": {"allow_all_users": True}}, "gateway.allow_all_users"),
        ("GATEWAY_ALLOWED_USERS=*", {}, "GATEWAY_ALLOWED_USERS"),
        ("TELEGRAM_GROUP_ALLOWED_CHATS=*", {}, "TELEGRAM_GROUP_ALLOWED_CHATS"),
        ("TELEGRAM_ALLOW_BOTS=all", {}, "TELEGRAM_ALLOW_BOTS"),
        ("", {"telegram": {"allow_bots": "mentions"}}, "allow_bots"),
        ("OPEN=true\nTELEGRAM_ALLOW_ALL_USERS=${OPEN}", {}, "TELEGRAM_ALLOW_ALL_USERS"),
        ("TELEGRAM_ALLOWED_USERS=${WHO}\nWHO=*", {}, "TELEGRAM_ALLOWED_USERS"),
        ('TELEGRAM_ALLOWED_USERS="1,\n*"', {}, "TELEGRAM_ALLOWED_USERS"),
        ('TELEGRAM_ALLOWED_USERS=["1", "*"]', {}, "TELEGRAM_ALLOWED_USERS"),
        ("WHO=*", {"telegram": {"allow_from": "${WHO}"}}, "allow_from"),
        ("", {"TELEGRAM_ALLOW_ALL_USERS": True}, "TELEGRAM_ALLOW_ALL_USERS"),
    ],
)
def test_platform_that_admits_everyone_fails_and_the_fix_is_public(audit, env, config, cause):
    check = audit(BOT + env, config)["telegram.audience"]
    assert (check.status, cause in check.detail) == ("fail", True)
    assert "public telegram --owner 1" in check.fix


@pytest.mark.parametrize(
    ("platform", "env", "files", "cause"),
    [
        ("telegram", "TELEGRAM_ALLOWED_USERS=1,7", {}, "TELEGRAM_ALLOWED_USERS"),
        ("telegram", "GATEWAY_ALLOWED_USERS=7", {}, "GATEWAY_ALLOWED_USERS"),
        ("telegram", "TELEGRAM_GROUP_ALLOWED_USERS=7", {}, "TELEGRAM_GROUP_ALLOWED_USERS"),
        ("telegram", "TELEGRAM_GROUP_ALLOWED_USERS=-5", {}, "TELEGRAM_GROUP_ALLOWED_USERS"),
        ("telegram", "TELEGRAM_GROUP_ALLOWED_CHATS=-5", {}, "TELEGRAM_GROUP_ALLOWED_CHATS"),
        ("telegram", "", {"config.yaml": "telegram: {group_allowed_chats: [-5]}"}, "allowed_chats"),
        ("telegram", "", {"pairing/telegram-approved.json": '{"7": {}}'}, "pairing codes"),
        ("discord", "DISCORD_ALLOWED_ROLES=5", {}, "DISCORD_ALLOWED_ROLES"),
        ("discord", "DISCORD_ALLOWED_USERS=\nDISCORD_ALLOWED_CHANNELS=5", {}, "ALLOWED_CHANNELS"),
    ],
)
def test_non_owner_in_hermes_warns_and_fails_once_guarded(audit, platform, env, files, cause):
    name, owner = f"{platform}.audience", OWNER.replace("telegram", platform)
    audit("{0}_BOT_TOKEN=x\n{0}_ALLOWED_USERS=1\n{1}".format(platform.upper(), env), policy=owner)
    audit.write(files)
    assert audit.again()[name].status == "warn"
    for key, flags in (("guard", " --members-only"), ("public", "")):
        audit.write({audit.policy: f'{owner}[gateway]\n{key} = ["{platform}"]'})
        check = audit.again()[name]
        assert (check.status, cause in check.detail) == ("fail", True)
        assert check.fix.endswith(f"public {platform} --owner 1{flags}")


def test_switch_for_all_platforms_opens_discords_buttons_beside_any_list(audit):
    env = "DISCORD_BOT_TOKEN=x\nDISCORD_ALLOWED_USERS=1\nGATEWAY_ALLOW_ALL_USERS=true"
    assert audit(env)["discord.audience"].status == "fail"


def test_private_bot_whose_users_the_policy_does_not_know_warns_until_it_does(audit):
    check = audit(BOT + "TELEGRAM_ALLOWED_USERS=7", policy="version = 1")["telegram.audience"]
    assert (check.status, "--members-only" in check.fix) == ("warn", True)
    assert statuses(audit.after(check)) == {"telegram.audience": "pass"}


@pytest.mark.parametrize(
    ("env", "config", "name"),
    [
        ("BUZZ_RELAY_URL=wss://canary\nGATEWAY_ALLOW_ALL_USERS=1", {}, "buzz"),
        ("", {"buzz": {"enabled": True, "allow_all_users": True}}, "buzz"),
        ("EMAIL_IMAP_HOST=x\nEMAIL_ALLOWED_USERS=*", {"email": {"enabled": False}}, "email"),
        ("WECOM_BOT_ID=x", {"wecom": {"groups": {"room": {"allow_from": ["*"]}}}}, "wecom"),
        ("ZULIP_ALLOWED_USERS=*", {"plugins": {"enabled": ["hermes-zulip"]}}, "zulip"),
        ("FOR_ALL=yes", {"plugins": {"enabled": ["forum"]}}, "forum"),
    ],
)
def test_other_platforms_that_admit_everyone_fail(audit, env, config, name):
    source = "ctx.register_platform(name='forum', allow_all_env='FOR_ALL')"
    audit.write({"plugins/forum/plugin.yaml": "name: forum", "plugins/forum/__init__.py": source})
    assert audit(env, config)[f"{name}.audience"].status == "fail"


def test_administrators_settings_win(audit):
    audit.environ["HERMES_MANAGED_DIR"] = str(audit.home / "etc")
    audit.write({"etc/.env": "TELEGRAM_ALLOW_ALL_USERS=1"})
    check = audit(BOT + "TELEGRAM_ALLOW_ALL_USERS=false")["telegram.audience"]
    assert (check.status, check.place.file) == ("fail", audit.home / "etc/.env")


def test_api_server_with_hermess_tools_warns_until_it_has_only_ours(audit):
    check = audit("API_SERVER_KEY=canary")["api_server.audience"]
    assert (check.status, audit.after(check)["api_server.audience"].status) == ("warn", "pass")


def test_owner_role_for_a_whole_guarded_platform_fails(audit):
    policy = GUARDED.replace("[gateway]", '"telegram:*" = "owner"\n[gateway]')
    check = audit(CLOSED, policy=policy)["telegram.audience"]
    assert (check.status, audit.after(check)["telegram.audience"].status) == ("fail", "pass")


@pytest.mark.parametrize(
    ("value", "written", "served"), [("1", False, True), ("off", True, False), ("?", True, True)]
)
def test_profile_of_a_shared_gateway_takes_its_variables(audit, value, written, served):
    audit.write({"profiles/bot/.env": BOT})
    env = f"GATEWAY_MULTIPLEX_PROFILES={value}\nGATEWAY_ALLOW_ALL_USERS=true"
    check = audit(env, {"gateway": {"multiplex_profiles": written}})["bot/telegram.audience"]
    assert (check.status == "fail", "hermes -p bot gensyn public" in check.fix) == (served, served)


@pytest.mark.parametrize(
    "plugins",
    [{}, {"enabled": [PLUGIN], "disabled": [PLUGIN]}, {"enabled": [PLUGIN], "isolation": "host"}],
)
def test_guard_whose_plugin_sees_no_message_fails(audit, plugins):
    check = audit(CLOSED, {"plugins": plugins}, GUARDED)["telegram.guard"]
    assert (check.status, audit.after(check)["telegram.guard"].status) == ("fail", "pass")


def test_guard_on_a_platform_that_drops_strangers_fails(audit):
    check = audit("", ENABLED, 'gateway.guard = ["whatsapp"]')["whatsapp.guard"]
    assert (check.status, "public whatsapp --undo" in check.fix) == ("fail", True)


def test_public_bot_is_told_its_cost_and_what_it_lacks(audit):
    policy = 'gateway.public = ["telegram"]\n[roles.guest]\ntokens_per_day = 1000\n'
    checks = audit(BOT, ENABLED, policy + "pool_tokens_per_day = 70000")
    assert "70,000 model tokens, and one of them 1,000" in checks["telegram.spend"].detail
    assert {checks[x].status for x in ("telegram.owner", "audit", "model")} == {"warn"}
    assert audit.after(checks["audit"])["audit"].status == "pass"


def test_with_prices_it_says_the_most_that_a_day_can_cost(audit):
    policy = """
    gateway = { public = ["telegram"], price = { input = 3, output = 15 } }
    roles = { member.pool_spend_per_day = 20, unused = {} }
    callers."telegram:7" = "member"
    """
    detail = audit(BOT, ENABLED, policy)["spend"].detail
    assert "at most 95.00 a day, and 2,850.00 in 30 days: guest 75.00, by pool_tokens" in detail
    assert "at most 20.00" in audit(BOT, ENABLED, policy.replace("public", "guard"))["spend"].detail
    check = audit(BOT, ENABLED, policy.replace("= 20", "= 0.01"))["spend.member"]
    assert check.status == "warn" and "spend.member" not in audit.after(check)


def test_name_that_a_door_needs_and_hermes_lacks_fails(audit, monkeypatch):
    assert audit(CLOSED, ENABLED, GUARDED)["doors"].status == "pass"
    renamed = host.PrivateName("_since_renamed", "gateway/run*.py", "telegram")
    monkeypatch.setattr(host, "PRIVATE_NAMES", (*host.PRIVATE_NAMES, renamed))
    check = audit.again()["doors"]
    assert (check.status, "_since_renamed" in check.detail) == ("fail", True)


@pytest.mark.parametrize(
    ("job", "status"),
    [
        ({"origin": {"platform": "telegram", "user_id": "1"}}, None),
        ({}, "warn"),
        ({"origin": {"platform": "telegram", "user_id": "7"}}, "warn"),
        ({"origin": {"platform": "telegram", "user_id": "7"}, "script": "x.sh"}, "fail"),
    ],
)
def test_job_that_is_not_known_to_be_an_owners_is_listed(audit, job, status):
    audit.write({"cron/jobs.json": json.dumps({"jobs": [{"id": "j1", "name": "a\x1b\nb", **job}]})})
    check = audit(CLOSED, ENABLED, GUARDED).get("jobs")
    assert (check and check.status) == status
    assert not check or (check.detail.isprintable() and check.fix.endswith("cron remove -- j1"))


def test_soul_that_hermes_wrote_gives_nothing_away(audit):
    stock = runpy.run_path(distribution("hermes-agent").locate_file("hermes_cli/default_soul.py"))
    for soul in (stock["DEFAULT_SOUL_MD"], *stock["_LEGACY_TEMPLATE_SOULS"], " "):
        audit.write({"SOUL.md": soul + "\n"})
        assert statuses(audit("", {"opchat": {"enabled": True}})) == {"opchat.guard": "pass"}


@pytest.mark.parametrize(
    ("version", "status"),
    [
        ("0.19.0", "pass"),
        ("0.22.2.post1", "pass"),
        *((x, "warn") for x in ("0.18.2", "0.20.0", "1")),
    ],
)
def test_hermes_that_was_not_tested_warns(monkeypatch, version, status):
    monkeypatch.setattr(host, "version", lambda: version)
    assert [x.status for x in install.checks(Settings({}), None) if x.id == "hermes"] == [status]
