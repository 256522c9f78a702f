"""The event loops behind the sync API, each on a thread of its own.

All sync runs share the first, so that clients and locks that belong to a loop can serve them all. The others exist for
the times when it is blocked.
"""

from __future__ import annotations

import asyncio
import atexit
import logging
import os
import threading
from collections.abc import Collection
from contextlib import suppress

from ..errors import ConfigurationError
from . import greenlets

logger = logging.getLogger("agent_core")

_SHUTDOWN_SECONDS = 10.0

_threads: list[LoopThread] = []
_lock = threading.RLock()


def require_loop() -> asyncio.AbstractEventLoop:
    """The running event loop. Without one, the caller is on trio or another async library."""
    greenlets.keep_loops_apart()
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise ConfigurationError(
            "The async methods need an asyncio event loop, and none is running. Under trio, call the sync method in a "
            "thread: await trio.to_thread.run_sync(agent.run, text)."
        ) from None


class LoopThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="agent-core", daemon=True)
        self.waits_for: set[object] = set()
        """The jobs that code on this loop has begun through the sync API. They block it."""
        self._closing = False
        if greenlets.replace_threads():
            greenlets.keep_loops_apart()
            self.loop: asyncio.AbstractEventLoop = asyncio.SelectorEventLoop()  # uvloop would block every greenlet.
        else:
            self.loop = asyncio.new_event_loop()

    def run(self) -> None:
        while not self._closing:
            try:
                self.loop.run_forever()
            except BaseException:
                # asyncio lets SystemExit and KeyboardInterrupt end the loop. The task holds it too, for its caller.
                logger.debug("A task tried to end the background loop.", exc_info=True)

    def close(self) -> None:
        """Gives connections and child processes their chance to close."""
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(_end_tasks(), self.loop).result(_SHUTDOWN_SECONDS)
        self._closing = True
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.join(_SHUTDOWN_SECONDS)


def own_thread() -> LoopThread | None:
    """The loop thread that the caller is on, if it is on one."""
    thread = threading.current_thread()
    return thread if isinstance(thread, LoopThread) else None


def choose(job: object, tried: Collection[LoopThread]) -> LoopThread:
    """The first loop that waits for no other. So no chain of waiting loops can close into a circle."""
    with _lock:
        if caller := own_thread():
            caller.waits_for.add(job)
        for thread in _threads:
            if not thread.waits_for and thread not in tried:
                return thread
        thread = LoopThread()
        thread.start()
        _threads.append(thread)
        return thread


async def _end_tasks() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()


@atexit.register
def _shut_down() -> None:
    while _threads:
        _threads.pop().close()


def _forget_threads() -> None:
    """A forked child has none of its parent's threads, and one of them may have held the lock."""
    global _lock
    _lock = threading.RLock()
    _threads.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
