"""Real parts that tests need. In CI a missing one is a failure, not a skip."""

import os
from pathlib import Path

import pytest


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI lacks {what}", pytrace=False)
    pytest.skip(f"needs {what}", allow_module_level=True)


def vectors():
    folder = os.environ.get("DELPHI_TEST_VECTORS")
    if not folder or not Path(folder).is_dir():
        missing("the folder of recorded vectors, named by DELPHI_TEST_VECTORS")
    return Path(folder)
