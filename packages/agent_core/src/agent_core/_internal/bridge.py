"""The bridge between sync and async code, in both directions.

Sync callers run coroutines on a background loop, and async code runs sync functions in threads. Whatever ends a
caller's wait, such as Ctrl-C or a cancellation, also stops what it waited for. A user's sync callback never runs on a
loop: it runs on the thread that waits for its run, or else on one of its own.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import queue
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import aclosing, nullcontext, suppress
from itertools import pairwise
from typing import Any, Generic, Self, TypeAlias, TypeVar

from . import loops

T = TypeVar("T")
MaybeAwaitable: TypeAlias = T | Awaitable[T]
"""What a callback returns if it may be sync or async."""

# A signal that another thread gets does not wake the main one, so no wait is longer than this.
_WAKE_SECONDS = 0.2
# A loop that takes no job in this time may be blocked by code that waits for that very job.
_BLOCKED_SECONDS = 3.0
# A stream's reader that has been away for this long may never come back.
_AWAY_SECONDS = 3.0
_END: Any = object()
_WAKE: Any = object()


async def resolve(value: MaybeAwaitable[T]) -> T:
    """The result of a callback that may be sync or async."""
    if value is not None and isinstance(value, Awaitable):
        return await value
    return value


class Waiter:
    """Runs a run's sync callbacks on the caller's waiting thread, so that they have its connection and transaction.

    With ``comes_back``, a callback waits a few seconds for a caller that is busy, as a stream's reader is between
    events. Otherwise it gets a thread of its own at once.
    """

    def __init__(self, *, comes_back: bool = False) -> None:
        self._calls: deque[_Call[Any]] = deque()
        self._job: Job[Any] | None = None
        self._patience, self._back_by = _AWAY_SECONDS if comes_back else 0.0, 0.0

    def _attend(self, job: Job[Any]) -> None:
        self._job = None if asyncio._get_running_loop() else job

    def _leave(self) -> None:
        if self._job:
            self._back_by = time.monotonic() + self._patience
            self._job = None

    def _is_expected(self) -> bool:
        return self._job is not None or time.monotonic() < self._back_by

    def _offer(self, call: _Call[Any]) -> None:
        self._calls.append(call)
        if job := self._job:
            job.messages.put(_WAKE)

    def _serve(self) -> None:
        while self._job and self._calls:
            error = self._calls.popleft().run()
            if error and (isinstance(error, KeyboardInterrupt) or is_from_signal_handler(error)):
                raise error  # It is meant for this thread, and the run might take it for the callback's own.


class _Caller:
    """Sync code that we called. Cancellation cannot reach it, but can reach the jobs that it waits for."""

    def __init__(self, waiter: Waiter | None = None) -> None:
        self.waiter = waiter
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

    def __init__(self, coroutine: Coroutine[Any, Any, T], waiter: Waiter | None = None) -> None:
        self.messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._coroutine, self._waiter = coroutine, waiter
        self._blocks, self._caller, self._callees = loops.own_thread(), _caller.get(), _Caller(waiter)
        self._offered_to: list[loops.LoopThread] = []
        self._offered_at = 0.0
        self._lock = threading.Lock()
        self._thread: loops.LoopThread | None = None
        self._task: asyncio.Task[T]
        self._stopping = self._cancelled = self._ended = False
        self._value: T
        self._error: BaseException | None = None

    def start(self) -> None:
        self.attend()
        if self._caller:
            self._caller.jobs.add(self)
            if self._caller.stops_next_job:
                self._caller.stop_jobs()
        self._offer()

    def receive(self) -> Any:
        """Waits for the next of the coroutine's ``messages``. After the last comes ``_END``."""
        while (message := self._wait()) is _WAKE:
            if not self._thread and time.monotonic() - self._offered_at > _BLOCKED_SECONDS:
                self._offer()
        return message

    def _wait(self) -> Any:
        if self._waiter:
            self._waiter._serve()
        try:
            return self.messages.get(timeout=_WAKE_SECONDS)
        except queue.Empty:
            return _WAKE

    def attend(self) -> None:
        """Makes the caller's thread available for sync callbacks, until ``leave``."""
        if self._waiter:
            self._waiter._attend(self)

    def leave(self) -> None:
        if self._waiter:
            self._waiter._leave()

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
        self.attend()
        self.stop()
        # The garbage collector may get here on the job's own thread, or after that has ended.
        thread = self._thread
        try:
            while not self._ended and thread and thread is not threading.current_thread() and thread.is_alive():
                self._wait()
        finally:
            self.leave()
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


def run_sync(coroutine: Coroutine[Any, Any, T], waiter: Waiter | None = None) -> T:
    """Runs a coroutine from any sync code, even inside a running loop. Ctrl-C or any other exception cancels it."""
    with Job(coroutine, waiter) as job:
        job.start()
        job.receive()
        return job.result()


