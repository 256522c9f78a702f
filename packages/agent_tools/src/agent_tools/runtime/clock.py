"""A call's time limit, which does not count the time that a person takes to answer."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_running: ContextVar[tuple[Clock, ...]] = ContextVar("clocks", default=())


class Clock:
    """A time limit that is used like ``asyncio.timeout``, and stands still while a person is being asked."""

    def __init__(self, seconds: float) -> None:
        self._timeout, self._loop = asyncio.timeout(seconds), asyncio.get_running_loop()
        self._pauses = 0
        self._seconds_left = seconds

    @property
    def expired(self) -> bool:
        return self._timeout.expired()

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._outer = _running.get()
        _running.set((*self._outer, self))

    async def __aexit__(self, *error: Any) -> None:
        _running.set(self._outer)
        await self._timeout.__aexit__(*error)

    def _pause(self) -> None:
        self._pauses += 1
        if (end := self._timeout.when()) is not None:
            self._seconds_left = end - self._loop.time()
            self._end_at(None)

    def _resume(self) -> None:
        self._pauses -= 1
        if not self._pauses:
            self._end_at(self._loop.time() + self._seconds_left)

    def _end_at(self, when: float | None) -> None:
        with suppress(RuntimeError):  # The call has ended.
            self._timeout.reschedule(when)


def running_clocks() -> tuple[Clock, ...]:
    """That of this task's call, and of each call around it."""
    return _running.get()


@contextmanager
def paused(clocks: Iterable[Clock]) -> Iterator[None]:
    """The time inside it is not counted. Safe from any thread."""

    def tell_each(change: Callable[[Clock], None]) -> None:
        for clock in held:
            with suppress(RuntimeError):  # Its loop has closed.
                clock._loop.call_soon_threadsafe(change, clock)

    held = set(clocks)
    tell_each(Clock._pause)
    try:
        yield
    finally:
        tell_each(Clock._resume)
