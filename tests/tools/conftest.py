import subprocess

import pytest
from hermes_gensyn_delphi.demo import StandIn, World
from tool_rig import Rig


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
def started(monkeypatch):
    """The arguments and options of every process that is started during the test."""
    seen, start = [], subprocess.Popen.__init__

    def record(self, args, *more, **options):
        seen.append((args, options))
        start(self, args, *more, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", record)
    return seen
