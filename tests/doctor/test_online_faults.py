"""`doctor --online` tells a host that refuses us from one that is down."""

import json
from pathlib import Path

import pytest
from hermes_gensyn_delphi import doctor
from hermes_gensyn_delphi.demo import Reply
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.settings import Settings

RPC = "rpc-gensyn-mainnet.t.conduit.xyz"


@pytest.fixture
def online(environ, upstream, capsys, monkeypatch):
    monkeypatch.setattr(doctor, "MODULES", ())

    def run(policy="version = 1"):
        path = Path(environ["HERMES_HOME"], "policy.toml")
        path.write_text(policy)
        settings = Settings(environ | upstream.environ("mainnet") | {"DELPHI_POLICY": str(path)})
        main(["doctor", "--json", "--online"], settings)
        return {check["id"]: check for check in json.loads(capsys.readouterr().out)["checks"]}

    return run


def rpc_error(code):
    return Reply.of({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": "canary"}})


@pytest.mark.parametrize(
    ("reply", "status", "said"),
    [
        (Reply(403), "fail", "is up, but refuses us (HTTP 403)"),
        (Reply(410), "fail", "is up, but refuses us (HTTP 410)"),
        (rpc_error(-32600), "fail", "is up, but refuses us (JSON-RPC error -32600)"),
        (Reply(503), "fail", "is down (HTTP 503)"),
        (rpc_error(-32603), "fail", "is down (JSON-RPC error -32603)"),
        (None, "fail", "could not be reached, so it is down or blocked on the way"),
        (rpc_error(-32017), "warn", "is throttling us (JSON-RPC error -32017)"),
        (Reply.of({"id": 0, "result": hex(685689)}), "fail", "gave a reply of the wrong shape"),
    ],
)
def test_a_refusal_is_told_from_an_outage_and_rpc_url_is_named(
    online, upstream, reply, status, said
):
    def intercept(seen):
        if seen.host == RPC and not reply:
            raise ConnectionError
        return reply if seen.host == RPC else None

    upstream.intercept = intercept
    check = online()["online.rpc"]
    assert (check["status"], check["detail"]) == (status, f"{RPC} {said}.")
    assert "set rpc_url under [networks.mainnet]" in check["fix"]
    assert ("Waiting will not help" in check["fix"]) == ("refuses" in said)


def test_only_the_rpc_is_said_to_have_a_setting(online, upstream):
    upstream.intercept = lambda seen: Reply(403)
    check = online()["online.subgraph"]
    assert "refuses us" in check["detail"] and "rpc_url" not in check["fix"]


@pytest.mark.parametrize(
    ("host", "fix"),
    [
        ("gensyn-mainnet.g.alchemy.com", "Gensyn has left this host: remove rpc_url"),
        ("own.example.org", "correct rpc_url"),
    ],
)
def test_an_rpc_url_that_fails_is_named_as_the_cause(online, upstream, host, fix):
    check = online(f'networks.mainnet.rpc_url = "https://{host}/canary"')["online.rpc"]
    assert fix in check["fix"] and "canary" not in str(check)
