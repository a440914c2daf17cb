import json

import pytest
from hermes_gensyn_delphi import doctor
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.settings import Settings

TOKEN = "canary-5ecret-0123456789"
BRIDGE = '[bridges.x]\ncommand = ["node"]\ntools = ["find"]\n'
SECRET = 'secret = { env = "X_TOKEN", header = "Authorization" }\n'


def rule(host="a.example", methods='"GET"', paths='"/a/**"'):
    return f'[[bridges.x.allow]]\nhost = "{host}"\nmethods = [{methods}]\npaths = [{paths}]\n'


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(doctor, "MODULES", ("allowlist",))

    def run(policy, *words, **variables):
        (tmp_path / "policy.toml").write_text(BRIDGE + policy)
        environ = {"HERMES_HOME": str(tmp_path), "DELPHI_POLICY": str(tmp_path / "policy.toml")}
        main(list(words), Settings({**environ, "X_TOKEN": TOKEN, **variables}))
        said = capsys.readouterr().out
        assert TOKEN not in said
        return json.loads(said) if "--json" in words else said

    return run


def findings(report):
    return {check["id"]: check["status"] for check in report["checks"] if check["status"] != "pass"}


def bridge_rows(report):
    return [row for row in report["allowlist"] if "bridge" in row]


def test_each_host_method_path_and_secret_is_listed(run):
    policy = rule(methods='"GET", "HEAD"', paths='"/a/*", "/b"') + SECRET
    report = run(policy, "doctor", "--json")
    rows = bridge_rows(report)
    assert [f"{row['method']} {row['host']}{row['path']}" for row in rows] == [
        f"{method} a.example{path}" for method in ("GET", "HEAD") for path in ("/a/*", "/b")
    ]
    assert (rows[0]["bridge"], rows[0]["key"], rows[0]["tools"]) == ("x", True, ["x_find"])
    assert rows[0]["secret"] == {"env": "X_TOKEN", "header": "authorization"}
    assert findings(report) == {}
    text = run(policy, "doctor").partition("Allowlist: bridge x")[2]
    assert "HEAD a.example/b" in text
    assert "X_TOKEN in authorization" in text


def test_the_preset_is_listed_as_it_is_enforced_and_needs_no_warning(run):
    policy = f'preset = "delphi"\n[networks.mainnet]\nrpc_url = "https://r.example:8545/{TOKEN}"'
    report = run(policy, "doctor", "--json", DELPHI_NETWORK="mainnet")
    places = {(row["host"], row["port"], row["key"]) for row in bridge_rows(report) if row["key"]}
    (rpc,) = [row for row in bridge_rows(report) if row["rpc"]]
    assert (rpc["host"], rpc["port"], rpc["path"]) == ("r.example", 8545, "/***")
    assert (places, findings(report)) == ({("api.delphi.fyi", 443, True)}, {})


@pytest.mark.parametrize(
    ("policy", "warned"),
    [
        (rule(methods='"GET", "DELETE"'), "writes"),
        (rule(methods='"POST"') + 'rpc = ["eth_call", "eth_sendRawTransaction"]', "writes"),
        (rule(methods='"POST"') + 'rpc = ["eth_call", "eth_getLogs"]', None),
        (rule(methods='"POST"') + "graphql = true", None),
        (rule(methods='"POST"') + "only_reads = true", None),
        (rule(methods='"POST", "PUT"') + "only_reads = true", "writes"),
        (rule(paths='"/**"'), "wide"),
        (rule(paths='"/*/*"'), "wide"),
        (rule(paths='"/"'), None),
        (rule() + SECRET + rule("b.example"), "second_host"),
        (rule() + SECRET + rule("b.example") + SECRET, "second_host"),
        ('preset = "delphi"\n' + rule(), "second_host"),
        (rule() + rule("b.example"), None),
        (f'env = {{ PRIVATE_KEY = "{"2b" * 32}" }}', "wallet"),
        (f'env = {{ MNEMONIC = "{"word " * 12}" }}', "wallet"),
        (f'env = {{ START_HASH = "0x{"2b" * 32}", WALLET = "0x{"2b" * 20}" }}', None),
    ],
)
def test_a_risky_rule_gets_a_warning(run, policy, warned):
    expected = {f"bridge.x.{warned}": "warn"} if warned else {}
    assert findings(run(policy, "doctor", "--json")) == expected
    assert ("Warning: " in run(policy, "policy", "check")) == bool(warned)


@pytest.mark.parametrize(
    ("policy", "variables"),
    [
        (rule() + SECRET, {"X_TOKEN": ""}),
        (rule() + SECRET, {"ANTHROPIC_API_KEY": TOKEN}),
        (f'env = {{ KEY = "{TOKEN}" }}', {"DELPHI_API_ACCESS_KEY": TOKEN}),
        (f'env = {{ KEY = "0x{"1a" * 32}" }}', {"WALLET_PRIVATE_KEY": "1a" * 32}),
    ],
)
def test_a_secret_that_is_missing_or_forbidden_fails(run, policy, variables):
    assert findings(run(policy, "doctor", "--json", **variables)) == {"bridge.x.secrets": "fail"}
