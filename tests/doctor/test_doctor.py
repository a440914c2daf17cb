"""The report and its own checks. Those of the sandbox, gateway and chat are tested apart."""

import json
import re
import shlex
import ssl
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import required_parts
from hermes_gensyn_delphi import doctor
from hermes_gensyn_delphi.demo import Reply
from hermes_gensyn_delphi.doctor import exposure, rules
from hermes_gensyn_delphi.doctor.check import Check
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.quota import shared
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.policy.networks import NETWORKS
from printed_fix import apply
from valkey_server import ValkeyServer

ALL_MODULES = doctor.MODULES
SECRET = "canary-5ecret-0123456789"
KEY = "DELPHI_API_ACCESS_KEY"


class Operator:
    def __init__(self, environ, capsys):
        self.environ, self._capsys = environ, capsys
        self.home = Path(environ["HERMES_HOME"])

    def policy(self, text):
        path = self.home / "policy.toml"
        path.write_text(text)
        path.chmod(0o600)
        self.environ["DELPHI_POLICY"] = str(path)
        return path

    def run(self, *flags):
        self.status = main(["doctor", *flags], Settings(self.environ))
        return self._capsys.readouterr().out

    def report(self, *flags):
        report = json.loads(self.run("--json", *flags))
        assert all(check["detail"] and check["fix"] for check in report["checks"])
        assert (self.status, report["overall"]) == (
            (0, "healthy") if report["ok"] else (1, "error")
        )
        self.details = {check["id"]: check["detail"] for check in report["checks"]}
        return report

    def findings(self, *flags):
        checks = self.report(*flags)["checks"]
        found = {check["id"]: check["status"] for check in checks if check["status"] != "pass"}
        # The stand-in is itself a proxy with a private authority.
        return {name: x for name, x in found.items() if (name, x) != ("certificates", "warn")}

    def mend(self, name, *flags):
        """The check's status before and after its fix is applied as printed."""
        (check,) = [x for x in self.report(*flags)["checks"] if x["id"] == name]
        apply(check["fix"], self.environ)
        after = {x["id"]: x["status"] for x in self.report(*flags)["checks"]}
        assert after["policy"] == "pass"
        return check["status"], after.get(name, "pass")


@pytest.fixture
def operator(environ, capsys, monkeypatch):
    monkeypatch.setattr(doctor, "MODULES", ("install", "environment", "rules", "files"))
    return Operator(environ, capsys)


def test_every_module_with_checks_is_run():
    names = {path.stem for path in Path(doctor.__file__).parent.glob("[a-z]*.py")}
    modules = {name: import_module(f"{doctor.__name__}.{name}") for name in names}
    with_checks = {module for module in modules.values() if hasattr(module, "checks")}
    assert with_checks == {*(modules[x] for x in (*ALL_MODULES, "online")), *exposure.MODULES}


def test_a_sound_install_passes_strictly_and_nothing_is_sent_or_written(operator, upstream):
    del operator.environ["SSL_CERT_FILE"]
    report = operator.report("--strict")
    assert report["ok"]
    assert all(set(check) == {"id", "status", "detail", "fix"} for check in report["checks"])
    assert upstream.tunnels == []
    assert list(operator.home.iterdir()) == []


def test_a_missing_key_is_a_warning_that_only_strict_fails(operator):
    del operator.environ[KEY]
    assert (operator.findings(), operator.status) == ({"api_key": "warn"}, 0)
    assert not operator.report("--strict")["ok"]


