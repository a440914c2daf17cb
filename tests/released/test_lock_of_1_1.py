"""A lock that release 1.1.0 wrote under the default policy, before Delphi's addresses changed."""

import json
import shutil
from pathlib import Path

from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.gate.settings import Settings


def test_it_opens_and_shows_each_old_address_beside_the_new(tmp_path, capsys):
    lock = str(shutil.copy(Path(__file__).parent / "v1.1" / "allowlist.lock", tmp_path))
    settings = Settings({"HERMES_HOME": str(tmp_path)})

    def compared():
        capsys.readouterr()
        main(["doctor", "--json", "--expect", lock], settings)
        return next(x for x in json.loads(capsys.readouterr().out)["checks"] if x["id"] == "lock")

    check = compared()
    assert (check["status"], check["fix"].split("\n")[-1]) == (
        "fail",
        f"hermes-gensyn policy lock {lock}",
    )
    assert check["detail"].split("\n")[1:] == [
        "+ network competition-testnet links https://api-access.delphi.fyi/",
        "- network competition-testnet links https://delphi-api-access.gensyn.ai/",
        "- network mainnet links https://app.delphi.fyi",
        "+ network mainnet links https://delphi.fyi",
        "- network mainnet route rpc POST https://gensyn-mainnet.g.alchemy.com/public",
        "+ network mainnet route rpc POST https://rpc-gensyn-mainnet.t.conduit.xyz/",
        "+ network testnet links https://api-access.delphi.fyi/",
        "- network testnet links https://delphi-api-access.gensyn.ai/",
    ]
    assert main(["policy", "lock", lock], settings) == 0
    assert compared()["status"] == "pass"
