import pytest
from hermes_gensyn_delphi.policy.file import DEFAULT, PolicyError, parse
from hermes_gensyn_delphi.policy.file.advice import advise


def read(text):
    return parse(text.encode())


def test_by_default_no_platform_has_a_lobby():
    gateway = DEFAULT.gateway
    assert not gateway.guarded | gateway.owner_chats
    assert (gateway.concurrent_turns, gateway.history_days) == (16, 7)


def test_the_gateways_keys_are_read_in_any_ordinary_spelling():
    gateway = read(
        '[Gateway]\nguard = ["slack"]\npublic = [" Telegram"]\nconcurrent_turns = "256"\n'
        'history_days = 0\nowner_chats = ["Telegram: -100123", "matrix:!Ab:example.org"]'
    ).gateway
    assert (gateway.public, gateway.guarded) == ({"telegram"}, {"telegram", "slack"})
    assert gateway.owner_chats == {"telegram:-100123", "matrix:!Ab:example.org"}
    assert (gateway.concurrent_turns, gateway.history_days) == (256, 0)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('public = ["*"]', "must name one platform"),
        ('owner_chats = ["-100123"]', "must name one chat with its platform"),
        ('owner_chats = ["telegram:*"]', "must name one chat with its platform"),
        ("concurrent_turns = 0", "from 1 to 256"),
        ("concurrent_turns = 257", "from 1 to 256"),
        ("concurrent_turns = true", "from 1 to 256"),
        ("history_days = -1", "from 0 to 3650"),
        ("history_days = 1.5", "from 0 to 3650"),
    ],
)
def test_a_bad_value_is_refused_with_its_line(line, words):
    with pytest.raises(PolicyError, match=f"line 2: .*{words}"):
        read(f"[gateway]\n{line}")


@pytest.mark.parametrize(
    ("key", "lost", "kept"),
    [
        ("toolsets", "terminal", ["web"]),
        ("toolsets", "session_search", ["weather", "mcp-docs"]),
        ("toolsets", "hermes-telegram", ["hermes-gensyn-delphi-insights"]),
        ("toolsets", "*", []),
        ("toolsets", "all", []),
        ("commands", "model", ["help", "reset"]),
    ],
)
def test_what_is_for_owners_still_loads_with_a_warning_and_its_fix(key, lost, kept):
    (advice,) = advise(read(f"[roles.guest]\n{key} = {[lost, *kept]}"))
    assert advice.code == f"owner_{key}"
    assert f'"{lost}"' in advice.detail
    assert "[roles.guest]" in advice.fix
    assert advice.changes == ((f"roles.guest.{key}", sorted(kept)),)
    assert advise(read(f"[roles.guest]\n{key} = {kept}")) == []


def test_every_command_becomes_the_lobbys_own():
    (advice,) = advise(read('[roles.guest]\ncommands = ["*"]'))
    assert advice.changes[0][1] == ["delphi", "help", "new", "reset", "start", "stop"]


def test_the_owner_may_list_anything():
    assert advise(read('[roles.owner]\ntoolsets = ["terminal"]\ncommands = ["model"]')) == []
