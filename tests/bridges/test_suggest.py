import stat

import pytest
from bridge_traffic import Dialer
from hermes_gensyn_delphi.bridges import suggest
from hermes_gensyn_delphi.bridges.suggest import draft
from hermes_gensyn_delphi.policy.bridges.model import Rule
from hermes_gensyn_delphi.policy.file import parse
from hermes_gensyn_delphi.policy.networks import NETWORKS

POLICY = '[bridges.x]\ncommand = ["node"]\n'
CONTRACT = "0x" + "ab" * 20


@pytest.fixture
def program(environ):
    with Dialer(POLICY, environ) as program:
        yield program


def drafted(program, policy=POLICY):
    parsed = parse(policy.encode())
    text = draft(parsed.bridges["x"], parsed, program.settings)
    return text, parse((POLICY + text).encode()).bridges["x"].allow


def test_the_draft_allows_the_reads_that_were_refused_and_comments_out_the_writes(
    program, upstream
):
    for path in ("search/code?q=private-words", "users/a", "users/b", "users/c", "users/c"):
        program.ask("GET", f"a.example/{path}")
    program.ask("POST", "a.example/issues", body={"title": "private-words"})
    program.ask("POST", "a.example/graph", body={"query": "{ a }"})
    program.ask("POST", "b.example/", body={"method": "eth_call", "params": [{"to": CONTRACT}]})
    program.ask("POST", "b.example/", body={"method": "eth_sendRawTransaction"})
    text, rules = drafted(program)
    assert rules == (
        Rule("a.example", ("GET",), ("/search/code", "/users/*")),
        Rule("a.example", ("POST",), ("/graph",), graphql=True),
        Rule("b.example", ("POST",), ("/",), rpc=("eth_call",), contracts=(CONTRACT,)),
    )
    assert '# paths = ["/issues"]' in text
    assert '# rpc = ["eth_sendRawTransaction"]' in text
    file = suggest.refused_file(program.settings, "x")
    assert "private-words" not in file.read_text()
    assert (stat.S_IMODE(file.stat().st_mode), upstream.tunnels) == (0o600, [])
    assert drafted(program, POLICY + text)[1] == ()  # what has been added is not offered again


def test_a_write_to_delphi_is_named_and_no_rule_is_drafted_for_it(program):
    program.ask("POST", NETWORKS["testnet"].rpc_url[8:], body={"method": "eth_sendRawTransaction"})
    text, _ = drafted(program)
    assert ("It tried eth_sendRawTransaction" in text, "allow]]" in text) == (True, False)


def test_the_hint_names_the_secret_that_the_host_already_gets(program):
    secret = 'secret = { env = "MINE", header = "x-key", seen_as = "THEIRS" }'
    rule = f'[[bridges.x.allow]]\nhost = "a.example"\nmethods = ["GET"]\npaths = ["/a"]\n{secret}'
    program.ask("GET", "a.example/b")
    text, (drafted_rule,) = drafted(program, POLICY + rule)
    assert (secret in text, drafted_rule.secret) == (True, None)


def test_a_program_cannot_write_its_own_rule(program):
    for path in ("**", "%2A", "a/../b", "%1b[2J"):
        program.ask("GET", f"a.example/{path}")
    program.ask("POST", "a.example/", body={"method": 'a"]\n[roles.guest]'})
    text, rules = drafted(program)
    assert (rules, "no refused request" in text) == ((), True)
    program.ask("GET", "a.example/%22%5D%E2%80%AE")
    text, (rule,) = drafted(program)
    assert (text.isascii(), rule.paths) == (True, ("/%22%5D%E2%80%AE",))


def test_the_record_stays_small_and_a_damaged_line_is_counted(program, monkeypatch):
    monkeypatch.setattr(suggest, "MAX_BYTES", 200)
    for number in range(12):
        program.ask("GET", f"a.example/{number}")
    with suggest.refused_file(program.settings, "x").open("a") as file:
        file.write('{"version":2}\n\xff\n')
    text, (rule,) = drafted(program)
    assert ("/11" in rule.paths, "/0" in rule.paths, "2 line(s)" in text) == (True, False, True)
