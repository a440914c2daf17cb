import re
from contextlib import suppress
from pathlib import Path

import pytest
from hermes_gensyn_delphi.policy import file
from hermes_gensyn_delphi.policy.file import DEFAULT, PolicyError, Rate, parse
from hermes_gensyn_delphi.policy.file.advice import advise
from hermes_gensyn_delphi.policy.file.values import masked
from hermes_gensyn_delphi.policy.networks import NETWORKS, endpoints
from hypothesis import given, settings
from hypothesis import strategies as st

SAMPLE = Path(__file__).with_name("sample.toml").read_text()
TEMPLATE = Path(file.__file__).with_name("template.toml").read_text()
SECRET = "s3cr3tS3cr3ts3cr3tS3cr3t9"


def read(text):
    return parse(text.encode())


def refusal(text):
    with pytest.raises(PolicyError) as caught:
        parse(text if isinstance(text, bytes) else text.encode())
    return str(caught.value)


def test_the_template_and_a_bare_version_are_the_defaults():
    assert read(TEMPLATE) == read("version = 1") == DEFAULT
    assert advise(DEFAULT) == []


def test_the_templates_examples_work_once_uncommented():
    policy = read(re.sub(r'(?m)^# (?=\[|"|\w+ = )', "", TEMPLATE))
    assert policy.callers["discord:*"] == "blocked"
    assert policy.roles["friend"].per_day == 1000
    assert policy.audit.file == Path("audit.jsonl")


def test_every_table_of_the_sample_is_read():
    policy = parse(SAMPLE.encode(), Path("/srv/bot"))
    assert (policy.limits.per_minute, policy.limits.per_day) == (120, 40000)
    assert policy.roles["friend"].scopes == {"local", "markets", "history"}
    assert policy.keys["main"].networks == {"mainnet"}
    assert policy.network("testnet").deployments[:-1] == NETWORKS["testnet"].deployments
    assert policy.network("testnet").deployments[-1].pricing == "lmsr"
    assert policy.network("mainnet") == NETWORKS["mainnet"]
    assert (policy.chat.turns_per_day, policy.chat.pool_per_day) == (50, 3000)
    assert policy.sandbox.backend == "bubblewrap"
    assert policy.audit.file == Path("/srv/bot/audit.jsonl")


def test_a_blocked_caller_inherits_none_of_a_guests_lists():
    roles = read('[roles.guest]\ntoolsets = ["Web"]\ncommands = ["/Help"]\n[roles.friend]').roles
    assert (roles["friend"].toolsets, roles["friend"].commands) == ({"web"}, {"help"})
    assert not roles["blocked"].toolsets | roles["blocked"].commands
    assert roles["owner"].toolsets == roles["owner"].commands == {"*"}


def test_unset_copies_are_never_fewer_than_reads():
    roles = read("[roles.friend]\nper_minute = 500\n[roles.few]\ncopies_per_minute = 3").roles
    limits = [roles[name].copies_per_minute for name in ("guest", "friend", "few", "owner")]
    assert limits == [60, 500, 3, None]


def test_a_partial_guest_table_keeps_the_other_defaults():
    guest = read("[roles.guest]\nper_minute = 0").roles["guest"]
    assert (guest.per_minute, guest.per_day, guest.pool_per_minute) == (0, 300, 20)
    assert guest.scopes == DEFAULT.roles["guest"].scopes


def test_a_custom_role_starts_with_no_more_than_a_guest():
    text = '[roles.friend]\n[roles.guest]\nscopes=["local"]\nkey="g"\n[keys.g]\nenv="G_KEY"'
    friend = read(text).roles["friend"]
    assert (friend.scopes, friend.keys) == ({"local"}, ("g",))
    assert (friend.per_minute, friend.pool_per_day) == (10, 15000)


def test_pools_together_leave_the_owner_a_share():
    text = '[roles.friend]\n[callers]\n"a:1" = "friend"\n[limits]\nper_minute = {}'
    assert read(text.format(30)).non_owners == Rate(20, 30000)
    assert read(text.format(300)).non_owners.per_minute == 200


FORMS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "latin-1 comment": lambda text: f"# caf\xe9\n{text}".encode("latin-1"),
    "indented": lambda text: text.replace("\n", " \n\t\xa0").encode(),
    "padded strings": lambda text: re.sub(r'"([^"\n]*)"', r'" \1 "', text).encode(),
    "quoted numbers": lambda text: re.sub(r"= (\d+)", r'= "\1"', text).encode(),
    "full-width word": lambda text: text.replace('"guest"', '"\uff47uest"').encode(),
    "spaced id": lambda text: text.replace("telegram:123", "Telegram: 123").encode(),
    "upper case": lambda text: re.sub(
        r"SecretPath|/v2|audit\.jsonl|(.)", lambda m: m[1].upper() if m[1] else m[0], text
    ).encode(),
    "one table in two cases": lambda text: text.replace("roles.guest", "Roles.Guest").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_form_reads_as_the_clean_file(form):
    assert parse(FORMS[form](SAMPLE)) == read(SAMPLE)