@pytest.mark.parametrize(
    ("variable", "value", "name", "status"),
    [
        (KEY, "test", "api_key", "fail"),
        ("DELPHI_NETWORK", "mainet", "network", "fail"),
        ("DELPHI_WALLET_ADDRESS", "0x12", "wallet", "fail"),
        ("DELPHI_API_BASE_URL", "https://example.org", "ignored_variables", "warn"),
        ("GENSYN_RPC_URL", "https://example.org", "ignored_variables", "warn"),
        ("HTTPS_PROXY", "socks5://example.org", "proxy", "fail"),
        ("SSL_CERT_FILE", __file__, "certificates", "fail"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_wrong_setting_is_named(operator, variable, value, name, status):
    operator.environ[variable] = value
    assert operator.findings() == {name: status}
    assert variable in operator.details[name]


def test_the_allowlist_sends_the_key_to_api_hosts_only_and_names_the_tools(operator):
    rows = operator.report()["allowlist"]
    keyed = {(row["network"], row["host"]) for row in rows if row["key"]}
    assert keyed == {(name, network.api_host) for name, network in NETWORKS.items()}
    tools = {row["route"]: row["tools"] for row in rows}
    assert "delphi_quote_buy" in tools["rpc"]
    assert "delphi_quote_buy" not in tools["markets"]


@pytest.mark.parametrize("flags", [("--all",), ("--json",), ("--sarif",)])
def test_overrides_are_shown_and_no_form_of_the_report_holds_a_secret(operator, flags):
    operator.policy(f"""
        limits.store = "valkey://:{SECRET}@store.example.org"
        networks.testnet.rpc_url = "https://rpc.example.org/v2/{SECRET}?key={SECRET}"
    """)
    operator.environ["HTTPS_PROXY"] = f"http://me:{SECRET}@proxy.example.org:3128"
    operator.environ["GENSYN_RPC_URL"] = f"https://example.org/{SECRET}"
    operator.environ["DELPHI_WALLET_ADDRESS"] = "0x" + "ab" * 20
    output = operator.run(*flags)
    for shown in (
        "rpc.example.org/***",
        "***@store.example.org",
        "***@proxy.example.org",
        "its job",
    ):
        assert shown in output
    for hidden in (SECRET, operator.environ[KEY], "ab" * 20):
        assert hidden not in output


def test_a_broken_policy_fails_with_its_line_and_the_other_checks_still_run(operator):
    operator.policy("\n[limit]")
    assert operator.findings() == {"policy": "fail"}
    assert "line 2" in operator.details["policy"]
    assert "api_key" in operator.details


def test_it_says_what_strangers_can_spend_in_a_day(operator):
    operator.policy("[roles.guest]\nper_day = 50\npool_per_day = 18000")
    operator.report()
    for figure in ("50 requests a day", "all of them 18,000", "5,000 stay for the owner"):
        assert figure in operator.details["quota.guests"]


def test_risky_choices_in_the_policy_are_warnings(operator):
    operator.policy('callers.cron = "owner"\nkeys.default.networks = ["mainnet"]')
    assert operator.findings() == {"policy.wide_owner": "warn", "api_key.unbound": "warn"}


@pytest.mark.parametrize(("mode", "status"), [(0o644, "warn"), (0o620, "warn"), (0o602, "fail")])
def test_files_that_others_can_read_or_write_are_reported(operator, mode, status):
    operator.policy("version = 1").chmod(mode)
    (operator.home / ".env").touch()
    (operator.home / ".env").chmod(mode)
    assert operator.findings() == {"files.policy": status, "files.env": status}


def test_a_private_file_in_a_folder_that_anyone_can_write_fails(operator):
    operator.policy("version = 1")
    operator.home.chmod(0o777)
    assert operator.findings()["files.policy"] == "fail"


def test_an_audit_file_that_takes_no_events_fails(operator):
    operator.policy('audit.file = "policy.toml"')
    assert operator.findings() == {"files.audit": "fail"}


def test_a_shared_store_without_its_client_fails(operator, monkeypatch):
    operator.policy('limits.store = "valkey://store.example.org"')
    assert operator.findings() == {}
    monkeypatch.setitem(sys.modules, "valkey", None)
    assert operator.findings() == {"quota.store": "fail"}


def test_a_module_that_crashes_is_a_failed_check(operator, monkeypatch):
    def crash(settings, policy):
        yield Check("before", "pass", f"A slip: {operator.environ[KEY]}", "None.")
        raise RuntimeError(SECRET)

    monkeypatch.setattr(rules, "checks", crash)
    assert operator.findings() == {"rules.unfinished": "fail"}
    assert operator.details["before"] == "A slip: ***"
    assert "files.env" in operator.details
    assert SECRET not in str(operator.details)


def test_text_stays_text_and_a_fix_keeps_its_lines(operator, monkeypatch):
    check = Check("odd", "warn", "[red]a[/red] :smile: \x1b[2J\u202e", "# Add:\nadd [c]")
    monkeypatch.setattr(rules, "checks", lambda settings, policy: [check])
    output = operator.run()
    assert "[red]a[/red] :smile: \\x1b[2J\\u202e" in output
    assert "fix: # Add:\n           add [c]\n" in output


def test_sarif_has_a_rule_for_each_check_and_a_result_for_each_finding(operator):
    operator.environ |= {"GENSYN_RPC_URL": "x", "DELPHI_WALLET_ADDRESS": "x"}
    log = json.loads(operator.run("--sarif"))
    (run,) = log["runs"]
    listed = [rule["id"] for rule in run["tool"]["driver"]["rules"]]
    levels = {listed[result["ruleIndex"]]: result["level"] for result in run["results"]}
    assert (log["version"], operator.status) == ("2.1.0", 1)
    assert levels == {"wallet": "error", "ignored_variables": "warning", "certificates": "warning"}
    assert sorted(listed) == sorted({check["id"] for check in operator.report()["checks"]})


@pytest.mark.parametrize("network", NETWORKS)
def test_online_sends_one_request_per_route_and_the_key_to_the_api(operator, upstream, network):
    operator.environ |= upstream.environ(network)
    assert operator.findings("--online") == {}
    routes = [row for row in operator.report()["allowlist"] if row["network"] == network]
    assert len({(seen.host, seen.path) for seen in upstream.seen}) == len(upstream.seen)
    assert len(upstream.seen) == len(routes)
    keyed = {seen.host for seen in upstream.seen if operator.environ[KEY] in repr(seen)}
    assert keyed == {NETWORKS[network].api_host}


def test_online_finds_a_key_of_the_wrong_network(operator, upstream):
    operator.environ[KEY] = upstream.world.keys["mainnet"]
    assert operator.findings("--online")["online.markets"] == "fail"
    assert f"refuses {KEY} (401)" in operator.details["online.markets"]


def test_online_tries_the_guests_key_too(operator):
    operator.policy('roles.guest.key = "public"\nkeys.public.env = "GUEST_KEY"')
    operator.environ["GUEST_KEY"] = SECRET
    assert operator.findings("--online") == {"online.markets.GUEST_KEY": "fail"}


def test_online_finds_an_rpc_of_another_chain(operator):
    operator.policy(f'networks.testnet.rpc_url = "{NETWORKS["mainnet"].rpc_url}"')
    assert operator.findings("--online") == {"online.rpc": "fail", "overrides": "warn"}
    assert "chain 685689, not 685685" in operator.details["online.rpc"]


@pytest.mark.parametrize("text", ['keys.default.networks = ["mainnet"]', "[broken"])
def test_online_sends_no_key_that_the_policy_may_forbid(operator, upstream, text):
    operator.policy(text)
    assert operator.findings("--online")
    assert operator.environ[KEY] not in repr(upstream.seen)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (Reply(429), "warn"),
        (Reply(302, {"Location": "https://example.org"}), "fail"),
        (Reply(200, body=b"[" * 100_000), "fail"),
        (Reply.of({"result": SECRET, "markets": SECRET, "data": {"_meta": SECRET}}), "fail"),
    ],
)
def test_online_reports_a_bad_reply_without_quoting_it(operator, upstream, reply, status):
    upstream.intercept = lambda seen: reply
    assert list(operator.findings("--online").values()) == [status] * 6
    assert SECRET not in str(operator.details)


def test_online_sends_nothing_without_a_confined_worker(operator, upstream, tmp_path):
    operator.environ["PATH"] = str(tmp_path)
    assert operator.findings("--online")["online.unfinished"] == "fail"
    assert upstream.seen == []


def test_online_tries_the_shared_store(operator, tmp_path, monkeypatch):
    monkeypatch.setattr(shared, "TIMEOUT", 30)
    with ValkeyServer(tmp_path, SECRET) as valkey:
        operator.policy(f'limits.store = "{valkey.url}"')
        assert operator.findings("--online") == {}
        operator.policy(f'limits.store = "{valkey.url.replace(SECRET, "wrong")}"')
        assert operator.findings("--online") == {"online.store": "fail"}


def test_problems_come_first_and_passes_on_request_with_no_fix(operator):
    operator.environ["DELPHI_WALLET_ADDRESS"] = "x"
    short, whole = operator.run(), operator.run("--all")
    assert re.findall(r"^(FAIL|WARN|PASS|Allowlist)", short, re.M) == ["FAIL", "WARN", "Allowlist"]
    assert whole.startswith("FAIL") and "Allowlist: mainnet" in whole
    passes = whole[whole.index("PASS") : whole.index("Allowlist")]
    assert all(line.startswith("PASS") for line in passes.strip().splitlines())


def test_findings_with_one_cause_share_one_fix(operator):
    operator.home.chmod(0o777)
    output = operator.run()
    assert (output.count("FAIL  files."), output.count("chmod go-w")) == (2, 1)


def test_accepted_warning_passes_strictly_and_stays_in_sight(operator):
    operator.policy('doctor.accept = ["certificates", "api_key.GUEST_KEY", "wallet"]\n'
                    'roles.guest.key = "public"\nkeys.public.env = "GUEST_KEY"')  # fmt: skip
    report = operator.report("--strict")
    assert (report["ok"], report["accepted"]) == (True, ["api_key.GUEST_KEY", "certificates"])
    assert "PASS  certificates  Accepted in the policy." in operator.run()
    operator.environ["DELPHI_WALLET_ADDRESS"] = "x"
    assert operator.findings() == {"wallet": "fail"}


ADDED = f'[[networks.testnet.deployments]]\npricing = "dpm"\nfactory = "0x{"1" * 40}"\n'


@pytest.mark.parametrize(
    ("name", "policy"),
    [
        ("overrides", 'networks.mainnet.rpc_url = "https://rpc.example.org"'),
        ("overrides", f'{ADDED}gateway = "0x{"2" * 40}"\n[doctor]\naccept = ["hermes"]'),
        ("certificates", "version = 1"),
        ("policy.owner_share_per_day", "limits.per_day = 15000"),
        ("policy.chat_share_per_minute", "chat.pool_per_minute = 500"),
        ("policy.open_wallet", 'roles.guest.scopes = ["markets", "own_wallet"]'),
        ("policy.wide_owner", '[callers]\n"irc:*" = "owner"'),
        ("api_key.unbound", 'keys.default.networks = ["mainnet"]'),
        ("quota.guest.per_day", "[roles.guest]\nper_day = 15000\n[limits]\nper_minute = 40"),
        ("quota.guest.per_day", "limits.per_day = 300"),
        ("quota.guest.per_minute", "roles.guest = { pool_per_minute = 5 }"),
        (
            "quota.guest.tokens_per_day",
            'gateway.guard = ["irc"]\nroles.guest.pool_tokens_per_day = 9',
        ),
    ],
)
def test_risky_setting_warns_and_its_fix_clears_it(operator, name, policy):
    operator.policy(policy)
    assert operator.mend(name) == ("warn", "pass")


def test_two_fixes_printed_together_do_not_undo_each_other(operator):
    operator.policy('networks.mainnet.rpc_url = "https://rpc.example.org"')
    for check in operator.report()["checks"]:
        if check["status"] == "warn":
            apply(check["fix"], operator.environ)
    assert operator.report("--strict")["accepted"] == ["certificates", "overrides"]


def test_proxy_alone_and_a_private_authority_alone_are_no_warning(operator):
    operator.environ["NO_PROXY"] = "*"
    assert operator.report("--strict")["ok"]
    del operator.environ["NO_PROXY"]
    bundles = (ssl.get_default_verify_paths().openssl_cafile, "/etc/ssl/certs/ca-certificates.crt")
    operator.environ["SSL_CERT_FILE"] = next(x for x in bundles if Path(x).is_file())
    assert operator.report("--strict")["ok"]


@pytest.mark.parametrize(
    ("file", "name"), [("config.yaml", "files.config"), ("profiles/b/.env", "files.b/env")]
)
@pytest.mark.parametrize(("mode", "status"), [(0o664, "warn"), (0o646, "fail")])
def test_hermes_file_that_others_can_write_is_reported(operator, file, name, mode, status):
    path = operator.home / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    path.chmod(mode)
    assert operator.mend(name) == (status, "pass")


def test_guests_prompt_that_the_lobby_cannot_read_fails(operator):
    operator.policy('gateway.prompt = "public.md"')
    assert operator.findings() == {"files.prompt": "fail"}
    (operator.home / "public.md").touch(0o600)
    assert operator.findings() == {}


def in_namespace(operator, options, script):
    """Runs a shell script, in which `doctor` prints one report, where root's rights do not hold."""
    program = shlex.quote(str(Path(sys.executable).with_name("hermes-gensyn")))
    if subprocess.run(["unshare", *options, "true"], check=False).returncode:
        required_parts.missing("user namespaces")
    script = f"doctor() {{ {program} doctor --json; }}\n{script}"
    command = ["unshare", *options, "sh", "-c", script]
    done = subprocess.run(command, env=operator.environ, capture_output=True, check=False)
    return {check["id"]: check for check in json.loads(done.stdout)["checks"]}


def test_audit_file_on_a_full_disk_fails_and_the_fix_moves_it(operator, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    operator.policy(f'audit.file = "{disk}/audit.jsonl"')
    fill = f"mount -t tmpfs -o size=4k none {disk} && head -c 4096 /dev/zero > {disk}/filler"
    check = in_namespace(operator, ["-rm"], f"{fill} && doctor")["files.audit"]
    assert (check["status"], "is full" in check["detail"]) == ("fail", True)
    apply(check["fix"], operator.environ)
    assert in_namespace(operator, ["-rm"], f"{fill} && doctor")["files.audit"]["status"] == "pass"


def test_unreadable_home_fails_with_the_command_that_opens_it(operator):
    operator.home.chmod(0)
    checks = in_namespace(operator, ["-U"], "doctor")
    (fix,) = {
        x["fix"] for x in checks.values() if x["status"] == "fail" and "sandbox" not in x["id"]
    }
    assert checks["exposure.config"]["status"] == checks["policy"]["status"] == "fail"
    apply(fix, operator.environ)
    assert operator.home.stat().st_mode & 0o777 == 0o700


def test_each_sarif_result_has_a_file_and_its_line(operator, monkeypatch):
    monkeypatch.setattr(doctor, "MODULES", (*doctor.MODULES, "exposure"))
    monkeypatch.chdir(operator.home)
    operator.policy('version = 1\n\n[networks.mainnet]\nrpc_url = "https://rpc.example.org"')
    (operator.home / ".env").write_text("A=1\n\nDELPHI_WALLET_ADDRESS=x\nIRC_ALLOW_ALL_USERS=1")
    (operator.home / "config.yaml").write_text("a: 1\nplugins:\n  b: []\n  isolation: host")
    places = {}
    for result in json.loads(operator.run("--sarif"))["runs"][0]["results"]:
        place = result["locations"][0]["physicalLocation"]
        places[result["ruleId"]] = place["artifactLocation"]["uri"], place["region"]["startLine"]
    assert all(Path(file).is_file() and line >= 1 for file, line in places.values())
    assert (places["overrides"], places["wallet"]) == (("policy.toml", 3), (".env", 3))
    assert places["exposure.irc.audience"] == (".env", 4)
    assert places["exposure.isolation"] == ("config.yaml", 4)


def hermes_env(operator, text):
    (operator.home / ".env").touch(0o600)
    (operator.home / ".env").write_text(text)


def test_online_finds_the_key_in_hermess_env(operator, upstream):
    key = operator.environ.pop(KEY)
    hermes_env(operator, f"MINE={key}\n{KEY}=${{MINE}}")
    assert operator.findings("--online") == {}
    assert key in repr(upstream.seen) and key not in operator.run("--all", "--online")


def test_online_is_not_healthy_with_a_key_that_it_did_not_try(operator):
    del operator.environ[KEY]
    assert "Not healthy" in operator.run("--online")
    assert operator.findings("--online")[f"online.key.{KEY}"] == "fail"


def test_online_tries_hermess_key_too_where_the_shell_has_another(operator):
    hermes_env(operator, f"{KEY}={SECRET}")
    assert operator.findings("--online") == {f"online.markets.{KEY}.hermes": "fail"}


def test_hermess_key_is_never_sent_to_the_shells_other_network(operator, upstream):
    operator.environ["DELPHI_NETWORK"] = "testnet"
    hermes_env(operator, f"DELPHI_NETWORK=mainnet\n{KEY}={SECRET}")
    assert operator.findings("--online") == {f"online.key.{KEY}": "fail"}
    del operator.environ[KEY]
    assert operator.findings("--online")[f"online.key.{KEY}"] == "fail"
    assert SECRET not in repr(upstream.seen)


def test_throttled_key_is_not_called_healthy(operator, upstream):
    upstream.intercept = lambda seen: Reply(429)
    assert "Healthy" not in operator.run("--online")


def test_gateway_is_judged_by_the_policy_that_its_env_names(operator, monkeypatch):
    monkeypatch.setattr(doctor, "MODULES", ("exposure",))
    (theirs := operator.home / "theirs.toml").write_text('callers."irc:*" = "owner"')
    hermes_env(operator, f"IRC_ALLOW_ALL_USERS=1\nDELPHI_POLICY={theirs}")
    assert operator.findings()["exposure.irc.audience"] == "fail"
    operator.policy("version = 1")
    assert operator.findings()["exposure.irc.audience"] == "fail"
    assert "every stranger on irc an owner" in operator.details["exposure.irc.audience"]
    # The fix mends their policy, which leaves the next fault: Hermes's own list is still open.
    assert operator.mend("exposure.irc.audience") == ("fail", "fail")
    assert "admits everyone" in operator.details["exposure.irc.audience"]
