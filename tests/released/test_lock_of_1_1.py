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
        checks = json.loads(capsys.readouterr().out)["checks"]
        return [x for x in checks if x["id"].startswith("lock")]

    check, partial = compared()
    assert (partial["id"], partial["status"]) == ("lock.partial", "warn")
    assert " access " not in check["detail"] and "rpc eth_getLogs" in check["detail"]
    assert (check["status"], check["fix"].split("\n")[-1]) == (
        "fail",
        f"hermes-gensyn policy lock {lock}",
    )
    assert [x for x in check["detail"].split("\n") if "https://" in x] == [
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
    assert [x["status"] for x in compared()] == ["pass"]
