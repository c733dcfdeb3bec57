"""Waiting on a condition, never for a fixed time."""

import sys
import time

import pytest

#: Deadlines are this many times as long under Wine, where each call on a file goes through a server.
SLOWNESS = 5 if sys.platform == "win32" else 1


def wait_until(condition, timeout=30, explain=None):
    """Return the condition's first true value, or fail with what ``explain()`` says."""
    deadline = time.monotonic() + timeout * SLOWNESS
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Still false after {timeout * SLOWNESS} s. {explain() if explain else ''}")
        time.sleep(0.01)
    return value
