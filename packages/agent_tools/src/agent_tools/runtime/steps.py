"""Steps: the recorded calls and waits of Python code, which may branch, race and cancel.

- A pause unwinds the code, and neither ``finally`` nor ``except`` can take a step on the way out. Nor can they when the
  run is stopped. What the code returns or raises on that way does not count.
- A workflow takes no new step while its record has one that it has not taken again.
"""

from __future__ import annotations

import asyncio
import logging
import math
import sys
from asyncio import CancelledError
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol

from agent_core.extend import JSONObject

from ..records.parts import ToolCall, ToolResult
from ..records.pending import CLEANUP_WAITS, SEPARATOR, TAKES_STEPS, call_state, saved_result
from ..tools.tool import Tool, ToolContext
from . import step_order
from .replay import Replay, mean_the_same, number_of, shown
from .step_branches import Branches, Task, current_task, ignore_outcome
from .step_cancellations import Cancellations
from .step_cleanups import Cleanups
from .step_failures import Failures
from .step_order import LOOK_SECONDS, Order
from .step_pauses import Pauses
from .suspension import Inner, Suspended, callers

_LAST_STEP = ContextVar("last_step", default="")
"""The id of the step that this task took last, which stands for its branch. A new task begins with its maker's."""
_START = "0"


class Running(ToolContext, Protocol):
    """What the runtime's own tools know of their call, besides what any tool does."""

    tool: Tool
    arguments: JSONObject
    inner: Inner
    steps: Steps
    attempts: int


