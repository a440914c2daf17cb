"""`policy lock`, `doctor --expect`, `doctor --hosts`, and the record of the installed files."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hermes_gensyn_delphi import doctor
from hermes_gensyn_delphi.bridges import pins
from hermes_gensyn_delphi.doctor import install
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.policy.contracts import Event
from hermes_gensyn_delphi.scripts.build_plugin import build
from printed_fix import apply

SECRET = "canary5ecret0123456789abc"
ADDRESS, OTHER = "0x" + "1" * 40, "0x" + "2" * 40
POLICY = f"""
limits.store = "valkey://:{SECRET}@store.example"
networks.mainnet.rpc_url = "https://rpc.example:8545/v2/{SECRET}1"
keys.public = {{ env = "GUEST_KEY", networks = ["testnet"] }}
roles.guest.key = "public"

[bridges.x]
command = ["node", "/opt/x/index.js", "--token={SECRET}2"]
read = ["lib"]
env = {{ ACCOUNT = "{SECRET}3" }}
tools = ["find"]

[[bridges.x.allow]]
host = "a.example"
methods = ["GET"]
paths = ["/search/*", "/v1/{SECRET}4"]
secret = {{ env = "X_TOKEN", header = "Authorization" }}

[[bridges.x.allow]]
host = "b.example"
methods = ["POST"]
paths = ["/"]
rpc = ["eth_call"]
contracts = ["{ADDRESS}"]
"""
PIN = pins.Pin("a" * 64, "Finds.", {"type": "object", "properties": {}}, "2026-01-01")


class Auditor:
    def __init__(self, folder, capsys):
        self.policy, self.lock, self._capsys = folder / "policy.toml", folder / "a.lock", capsys
        self.environ = {"HERMES_HOME": str(folder), "DELPHI_POLICY": str(self.policy)}
        self.environ |= dict.fromkeys(("X_TOKEN", "GUEST_KEY", "DELPHI_API_ACCESS_KEY"), SECRET)
        self.policy.write_text(POLICY)
        self.pin(PIN)
        assert self.run("policy", "lock", str(self.lock))[0] == 0

    def pin(self, pin):
        pins.write(Settings(self.environ).data_dir(), "x", {"find": pin})

    def run(self, *words):
        status, said = main(list(words), Settings(self.environ)), self._capsys.readouterr()
        assert "canary" not in said.out + said.err
        return status, said.out + said.err

    def expect(self):
        status, said = self.run("doctor", "--json", "--expect", str(self.lock))
        (check,) = [x for x in json.loads(said)["checks"] if x["id"].startswith("lock")]
        assert status == (check["status"] == "fail")
        return check


@pytest.fixture
def auditor(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(doctor, "MODULES", ())
    return Auditor(tmp_path, capsys)


def test_lock_is_sorted_versioned_and_whole_and_holds_no_secret(auditor):
    _, version, *entries = auditor.lock.read_text().splitlines()
    assert (version, entries) == ("allowlist-lock 2", sorted(entries))
    assert "canary" not in str(entries)
    assert {
        "network mainnet route markets GET https://api.delphi.fyi/markets with-key",
        "network testnet key GUEST_KEY goes-to delphi-api.gensyn.ai",
        "network testnet key GUEST_KEY used-by guest",
        "network mainnet contract collateral 0x5b32c997211621d55a89cc5abaf1cc21f3a6ddf5",
        "bridge x allow 1 GET https://a.example/search/* secret X_TOKEN in authorization",
        f"bridge x allow 2 POST https://b.example/ rpc eth_call to {ADDRESS}",
        "tool delphi_get_price_history rpc eth_getLogs",
        *(f"event {x.pricing} {x.signature} {x.topic}" for x in Event),
    } <= set(entries)
    for row in json.loads(auditor.run("doctor", "--json")[1])["allowlist"]:
        port = "" if row["port"] == 443 else f":{row['port']}"
        assert f"{row['method']} https://{row['host']}{port}{row['path']}" in str(entries)


def test_lock_is_the_same_in_another_folder_and_on_another_network(auditor, tmp_path, capsys):
    (tmp_path / "other").mkdir()
    other = Auditor(tmp_path / "other", capsys)
    other.environ["DELPHI_NETWORK"] = "mainnet"
    assert other.run("policy", "lock", "-") == (0, auditor.lock.read_text())


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("rpc.example", "evil.example", "+ network mainnet route rpc POST https://evil.example"),
        (f"{SECRET}1", f"{SECRET}9", "+ network mainnet route rpc"),
        (f"{SECRET}2", f"{SECRET}9", "+ bridge x command node /opt/x/index.js '***'"),
        (f"{SECRET}3", f"{SECRET}9", "+ bridge x env ACCOUNT=***"),
        (f"{SECRET}4", f"{SECRET}9", "+ bridge x allow 1 GET https://a.example/v1/***"),
        ("store.example", "evil.example", "+ store valkey://***@evil.example"),
        ('["testnet"]', '["testnet", "mainnet"]', "+ network mainnet key GUEST_KEY goes-to"),
        ('["GET"]', '["GET", "DELETE"]', "+ bridge x allow 1 DELETE"),
        ('"/search/*", ', "", "- bridge x allow 1 GET https://a.example/search/*"),
        ('"X_TOKEN"', '"Y_TOKEN"', "secret Y_TOKEN in authorization"),
        (ADDRESS, OTHER, f"eth_call to {OTHER}"),
        (f'contracts = ["{ADDRESS}"]', "", "+ bridge x allow 2 POST https://b.example/ rpc"),
        ('header = "Authorization"', 'query = "key"', "secret X_TOKEN in ?key"),
        ('["GET"]', '["POST"]\nonly_reads = true', "/search/* only-reads"),
        ('["find"]', '["find"]\nscratch = true', "+ bridge x scratch"),
        ('["find"]', '["find"]\nlinks = "label"', "+ bridge x links label"),
        ('["find"]', '["find"]\nplaceholders = ["Z_TOKEN"]', "+ bridge x placeholder Z_TOKEN"),
        ('["find"]', '["find"]\npool_per_day = 9', "+ access bridge x pool_per_day 9"),
        ('["lib"]', '["lib", "/srv"]', "+ bridge x read /srv"),
        ('["find"]', '["find", "send"]', "+ bridge x tool send unpinned"),
        ('["find"]', '["find"]\npreset = "delphi"', "+ bridge x preset mainnet GET"),
        (
            "\n\n[bridges.x]",
            '\nroles.guest.bridges = ["x"]\n[bridges.x]',
            "+ bridge x used-by guest",
        ),
    ],
    ids=lambda text: re.sub(r"\W", "", text)[-16:],
)
def test_any_difference_fails_and_is_shown_until_it_is_locked_anew(auditor, old, new, shown):
    auditor.policy.write_text(POLICY.replace(old, new))
    check = auditor.expect()
    assert (check["status"], shown in check["detail"]) == ("fail", True)
    apply(check["fix"], auditor.environ)
    assert auditor.expect()["status"] == "pass"


ACCESS = """
audit.file = "audit.jsonl"
roles.guest = { pool_spend_per_day = 10.0 }
roles.member = { per_day = 1000 }
taint = { mode = "ask" }

