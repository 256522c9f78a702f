"""Waiting for a condition, so that a test holds on a loaded machine."""

import time


def until(condition, seconds=120):
    """The condition's value, once it is true."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.01)
    return value
