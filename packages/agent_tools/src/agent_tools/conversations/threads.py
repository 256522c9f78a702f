"""The store's threads: those that run transactions for event loops, and the one that watches other processes.

A transaction that has begun is always waited for, even by a task that is cancelled. A process makes one query for all
of its runs and open streams. A forked child has none of its parent's threads, so each ``ForkAware`` object starts
afresh there.
"""

from __future__ import annotations

import asyncio
import contextvars
import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar
from weakref import ref

logger = logging.getLogger("agent_tools")

T = TypeVar("T")
Ticks: TypeAlias = Generator[bool, None, None]
"""Waits before each item, and never long. An item says whether something may have changed."""

_THREAD_NAME = "agent-core-store"


class ForkAware:
    """Calls ``start_afresh`` when it is made, and again in each forked child."""

    def __init__(self) -> None:
        self.start_afresh()
        with _forking:
            _aware[ref(self, _aware.pop)] = None

    def start_afresh(self) -> None:
        """Makes all that a child must not share with its parent: locks, threads and connections."""

    def before_fork(self) -> None:
        pass

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self.start_afresh()


_aware: dict[Any, None] = {}
_told: list[ForkAware] = []
_forking = threading.Lock()


def _before_fork() -> None:
    _forking.acquire()
    for reference in list(_aware):
        if listener := reference():
            listener.before_fork()
            _told.append(listener)


def _after_fork(in_child: bool) -> None:
    try:
        while _told:
            _told.pop().after_fork(in_child)
    finally:
        _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=partial(_after_fork, False), after_in_child=partial(_after_fork, True)
    )


def call_in(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """From any thread. A loop that has closed has nobody left to tell."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)


def is_store_thread() -> bool:
    """Code that finds itself on one, as a finalizer may, must not wait for a turn."""
    return threading.current_thread().name.startswith(_THREAD_NAME)


class Threads(ForkAware):
    def __init__(self, limit: int) -> None:
        self._limit = limit
        super().__init__()

    def start_afresh(self) -> None:
        self._pool = ThreadPoolExecutor(self._limit, _THREAD_NAME)

    def close(self) -> None:
        """The threads end once they have done the work that is waiting. Later work gets new ones."""
        pool = self._pool
        self.start_afresh()
        pool.shutdown(wait=False)

    async def run(self, work: Callable[[], T], then: Callable[[T], object] = lambda _: None) -> T:
        """A thread cannot be cancelled, so a cancellation waits for it, and for ``then`` to take its result."""
        try:
            job = self._pool.submit(contextvars.copy_context().run, work)
        except RuntimeError:  # The interpreter is exiting, which is when a turn saves its partial text.
            then(result := work())
            return result
        loop, done, cancellation = asyncio.get_running_loop(), asyncio.Event(), None
        job.add_done_callback(lambda _: call_in(loop, done.set))
        while not done.is_set():
            try:
                await done.wait()
            except asyncio.CancelledError as error:
                cancellation = error
        if not job.exception():
            then(job.result())
        if cancellation:
            raise cancellation
        return job.result()


def every(seconds: float) -> Ticks:
    while True:
        time.sleep(seconds)
        yield True


class Watcher(ForkAware, Generic[T]):
    """At each tick it looks up all the keys that anyone listens for. Its thread ends when nobody does."""

    def __init__(self, look: Callable[[Collection[str]], Mapping[str, T]], ticks: Callable[[], Ticks]) -> None:
        self._look, self._ticks = look, ticks
        super().__init__()

    def start_afresh(self) -> None:
        self._listeners: dict[Callable[[T | None], object], str] = {}
        self._lock, self._looking = threading.Lock(), threading.Lock()
        self._awake = False

    def subscribe(self, key: str, listener: Callable[[T | None], object]) -> Callable[[], object]:
        """Gives the function that ends it. Each look calls ``listener``, with None if it finds no such key."""
        with self._lock:
            self._listeners[listener] = key
            if not self._awake:
                with suppress(RuntimeError):  # The interpreter is exiting.
                    threading.Thread(target=self._watch, name="agent-core-watcher", daemon=True).start()
                    self._awake = True
        return partial(self._listeners.pop, listener, "")

    @contextmanager
    def changes(self, key: str, known: T | None) -> Iterator[asyncio.Event]:
        """An event that is set whenever a look finds something else than the one before, or at first than ``known``."""
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def compare(found: T | None) -> None:
            nonlocal known
            if found != known:
                known = found
                call_in(loop, changed.set)

        unsubscribe = self.subscribe(key, compare)
        try:
            yield changed
        finally:
            unsubscribe()

    async def change_from(self, key: str, known: T) -> None:
        with self.changes(key, known) as changed:
            await changed.wait()

    def wait_for_look(self) -> None:
        """Afterwards the database is used only for those who still listen."""
        with self._looking:
            pass

    def _watch(self) -> None:
        failed = False
        with closing(self._ticks()) as ticks:
            for has_news in ticks:
                with self._looking:
                    with self._lock:  # Before the look, so that nobody hears of a time before they subscribed.
                        listeners = self._listeners.copy()
                        if not listeners:
                            self._awake = False
                            return
                    if has_news or failed:
                        failed = not self._tell(listeners)

    def _tell(self, listeners: dict[Callable[[T | None], object], str]) -> bool:
        try:
            found = self._look(set(listeners.values()))
            for listener, key in listeners.items():
                listener(found.get(key))
        except Exception as error:  # Whoever next uses the database reports it, if it lasts.
            logger.debug("The conversations could not be looked at: %r", error)
            return False
        return True
