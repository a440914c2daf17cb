"""The one way for a test to wait."""

import time

PATIENCE = 90  # seconds. A busy machine is slow, and only a test that fails waits this long.


def wait_until(condition, what="the condition", seconds=PATIENCE):
    """Gives the first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value
