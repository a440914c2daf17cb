"""`bridge import`: a draft that the policy file accepts, and that repeats no secret."""

import json

import pytest
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.policy.file.resolve import parse

SECRET = "canary9f27c1d04be65a83x"


@pytest.fixture
def drafted(tmp_path, capsys):
    def draft(entry, name="tool", status=0):
        (tmp_path / "config.yaml").write_text(json.dumps({"mcp_servers": {name: entry}}))
        settings = Settings({"HERMES_HOME": str(tmp_path), "DOCS_KEY": SECRET})
        assert main(["bridge", "import", name], settings) == status
        assert [file.name for file in tmp_path.iterdir()] == ["config.yaml"]
        printed = capsys.readouterr()
        if status:
            return printed.err
        (bridge,) = parse(printed.out.encode()).bridges.values()
        return bridge, printed.out

    return draft


@pytest.mark.parametrize(
    ("words", "command", "step"),
    [
        (
            "npx -y @modelcontextprotocol/server-filesystem@1.2.3 /srv/docs",
            "/opt/mcp/node_modules/.bin/mcp-server-filesystem /srv/docs",
            "--ignore-scripts @modelcontextprotocol/server-filesystem@1.2.3",
        ),
        ("/usr/bin/npx --package=a@latest b -v", "/opt/mcp/node_modules/.bin/b -v", " a@VERSION"),
        (
            "uvx --python 3.12 mcp-server-time --local-timezone=UTC",
            "/opt/mcp/tool/bin/mcp-server-time --local-timezone=UTC",
            "pip install mcp-server-time==VERSION",
        ),
        ("uv tool run --from a[x]==2 b", "/opt/mcp/tool/bin/b", "pip install 'a[x]==2'"),
        ("npx a;id", "/opt/mcp/node_modules/.bin/PACKAGE", "PACKAGE@VERSION"),
        ("docker run image", "node /opt/mcp/server.js", "starts another process"),
    ],
)
def test_runner_becomes_a_step_to_install_and_the_real_program(drafted, words, command, step):
    program, *arguments = words.split()
    bridge, text = drafted({"command": program, "args": arguments})
    assert " ".join(bridge.command) == command
    assert step in text


def test_installed_server_keeps_its_command_settings_and_tools(drafted):
    words = ["/srv/mcp/node_modules/a/index.js", "/srv/docs", 'odd"\\\u202e\n\U0001f600']
    entry = {"command": "node", "args": words, "env": {"PORT": 80}, "tools": {"include": ["get"]}}
    bridge, text = drafted(entry, "My Server\n[callers]")
    assert bridge.command == ("node", *words)
    assert list(map(str, bridge.read)) == ["/srv/mcp", "/srv/docs"]
    assert (dict(bridge.env), bridge.tools) == ({"PORT": "80"}, ("get",))
    assert "\u202e" not in text


def test_draft_repeats_no_secret(drafted):
    words = ["s.js", "--api-key", "hunter2", "--token=hunter2", SECRET, "pg://u:hunter2@db/x"]
    env = {"A_TOKEN": "hunter2", "ODD": SECRET, "GITHUB_TOKEN": "x", "WALLET_PRIVATE_KEY": SECRET}
    bridge, text = drafted({"command": "node", "args": words, "env": env})
    assert "hunter2" not in text
    assert SECRET not in text
    assert (bridge.env, bridge.allow) == ({}, ())
    assert bridge.placeholders == ("A_TOKEN", "ODD", "GITHUB_TOKEN")
    assert 'secret = { env = "A_TOKEN"' in text
    assert 'seen_as = "GITHUB_TOKEN"' in text
    assert "WALLET_PRIVATE_KEY names a wallet's key" in text


def test_a_reference_to_a_variable_is_bound_under_the_name_that_the_program_reads(drafted):
    env = {"KEY": "${MAPS_KEY}", "LLM": "${OPENAI_API_KEY}", "SIGN": "${PRIVATE_KEY}"}
    _, text = drafted({"command": "node", "env": env})
    assert 'env = "MAPS_KEY", header = "Authorization", seen_as = "KEY"' in text
    assert 'env = "BRIDGE_TOOL_KEY", header = "Authorization", seen_as = "LLM"' in text
    assert "SIGN names a wallet's key" in text


REMOTE = "https://mcp.example.org/v1/mcp"


@pytest.mark.parametrize(
    ("entry", "variable"),
    [
        ({"url": REMOTE, "headers": {"Authorization": "Bearer ${DOCS_KEY}"}}, "DOCS_KEY"),
        ({"url": REMOTE, "headers": {"Authorization": f"Bearer {SECRET}"}}, "BRIDGE_TOOL_KEY"),
        (
            {
                "command": "npx",
                "args": ["-y", "mcp-remote@latest", REMOTE, "--header", "Authorization:${AUTH}"],
                "env": {"AUTH": f"Bearer {SECRET}"},
            },
            "BRIDGE_TOOL_KEY",
        ),
    ],
)
def test_remote_server_is_drafted_behind_mcp_remote_with_its_key_bound(drafted, entry, variable):
    bridge, text = drafted(entry)
    assert bridge.command[:2] == ("/opt/mcp/node_modules/.bin/mcp-remote", REMOTE)
    assert bridge.command[-1] == f"Authorization:Bearer ${{{variable}}}"
    (rule,) = bridge.allow
    assert (rule.host, rule.methods, rule.paths) == ("mcp.example.org", ("POST",), ("/v1/mcp",))
    assert (rule.secret.env, rule.secret.header) == (variable, "authorization")
    assert SECRET not in text


def test_secrets_of_a_remote_server_are_not_repeated(drafted):
    headers = {"X-Api-Key": "hunter2", "X-Other": SECRET, "X-Team": "blue"}
    url = f"https://mcp.example.org/{SECRET}/mcp?apiKey=hunter2&read_only=true"
    bridge, text = drafted({"url": url, "headers": headers})
    assert "hunter2" not in text
    assert SECRET not in text
    assert bridge.command[1] == "https://mcp.example.org/REMOVED/mcp?REMOVED&read_only=true"
    assert bridge.command[-1] == "X-Team:blue"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"url": REMOTE, "auth": "oauth"}, "OAuth"),
        ({"url": REMOTE, "transport": "sse"}, "SSE"),
        ({"url": "http://mcp.example.org/mcp"}, "https://"),
        ({"url": f"https://me:{SECRET}@mcp.example.org:8443/"}, "port 443"),
        ({}, "no command"),
    ],
)
def test_remote_server_that_cannot_be_bridged_is_refused_with_the_cause(drafted, entry, cause):
    refusal = drafted(entry, status=1)
    assert (cause in refusal, SECRET in refusal) == (True, False)
