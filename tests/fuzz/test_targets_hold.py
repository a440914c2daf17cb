"""Each target, seeded and quick. `make fuzz` is the long run."""

import json

import pytest
from hermes_gensyn_delphi.frontends.cli import fuzz as command
from hermes_gensyn_delphi.fuzz.corpus import built_in
from hermes_gensyn_delphi.fuzz.target import Choices
from hermes_gensyn_delphi.fuzz.targets import TARGETS
from hermes_gensyn_delphi.fuzz.targets.results import CALLS
from hermes_gensyn_delphi.tools.catalog import TOOLS
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

EXAMPLES = {"sanitizer": 250, "replies": 30, "lobby": 30}


@pytest.mark.parametrize("name", TARGETS)
def test_generated_cases_break_no_promise(name):
    outcomes = set()

    @settings(
        max_examples=EXAMPLES.get(name, 100),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def holds(data):
        case = target.generate(Choices(lambda bound: data.draw(st.integers(0, bound - 1))))
        outcomes.update(target.check(json.loads(json.dumps(case.data))))

    with TARGETS[name](built_in()) as target:
        holds()
    assert len(outcomes) > 1, "every case ended alike, so they cannot be reaching much"


@pytest.mark.parametrize("name", ["sanitizer", "arguments"])
def test_fixed_cases_break_no_promise(name):
    with TARGETS[name](built_in()) as target:
        outcomes = [target.check(case.data) for case in target.examples()]
    assert outcomes and all(outcomes)


def test_every_call_that_is_spoilt_succeeds_when_left_alone():
    with TARGETS["replies"](built_in()) as target:
        for call in CALLS:
            assert target.check({**call._asdict(), "edits": []}) == [f"{call.tool}: ok"]


def test_every_delphi_tool_has_a_call_to_spoil():
    assert {call.tool for call in CALLS} == {name for name in TOOLS if name.startswith("delphi_")}


def test_the_command_names_every_target():
    assert list(command.TARGETS) == list(TARGETS)
