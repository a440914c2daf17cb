"""Reports of the fuzzer of releases 1.0.0 and 1.1.0. Their findings were planted."""

import json
from pathlib import Path

import pytest
from hermes_gensyn_delphi.frontends.cli import main

REPORTS = Path(__file__).parent / "v1" / "fuzz"


@pytest.mark.parametrize(
    "target", ["sanitizer", "arguments", "frames", "broker", "replies", "policy"]
)
def test_every_released_reproducer_still_runs(target, capsys):
    report = REPORTS / f"{target}.json"
    status = main(["fuzz", "--json", "--replay", str(report)])
    out, err = capsys.readouterr()
    assert status == 0, err or out
    saved = json.loads(report.read_bytes())["findings"]
    assert json.loads(out)["targets"][target]["cases"] == len(saved) > 0


def test_a_reproducer_of_release_1_1_still_runs(capsys):
    report = REPORTS.parents[1] / "v1.1" / "fuzz-identity.json"
    assert main(["fuzz", "--json", "--replay", str(report)]) == 0
    assert json.loads(capsys.readouterr().out)["targets"]["identity"]["cases"] > 0
