"""The threads on which turns use the database.

They stay, because starting one costs as much as a save, and because Python 3.12 starts none while it exits, which is
when a turn saves its partial text.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, TypeVar

from .forks import ForkAware

T = TypeVar("T")


def call_in(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """From any thread. A loop that has closed has nobody left to tell."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)


class _ThreadJob(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        self._work, self._context, self._loop = work, contextvars.copy_context(), asyncio.get_running_loop()
        self.done = asyncio.Event()
        self.result: T
        self.error: BaseException | None = None

    def __call__(self) -> None:
        try:
            self.result = self._context.run(self._work)
        except BaseException as error:
            self.error = error
        call_in(self._loop, self.done.set)


_Jobs = SimpleQueue[Callable[[], None] | None]


class StoreThread(threading.Thread):
    """Code that finds itself on one, as a finalizer may, must not wait for a turn."""

    def __init__(self, jobs: _Jobs) -> None:
        super().__init__(name="agent-core-store", daemon=True)
        self._jobs = jobs

    def run(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # Or an idle thread would keep the store alive.
        self._jobs.put(None)  # For the next thread.


class Threads(ForkAware):
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.after_fork_in_child()
        self.hear_of_forks()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self._unfinished = 0
        self._begin()

    def _begin(self) -> None:
        self._jobs: _Jobs = SimpleQueue()
        self._started = 0
        self._end = weakref.finalize(self, self._jobs.put, None)
        self._end.atexit = False

    def close(self) -> None:
        """The threads end once they have done the work that is waiting. Later work gets new ones."""
        with self._lock:
            self._end()
            self._begin()

    async def run(self, work: Callable[[], T], then: Callable[[T], object] | None = None) -> T:
        """A thread cannot be cancelled, so a cancellation waits for it, and for ``then`` to take its result."""
        job, cancellation = _ThreadJob(work), None
        self._submit(job)
        while not job.done.is_set():
            try:
                await job.done.wait()
            except asyncio.CancelledError as error:
                cancellation = error
        with self._lock:
            self._unfinished -= 1
        if then and not job.error:
            then(job.result)
        if failure := cancellation or job.error:
            raise failure
        return job.result

    def _submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._unfinished += 1
            if self._started < min(self._unfinished, self._limit):
                with suppress(RuntimeError):  # The interpreter is exiting, or the system has no more threads.
                    StoreThread(self._jobs).start()
                    self._started += 1
            if self._started:
                self._jobs.put(job)
                return
        job()
