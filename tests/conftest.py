import os
import re
import signal
import subprocess
import time

import hermes_gensyn_delphi
import hermes_run
import pytest
from chat_server import Served, new_token
from hermes_gensyn_delphi.demo import StandIn, World
from tool_rig import Rig


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "gateway(since=None, before=None): runs the real Hermes, so `make newest` repeats it on "
        "each newer one. It is left out on a version outside the bounds.",
    )
    if os.environ.get("DELPHI_TEST_HERMES"):
        place = f"DELPHI_TEST_HERMES names {hermes_run.ENVIRONMENT}"
        if not hermes_run.VERSION:
            raise pytest.UsageError(f"{place}, which is not a Python environment with Hermes in it")
        if hermes_run.PLUGIN not in hermes_run.installed():
            fix = f"{hermes_run.PYTHON} -m pip install -e {config.rootpath}"
            raise pytest.UsageError(f"{place}, which lacks this plugin. Run: {fix}")
    # A shell's background job ignores Ctrl-C, and so would each program that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_report_header():
    return f"Hermes: {'.'.join(map(str, hermes_run.VERSION))} in {hermes_run.ENVIRONMENT}"


def pytest_addoption(parser):
    parser.addoption("--promises", action="store_true", help="only what SECURITY.md cites")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--promises"):
        cited = re.findall(r"`(test_\w+)`", (config.rootpath / "SECURITY.md").read_text("utf-8"))
        keep(config, items, lambda item: item.originalname in cited)
    keep(config, items, suits_this_hermes)


def keep(config, items, wanted):
    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


def suits_this_hermes(item):
    def within(since="0", before="9999"):
        return hermes_run.release(since) <= hermes_run.VERSION < hermes_run.release(before)

    # With no Hermes at all, the test itself says what is missing.
    marks = item.iter_markers("gateway") if hermes_run.VERSION else ()
    return all(within(*mark.args, **mark.kwargs) for mark in marks)


@pytest.fixture
def upstream():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def environ(upstream, tmp_path):
    """Settings that lead to the stand-in and to nothing of the user's. Edits apply at once."""
    home = tmp_path / "hermes-home"
    home.mkdir()
    return {**upstream.environ(), "HERMES_HOME": str(home), "PATH": os.environ["PATH"]}


@pytest.fixture
def delphi(environ):
    with hermes_gensyn_delphi.Delphi.from_env(environ) as client:
        yield client


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    with StandIn(World()) as upstream:
        rig = Rig(upstream, tmp_path_factory.mktemp("home"))
        with rig.delphi:
            yield rig


@pytest.fixture
def rig(shared_rig):
    """The module's rig, with a new world and new settings, and no quota to speak of."""
    shared_rig.reset()
    return shared_rig


@pytest.fixture
def new_rig(tmp_path):
    """A rig that has never been called, with no policy file."""
    with StandIn(World()) as upstream:
        rig = Rig(upstream, tmp_path, policy=None)
        with rig.delphi:
            yield rig


@pytest.fixture
def later(monkeypatch):
    """Moves the wall clock on. Quotas and deadlines have another."""
    real, ahead = time.time, []
    monkeypatch.setattr(time, "time", lambda: real() + sum(ahead))
    return ahead.append


@pytest.fixture
def started(monkeypatch):
    """The arguments and options of every process that is started during the test."""
    seen, start = [], subprocess.Popen.__init__

    def record(self, args, *more, **options):
        seen.append((args, options))
        start(self, args, *more, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", record)
    return seen


@pytest.fixture
def served(tmp_path):
    with Served(tmp_path / "chat.db") as running:
        yield running


@pytest.fixture
def token():
    return new_token()
