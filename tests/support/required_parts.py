"""Real parts that tests need. In CI a missing one is a failure, not a skip."""

import os
from pathlib import Path

import pytest


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI lacks {what}", pytrace=False)
    pytest.skip(f"needs {what}", allow_module_level=True)


def vectors(name):
    """That file in the folder that DELPHI_TEST_VECTORS names, or else the repository's own."""
    return Path(
        os.environ.get("DELPHI_TEST_VECTORS") or Path(__file__).parents[1] / "vectors", name
    )


def only_if(condition):
    """For a test that has no subject on this machine. It is not collected, so nothing skips."""

    def mark(test):
        test.__test__ = bool(condition)
        return test

    return mark


# For recordings of other people's text, which the repository does not hold.
with_outside_vectors = only_if(os.environ.get("DELPHI_TEST_VECTORS"))
