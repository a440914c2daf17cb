import os

import hermes_gensyn_delphi
import pytest


@pytest.fixture
def upstream():
    from hermes_gensyn_delphi.demo import StandIn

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