@pytest.mark.parametrize(
    ("right", "wrong", "says"),
    [
        ("per_day", "per_dya", 'unknown key "per_dya". Did you mean "per_day"?'),
        ("[limits]", "[limit]", 'Did you mean "limits"?'),
        ('"history"', '"histroy"', 'unknown scope "histroy". Did you mean "history"?'),
        ('= "owner"', '= "onwer"', 'unknown role "onwer". Did you mean "owner"?'),
        ("[roles.guest]", "[roles.guests]", 'Did you mean "guest"?'),
        ("default =", "defualt =", 'Did you mean "default"?'),
        ('["main",', '["mian",', 'Did you mean "main"?'),
        ("[keys.default]", '[keys.defualt]\nenv = "A_KEY"', 'Did you mean "default"?'),
        ('["mainnet"]', '["mainet"]', 'Did you mean "mainnet"?'),
        ("[networks.testnet]", "[networks.tesnet]", 'Did you mean "testnet"?'),
        ('pricing = "lmsr"', 'pricing = "lsmr"', 'Did you mean "lmsr"?'),
        ('"bubblewrap"', '"none"', "Use one of: auto, bubblewrap, landlock, seatbelt."),
        ("valkey:", "valky:", 'Did you mean "valkey"?'),
        ("rpc_url", "api_host", "unknown key"),
        ("120", "-1", "whole number"),
        ("120", "true", "whole number"),
        ("120", '"1,200"', "whole number"),
        ("# A public", "```toml\n#", "Markdown fence"),
        ("120", "1.5", "whole number"),
        ("120", "9" * 5000, "longer than"),
        ("40000", "40,000", "20_000"),
        ("1abc", "1ab", "40 hex digits"),
        ('["testnet"]', '"testnet"', "must be a list"),
        ('"blocked"', "blocked", "Text needs quotes"),
        ('"blocked"', "\u201cblocked\u201d", "curly quote"),
        ('"blocked"', '"blocked', "not valid TOML"),
        ('"telegram:123"', "telegram:123", "needs quotes"),
        ('"discord:*"', '"Telegram:123"', "given twice"),
        ('"discord:*"', '"telegram:123"', "given twice"),
        ('"discord:*"', '"discord:12*"', "the only pattern"),
        ('"discord:*"', '"*"', "use default"),
        ('"discord:*"', '"discord:"', "<user id>"),
        ('"discord:*"', '"discord:1\u200b2"', "printable"),
        ("version = 1", "version = 2\nnew_key = 1", "newer than this plugin"),
        ("https://rpc", "http://rpc", "https://"),
        ("https://rpc", "https://user:word@rpc", "no user:password@"),
        ("https://rpc", "https://a\\trpc", "no space"),
        ("example.org", "example.org:99999", "invalid host or port"),
        ("DELPHI_MAINNET_KEY", "OPENAI_API_KEY", "not a Delphi key"),
        ("DELPHI_MAINNET_KEY", "WALLET_PRIVATE_KEY", "not a Delphi key"),
        ("0x1111111111111111111111111111111111111abc", "0x" + "1" * 40 + "\\u0000", "address"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_mistake_names_its_line_and_the_remedy(right, wrong, says):
    line = SAMPLE[: SAMPLE.index(right)].count("\n") + 1
    message = refusal(SAMPLE.replace(right, wrong, 1))
    assert message.startswith(f"line {line}: ")
    assert says in message


def test_lines_are_found_in_inline_tables_dotted_keys_and_later_array_tables():
    assert refusal('\nroles = { a = { scopes = [\n"local", # ]\n"x"] } }').startswith("line 4")
    assert refusal("audit.file = '''\n[limits]'''\n'limits'.\"x\" = 1").startswith("line 3")
    second = '[[networks.testnet.deployments]]\nfactory = "0x' + "3" * 40 + '"\n'
    assert refusal(SAMPLE + second) == f"line {len(SAMPLE.splitlines()) + 1}: gateway is required."


def test_a_known_factory_cannot_be_given_another_gateway():
    built_in = NETWORKS["testnet"].deployments[0].factory
    assert "another gateway" in refusal(SAMPLE.replace("0x" + "1" * 37 + "abc", built_in))


@pytest.mark.parametrize("rule", ["default", "Default", "unknown", '"opchat:*"'])
def test_a_rule_that_matches_anyone_cannot_give_the_owners_role(rule):
    assert "cannot be the owner" in refusal(f'[callers]\n{rule} = " Owner"')


@pytest.mark.parametrize(
    "text",
    [
        '[keys.default]\nenv = "{}"',
        '[keys.default]\nkey = "{}"',
        '[roles.guest]\nkey = "{}"',
        '[limits]\nstore = "valkey://:{}@host:port"',
        '[limits]\nstore = "{}"',
        '[networks.testnet]\nrpc_url = "http://host/{}"',
        '[callers]\n"telegram:{}" = 5',
        '[callers]\n"telegram:{}" = "nobody"',
        "[{0}]\n[{0}]",
        '[roles.{}]\n[callers]\nlocal = ""',
        '[keys.{}]\nenv = "DELPHI_A"\n[roles.guest]\nkey = ""',
        "{}",
    ],
)
def test_a_message_repeats_no_secret_and_no_user_id(text):
    assert SECRET.lower()[:10] not in refusal(text.format(SECRET)).lower()


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (f"https://rpc.example.org/v2/{SECRET}", "https://rpc.example.org/***"),
        (f"https://rpc.example.org:8443?key={SECRET}", "https://rpc.example.org:8443/***"),
        (f"valkey://:{SECRET}@host:6379", "valkey://***@host:6379"),
        (f"user:{SECRET}@proxy:3128", "http://***@proxy:3128"),
        (f"http://user:123/{SECRET}@proxy", "http://***"),
        (f"http://user:{SECRET}#@proxy", "***"),
        ("https://rpc.example.org/", "https://rpc.example.org"),
    ],
)
def test_a_url_is_shown_without_its_secrets(url, shown):
    assert masked(url) == shown


def test_a_policy_prints_without_its_secrets():
    assert "SecretPath" not in repr(read(SAMPLE))
    assert SECRET not in repr(read(f'[limits]\nstore = "valkey://:{SECRET}@host"'))


def test_an_rpc_override_adds_no_host_that_gets_the_key():
    routes = endpoints(read(SAMPLE).network("testnet")).values()
    assert "rpc.example.org" in {route.host for route in routes}
    assert {route.host for route in routes if route.key} == {NETWORKS["testnet"].api_host}


@pytest.mark.parametrize("data", [b"", b" \r\n", b"\xef\xbb\xbf", b"# all commented out\n"])
def test_a_file_with_no_settings_is_not_taken_for_the_defaults(data):
    assert "empty" in refusal(data)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("#" * (2**20 + 1), "larger than 1 MiB"),
        ("a = " + "[" * 100_000, "nested"),
        ("a" + ".a" * 100_000 + " = 1", "nested"),
        ("".join(f"[roles.r{n}]\n" for n in range(65)), "more than 64 roles"),
        (b'[audit]\nfile = "caf\xe9"', "line 2: this is not UTF-8"),
    ],
    ids=["size", "arrays", "dots", "roles", "encoding"],
)
def test_input_past_a_limit_is_refused(text, says):
    assert says in refusal(text)


