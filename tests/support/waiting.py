"""Waiting on a condition, never for a fixed time."""

import time

import pytest


def wait_until(condition, timeout=30, explain=None):
    """Return the condition's first true value, or fail with what ``explain()`` says."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Still false after {timeout} s. {explain() if explain else ''}")
        time.sleep(0.01)
    return value
