"""Hears of what other processes do. One thread asks the database for all of a process's runs and open streams."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from .forks import ForkAware
from .threads import call_in

logger = logging.getLogger("agent_tools")

T = TypeVar("T")
Ticks: TypeAlias = Generator[bool, None, None]
"""Waits before each item, and never long. An item says whether something may have changed."""


def every(seconds: float) -> Ticks:
    while True:
        time.sleep(seconds)
        yield True


class Standing(NamedTuple):
    """It differs after any change to a conversation, and when a run begins or ends."""

    revision: int
    updated_at: float
    title: str
    runner: int | None
    cancelled: bool
    running: bool


class Watcher(ForkAware, Generic[T]):
    def __init__(self, look: Callable[[Collection[str]], Mapping[str, T]], ticks: Callable[[], Ticks]) -> None:
        self._look, self._ticks = look, ticks
        self.after_fork_in_child()
        self.hear_of_forks()

    def after_fork_in_child(self) -> None:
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
