"""Between sync and async code."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_SHUTDOWN_SECONDS = 10.0
_WAKE_SECONDS = 0.2

_loops: list[tuple[asyncio.AbstractEventLoop, threading.Thread]] = []
_lock = threading.Lock()


def background_loop() -> asyncio.AbstractEventLoop:
    """The loop behind the sync API. Code that already runs on it gets the next one, or it would wait for itself."""
    with _lock:
        depth = next((i + 1 for i, (_, thread) in enumerate(_loops) if thread is threading.current_thread()), 0)
        if depth == len(_loops):
            loop = asyncio.new_event_loop()
            _loops.append((loop, threading.Thread(target=loop.run_forever, name="agent-core", daemon=True)))
            _loops[-1][1].start()
        return _loops[depth][0]


class Job(Generic[T]):
    """A coroutine on the background loop. Unlike a plain future, a cancelled one can be waited for."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self.loop = background_loop()
        self.future: Future[T] = Future()
        self._task: asyncio.Task[T]
        self.loop.call_soon_threadsafe(self._start, coroutine)

    def _start(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._task = self.loop.create_task(coroutine)
        self._task.add_done_callback(lambda task: _settle(self.future, task.result))

    def cancel(self) -> None:
        """Returns when the coroutine has cleaned up."""
        if not self.future.done():
            self.loop.call_soon_threadsafe(lambda: self._task.cancel())
            # The garbage collector may call this on the loop's own thread, or after the loop has stopped.
            if asyncio._get_running_loop() is not self.loop and self.loop.is_running():
                wait([self.future])


def interruptibly(block: Callable[..., T], timed_out: type[Exception]) -> T:
    """Calls ``block(timeout=...)`` until it returns. A signal that another thread gets does not wake the main one."""
    while True:
        try:
            return block(timeout=_WAKE_SECONDS)
        except timed_out:
            continue


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine from any sync code, even inside a running loop. Ctrl-C cancels it."""
    job = Job(coroutine)
    try:
        interruptibly(job.future.exception, TimeoutError)
        return job.future.result()
    except KeyboardInterrupt as interrupt:
        job.cancel()
        interrupt.context = getattr(job.future.exception(), "context", None)  # type: ignore[attr-defined]
        raise


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Like ``asyncio.to_thread``, but a call that hangs blocks neither a pool nor the program's exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    work = (_settle, future, lambda: function(*args, **kwargs))
    threading.Thread(target=contextvars.copy_context().run, args=work, name="agent-core-call", daemon=True).start()
    return await asyncio.wrap_future(future)


def _settle(future: Future[T], produce: Callable[[], T]) -> None:
    try:
        future.set_result(produce())
    except StopIteration as error:  # asyncio cannot carry this one.
        future.set_exception(RuntimeError(f"StopIteration: {error}"))
    except BaseException as error:
        future.set_exception(error)


@atexit.register
def _shut_down() -> None:
    """Gives connections and child processes their chance to close."""

    async def finish() -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.get_running_loop().shutdown_asyncgens()

    for loop, thread in reversed(_loops):
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(finish(), loop).result(_SHUTDOWN_SECONDS)
        loop.call_soon_threadsafe(loop.stop)
        thread.join(_SHUTDOWN_SECONDS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loops.clear)  # A child has none of the parent's threads.