def iterate_sync(
    items: AsyncGenerator[T, None], runs_ahead: Callable[[T], bool], waiter: Waiter | None = None
) -> Generator[T, None, None]:
    """Reads an async generator from sync code. It waits for the reader after each item but those that run ahead."""
    taken = asyncio.Semaphore(0)

    async def pump() -> None:
        async with aclosing(items):
            async for item in items:
                job.messages.put(item)
                if not runs_ahead(item):
                    await taken.acquire()

    with Job(pump(), waiter) as job:
        job.start()
        while (item := job.receive()) is not _END:
            job.leave()
            yield item
            job.attend()
            if not runs_ahead(item):
                job.call_soon(taken.release)
        job.result()


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Like ``asyncio.to_thread``, but a call that hangs blocks neither a pool nor the program's exit.

    Cancelling it cannot stop the function, but stops the sync run that the function is in or begins next.
    """
    return await _Call(lambda: function(*args, **kwargs)).outcome(None)


async def call_back(function: Callable[..., MaybeAwaitable[T]], /, *args: Any, lock: Any = None) -> T:
    """Calls a user's sync or async function. A sync one runs off the loop, holding ``lock`` if there is one."""
    if inspect.iscoroutinefunction(function):
        return await resolve(function(*args))

    def produce() -> MaybeAwaitable[T]:
        with lock or nullcontext():
            return function(*args)

    caller, call = _caller.get(), _Call(produce)
    try:
        value = await call.outcome(caller.waiter if caller else None)
    except asyncio.CancelledError:
        call.take()  # So that a caller who comes back does not begin it.
        raise
    for variable, now in call.context.items():  # What it has set holds for the rest of the run, as if it ran here.
        if variable is not _caller and call.given.get(variable, _END) is not now:
            variable.set(now)
    return await resolve(value)


class _Call(Generic[T]):
    """A sync function that a task waits for. The first thread to take it runs it."""

    def __init__(self, produce: Callable[[], T]) -> None:
        self._produce, self._caller, self._taken = produce, _Caller(), threading.Lock()
        self.context = contextvars.copy_context()
        self.context.run(_caller.set, self._caller)
        self.given = self.context
        """The context as the function found it."""
        self._future: Future[T] = Future()
        self._future.set_running_or_notify_cancel()

    def take(self) -> bool:
        return self._taken.acquire(blocking=False)

    def run(self, is_new_thread: bool = False) -> BaseException | None:
        """Runs the function, unless another thread has taken it. Returns the exception that it raised, if any."""
        try:
            if self.take():
                if is_new_thread:
                    self.context.run(_adopt_django_locals)
                self.given = self.context.copy()
                self._future.set_result(self.context.run(self._produce))
        except StopIteration as error:  # asyncio cannot carry this one.
            self._future.set_exception(RuntimeError(f"StopIteration: {error}"))
        except BaseException as error:
            if not self._future.done():
                self._future.set_exception(error)
            return error
        return None

    async def outcome(self, waiter: Waiter | None) -> T:
        # Before it begins, so that its result always queues behind what it has sent to the loop, such as progress.
        outcome = asyncio.wrap_future(self._future, loop=loops.require_loop())
        try:
            if waiter and waiter._is_expected():
                waiter._offer(self)
                while not outcome.done() and waiter._is_expected():
                    await asyncio.wait([outcome], timeout=_WAKE_SECONDS)
            if not self._taken.locked():
                self._start_thread()
            return await outcome
        except asyncio.CancelledError:
            outcome.cancel()
            self._caller.stops_next_job = True
            self._caller.stop_jobs()
            raise

    def _start_thread(self) -> None:
        try:
            threading.Thread(target=self.run, args=[True], name="agent-core-call", daemon=True).start()
        except RuntimeError:
            if threading.main_thread().is_alive():
                raise
            self.run()  # An interpreter that is exiting starts no thread, and a run must make its last checkpoint.


def _adopt_django_locals() -> None:
    """asgiref shows Django's time zone, language and tenant only to a thread that it has handed them to."""
    if restore := getattr(sys.modules.get("asgiref.sync"), "_restore_context", None):
        restore(contextvars.copy_context())
        if (caching := sys.modules.get("django.core.cache")) and sys.modules["django.conf"].settings.configured:
            for alias in caching.caches:  # A cache's client has a socket, which threads cannot share.
                with suppress(AttributeError):
                    del caching.caches[alias]


def is_from_signal_handler(error: BaseException) -> bool:
    """Whether a signal handler raised it. A handler has the frame that it interrupted as an argument."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for interrupted, frame in pairwise(frames):
        names, rest, _, values = inspect.getargvalues(frame)
        arguments = [*map(values.get, names), *values.get(rest or "", ())]
        if any(argument is interrupted for argument in arguments):
            return True
    return False
