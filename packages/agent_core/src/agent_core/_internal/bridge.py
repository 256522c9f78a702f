"""The bridge between sync and async code, in both directions.

Sync callers run coroutines on a background loop, and async code runs sync functions in threads. Whatever ends a
caller's wait, such as Ctrl-C or a cancellation, also stops what it waited for.
"""

from __future__ import annotations

import asyncio
import contextvars
import queue
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import aclosing, suppress
from typing import Any, Generic, Self, TypeAlias, TypeVar

from . import loops

T = TypeVar("T")
MaybeAwaitable: TypeAlias = T | Awaitable[T]
"""What a callback returns if it may be sync or async."""

# A signal that another thread gets does not wake the main one, so no wait is longer than this.
_WAKE_SECONDS = 0.2
# A loop that takes no job in this time may be blocked by code that waits for that very job.
_BLOCKED_SECONDS = 3.0
_END: Any = object()


async def resolve(value: MaybeAwaitable[T]) -> T:
    """The result of a callback that may be sync or async."""
    if value is not None and isinstance(value, Awaitable):
        return await value
    return value


async def revised(original: T, change: MaybeAwaitable[T | None]) -> T:
    """What a hook returned, or the original if it returned nothing."""
    changed = await change if isinstance(change, Awaitable) else change
    return original if changed is None else changed


class _Caller:
    """Sync code that we called. Cancellation cannot reach it, but can reach the jobs that it waits for."""

    def __init__(self) -> None:
        self.jobs: set[Job[Any]] = set()
        self.stops_next_job = False

    def stop_jobs(self) -> None:
        for job in self.jobs.copy():
            self.stops_next_job = False
            job.stop()


_caller: contextvars.ContextVar[_Caller | None] = contextvars.ContextVar("agent_core.caller", default=None)
_jobs: dict[object, Job[Any]] = {}


class Job(Generic[T]):
    """A coroutine on a background loop. Leaving its ``with`` block cancels it, and waits until it has cleaned up."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self.messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._coroutine = coroutine
        self._blocks, self._caller, self._callees = loops.own_thread(), _caller.get(), _Caller()
        self._offered_to: list[loops.LoopThread] = []
        self._offered_at = 0.0
        self._lock = threading.Lock()
        self._thread: loops.LoopThread | None = None
        self._task: asyncio.Task[T]
        self._stopping = self._cancelled = self._ended = False
        self._value: T
        self._error: BaseException | None = None

    def start(self) -> None:
        if self._caller:
            self._caller.jobs.add(self)
            if self._caller.stops_next_job:
                self._caller.stop_jobs()
        self._offer()

    def receive(self) -> Any:
        """Waits for the next of the coroutine's ``messages``. After the last comes ``_END``."""
        while True:
            try:
                return self.messages.get(timeout=_WAKE_SECONDS)
            except queue.Empty:
                pass
            if not self._thread and time.monotonic() - self._offered_at > _BLOCKED_SECONDS:
                self._offer()

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value

    def call_soon(self, callback: Callable[[], object]) -> None:
        if self._thread:
            self._thread.call_soon(callback)

    def stop(self) -> None:
        """Cancels it once, and does not wait."""
        with self._lock:
            if self._stopping or self._ended:
                return
            self._stopping = True
        if self._thread:
            self.call_soon(self._cancel)
            self._callees.stop_jobs()
        else:
            self._coroutine.close()
            self._end(asyncio.CancelledError())

    async def heed_stop(self) -> None:
        """Raises CancelledError once it has been stopped, though its code blocked or swallowed the cancellation."""
        if self._stopping:
            self._cancel()
            await asyncio.sleep(0)  # If that cancelled this very task, it arrives now and not during the cleanup.
            raise asyncio.CancelledError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.stop()
        # The garbage collector may get here on the job's own thread, or after that has ended.
        thread = self._thread
        while not self._ended and thread and thread is not threading.current_thread() and thread.is_alive():
            with suppress(queue.Empty):
                self.messages.get(timeout=_WAKE_SECONDS)
        if error is not None and error is not self._error:
            self._pass_context_to(error)

    def _pass_context_to(self, interruption: BaseException) -> None:
        context = getattr(self._error or getattr(self, "_value", None), "context", None)
        if not hasattr(interruption, "context"):
            vars(interruption)["context"] = context

    def _offer(self) -> None:
        if self._stopping:
            return
        thread = loops.choose(self, self._offered_to)
        self._offered_to.append(thread)
        self._offered_at = time.monotonic()
        thread.call_soon(lambda: self._begin(thread))

    def _begin(self, thread: loops.LoopThread) -> None:
        with self._lock:
            if self._thread or self._stopping:
                return
            self._thread = thread
        _caller.set(self._callees)
        self._task = thread.loop.create_task(self._coroutine)
        self._task.add_done_callback(self._collect)
        _jobs[self._task] = self

    def _cancel(self) -> None:
        if not self._cancelled:
            self._cancelled = True
            self._task.cancel()

    def _collect(self, task: asyncio.Task[T]) -> None:
        del _jobs[task]
        try:
            self._value = task.result()
        except BaseException as error:
            self._end(error)
        else:
            self._end(None)

    def _end(self, error: BaseException | None) -> None:
        self._error, self._ended = error, True
        if self._blocks:
            self._blocks.waits_for.discard(self)
        if self._caller:
            self._caller.jobs.discard(self)
        self.messages.put(_END)


def current_job() -> Job[Any] | None:
    """The job whose own task this is. Tasks that it started may be meant to outlive it."""
    return _jobs.get(asyncio.current_task(loops.require_loop()))


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine from any sync code, even inside a running loop. Ctrl-C or any other exception cancels it."""
    with Job(coroutine) as job:
        job.start()
        job.receive()
        return job.result()


def iterate_sync(items: AsyncGenerator[T, None], runs_ahead: Callable[[T], bool]) -> Generator[T, None, None]:
    """Reads an async generator from sync code. It waits for the reader after each item but those that run ahead."""
    taken = asyncio.Semaphore(0)

    async def pump() -> None:
        async with aclosing(items):
            async for item in items:
                job.messages.put(item)
                if not runs_ahead(item):
                    await taken.acquire()

    with Job(pump()) as job:
        job.start()
        while (item := job.receive()) is not _END:
            yield item
            if not runs_ahead(item):
                job.call_soon(taken.release)
        job.result()


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Like ``asyncio.to_thread``, but a call that hangs blocks neither a pool nor the program's exit.

    Cancelling it cannot stop the function, but stops the sync run that the function is in or begins next.
    """
    loop = loops.require_loop()
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    caller, context = _Caller(), contextvars.copy_context()
    context.run(_caller.set, caller)
    work = (_settle, future, lambda: function(*args, **kwargs))
    # Before the thread starts, so that its result always queues behind what it has sent to the loop, such as progress.
    outcome = asyncio.wrap_future(future, loop=loop)
    threading.Thread(target=context.run, args=work, name="agent-core-call", daemon=True).start()
    try:
        return await outcome
    except asyncio.CancelledError:
        caller.stops_next_job = True
        caller.stop_jobs()
        raise


def _settle(future: Future[T], produce: Callable[[], T]) -> None:
    try:
        future.set_result(produce())
    except StopIteration as error:  # asyncio cannot carry this one.
        future.set_exception(RuntimeError(f"StopIteration: {error}"))
    except BaseException as error:
        future.set_exception(error)
