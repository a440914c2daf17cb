import re
from pathlib import Path

import pytest
from hermes_gensyn_delphi.policy.bridges.model import Rule, Secret
from hermes_gensyn_delphi.policy.file import PolicyError, parse

BRIDGE = '[bridges.x]\ncommand = ["node"]\n'
RULE = f'{BRIDGE}[[bridges.x.allow]]\nhost = "a.example"\nmethods = ["POST"]\npaths = ["/"]\n'
PASTED = "ghp_s3cr3tS3cr3ts3cr3tS3cr3t9"


def secret(env, header="Authorization"):
    return f'secret = {{ env = "{env}", header = "{header}" }}\n'


def test_keys_are_folded_but_what_a_program_reads_keeps_its_case():
    text = """
        [Bridges.GitHub]
        Command = ["Node", "/Opt/Index.js", " Two Words "]
        read = ["/Opt/MCP/", "Beside"]
        ENV = { Log_Level = "Warn", log_level = 3, Debug = true }
        tools = ["getIssue", " get_me "]
        [[bridges.github.allow]]
        host = " API.GitHub.com "
        methods = ["get"]
        paths = ["/Repos/**"]
        secret = { Env = "My_Token", header = "Authorization", seen_as = "GITHUB_TOKEN" }
        [[BRIDGES.github.Allow]]
        host = "rpc.example.org"
        methods = ["POST"]
        paths = ["/"]
        rpc = ["eth_chainId", "eth_call"]
        contracts = ["0xABCDEF1111111111111111111111111111111111"]
        [roles.guest]
        bridges = ["GitHub"]
    """
    policy = parse(text.replace("\n", "\r\n").encode("utf-8-sig"), Path("/srv"))
    bridge = policy.bridges["github"]
    assert bridge.command == ("Node", "/Opt/Index.js", " Two Words ")
    assert bridge.read == (Path("/Opt/MCP"), Path("/srv/Beside"))
    assert bridge.env == {"Log_Level": "Warn", "log_level": "3", "Debug": "true"}
    assert bridge.tools == ("getIssue", "get_me")
    assert (bridge.per_minute, bridge.pool_per_day) == (30, 5000)
    token = Secret("My_Token", "authorization", "GITHUB_TOKEN")
    assert bridge.allow[0] == Rule("api.github.com", ("GET",), ("/Repos/**",), token)
    assert bridge.allow[1].rpc == ("eth_chainId", "eth_call")
    assert bridge.allow[1].contracts == ("0xabcdef" + "1" * 34,)
    having = [name for name, role in policy.roles.items() if role.has_bridge("github")]
    assert having == ["owner", "guest"]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("[bridges.x]\nread = []", 1, "command is required"),
        ("[bridges.x]\ncommand = []", 2, "must name a program"),
        ('[bridges.x]\ncommand = "node a.js"', 2, "must be a list"),
        ('[bridges."a b"]\ncommand = ["node"]', 1, "a name is"),
        (f'{BRIDGE}preset = "delfi"', 3, 'Did you mean "delphi"'),
        (f'{BRIDGE}tools = ["*"]', 3, "no wildcard"),
        (f'{BRIDGE}env = {{ "A=B" = "c" }}', 3, "each key of env"),
        (f"{BRIDGE}env = {{ {PASTED} = [] }}", 3, "each entry of env"),
        (f'{BRIDGE}[bridges.x.allow]\nhost = "a.example"', 3, "double brackets"),
        (f'{BRIDGE}[roles.guest]\nbridges = [\n"x",\n"y"]', 6, "unknown bridge"),
        ('[roles.guest]\nbridges = ["x"]', 2, "no bridge is declared"),
        (RULE.replace("a.example", "*.example"), 4, "no wildcard"),
        (RULE.replace("a.example", "https://a.example"), 4, "a name alone"),
        (RULE.replace("a.example", "a.example:8443"), 4, "port 443"),
        (RULE.replace("a.example", "192.0.2.1"), 4, "not an IP address"),
        (RULE.replace("a.example", "0xc0.0x201"), 4, "not an IP address"),
        (RULE.replace("POST", "CONNECT"), 5, "must be one of"),
        (RULE.replace('"/"', '"a"'), 6, 'start with "/"'),
        (RULE.replace('"/"', '"/a/../b"'), 6, "plain path"),
        (RULE.replace('"/"', '"/a?b=c"'), 6, "no ?query"),
        (RULE.replace('"/"', '"/a**"'), 6, "whole segment"),
        (RULE.replace('"/"', ""), 6, "paths is empty"),
        (RULE.replace('paths = ["/"]', ""), 3, "paths is required"),
        (f"{RULE}rpc = []", 7, "rpc is empty"),
        (f'{RULE}rpc = ["eth_*"]', 7, "no wildcard"),
        (f'{RULE}graphql = "yes"', 7, "true or false"),
        (RULE.replace("POST", "GET") + 'rpc = ["a"]', 5, 'must be ["POST"]'),
        (f'{RULE}contracts = ["0x{"1" * 40}"]', 7, "needs rpc"),
        (RULE + secret(PASTED), 7, "never hold the secret"),
        (RULE + secret("A_KEY", "Host"), 7, "cannot carry"),
        (RULE + secret("A_KEY", f"Authorization: {PASTED}"), 7, "header alone"),
        (RULE + secret("A_KEY") + '[bridges.x.env]\nA_KEY = "1"', 9, "placeholder"),
        (RULE + secret("openai_api_key"), 7, "model credentials"),
        (RULE + secret("TELEGRAM_BOT_TOKEN"), 7, "bot credentials"),
        (RULE + secret("GITHUB_TOKEN"), 7, 'seen_as = "GITHUB_TOKEN"'),
        (RULE + 'secret = { env = "A_KEY" }', 7, "one place"),
        (RULE + 'secret = { env = "A_KEY", header = "K", query = "k" }', 7, "one place"),
        (RULE + f'secret = {{ env = "A_KEY", query = "k={PASTED}" }}', 7, "parameter alone"),
        (RULE.replace("POST", "PUT") + "only_reads = true", 7, "allows none"),
        (RULE + "graphql = true\nonly_reads = true", 8, "Remove only_reads"),
        (f'{BRIDGE}placeholders = ["A"]\nenv = {{ A = "1" }}', 4, "holds a placeholder"),
        (f'{BRIDGE}links = "keep"', 3, "way to show links"),
        (
            RULE.replace("a.example", "api.delphi.fyi")
            + 'secret = { env = "DELPHI_API_ACCESS_KEY", query = "key" }',
            7,
            "only in header",
        ),
        (RULE + secret("WALLET_PRIVATE_KEY"), 7, "wallet's key"),
        (RULE + secret("DELPHI_API_ACCESS_KEY"), 7, "only to its own API host"),
        (RULE + secret("G_KEY") + '[keys.g]\nenv = "G_KEY"', 7, "only to its own API host"),
        (
            RULE.replace("a.example", "api.delphi.fyi")
            + secret("DELPHI_API_ACCESS_KEY", "X-API-Key")
            + '[keys.default]\nnetworks = ["testnet"]',
            7,
            "its own API host: delphi-api.gensyn.ai",
        ),
        (RULE.replace("a.example", "api.delphi.fyi") + secret("OTHER_KEY"), 7, "caller's own key"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, line, words):
    with pytest.raises(PolicyError) as caught:
        parse(text.encode())
    assert (caught.value.line, words in caught.value.problem) == (line, True), caught.value
    assert PASTED.lower() not in str(caught.value).lower()


def test_the_examples_in_the_template_and_the_manual_are_valid():
    root = Path(__file__).parents[3]
    template = (root / "policy/file/template.toml").read_text()
    example = template[template.index("# [bridges.") :].partition("\n\n")[0]
    pages = "".join((root / f"docs/{name}.md").read_text() for name in ("policy", "bridge-rules"))
    blocks = re.findall(r"(?s)```toml\n(\[+bridges.*?)```", pages)
    for text, rules in ((re.sub(r"(?m)^# ?", "", example), 1), ("".join(blocks), 2)):
        assert len(parse(text.encode()).bridges["github"].allow) == rules
