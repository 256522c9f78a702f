"""Rate limits as providers keep them. Each is told the time, and gives 0 if it takes the request."""

import math
import threading
import time
from collections import Counter

from tests.support.server import error


def bucket(rate, size):
    level, last = size, 0

    def seconds_to_wait(now):
        nonlocal level, last
        level, last = min(size, level + (now - last) * rate), now
        if level < 1:
            return (1 - level) / rate
        level -= 1
        return 0

    return seconds_to_wait


def windows(count, seconds):
    taken = Counter()

    def seconds_to_wait(now):
        window = now // seconds
        taken[window] += 1
        return (window + 1) * seconds - now if taken[window] > count else 0

    return seconds_to_wait


def limited(seconds_to_wait, answer, *, retry_after=False):
    """A ``Server``'s reply function, which refuses what is over the limit."""
    lock, began = threading.Lock(), time.monotonic()

    def reply(request):
        with lock:
            wait = seconds_to_wait(time.monotonic() - began)
        if wait:
            return error(429, headers={"retry-after": str(math.ceil(wait))} if retry_after else {})
        return answer(request)

    return reply
