"""No credential of Hermes's or of a wallet's is bound to a bridge, under whatever name."""

import json

import pytest
from hermes_gensyn_delphi.bridges.keys import Keys
from hermes_gensyn_delphi.gate.settings import BadSetting, Settings
from hermes_gensyn_delphi.policy.bridges.model import Secret

CANARY = "canary-0123456789-abcdef"
HEX = "5a" * 32
HOLDERS = {
    "env": (".env", f"GROQ_API_KEY={CANARY}\n"),
    "env, overridden": (".env", f"GROQ_API_KEY={CANARY}\nGROQ_API_KEY=other\n"),
    "plain": ("config.yaml", f"model:\n  api_key: {CANARY}\n"),
    "next line": ("config.yaml", f"model:\n  api_key:\n    {CANARY}\n"),
    "folded": ("config.yaml", f"model:\n  api_key: >-\n    {CANARY}\n"),
    "alias": ("config.yaml", f"x: &key {CANARY}\ncustom_providers:\n- api_key : *key\n"),
    "escaped": ("config.yaml", f'model: {{api_key: "\\x63{CANARY[1:]}"}}\n'),
    "login": ("auth.json", json.dumps({"providers": [{"access_token": CANARY}]})),
}


def bound(home, value, **options):
    settings = Settings({"HERMES_HOME": str(home), "SEARCH_KEY": value})
    return Keys(settings).bound(Secret("SEARCH_KEY", "x-key", "SEARCH_KEY", **options), ())


@pytest.fixture
def profile(tmp_path):
    for name in ("shop", "other"):
        (tmp_path / "profiles" / name).mkdir(parents=True)
    return tmp_path / "profiles/shop"


@pytest.mark.parametrize("where", ["profiles/shop", "", "profiles/other"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_credential_of_any_profile_cannot_be_bound_however_it_is_written(
    tmp_path, profile, where, holder
):
    assert bound(profile, CANARY) == CANARY
    name, text = HOLDERS[holder]
    (tmp_path / where / name).write_text(text)
    with pytest.raises(BadSetting, match="Hermes's"):
        bound(profile, CANARY)


def test_variable_that_the_configuration_names_for_a_provider_cannot_be_bound(tmp_path):
    (tmp_path / "config.yaml").write_text("providers:\n  mine:\n    key_env:\n      SEARCH_KEY\n")
    with pytest.raises(BadSetting, match="Hermes's"):
        bound(tmp_path, CANARY)


def test_root_home_that_cannot_be_read_closes_the_secret_and_names_no_path(tmp_path, profile):
    (tmp_path / "config.yaml").write_text("model: [")
    with pytest.raises(BadSetting, match=r"Its config\.yaml cannot be read"):
        bound(profile, CANARY)


@pytest.mark.parametrize("value", [HEX, HEX.upper(), f"0x{HEX}"])
def test_key_in_a_wallets_form_cannot_be_bound(tmp_path, value):
    with pytest.raises(BadSetting, match="a wallet's key"):
        bound(tmp_path, value)


def test_operator_can_vouch_for_a_key_of_64_hex_digits_but_not_for_a_known_wallets(tmp_path):
    assert bound(tmp_path, HEX, not_a_wallet=True) == HEX
    with pytest.raises(BadSetting):
        bound(tmp_path, f"0x{HEX}", not_a_wallet=True)
    (tmp_path / ".env").write_text(f"DEPLOYER_KEY=0x{HEX.upper()}\n")
    with pytest.raises(BadSetting, match="a wallet's key"):
        bound(tmp_path, HEX, not_a_wallet=True)
