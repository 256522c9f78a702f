"""The event loops behind the sync API, each on a thread of its own.

All sync runs share the first, so that clients and locks that belong to a loop can serve them all. The others exist for
the times when it is blocked.

Under gevent, these threads are greenlets of one real thread, and asyncio allows a real thread one running loop, so we
swap it at each switch. Real threads would be no cure: a user's functions could not use gevent's sockets from them.
"""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from ..errors import ConfigurationError

logger = logging.getLogger("agent_core")

_SHUTDOWN_SECONDS = 10.0

_threads: list[LoopThread] = []
_lock = threading.RLock()
_traced: set[int] = set()


def require_loop() -> asyncio.AbstractEventLoop:
    """The running event loop. Without one, the caller is on trio or another async library."""
    _keep_loops_apart()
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
        self.calls = 0
        """How often other threads have given it something to do."""
        self._closing = False
        if _is_under_gevent():
            _keep_loops_apart()
            self.loop: asyncio.AbstractEventLoop = asyncio.SelectorEventLoop()  # uvloop would block every greenlet.
        else:
            self.loop = asyncio.new_event_loop()
        self._callbacks: deque[tuple[Callable[[], object], contextvars.Context]] = deque()
        if os.name == "posix":
            bell, self._bell_pull = os.pipe()
            os.set_blocking(self._bell_pull, False)
            self.loop.add_reader(bell, self._run_callbacks, bell)

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Schedules a callback from any thread, and wakes the loop through a pipe of our own.

        ``call_soon_threadsafe`` ignores any OSError while it wakes the loop, so it could swallow the TimeoutError of a
        signal handler.
        """
        self.calls += 1
        if os.name != "posix":
            self.loop.call_soon_threadsafe(callback)
            return
        self._callbacks.append((callback, contextvars.copy_context()))
        with suppress(BlockingIOError):  # It has been rung often enough.
            os.write(self._bell_pull, b"\0")

    def _run_callbacks(self, bell: int) -> None:
        os.read(bell, 4096)
        while self._callbacks:
            callback, context = self._callbacks.popleft()
            context.run(callback)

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
        if not self.is_alive():  # Left to the collector, it may find its sockets gone, and print a traceback.
            self.loop.close()


def own_thread() -> LoopThread | None:
    """The loop thread that the caller is on, if it is on one."""
    thread = threading.current_thread()
    if not isinstance(thread, LoopThread):
        return None
    return thread


def sole_use_of_loop() -> Callable[[], bool]:
    """Gives a test of whether the loop has still no work but this task's, which is that of a sync caller."""
    thread = own_thread()
    if thread is None or len(asyncio.all_tasks()) > 1:
        return lambda: False
    calls = thread.calls
    return lambda: thread.calls == calls


def choose(job: object, tried: Collection[LoopThread]) -> LoopThread:
    """The first loop that is not waiting for another, or else a new one. So loops cannot deadlock on each other."""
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


def _is_under_gevent() -> bool:
    """Whether gevent has patched ``threading``."""
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


def _keep_loops_apart() -> None:
    """From now on, each greenlet of this real thread sees only the event loop that it runs itself."""
    if not _is_under_gevent() or threading.get_native_id() in _traced:
        return
    _traced.add(threading.get_native_id())
    hub = import_module("gevent").get_hub()
    asleep: WeakKeyDictionary[Any, tuple[asyncio.AbstractEventLoop, Any]] = WeakKeyDictionary()

    # Only switches through the hub count. SQLAlchemy switches between greenlets that must share a loop.
    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        if target is hub:
            try:
                asleep[origin] = asyncio.get_running_loop(), sys.get_asyncgen_hooks()
            except RuntimeError:
                pass
            else:
                _install(None, (None, None))
        elif target in asleep:
            _install(*asleep.pop(target))
        if earlier:
            earlier(event, greenlets)

    earlier = import_module("greenlet").settrace(on_switch)


def _install(loop: asyncio.AbstractEventLoop | None, generator_hooks: Any) -> None:
    asyncio._set_running_loop(loop)  # asyncio exports it for those who run loops, and has no other way.
    sys.set_asyncgen_hooks(*generator_hooks)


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