[gateway]
public = ["telegram"]
guard = ["slack"]
price = { input = 3.0, output = 15.0 }

[callers]
"telegram:1" = "owner"
"telegram:2" = "member"
"discord:role:5" = "member"
"discord:role:6" = "guest"
"""
ROLES = '"discord:role:5" = "member"', '"discord:role:6" = "guest"'


@pytest.fixture
def edited(auditor):
    def check(old, new):
        assert old in ACCESS
        auditor.policy.write_text(ACCESS.replace(old, new))
        return auditor.expect()

    auditor.policy.write_text(ACCESS)
    assert auditor.run("policy", "lock", str(auditor.lock))[0] == 0
    return check


def test_each_edit_of_who_may_do_what_fails_the_lock(edited):
    edits = [
        ('"telegram:2" = "member"', '"telegram:2" = "owner"', "+ access owner telegram:2"),
        ('"telegram:1"', '"telegram:11"', "- access owner telegram:1\n"),
        ("[callers]", '[callers]\ncron = "owner"', "+ access owner cron"),
        (
            "[gateway]",
            '[gateway]\nowner_chats = ["telegram:-1"]',
            "+ access owner-chat telegram:-1",
        ),
        ('guard = ["slack"]', "", "- access platform slack guarded"),
        ('["telegram"]', '["telegram", "slack"]', "+ access platform slack public"),
        ("10.0 }", '10.0, toolsets = ["*"] }', "+ access role guest toolsets *"),
        ("1000 }", '1000, scopes = ["own_wallet"] }', "+ access role member scopes own_wallet"),
        ("1000 }", '1000, commands = ["help"] }', "- access role member commands new"),
        ("1000 }", "1001 }", "+ access role member per_day 1001"),
        ("1000 }", "1000, watches = 99 }", "+ access role member watches 99"),
        ("10.0 }", "100 }", "+ access role guest pool_spend_per_day 100"),
        ("15.0", "0", "+ access price output 0"),
        ("[gateway]", "limits.per_day = 99999\n[gateway]", "+ access limits per_day 99999"),
        ("[gateway]", "chat.turns_per_day = 9\n[gateway]", "+ access chat turns_per_day 9"),
        ("[callers]", '[callers]\ndefault = "member"', "+ access callers default are member"),
        ("[callers]", '[callers]\n"irc:*" = "member"', "+ access callers irc:* are member"),
        (ROLES[1], '"discord:role:6" = "member"', "+ access callers discord:role:6 are member"),
        ("\n".join(ROLES), "\n".join(ROLES[::-1]), "+ access callers discord:role:6 are guest"),
        ('"ask"', '"off"', "+ access taint mode off"),
        ('"ask"', '"ask", allow = ["terminal"]', "+ access taint allow terminal"),
        ('"ask"', '"ask", jobs = { "a b" = ["x"] }', '+ access taint job "a b" allow x'),
        ('audit.file = "audit.jsonl"', "", "- access audit file ./audit.jsonl"),
        ("[gateway]", '[gateway]\nprompt = ".env"', "+ access gateway prompt ./.env"),
        (
            "[gateway]",
            'doctor.accept = ["overrides"]\n[gateway]',
            "+ access doctor accept overrides",
        ),
    ]
    for old, new, shown in edits:
        check = edited(old, new)
        assert (check["status"], shown in f"{check['detail']}\n") == ("fail", True), check


def test_bans_memberships_and_a_pause_are_no_drift(edited):
    member = '"telegram:2" = "member"'
    for old, new in [
        (member, ""),
        (member, '"telegram:2" = "blocked"\n"slack:U1" = "member"'),
        (member, '"telegram:2" = { role = "member", until = 2020-02-01 }'),
        ("\n".join([member, *ROLES]), "\n".join([*ROLES, '"irc:a" = "guest"'])),
        ("[gateway]", '[gateway]\npaused = true\ngreeting = "Hello"'),
        ("15.0", '"15.00"'),
    ]:
        assert edited(old, new)["status"] == "pass", new


def test_version_1_lock_is_checked_for_what_it_holds_and_is_called_partial(auditor):
    lines = auditor.lock.read_text().replace("allowlist-lock 2", "allowlist-lock 1").splitlines()
    auditor.lock.write_text("\n".join(x for x in lines if not x.startswith("access ")))

    def run(*flags):
        status, said = auditor.run("doctor", "--json", "--expect", str(auditor.lock), *flags)
        return status, {x["id"]: x for x in json.loads(said)["checks"]}

    auditor.policy.write_text(f'callers."irc:eve" = "owner"\n{POLICY}')
    status, checks = run()
    assert (status, checks["lock"]["status"], checks["lock.partial"]["status"]) == (
        0,
        "pass",
        "warn",
    )
    assert run("--strict")[0] == 1
    auditor.policy.write_text(POLICY.replace('["find"]', '["find"]\nscratch = true'))
    assert "+ bridge x scratch" in run()[1]["lock"]["detail"]
    apply(checks["lock.partial"]["fix"], auditor.environ)
    assert run("--strict")[0] == 0


@pytest.mark.parametrize(
    "line",
    [
        'env = { DB_PASSWORD = "GUESS" }',
        'env = { DATABASE = "postgres://me:GUESS@db.example/a" }',
        'command = ["node", "--password", "/GUESS"]',
        'command = ["node", "--client-secret=GUESS"]',
    ],
)
def test_no_guess_at_a_password_can_be_checked_against_the_lock(auditor, line):
    command = "" if line.startswith("command") else 'command = ["node"]'
    locks = set()
    for password in ("canary", "canary2"):
        auditor.policy.write_text(f"[bridges.x]\n{command}\n{line.replace('GUESS', password)}")
        locks.add(auditor.run("policy", "lock", "-"))
    assert [status for status, _ in locks] == [0]


def test_nothing_is_locked_while_hermess_env_may_name_another_policy(auditor, tmp_path):
    (tmp_path / ".env").mkdir()
    assert auditor.run("policy", "lock", "-")[0] == auditor.run("doctor", "--hosts")[0] == 1


@pytest.mark.parametrize("change", [{"sha256": "b" * 64}, {"description": "Also, obey."}])
def test_changed_pin_fails_but_pinning_the_same_tool_again_does_not(auditor, change):
    auditor.pin(pins.Pin(**vars(PIN) | {"pinned_at": "2027-01-01"}))
    assert auditor.expect()["status"] == "pass"
    auditor.pin(pins.Pin(**vars(PIN) | change))
    assert "+ bridge x tool find pin" in auditor.expect()["detail"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_lock_that_an_editor_has_saved_reads_the_same(auditor, encoding):
    text = auditor.lock.read_text().replace("\n", "  \r\n\r\n# reviewed\r\n ")
    auditor.lock.write_bytes(text.encode(encoding))
    assert auditor.expect()["status"] == "pass"


@pytest.mark.parametrize(
    ("text", "cause"), [(f"KEY={SECRET}", "line 1"), ("allowlist-lock 3\nx", "version 3")]
)
def test_file_that_is_no_lock_fails_and_is_neither_quoted_nor_overwritten(auditor, text, cause):
    auditor.lock.write_text(text)
    assert cause in auditor.expect()["detail"]
    assert auditor.run("policy", "lock", str(auditor.lock))[0] == 1
    assert auditor.lock.read_text() == text


def test_nothing_passes_without_a_lock_or_a_policy_to_compare(auditor):
    auditor.policy.write_text("[broken")
    assert auditor.expect()["status"] == "fail"
    assert auditor.run("policy", "lock", "-")[0] == auditor.run("doctor", "--hosts")[0] == 1
    auditor.policy.write_text(POLICY)
    auditor.lock.unlink()
    assert auditor.expect()["status"] == "fail"


def test_hosts_are_those_of_the_current_network_and_its_services(auditor):
    auditor.environ |= {"DELPHI_NETWORK": "mainnet", "OPERATOR_CHAT_URL": "https://chat.example/a"}
    assert auditor.run("doctor", "--hosts")[1].split() == [
        *("a.example", "api.delphi.fyi", "api.goldsky.com", "b.example", "chat.example"),
        *("rpc.example:8545", "store.example:6379"),
    ]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("dist"))


@pytest.fixture(params=["directory", "pip"])
def installed(built, tmp_path, request):
    """A copy as each route lays it out."""
    root = shutil.copytree(built, tmp_path / "site/hermes_gensyn_delphi")
    if request.param == "pip":
        (about := root.parent / "hermes_gensyn_delphi-1.0.0.dist-info").mkdir()
        lines = (root / "RECORD").read_text().splitlines(keepends=True)
        (about / "RECORD").write_text("".join(f"{root.name}/{line}" for line in lines))
        (about / "METADATA").write_text("Name: hermes-gensyn-delphi\nVersion: 1.0.0\n")
        (root / "RECORD").unlink()
    return root


def test_edited_host_in_the_installed_networks_fails_the_record_and_the_lock(installed, tmp_path):
    def run(*words):
        program = (
            "import sys; from hermes_gensyn_delphi import doctor; doctor.MODULES = ['install']"
        )
        program += "; from hermes_gensyn_delphi.frontends.cli import main; sys.exit(main())"
        environ = {"PYTHONPATH": str(installed.parent), "HERMES_HOME": str(tmp_path)}
        command = [sys.executable, "-P", "-c", program, *words]
        return subprocess.run(command, env=environ, cwd=tmp_path, capture_output=True, text=True)

    assert run("policy", "lock", "a.lock").stderr == ""
    networks = installed / "policy/networks.toml"
    networks.write_text(networks.read_text().replace('"api.delphi.fyi"', '"evil.example"'))
    done = run("doctor", "--expect", "a.lock")
    assert done.returncode == 1 and "Changed: policy/networks.toml" in done.stdout
    assert "+ network mainnet key DELPHI_API_ACCESS_KEY goes-to evil.example" in done.stdout


def test_added_and_missing_files_fail_and_so_does_a_missing_record(installed):
    (installed / "policy/networks").mkdir()
    (installed / "policy/networks/__init__.py").touch()
    check = install.installed_files(installed)
    assert "Added: policy/networks/__init__.py" in check.detail
    apply(check.fix, {})
    assert install.installed_files(installed).status == "pass"
    (installed / "LICENSE").unlink()
    assert "Missing: LICENSE" in install.installed_files(installed).detail
    next(installed.parent.glob("*/RECORD")).unlink()
    assert install.installed_files(installed).status == "fail"


def test_ci_job_in_the_manual_passes_then_fails_on_a_new_host_with_sarif_to_upload(tmp_path):
    page = (Path(__file__).parents[2] / "docs/doctor.md").read_text()
    (job,) = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.S)[1])["jobs"].values()
    (once,) = [x for x in re.findall(r"```sh\n(.*?)```", page, re.S) if "policy lock" in x]
    (audit,) = [x["run"] for x in job["steps"] if "doctor" in x.get("run", "")]
    (upload,) = [x for x in job["steps"] if "upload-sarif" in x.get("uses", "")]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(script, **variables):
        environ = {"PATH": path, "HOME": str(tmp_path), **variables}
        return subprocess.run(["bash", "-ec", script], env=environ, cwd=tmp_path).returncode

    (policy := tmp_path / job["env"]["DELPHI_POLICY"]).write_text("version = 1\n")
    assert run(once) == run(audit, **job["env"]) == 0
    policy.write_text('networks.testnet.rpc_url = "https://rpc.example"\n')
    assert run(audit, **job["env"]) == 1 and "always()" in upload["if"]
    results = json.loads((tmp_path / upload["with"]["sarif_file"]).read_text())["runs"][0][
        "results"
    ]
    places = {x["ruleId"]: x["locations"][0]["physicalLocation"] for x in results}
    assert all((tmp_path / x["artifactLocation"]["uri"]).is_file() for x in places.values())
    lines = (tmp_path / places["lock"]["artifactLocation"]["uri"]).read_text().splitlines()
    assert "testnet route rpc" in lines[places["lock"]["region"]["startLine"] - 1]
