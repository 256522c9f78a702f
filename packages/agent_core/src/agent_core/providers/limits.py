"""The limits that all runs of one model share: a count of requests in flight, an even rate, and a pause after a 429.

The runs may be on any threads and event loops. Each loop's runs queue at an ``asyncio.Lock``, and the one that holds it
sleeps until a request may start. These hold:

- A place is taken, never handed over as a semaphore's is, so a waiter whose loop has stopped running holds up nobody.
- A wait fails once nothing has moved for the model's timeout. A long queue that keeps moving loses no run.
- A forked child starts afresh, since its parent's requests never end there.
"""

from __future__ import annotations

import math
import os
import threading
from asyncio import AbstractEventLoop, Lock, get_running_loop, sleep
from time import monotonic
from weakref import WeakSet, WeakValueDictionary

from ..errors import ProviderError

# After a pause, requests start at ten a second. That rate doubles twice a second, until it no longer matters.
_FIRST_GAP_SECONDS = 0.1
_DOUBLING_SECONDS = 0.5
_RAMP_SECONDS = 5.0
# Timers fire late. This much of it is made up for, or a high rate could not be reached.
_LATE_SECONDS = 0.02
# How often the first of a line looks for a free place.
_LOOK_SECONDS = 0.005
# From when a stall is seen. Meanwhile requests that hang can time out, and a loop that was blocked can catch up.
_GRACE_SECONDS = 1.0


class Limiter:
    """Put ``enter`` and ``leave`` around each request."""

    def __init__(self, name: str, max_concurrent: int | None, per_minute: float | None, timeout: float) -> None:
        self._name, self._timeout = name, timeout
        self._places = max_concurrent or math.inf
        self._gap = 60 / per_minute if per_minute else 0.0
        self._next_start = self._paused_at = self._resumes_at = -math.inf
        self._moved_at = self._served_at = self._stall_seen_at = -math.inf
        self._empty()
        _limiters.add(self)

    def _empty(self) -> None:
        self._lock = threading.RLock()  # The collector may close an abandoned run while this thread holds it.
        self._in_flight: dict[object, float] = {}
        """When each request under way began, oldest first."""
        self._lines: WeakValueDictionary[AbstractEventLoop, Lock] = WeakValueDictionary()

    async def enter(self) -> object:
        """Waits until a request may start, and gives its ticket for ``leave``."""
        arrived = monotonic()
        with self._lock:
            if not self._lines and (ticket := self._start()):
                return ticket
            line = self._lines.setdefault(get_running_loop(), Lock())
        try:
            async with line:
                while not (ticket := self._start()):
                    await sleep(min(self._delay(), self._patience(arrived)))
                return ticket
        finally:
            del line  # The line exists while someone is in it, and an error's traceback would keep it.

    def note_progress(self) -> None:
        """A request under way has got more of its reply."""
        self._moved_at = monotonic()

    def leave(self, ticket: object, *, answered: bool) -> None:
        with self._lock:
            self._moved_at = monotonic()
            if answered and (len(self._in_flight) > 1 or self._lines):
                self._served_at = self._moved_at
            self._in_flight.pop(ticket, None)

    def refused(self, ticket: object, pause: float, *, recent: float) -> bool:
        """After a 429, and before ``leave``: pauses every request. True if other runs are using up the limit.

        They are if one of a crowd was answered in the ``recent`` seconds, or if another request has outlasted a pause.
        """
        now = monotonic()
        with self._lock:
            others = (began for other, began in self._in_flight.items() if other is not ticket)
            is_crowded = now - self._served_at < recent or next(others, now) < self._paused_at
            # A provider that takes nothing pauses the queue only now and then, so that it fails as soon as one run.
            if is_crowded or now > self._resumes_at + _RAMP_SECONDS:
                self._paused_at = now
                self._resumes_at = max(self._resumes_at, now + min(pause, self._timeout))
            return is_crowded

    def _start(self) -> object | None:
        """A ticket, if a request may start just now."""
        with self._lock:
            if self._delay() > 0:
                return None
            now, ticket = monotonic(), object()
            ramp_gap = _FIRST_GAP_SECONDS * 0.5 ** ((now - self._resumes_at) / _DOUBLING_SECONDS)
            self._next_start = max(self._next_start, now - _LATE_SECONDS) + max(self._gap, ramp_gap)
            self._in_flight[ticket] = self._moved_at = now
            return ticket

    def _delay(self) -> float:
        if len(self._in_flight) >= self._places:
            return _LOOK_SECONDS
        return max(self._next_start, self._resumes_at) - monotonic()

    def _patience(self, arrived: float) -> float:
        """The seconds that a run may still wait. Raises ProviderError if there are none."""
        now, give_up_at = monotonic(), max(arrived, self._moved_at, self._resumes_at) + self._timeout
        if give_up_at <= now:
            if self._stall_seen_at < self._moved_at:
                self._stall_seen_at = now
            give_up_at = self._stall_seen_at + _GRACE_SECONDS
        if give_up_at > now:
            return give_up_at - now
        limit = "max_concurrent" if len(self._in_flight) >= self._places else "per_minute"
        text = f"{self._name}: timed out after {self._timeout:g} s, waiting for its turn under {limit}."
        raise ProviderError(f"{text} Raise that limit, or the timeout.", code="timeout", retryable=True)


_limiters: WeakSet[Limiter] = WeakSet()


def _empty_all() -> None:
    for limiter in _limiters:
        limiter._empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_empty_all)
