"""Hears of what other processes do. One thread asks the database for all of a process's runs and open streams."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

from .forks import ForkAware

logger = logging.getLogger("agent_tools")

_LOOK_SECONDS = 0.4


class Standing(NamedTuple):
    """It differs after any change to a conversation, and when a run begins or ends."""

    revision: int
    updated_at: float
    title: str
    runner: int | None
    cancelled: bool
    running: bool


Listener: TypeAlias = Callable[[Standing | None], object]


class Watcher(ForkAware):
    def __init__(self, look: Callable[[Collection[str]], Mapping[str, Standing]]) -> None:
        self._look = look
        self.after_fork_in_child()
        self.hear_of_forks()

    def after_fork_in_child(self) -> None:
        self._listeners: dict[Listener, str] = {}
        self._lock, self._looking = threading.Lock(), threading.Lock()
        self._awake = False

    def subscribe(self, key: str, listener: Listener) -> Callable[[], object]:
        """Gives the function that ends it. Each look calls ``listener``, with None if the conversation is gone."""
        with self._lock:
            self._listeners[listener] = key
            if not self._awake:
                with suppress(RuntimeError):  # The interpreter is exiting.
                    threading.Thread(target=self._watch, name="agent-core-watcher", daemon=True).start()
                    self._awake = True
        return partial(self._listeners.pop, listener, "")

    async def change_from(self, key: str, known: Standing) -> None:
        """Waits until the conversation stands otherwise, or is gone."""
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def compare(standing: Standing | None) -> None:
            if standing != known:
                with suppress(RuntimeError):  # The event loop has closed.
                    loop.call_soon_threadsafe(changed.set)

        unsubscribe = self.subscribe(key, compare)
        try:
            await changed.wait()
        finally:
            unsubscribe()

    def wait_for_look(self) -> None:
        """Afterwards the database is used only for those who still listen."""
        with self._looking:
            pass

    def _watch(self) -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._looking:
                with self._lock:  # Before the look, so that nobody hears of a time before they subscribed.
                    listeners = self._listeners.copy()
                    if not listeners:
                        self._awake = False
                        return
                try:
                    standings = self._look(set(listeners.values()))
                    for listener, key in listeners.items():
                        listener(standings.get(key))
                except Exception as error:  # Whoever next uses the database reports it, if it lasts.
                    logger.debug("The conversations could not be looked at: %r", error)
