import json
import subprocess
import sys
from contextlib import closing

import pytest
import required_parts
from hermes_gensyn_delphi.policy import secrets
from hermes_gensyn_delphi.policy.file import PolicyError, parse
from hermes_namespace import Namespace, NoNamespace

# Only reads Hermes's two tables of credentials.
LIST = """
import json
from hermes_cli.auth import PROVIDER_REGISTRY
from hermes_cli.config import OPTIONAL_ENV_VARS
names = {name for each in PROVIDER_REGISTRY.values() for name in each.api_key_env_vars}
names |= {
    name for name, about in OPTIONAL_ENV_VARS.items()
    if about.get("password") and about.get("category") in ("provider", "messaging")
}
print(json.dumps(sorted(names)))
"""


def test_no_model_or_bot_credential_that_hermes_lists_can_be_bound(tmp_path):
    environ = {"HERMES_HOME": str(tmp_path), "HOME": str(tmp_path)}
    try:
        namespace = Namespace()
    except NoNamespace as lacking:
        required_parts.missing(str(lacking))
    with closing(namespace):
        command = [*namespace.prefix, sys.executable, "-Ic", LIST]
        names = json.loads(subprocess.check_output(command, env=environ, cwd=tmp_path))
    assert {"OPENROUTER_API_KEY", "TELEGRAM_BOT_TOKEN"} <= set(names)
    assert [name for name in names if not secrets.foreign_kind(name)] == []


def test_a_key_for_an_ordinary_service_can_be_bound():
    names = ("GITHUB_PERSONAL_ACCESS_TOKEN", "BRAVE_API_KEY", "LINEAR_API_KEY", "NOTION_TOKEN")
    assert list(filter(secrets.foreign_kind, names)) == []


@pytest.mark.parametrize(
    "name", ["WALLET_SEED", "DEPLOYER_KEY", "GROQ_API_KEY", "groq_api_key", "DELPHI_PRIVATE_KEY"]
)
def test_no_such_secret_is_sent_to_delphi_either(name):
    with pytest.raises(PolicyError, match="not a Delphi key"):
        parse(f'keys.default.env = "{name}"'.encode())


@pytest.mark.parametrize("name", ["DELPHI_GUEST_KEY", "HERMES_DELPHI_KEY", "PUBLIC_KEY"])
def test_a_name_for_a_delphi_key_is_accepted(name):
    assert parse(f'keys.default.env = "{name}"'.encode()).keys["default"].env == name
