"""The limits that all runs of one model share: a count of requests in flight, an even rate, and a pause after a 429.

The runs may be on any threads and event loops. Each loop has its own line, and only the first of each line asks for
a place. These hold:

- A place is taken, never handed over, so a waiter whose loop has stopped running holds up nobody.
- A wait fails once nothing has moved for the model's timeout. A long queue that keeps moving loses no run.
- A forked child starts afresh, since its parent's requests never end there.
"""

from __future__ import annotations

import asyncio
import math
import os
import threading
from contextlib import suppress
from time import monotonic
from weakref import WeakSet, WeakValueDictionary

from ..errors import ProviderError

# After a pause, requests start at ten a second. That rate doubles twice a second, until it no longer matters.
_FIRST_GAP_SECONDS = 0.1
_DOUBLING_SECONDS = 0.5
_RAMP_SECONDS = 5.0
# Timers fire late. This much of it is made up for, or a high rate could not be reached.
_LATE_SECONDS = 0.02
# How long a free place is left for the loop that has waited longest.
_HEAD_START_SECONDS = 0.05
# From when a stall is seen. Meanwhile requests that hang can time out, and a loop that was blocked can catch up.
_GRACE_SECONDS = 1.0


class Limiter:
    """Put ``enter`` and ``leave`` around each request."""

    def __init__(self, name: str, max_concurrent: int | None, per_minute: float | None, timeout: float) -> None:
        self._name, self._timeout = name, timeout
        self._places = max_concurrent or math.inf
        self._gap = 60 / per_minute if per_minute else 0.0
        self._next_start = self._paused_at = self._resumes_at = -math.inf
        self._moved_at = self._left_at = self._served_at = self._stall_seen_at = -math.inf
        self._empty()
        _limiters.add(self)

    def _empty(self) -> None:
        self._lock = threading.RLock()  # The collector may close an abandoned run while this thread holds it.
        self._in_flight: dict[object, float] = {}
        """When each request under way began, oldest first."""
        self._lines: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakValueDictionary()
        self._heads: dict[asyncio.AbstractEventLoop, asyncio.Event] = {}
        """What wakes the first of each line, the longest waiting first."""

    async def enter(self) -> object:
        """Waits until a request may start, and gives its ticket for ``leave``."""
        loop, arrived = asyncio.get_running_loop(), monotonic()
        with self._lock:
            if not self._lines and self._free_at() <= arrived:
                return self._start(arrived)
            line = self._lines.setdefault(loop, asyncio.Lock())
        try:
            async with line:
                return await self._wait_at_head(loop, arrived)
        finally:
            del line  # The line exists while someone is in it, and an error's traceback would keep it.

    def note_progress(self) -> None:
        """A request under way has got more of its reply."""
        self._moved_at = monotonic()

    def leave(self, ticket: object, *, answered: bool) -> None:
        with self._lock:
            self._moved_at = self._left_at = monotonic()
            if answered and (len(self._in_flight) > 1 or self._heads):
                self._served_at = self._moved_at
            self._in_flight.pop(ticket, None)
            self._wake_heads()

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

    async def _wait_at_head(self, loop: asyncio.AbstractEventLoop, arrived: float) -> object:
        news = asyncio.Event()
        try:
            while True:
                with self._lock:
                    now = monotonic()
                    self._heads.setdefault(loop, news)
                    first, free_at = next(iter(self._heads)), self._free_at()
                    if first is not loop:
                        free_at = max(free_at, self._left_at) + _HEAD_START_SECONDS
                    if free_at <= now:
                        self._wake_heads()
                        self._heads.pop(first, None)  # One that missed its turn asks again when its loop next runs.
                        return self._start(now)
                    news.clear()
                give_up_at = self._give_up_at(arrived, now)
                if give_up_at <= now:
                    raise self._stalled()
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(free_at, give_up_at) - now):
                        await news.wait()
        finally:
            with self._lock:
                self._heads.pop(loop, None)

    def _give_up_at(self, arrived: float, now: float) -> float:
        due = max(arrived, self._moved_at, self._resumes_at) + self._timeout
        if due > now:
            return due
        if self._stall_seen_at < self._moved_at:
            self._stall_seen_at = now
        return self._stall_seen_at + _GRACE_SECONDS

    def _free_at(self) -> float:
        if len(self._in_flight) >= self._places:
            return math.inf
        return max(self._next_start, self._resumes_at)

    def _start(self, now: float) -> object:
        ramp_gap = _FIRST_GAP_SECONDS * 0.5 ** ((now - self._resumes_at) / _DOUBLING_SECONDS)
        self._next_start = max(self._next_start, now - _LATE_SECONDS) + max(self._gap, ramp_gap)
        ticket = object()
        self._in_flight[ticket] = self._moved_at = now
        return ticket

    def _wake_heads(self) -> None:
        for loop, news in list(self._heads.items()):
            with suppress(RuntimeError):  # Its loop is closed.
                loop.call_soon_threadsafe(news.set)

    def _stalled(self) -> ProviderError:
        limit = "max_concurrent" if len(self._in_flight) >= self._places else "per_minute"
        text = f"{self._name}: timed out after {self._timeout:g} s, waiting for its turn under {limit}."
        return ProviderError(f"{text} Raise that limit, or the timeout.", code="timeout", retryable=True)


_limiters: WeakSet[Limiter] = WeakSet()


def _empty_all() -> None:
    for limiter in _limiters:
        limiter._empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_empty_all)