_PIECES = re.findall(r'"[^"\n]*"|\w+|\s|.', SAMPLE)
_ODD = [
    *"[]{}=.,#'\"\\\n\x00",
    '"""',
    "[[",
    "{}",
    "[]",
    '""',
    "1979-05-27 07:32:00",
    "inf",
    "\u0130",
]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(st.integers(0, len(_PIECES) - 1), st.sampled_from(_ODD + _PIECES), max_size=3)
)
def test_a_damaged_file_gives_a_policy_or_a_policy_error(edits):
    with suppress(PolicyError):
        policy = read("".join(edits.get(index, piece) for index, piece in enumerate(_PIECES)))
        assert policy.callers["default"] != "owner"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("[limits]\nper_minute = 20", "owner_share_per_minute"),
        ("limits.per_day = 20000\nroles.guest.pool_per_day = 20000", "owner_share_per_day"),
        ("[chat]\npool_per_minute = 20", "chat_share_per_minute"),
        ('[roles.guest]\nscopes = ["own_wallet"]', "open_wallet"),
        ('[callers]\n"slack:*" = "owner"', "wide_owner"),
        ('[callers]\ncron = "owner"', "wide_owner"),
        ('[callers]\n"discrod:*" = "blocked"', "platform"),
        ("[roles.friend]", "unused_role"),
        ('[keys.spare]\nenv = "SPARE_KEY"', "unused_key"),
    ],
)
def test_a_valid_but_risky_file_gets_advice(text, code):
    assert [advice.code for advice in advise(read(text))] == [code]
