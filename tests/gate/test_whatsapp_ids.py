"""One person has one role and one quota, and doubt about the speaker gives nobody more."""

import json

import pytest
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.quota import Quotas
from hermes_gensyn_delphi.gate.settings import Settings
from hermes_gensyn_delphi.policy.decide import decide
from hermes_gensyn_delphi.policy.denials import Denial
from hermes_gensyn_delphi.policy.file import parse
from hermes_gensyn_delphi.policy.file.callers import Caller
from hermes_gensyn_delphi.policy.grants import Scope
from hermes_gensyn_delphi.tools.client import Delphi

PHONE, LID = "15550000002", "900000000000002"
IDS = [f"{PHONE}@s.whatsapp.net", f"{PHONE}:7@s.whatsapp.net", PHONE, f"+{PHONE}", f"{LID}@lid"]
FILES = {PHONE: LID, f"{LID}_reverse": PHONE}


def home(folder, rules, files=FILES, session="whatsapp/session"):
    settings = Settings({"HERMES_HOME": str(folder)})
    settings.data_dir().mkdir(parents=True)
    lines = [f'"whatsapp:{user}" = "{role}"' for user, role in rules.items()]
    settings.policy_path()[0].write_text("\n".join(["[callers]", *lines]))
    (folder / session).mkdir(parents=True)
    for name, other in files.items():
        (folder / session / f"lid-mapping-{name}.json").write_text(json.dumps(other))
    return settings


def whoami(settings, user):
    with Delphi(settings) as delphi:
        return delphi.whoami(f"whatsapp:{user}")


@pytest.mark.parametrize("role", ["blocked", "owner"])
@pytest.mark.parametrize("listed", [*IDS, LID])
def test_rule_for_any_id_holds_for_all_under_one_name(tmp_path, listed, role):
    settings = home(tmp_path, {listed: role})
    found = {(who["caller"], who["role"]) for who in (whoami(settings, user) for user in IDS)}
    assert found == {(f"whatsapp:{PHONE}@s.whatsapp.net", role)}


@pytest.mark.parametrize("session", ["whatsapp/session", "platforms/whatsapp/session"])
@pytest.mark.parametrize("name", FILES)
def test_either_file_in_either_folder_is_enough(tmp_path, session, name):
    settings = home(tmp_path, {PHONE: "blocked"}, {name: FILES[name]}, session)
    assert whoami(settings, f"{LID}@lid")["role"] == "blocked"


@pytest.mark.parametrize("user", [f"{PHONE}@lid", f"{PHONE}@g.us", f"../{PHONE}", f"{LID}@lid"])
def test_id_that_only_looks_like_the_owners_is_a_guests(tmp_path, user):
    settings = home(tmp_path, {PHONE: "owner"}, {f"{LID}_reverse": [PHONE]})
    assert whoami(settings, user)["role"] == "guest"


@pytest.mark.parametrize("lesser", ["blocked", "guest"])
def test_of_two_roles_for_one_person_the_lesser_holds(tmp_path, lesser):
    assert whoami(home(tmp_path, {PHONE: "owner", IDS[-1]: lesser}), PHONE)["role"] == lesser


def test_call_and_policy_explain_join_the_ids_too(tmp_path, capsys):
    settings, caller = home(tmp_path, {PHONE: "blocked"}), f"whatsapp:{LID}@lid"
    with Delphi(settings) as delphi:
        assert delphi.call("delphi_list_markets", {}, caller)["error_type"] == "forbidden"
    assert main(["policy", "explain", caller, "list_markets"], settings) == 1
    assert "The role is blocked" in capsys.readouterr().out


POLICY = parse(b"""
[roles.tight]
scopes = ["markets", "own_wallet"]
per_day = 2
[callers]
"t:tight" = "tight"
"t:owner" = "owner"
""")


def doubt(*suspects):
    return Caller("unknown", suspects=tuple(map(Caller, suspects)))


def test_doubtful_speaker_has_only_the_scopes_that_all_suspects_share():
    who = doubt("t:tight", "t:owner")
    assert decide(POLICY, who).scopes == {Scope.MARKETS}
    for scope in (Scope.CHAIN, Scope.OWN_WALLET):
        with pytest.raises(Denial):
            decide(POLICY, who, [scope])
    assert not decide(POLICY, doubt("t:owner")).is_owner


def test_caller_cannot_be_turned_into_text_and_so_lose_its_suspects():
    with pytest.raises(TypeError, match="not text"):
        f"{doubt('t:tight')}"


def test_every_suspect_is_charged_and_a_shared_pool_once():
    quotas, who = Quotas(), decide(POLICY, doubt("t:tight", "t:guest"))
    spent = [quotas.reserve(POLICY, who, 1) for _ in range(3)]
    assert [x and x.code for x in spent] == [None, None, "caller_per_day"]
    left = [quotas.remaining(POLICY, decide(POLICY, x)) for x in ("t:tight", "t:guest")]
    assert [x["per_day"] for x in left] == [0, 298]
    assert quotas.reserve(POLICY, decide(POLICY, "t:a"), 10) is None
    assert quotas.remaining(POLICY, decide(POLICY, "t:b"))["per_minute"] == 8
