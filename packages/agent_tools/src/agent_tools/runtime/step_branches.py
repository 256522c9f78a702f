"""The tasks in which one call's code takes steps, and how those end that outlive it.

Each is cancelled once, and may then clean up. That happens when their running steps have finished, and until then they
take no other. One that is handling an exception does that first. A task that one of them makes before its cancellation
is one of them.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from .new_tasks import noticing_new_tasks
from .step_order import LOOK_SECONDS, Order
from .suspension import Inner

Task = asyncio.Task[Any]


class Branches:
    def __init__(self, inner: Inner, order: Order, main: Task, outer_exception: BaseException | None) -> None:
        """Every task sees the ``outer_exception``, if the event loop was started in an ``except`` block."""
        self.in_step: set[Task] = set()
        """Those whose step has not ended."""
        self.are_ending = self._spares_waits = False
        self._inner, self._order, self._main = inner, order, main
        self._outer_exception = outer_exception
        self._all: dict[Task, bool] = {}
        """In the order of their first steps, each with whether it took its latest to handle an exception."""
        self._blocked: dict[Task, bool] = {}
        """Those whose step cannot end by itself, each with whether that is about to go on, and so counts as running."""
        self._cancelled: set[Task] = set()
        """Those that were cancelled in a step."""
        self._failed: dict[Task, Exception] = {}
        """The errors that have left a cleanup."""
        self._have_ended = asyncio.Event()
        self._left_over: set[Task] = set()
        """The tasks that are yet to be cancelled if they come to a step."""

    def __bool__(self) -> bool:
        return bool(self._all)

    @property
    def any_is_left(self) -> bool:
        return not all(task.done() for task in self._others())

    @property
    def can_pause(self) -> bool:
        return len(self._blocked) == len(self.in_step) and not self._spares_waits

    def handled(self) -> BaseException | None:
        """The exception of its own that the code which runs now is handling."""
        return None if (error := sys.exception()) is self._outer_exception else error

    def enter_step(self, task: Task, is_handling: bool) -> None:
        if task not in self._all and task is not self._main:
            task.add_done_callback(self._note_end)
        self._all[task] = is_handling
        self.in_step.add(task)
        if is_handling and task.cancelling():
            self._left_over.discard(task)
        elif not (is_handling or task in self._cancelled):
            while task.cancelling():  # Before Python 3.13, a TaskGroup that fails leaves its task marked as cancelled.
                task.uncancel()

    def leave_step(self, task: Task, *, was_cancelled: bool = False) -> None:
        self.in_step.remove(task)
        if was_cancelled:
            self._cancelled.add(task)
            self._left_over.discard(task)
        self._order.activity += 1

    async def hold_if_left_over(self) -> None:
        """For a branch in a step. It gets no further, and is cancelled with the others."""
        if self._left_over and self._is_due(current_task()):
            with self.blocked():
                await self._have_ended.wait()
            raise asyncio.CancelledError

    @contextmanager
    def blocked(self, *, will_go_on: bool = False) -> Iterator[None]:
        task = current_task()
        self._blocked[task] = will_go_on
        if will_go_on or not self._spares_waits:
            self._cancel({task})
        try:
            yield
        finally:
            del self._blocked[task]

    async def hand_over(self, rest: Coroutine[Any, Any, None]) -> None:
        """Waits for the rest of this branch's cancelled step, which no further cancellation cuts short."""
        task = asyncio.create_task(rest)
        self.enter_step(task, is_handling=True)
        self.enter_step(current_task(), is_handling=True)
        task.add_done_callback(self.leave_step)
        ignore_outcome(task)
        with self.blocked():
            await asyncio.shield(task)

    def failed_cleanups(self) -> list[Exception]:
        """The errors that have left the cleanup of a cancelled branch. Code that gathers it may never see them."""
        for task in self._others():
            self._note_end(task)
        return list(self._failed.values())

    def _note_end(self, task: Task) -> None:
        """At once, since an error loses its context when other code raises it again."""
        error = task._exception  # The method would keep asyncio from logging any other error that nothing reads.
        if task.cancelling() and isinstance(error, Exception) and self.arose_in_cleanup(error):
            self._failed[task] = error
            task.exception()

    def arose_in_cleanup(self, error: BaseException) -> bool:
        """Whether it was raised while a cancellation was handled, and not on purpose in that one's place."""
        left, seen = [error], {id(self._outer_exception)}
        while left:
            if id(error := left.pop()) in seen:
                continue
            seen.add(id(error))
            if isinstance(error, asyncio.CancelledError):
                return True
            if isinstance(error, BaseExceptionGroup):
                left += error.exceptions
            elif error.__cause__ and not isinstance(error.__cause__, asyncio.CancelledError):
                left.append(error.__cause__)
            elif error.__context__ and not error.__suppress_context__:
                left.append(error.__context__)
        return False

    async def end(self, at_once: bool, outlasts_cancellation: Callable[[], bool]) -> None:
        """Returns when no step is open, or the code may take no more. ``at_once`` cancels running steps too."""
        self.are_ending = True
        self._order.activity += 1
        # A branch that a semaphore has yet to let in is not known, so any task that exists now may be one.
        tasks = asyncio.all_tasks() - {self._main, current_task()}
        self._left_over = {task for task in tasks if not task.cancelling()}
        try:
            with noticing_new_tasks(self._notice):
                await self._see_to_the_end(at_once, outlasts_cancellation)
        finally:
            self._have_ended.set()

    def forget(self) -> None:
        """They have ended, and the code begins again."""
        self.are_ending, self._have_ended = False, asyncio.Event()
        for tasks in (self._all, self._cancelled, self._failed, self._left_over):
            tasks.clear()

    def abandon(self) -> None:
        """For code that will be run again, and may then ask how they ended."""
        for task in self._others():
            task.cancel()
            ignore_outcome(task)

    def _notice(self, task: Task) -> None:
        if asyncio.current_task() in self._left_over and self.handled() is None:
            self._left_over.add(task)

    def _others(self) -> set[Task]:
        return self._all.keys() - {self._main, current_task()}

    def _is_due(self, task: Task) -> bool:
        return task in self._left_over and not self._all.get(task)

    def _cancel(self, tasks: set[Task]) -> None:
        for task in filter(self._is_due, tasks):
            self._left_over.remove(task)
            if not task.cancelling():
                task.cancel()

    async def _see_to_the_end(self, at_once: bool, outlasts_cancellation: Callable[[], bool]) -> None:
        while True:
            try:
                return await self._cancel_and_wait(at_once)
            except asyncio.CancelledError:
                if not outlasts_cancellation():
                    raise

    async def _cancel_and_wait(self, at_once: bool) -> None:
        self._spares_waits = not at_once
        try:
            if not at_once:
                await self._until_no_step_runs()
                await self._cancel_from_the_top()
        finally:
            self._spares_waits = False
            self._order.activity += 1  # So that the code does not pause before they are cancelled.
        self._cancel({task for task in self.in_step if at_once or self._blocked.get(task) is False})
        await self._until_no_step_is_open()
        self._cancel(self._others())
        await self._until_no_step_is_open()

    async def _cancel_from_the_top(self) -> None:
        """Those that only await others. A TaskGroup whose tasks were cancelled first would end as if all were well."""
        for task in list(self._all):
            if self._is_due(task) and not (task in self.in_step or task.done()):
                self._cancel({task})
                await self._order.lull(for_line=False)

    async def _until_no_step_runs(self) -> None:
        await self._order.lull(for_line=False)  # The code's own cancellations may still be on their way.
        while self._inner.is_open and self._inner.tasks:
            await asyncio.wait(self._inner.tasks)
            await self._order.lull(for_line=False)

    async def _until_no_step_is_open(self) -> None:
        inner = self._inner
        await self._order.lull()
        while inner.is_open and (inner.tasks or self.in_step):
            await (asyncio.wait(inner.tasks) if inner.tasks else asyncio.sleep(LOOK_SECONDS))
            await self._order.lull()


def current_task() -> Task:
    task = asyncio.current_task()
    assert task
    return task


def ignore_outcome(task: Task) -> None:
    """So that asyncio does not report its exception."""
    task.add_done_callback(lambda task: task.cancelled() or task.exception())