class Steps:
    """Those of one running call. Make it in that call's task, and enter it in the place of its ``Inner``."""

    def __init__(self, inner: Inner) -> None:
        self.must_fit = False
        """Whether no new step may begin while a recorded one has not been taken again."""
        self._inner, self._task = inner, current_task()
        self._order, self._failures = Order(inner), Failures(inner)
        self._cancellations = Cancellations(inner, self._order, self._task)
        self._branches = Branches(inner, self._order, self._task, sys.exception())
        self._pauses = Pauses(inner, self._order, self._branches, self._cancellations, self._check_cleanups)
        self._cleanups = Cleanups(inner, self._order, self._branches, self._cancellations, self._pauses)
        self._attempt_began = 0, _LAST_STEP.get()
        """Where the record and the branch stood when this attempt at the call began."""
        self._is_unwinding = self._has_ended = False

    def handled(self) -> BaseException | None:
        return self._branches.handled()

    async def take(
        self,
        name: str,
        arguments: Mapping[str, Any],
        tool: Tool | None,
        *,
        is_wait: bool = False,
        handled: BaseException | None = None,
    ) -> ToolResult:
        """Like ``Inner.call``. ``handled`` is what the code was handling as it asked, perhaps in another task."""
        inner, failures, branches, task = self._inner, self._failures, self._branches, current_task()
        if not inner.is_open:
            self._unwind()
        if self._cancellations.is_stopping:
            raise CancelledError
        self._order.activity += 1
        is_handling = (handled or branches.handled()) is not None
        is_cleanup = branches.are_ending
        is_unwanted = is_cleanup and not (is_handling or inner.replay.has(name, arguments))
        follows_failure = bool(failures.open)
        is_first = not (branches.in_step or follows_failure)
        if not (branches or inner.saved(TAKES_STEPS)):
            inner.save(TAKES_STEPS, True)
        if is_handling:
            self._cancellations.watch_for_stop()
        branches.enter_step(task, is_handling)
        cancelled_before = task.cancelling()
        try:
            if is_unwanted:
                await branches.hold_if_left_over()
            self._note_work(task if is_handling and not self._cancellations.unrecorded else None)
            if follows_failure and not (is_handling or inner.replay.has(name, arguments)):
                await self._let_failure_out()
            call, result = await self._recorded(name, arguments, tool, is_wait, is_first)
        except Suspended:
            self._unwind()
        finally:
            branches.leave_step(task, was_cancelled=task.cancelling() > cancelled_before)
        _LAST_STEP.set(call.id)
        if follows_failure and inner.is_open and (is_cleanup or not branches.are_ending):
            failures.go_on()  # It may have made up for those that failed while it ran, too.
        if result.status != "ok":
            in_cleanup = is_handling or self._cancellations.is_by_caller
            failures.add(call, result, branches.in_step if in_cleanup else None)
        return result

    def _note_work(self, branch: Task | None) -> None:
        """A cleanup that has failed ends the run now, if this step would keep it from being tried again."""
        if self._failures.would_follow(branch):
            self._check_cleanups()
            if not self._inner.is_open:
                raise Suspended
            self._failures.note_work(branch)

    async def _let_failure_out(self) -> None:
        """A failure may be about to end the code. A step begun meanwhile would keep it from being tried again."""
        if current_task() is self._task or _LAST_STEP.get() == self._failures.open[-1].id:  # It has heard of that.
            return
        await self._order.lull(for_line=False)
        await self._raise_if_too_late()

    async def _raise_if_too_late(self) -> None:
        """For a step that was held back, while the run may have been stopped or the function have ended."""
        if self._cancellations.is_stopping:
            raise CancelledError
        await self._branches.hold_if_left_over()

    async def _recorded(
        self, name: str, arguments: Mapping[str, Any], tool: Tool | None, is_wait: bool, is_first: bool
    ) -> tuple[ToolCall, ToolResult]:
        inner, order, cancellations = self._inner, self._order, self._cancellations
        activity = order.activity
        inside, _, last = _LAST_STEP.get().rpartition(SEPARATOR)
        after = last if inside == inner.caller.id else _START
        if inner.replay:
            arguments = await self._as_recorded(name, arguments, tool, after, is_wait)
        call = inner.record(name, arguments, after)
        order.note_next(after)
        self._failures.go_on()
        place, was_followed = order.place_of(call), inner.replay.was_followed(number_of(call.id))
        is_new = not (place or was_followed)
        is_cancelled = place and cancellations.is_on_record(call)
        if is_new or is_cancelled:
            cancellations.make_up(current_task())
        if place and is_cancelled:
            try:
                with self._branches.blocked():
                    await cancellations.replay(call, place)
            except CancelledError:
                await self._cleanups.go_on(call, tool)
                raise
            finally:
                self._failures.go_on()  # It is on record because something followed from it.
        if not is_new and (result := saved_result(inner.run.context, call)):
            turn = order.turn_to_end(call, place, result) if place else asyncio.create_task(asyncio.sleep(0))
            await cancellations.outlast(turn, current_task())
            return call, result
        try:
            await self._wait_to_begin(call, is_wait)
            while not (result := await self._outcome(call, tool)):
                order.end_head_start(call)
                await self._pauses.wait(call)
                await order.wait_to_begin(call)
            cancellations.notice_caller()
            # One that ended alone has no place. It is known by the step that followed it, or else is the last.
            needs_place = is_new and (not is_first or activity != order.activity or bool(inner.replay))
            if needs_place:
                await order.turn_to_end(call, None, result)
            if is_new and result.status == "ok":  # A failure is told, since the branch may make up for it.
                await self._branches.hold_if_left_over()
        except CancelledError:
            order.end_head_start(call)
            cancellations.notice_caller(in_a_replayed_step=not is_new)
            if inner.is_open and is_new:
                cancellations.add(call)
                await self._cleanups.begin(call, tool)
            raise
        finally:
            order.end_head_start(call)
        if needs_place:
            order.save_place(call, order.next_place())
        elif is_new:
            order.ended_alone = call
        return call, result

    async def _wait_to_begin(self, call: ToolCall, is_wait: bool) -> None:
        inner = self._inner
        if inner.replay and self.must_fit and not (is_wait or "result" in call_state(inner.run.context, call)):
            await self._require_replayed(f"goes on with {shown(call.name, call.arguments)}", before=call)
        await self._order.wait_to_begin(call)
        if self._failures.open and not call_state(inner.run.context, call):  # Another has failed meanwhile.
            await self._let_failure_out()
            self._failures.go_on()

    async def _outcome(self, call: ToolCall, tool: Tool | None) -> ToolResult | None:
        if not self._inner.is_open:  # It has waited its turn, and nothing would save what it did now.
            raise Suspended
        if self._cancellations.is_stopping:
            raise CancelledError
        if self._cancellations.is_catching_up:  # With news, the code could leave a try whose cleanup is yet to come.
            return None
        return await self._inner.outcome(call, tool, self._on_start)

    def _on_start(self, call: ToolCall) -> None:
        self._cancellations.on_start(call)
        self._order.on_start(call)

    def refuse(self, result: ToolResult) -> None:
        """Counts a step as failed, because the code cannot be given its result."""
        self._failures.add(ToolCall(result.call_id, result.name), result, None)

    # The end of the code

    async def begin_again(self, *, goes_on: bool) -> None:
        """For a hook's next attempt. One that ``goes_on`` repeats no finished step, unless that was made up for."""
        inner = self._inner
        if not self._branches:
            return
        await self._end_branches()
        self._branches.forget()
        if goes_on and inner.is_open and not self._failures.is_settled:
            self._failures.reopen(self._cancellations.unrecorded)
            skip, last_step = self._attempt_began
            inner.replay = Replay(inner.run, inner.caller, skip)
            _LAST_STEP.set(last_step)
            self._order.ended_alone = None
            self._cancellations.forget()
        self._failures, self._attempt_began = Failures(inner), (inner.replay.reached, _LAST_STEP.get())

    async def finish(self) -> None:
        """For a workflow that has returned."""
        await self._end_branches()
        await self._require_replayed("ends")

    async def fail(self, error: Exception) -> NoReturn:
        """Ends the run with the error, and leaves the call open. To resume it tries its last failed steps again."""
        await self._close(error)
        await self._order.lull()
        if not self._is_left_open:
            if not self._cancellations.is_stopping:  # The stop may have cut a cleanup, which the next run ends.
                self._failures.prepare_resume(error, self._cancellations.unrecorded)
            self._inner.stop(error)
        raise Suspended

    async def __aenter__(self) -> None:
        self._callers = callers.set((*callers.get(), self._inner))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        callers.reset(self._callers)
        may_go_on = self._cancellations.take_back()
        await self._close(Suspended() if self._is_unwinding and may_go_on else error)
        if self._branches and self._cancellations.is_stopping:  # The code may have swallowed that.
            raise CancelledError
        if self._is_left_open and may_go_on:
            self._inner.suspend()

    @property
    def _is_left_open(self) -> bool:
        """Whether the code was made to end here, so that how it ended means nothing."""
        return self._pauses.has_paused or self._cancellations.has_cancelled_code

    def _unwind(self) -> NoReturn:
        """From the top too, or code that gathers or races this branch would take its end for an outcome."""
        if (task := current_task()) is not self._task:
            ignore_outcome(task)
            logging.getLogger("asyncio").addFilter(_is_not_about_unwinding)
            if not (self._is_unwinding or self._has_ended):
                self._is_unwinding = self._cancellations.cancel_task()
        raise Suspended

    async def _close(self, error: BaseException | None) -> None:
        is_first, self._has_ended = not self._has_ended, True
        is_by_caller = self._cancellations.is_by_caller
        try:
            await self._end_branches(at_once=isinstance(error, CancelledError) and not is_by_caller)
            if is_first and self._cancellations.goes_on:
                if self._inner.saved(CLEANUP_WAITS):
                    self._inner.save(CLEANUP_WAITS, None)
                self._check_cleanups(error if is_by_caller else None)
        except CancelledError as stop:
            error = stop
            raise
        finally:
            if self._inner.is_open and not error:
                self._cancellations.record()
            if isinstance(error, Exception):
                self._failures.leave_to_caller(with_steps=not self.must_fit)
            self._failures.note_cut(self._cancellations.unrecorded if self._cancellations.is_by_caller else [])
            await self._inner.__aexit__(None, error, None)
            if self._inner.waits:
                self._branches.abandon()
            await self._order.close()
            await self._pauses.close()

    def _check_cleanups(self, unheard: BaseException | None = None) -> None:
        """``unheard`` is what the code has raised, if its caller no longer listens."""
        if self._inner.replay and not self._has_ended:  # What follows is on record, so it is too late to try again.
            return
        # A replay would wait in vain for a cancellation that had followed from the failure.
        last = self._cancellations.last_place
        self._failures.keep_cleanups(lambda call: (self._order.place_of(call) or math.inf) > last)
        errors = self._branches.failed_cleanups()
        if isinstance(unheard, Exception) and (self._failures.of_cleanup or self._branches.arose_in_cleanup(unheard)):
            errors.append(unheard)
        if errors:
            self._failures.stop_for_cleanup(errors, self._cancellations.unrecorded)

    async def _end_branches(self, *, at_once: bool = False) -> None:
        branches, cancellations = self._branches, self._cancellations
        if branches.are_ending or not cancellations.goes_on:
            return
        if branches.any_is_left or cancellations.unrecorded:
            await branches.end(at_once, lambda: cancellations.is_by_caller and cancellations.goes_on)
        if cancellations.goes_on and cancellations.settle():
            self._failures.go_on()

    # Fitting the record

    async def _as_recorded(
        self, name: str, arguments: Mapping[str, Any], tool: Tool | None, after: str, is_wait: bool
    ) -> Mapping[str, Any]:
        """The step's arguments. One that its branch has no record of waits until the others have taken theirs."""
        replay = self._inner.replay
        if replay.in_branch(name, arguments, after):
            return arguments
        if is_wait and (own := replay.same_wait(name, arguments, after)):
            return own.arguments
        if tool and not replay.has(name, arguments):
            for earlier in replay.left_in_branch(after):
                if earlier.name == name and mean_the_same(tool, earlier.arguments, arguments):
                    return earlier.arguments
        if not (is_wait or self.must_fit or replay.has(name, arguments)):
            return arguments
        if not replay.has(name, arguments):
            self._cancellations.make_up(current_task())
        await self._order.lull()
        if replay.has(name, arguments):
            return arguments
        if is_wait and (wait := replay.same_wait(name, arguments)):
            return wait.arguments
        if self.must_fit:
            await self._require_replayed(f"calls {shown(name, arguments)}")
        await self._raise_if_too_late()
        return arguments

    async def _require_replayed(self, instead: str, *, before: ToolCall | None = None) -> None:
        """Stops the run unless the code takes every recorded step again, or those ``before`` one."""
        inner, patience = self._inner, step_order.PATIENCE_SECONDS
        while inner.replay.first(before) and self._cancellations.goes_on:
            await asyncio.sleep(LOOK_SECONDS)
            await self._branches.hold_if_left_over()
            if not (inner.tasks or self._order.has_line):
                patience -= LOOK_SECONDS
            if patience <= 0 and (left := inner.replay.first(before)):
                inner.stop(inner.replay.misfit(f"{instead} without having taken", left))


def _is_not_about_unwinding(record: logging.LogRecord) -> bool:
    """A task that only awaits branches is not known here. It ends with their exception, which asyncio would report."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, BaseExceptionGroup):
        return error.split(Suspended)[1] is not None
    return not isinstance(error, Suspended)
