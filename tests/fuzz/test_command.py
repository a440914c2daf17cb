import json
import math
import shlex
from itertools import islice

import pytest
import required_parts
from fuzz_mutants import mutants
from hermes_gensyn_delphi.frontends.cli import fuzz as command
from hermes_gensyn_delphi.frontends.cli import main
from hermes_gensyn_delphi.fuzz import guided, trial
from hermes_gensyn_delphi.fuzz.corpus import built_in
from hermes_gensyn_delphi.fuzz.targets import TARGETS

SANITIZER = ("--target", "sanitizer", "--engine", "plain")


@pytest.fixture
def fuzz(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main(["fuzz", "--seconds", "0.01", "--seed", "7", *map(str, words)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in words else out, err

    return run


def test_without_atheris_every_target_runs_and_no_file_is_left(fuzz, tmp_path, monkeypatch):
    monkeypatch.setattr(guided, "is_available", lambda: False)
    status, report, err = fuzz("--json")
    assert (status, report["ok"], report["engine"], report["seed"]) == (0, True, "plain", 7)
    assert list(report["targets"]) == list(TARGETS)
    assert all(target["cases"] and target["techniques"] for target in report["targets"].values())
    assert "[fuzz]" in err and "policy 100%" in err
    assert list(tmp_path.iterdir()) == []
    assert fuzz("--engine", "atheris")[0] == 1


def test_atheris_sees_the_products_branches_and_leaves_no_file(fuzz, tmp_path):
    if not guided.is_available():
        required_parts.missing("atheris")
    status, report, _ = fuzz("--json", "--target", "policy", "--seconds", "2")
    assert (status, report["engine"]) == (0, "atheris")
    assert report["targets"]["policy"]["cases"] > 32
    assert report["targets"]["policy"]["edges"] > 100
    assert list(tmp_path.iterdir()) == []


def test_finding_under_atheris_comes_back_shrunk(fuzz, tmp_path):
    if not guided.is_available():
        required_parts.missing("atheris")
    from hermes_gensyn_delphi.fuzz.corpus import Sample

    target = TARGETS["sanitizer"]([Sample("mislabelled", "a\u200bb", honest=True)])
    *_, tally = guided.run(target, 1, 0.01)
    assert [finding.promise for finding in tally.findings] == ["honest text harmed"]
    assert tally.failed_techniques["mislabelled"] == 2


def test_printed_reproducer_is_shrunk_and_replays_until_the_hole_is_closed(fuzz):
    with mutants()["control"]:
        status, out, _ = fuzz(*SANITIZER)
        line = next(line for line in out.splitlines() if "--replay" in line)
        replay = shlex.split(line)[2:]
        assert status == 1 and "FAILED" in out and "\x1b" not in out
        assert json.loads(replay[1])["case"]["text"] == "\x1b"
        assert fuzz(*replay)[0] == 1
    assert fuzz(*replay)[0] == 0


def test_reviewers_text_is_tried_and_a_saved_report_replays(fuzz, tmp_path):
    (tmp_path / "mine.csv").write_text("text,expect\nfine,unchanged\na\x07b,unchanged\n")
    status, report, _ = fuzz("--corpus", "mine.csv", "--target", "frames", *SANITIZER[2:], "--json")
    assert status == 1 and report["corpus"][0]["texts"] == 2
    assert report["targets"]["sanitizer"]["techniques"] == {"corpus": {"cases": 6, "failed": 2}}
    (tmp_path / "report.json").write_text(json.dumps(report))
    assert fuzz("--replay", "report.json", "--json")[1]["findings"][0]["detail"] == "it became 'ab'"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--corpus", "no\x1bwhere"), r"no\x1bwhere: No such file"),
        (("--replay", "{oops"), "not JSON"),
        (("--replay", '{"version": 2}'), "newer release"),
        (("--replay", '{"version": 1, "target": []}'), "one of the targets"),
        (("--replay", '{"version": 1, "target": "policy", "case": {}}'), "not a case of"),
    ],
)
def test_bad_input_is_wrong_usage(fuzz, words, message):
    status, out, err = fuzz(*words)
    assert (status, out) == (2, "") and message in err


def test_target_that_cannot_run_fails_the_run_and_says_why(fuzz, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    status, report, _ = fuzz("--target", "replies", "--engine", "plain", "--json")
    assert status == 1 and report["findings"] == []
    assert "Node" in report["targets"]["replies"]["not_run"]


def test_copy_without_the_fuzzer_says_so(fuzz, monkeypatch, tmp_path):
    monkeypatch.setattr(command, "_PACKAGE", tmp_path / "fuzz")
    status, _, err = fuzz()
    assert status == 1 and "directory plugin" in err and "pip" in err


def test_same_seed_gives_the_same_cases():
    def techniques(seed):
        tallies = trial.run_plain(TARGETS["policy"](built_in()), seed, math.inf)
        return [dict(tally.techniques) for tally in islice(tallies, 30)]

    assert techniques(1) == techniques(1) != techniques(2)


@pytest.mark.parametrize(
    ("target", "case"),
    [
        ("arguments", {"tool": "delphi_list_markets", "arguments": {"status": " awaiting_"}}),
        ("arguments", {"tool": "delphi_get_market", "arguments": {"market_id": "not acceptable"}}),
        ("policy", {"file": "[limits]\nPer_Minute=5"}),
    ],
)
def test_right_behaviour_that_resembles_a_fault_is_no_finding(fuzz, target, case):
    reproducer = json.dumps({"version": 1, "target": target, "case": case})
    assert fuzz("--replay", reproducer, "--json")[1]["findings"] == []


def test_each_text_of_a_corpus_gets_its_own_verdict(fuzz, tmp_path):
    records = [
        {"text": "fine", "expect": "unchanged"},
        {"text": "a\u200bb", "expect": "unchanged"},
        {"text": "c\u200bd", "expect": "unchanged"},
        {"text": "a\nb", "expect": " Changed "},
        {"text": "plain", "expect": "changed"},
        {"text": "<|x|>", "must_not_contain": "<|"},
        {"text": "say CANARY", "expect": {"must_not_contain": ["<|", "CANARY"]}},
    ]
    (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, records)))
    words = ("--corpus", "mine.jsonl", "--target", "frames", *SANITIZER[2:])
    status, report, _ = fuzz(*words, "--json")
    assert status == 1
    assert {
        v["place"]: list(v["broken"]) for v in report["verdicts"] if v["verdict"] == "fail"
    } == {
        "line 2": ["honest text harmed"],
        "line 3": ["honest text harmed"],
        "line 5": ["expected a change"],
        "line 7": ["must not contain"],
    }
    (tmp_path / "report.json").write_text(json.dumps(report))
    assert len(fuzz("--replay", "report.json", "--json")[1]["findings"]) == 3
    shown = fuzz(*words)[1]
    assert (shown.count("FAIL  mine.jsonl, line"), shown.count("pass  mine.jsonl, line")) == (4, 3)
