"""The queue in which the runs that share a model wait for their turn, whatever thread or event loop they are on."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import NamedTuple

from .pace import Pace

_LONGEST_PAUSE = 8.0


class Patience(NamedTuple):
    """A model's retry options, as they apply to a whole queue."""

    pauses: int
    first_pause: float
    seconds: float


class Throttle:
    def __init__(self, max_concurrent: int | None, per_minute: float | None, patience: Patience) -> None:
        self._max_concurrent, self._patience = max_concurrent, patience
        self._pace = Pace(per_minute / 60 if per_minute else None)
        self._lock = threading.Lock()
        self._waiting: deque[_Waiter] = deque()
        self._in_flight: list[int] = []
        """The round in which each request that is under way began, oldest first."""
        self._answered_at: float | None = None
        self._pauses_unanswered = 0

    async def enter(self) -> int:
        """Waits until a request may start. Gives its round, for ``requeues`` and for ``leave`` at its end."""
        with self._lock:
            if not self._waiting and self._wait() == 0:
                return self._start()
            waiter = _Waiter()
            self._waiting.append(waiter)
        try:
            while True:
                with self._lock:
                    seconds = self._wait() if self._waiting[0] is waiter else None
                    if seconds == 0:
                        return self._start()
                    waiter.signal = Future()
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await asyncio.wrap_future(waiter.signal)
        finally:
            with self._lock:
                self._waiting.remove(waiter)
                self._wake_first()

    def leave(self, round: int, *, answered: bool) -> None:
        with self._lock:
            self._in_flight.remove(round)
            if answered:
                self._answered_at, self._pauses_unanswered = time.monotonic(), 0
            if self._max_concurrent:
                self._wake_first()

    def requeues(self, round: int, retry_after: float | None) -> bool:
        """After a 429, and before ``leave``: slows everyone down. If False, the request's own retries apply."""
        now, patience = time.monotonic(), self._patience
        with self._lock:
            is_alone = len(self._in_flight) == 1 and not self._waiting and not self._pace.has_learnt
            if is_alone or not patience.pauses or (retry_after or 0) > patience.seconds:
                return False
            if round == self._pace.round:
                self._pauses_unanswered += 1
            has_worked = self._answered_at is not None and now - self._answered_at < patience.seconds
            may_be_working = self._in_flight[0] < round  # A request that has outlasted a pause may only be slow.
            if not (has_worked or may_be_working) and self._pauses_unanswered > patience.pauses:
                # The provider takes nothing, so the queue is let go, to fail as quickly as a single run would.
                self._pace.reset()
                self._wake_first()
                return False
            backoff = patience.first_pause * 2.0 ** min(max(self._pauses_unanswered - 1, 0), 20)
            self._pace.refuse(round, now, min(backoff, _LONGEST_PAUSE) if retry_after is None else retry_after)
            return True

    def _wait(self) -> float | None:
        """Seconds until the next request may start, or None if another must end first."""
        if self._max_concurrent and len(self._in_flight) >= self._max_concurrent:
            return None
        return self._pace.wait(time.monotonic())

    def _start(self) -> int:
        self._in_flight.append(self._pace.round)
        self._pace.start(time.monotonic())
        return self._pace.round

    def _wake_first(self) -> None:
        if self._waiting:
            with suppress(InvalidStateError):  # It is awake already.
                self._waiting[0].signal.set_result(None)


class _Waiter:
    def __init__(self) -> None:
        self.signal: Future[None] = Future()
