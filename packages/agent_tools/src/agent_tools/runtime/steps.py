"""Steps: the recorded calls and waits of Python code, which may branch, race and cancel.

- A step that waits unwinds its tool only once no other branch can get further. So a timer holds up no other branch,
  and neither ``finally`` nor ``except`` can take a step on the way out. Nor can they when the run is stopped.
- Steps that overlap end one at a time, in the order of what ended them, and a replay ends them in that order again.
  So the earliest event wins a race, however late a worker comes, and it wins in every replay.
- A step that the code cancelled gives no result in a replay: it waits to be cancelled again.
- A failed step is not tried again once the code has gone on from it, since a later step may have made up for it.
- After a failure, a step whose outcome is unknown runs again only once a person has approved that.
"""

from __future__ import annotations

import asyncio
import heapq
import math
import sys
import time
from asyncio import CancelledError
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol

from attrs import evolve

from agent_core import ConfigurationError
from agent_core.extend import JSONObject, Shape, ValidationError, to_json_value
from agent_core.extend.plumbing import cached_property, json_text
from agent_core.extend.storage import dump_part

from ..errors import WorkflowChangedError
from ..records.exceptions import advise
from ..records.parts import ToolCall, ToolResult
from ..records.pending import (
    SEPARATOR,
    CallState,
    approval_time,
    call_state,
    call_states,
    inner_calls,
    inner_id,
    inner_key,
    saved_result,
    state_change,
)
from ..tools.tool import Delegate, Tool, ToolContext
from .admission import copied
from .replay import number_of
from .suspension import Inner, Suspended
from .waits import SLEEP, WAIT_FOR

# Turns of the event loop in which code gets from one call to its next, through several levels of gather.
_LULL_TURNS = 25
# How long code that awaits something of its own gets to come back to its record: 2 seconds.
_PATIENT_LOOKS, _LOOK_SECONDS = 200, 0.01
# How often the steps that wait are looked at, for as long as others run.
_WAKE_SECONDS = 0.1

is_run_stopping: ContextVar[Callable[[], bool]] = ContextVar("is_run_stopping", default=lambda: False)
"""Tells a stop of the outermost run from a cancellation that the code has made itself."""

_LAST_STEP = ContextVar("last_step", default="")
"""The id of the step that this task took last, which stands for its branch. A new task begins with its maker's."""
_START = "0"
_FAILED = "failed_steps"
_NOT_TRIED_AGAIN = (
    "The workflow went on after a step had failed, so a resume replays that failure and does not try the step again. "
    "Send an input to begin anew, or deploy code that calls the step once more from here."
)
_MAY_HAVE_RUN = "It may have taken effect, but has no result to go on with. Supply one, or approve it to run it again."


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
        self._inner = inner
        self._task, self._began = asyncio.current_task(), time.monotonic()
        self._asked = self._held = 0
        """How many steps were asked for, and how many of them wait until the record has been replayed."""
        self._failed: list[ToolCall] = []
        """The failed steps that the code has not gone on from."""
        self._has_asked_since_failure = self._has_gone_on = False
        self._cancelled: list[tuple[ToolCall, int]] = []
        """Those that were cancelled, with their places in the order. It goes on record only if the code goes on."""
        self._open = 0
        """How many steps have not ended."""
        self._waiting: dict[str, tuple[ToolCall, asyncio.Future[None]]] = {}
        """Those of them that wait, by id, each with what wakes it in this run."""
        self._closing: asyncio.Task[None] | None = None
        self._in_line: list[tuple[float, float, int, asyncio.Future[None], ToolCall | None]] = []
        """Steps that wait for their turn to end, as a heap by place and time. One to be cancelled has its call."""
        self._giving: asyncio.Task[None] | None = None

    @cached_property
    def _ended(self) -> int:
        """The last place in the order in which steps have ended."""
        numbers = range(1, self._inner.replay.length + 1)
        return max((self._inner.saved(f"place.{number}") or 0 for number in numbers), default=0)

    @cached_property
    def _woken_at(self) -> float:
        """When the first of the waits ended that the code had not heard of before this run."""
        inner, ends = self._inner, [math.inf]
        for call, result in inner_calls(inner.run.context, inner.caller):
            is_heard = inner.replay.was_followed(number_of(call)) or inner.saved(f"place.{number_of(call)}")
            if result and call.name in (SLEEP.name, WAIT_FOR.name) and not is_heard:
                ends.append(_ended_at(result))
        return min(ends)

    async def take(
        self, name: str, arguments: Mapping[str, Any], tool: Tool | None, *, is_wait: bool = False
    ) -> ToolResult:
        """Like ``Inner.call``."""
        inner = self._inner
        if not inner.is_open:
            raise Suspended
        if is_run_stopping.get()():  # The next run goes on with the stopped step, so nothing may clean up after it.
            raise CancelledError
        self._asked += 1
        is_own_task = self._task is asyncio.current_task()
        follows_failure = self._has_asked_since_failure = bool(self._failed)
        # Any other branch may only have been let in by a semaphore, while the failure is on its way out.
        if follows_failure and (is_own_task or sys.exception() or _LAST_STEP.get() == self._failed[-1].id):
            self._go_on()
        asked, is_first = self._asked, not (self._open or self._failed)
        inside, _, last = _LAST_STEP.get().rpartition(SEPARATOR)
        after = last if inside == inner.caller.id else _START
        if inner.replay:
            arguments = await self._as_recorded(name, arguments, tool, after, is_wait)
        call = inner.record(name, arguments, after)
        number = number_of(call)
        place, was_followed = inner.saved(f"place.{number}"), inner.replay.was_followed(number)
        self._open += 1
        try:
            if place and inner.saved(f"cancelled.{number}"):
                await self._turn(place, to_be_cancelled=call)
                raise Suspended
            if (approved_at := approval_time(call_state(inner.run.context, call))) and approved_at > self._woken_at:
                await self._turn(math.inf, approved_at)  # A deadline that had passed by then may cancel it.
            while not (result := await inner.outcome(call, tool, self._record_cancellations)):
                await self._wait_with_the_others(call)
            overlaps = not is_first or asked != self._asked
            # One that ended alone has no place. It is known by the step that followed it, or else is the last.
            if place or (not was_followed and (overlaps or inner.replay)):
                await self._turn(place or math.inf, _ended_at(result))
                if not place:
                    self._ended += 1
                    inner.save(f"place.{number}", self._ended)
        except CancelledError:
            if inner.is_open and not (place or was_followed):
                self._ended += 1
                self._cancelled.append((call, self._ended))
            raise
        finally:
            self._open -= 1
        _LAST_STEP.set(call.id)
        if inner.is_open and (follows_failure or self._has_asked_since_failure):  # No failure has ended the code.
            self._go_on()
        if result.status in ("error", "interrupted"):
            self._failed.append(call)
        return result

    def _go_on(self) -> None:
        self._failed.clear()
        self._has_asked_since_failure, self._has_gone_on = False, True

    def refuse(self, result: ToolResult) -> None:
        """Counts a step as failed, because the code cannot be given its result."""
        self._failed.append(ToolCall(result.call_id, result.name))

    async def fail(self, error: Exception) -> NoReturn:
        """Ends the run with the error, and leaves the call open. To resume it tries its last failed steps again."""
        inner, is_settled = self._inner, self._has_gone_on and not self._failed
        await self.__aexit__(None, error, None)
        await self._lull()
        if is_settled:
            advise(error, _NOT_TRIED_AGAIN)
        if not inner.stopped_by:
            for call in () if is_settled else self._failed:
                self._reopen(call)
            for call, _ in self._cancelled:
                self._reopen(call, unless_ok=True)
            states = call_states(inner.run.context).items()
            if not inner.run.parent and (ids := [id for id, state in states if state.get("reason") == _MAY_HAVE_RUN]):
                advise(error, f"Approve the call {ids[0]} to run it again, or supply its result. Then resume.")
        inner.stop(error)
        raise Suspended

    def _reopen(self, call: ToolCall, *, unless_ok: bool = False) -> None:
        run = self._inner.run
        result = saved_result(run.context, call)
        if result is None or result.status == "denied" or (unless_ok and result.status == "ok"):
            return
        state = CallState(last_words=dump_part(evolve(result, usage=None)))
        if result.status != "error" or call_state(run.context, call).get("may_have_run"):
            state |= CallState(waiting_for="approval", reason=_MAY_HAVE_RUN)
            if result.edited_arguments is not None:
                state["arguments"] = result.edited_arguments
        run.set_state(state_change(call, state))
        failed_inside = run.context.state.get(inner_key(call.id, _FAILED), ())
        place = inner_key(call.id.rpartition(SEPARATOR)[0], f"place.{number_of(call)}")
        run.set_state({place: None, inner_key(call.id, _FAILED): None})
        for number in failed_inside:
            self._reopen(ToolCall(inner_id(call.id, number), ""))

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if (self._open or self._cancelled) and not (error or self._inner.is_closed):
            await asyncio.sleep(0)  # The loser of a race may have been cancelled just now.
            self._record_cancellations()
        if isinstance(error, Exception) and self._failed and not self.must_fit:  # A workflow may try this call again.
            self._inner.save(_FAILED, [number_of(call) for call in self._failed])
        await self._inner.__aexit__(kind, error, traceback)
        for helper in filter(None, (self._giving, self._closing)):
            await helper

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
                if earlier.name == name and _mean_the_same(tool, earlier.arguments, arguments):
                    return earlier.arguments
        if not (is_wait or self.must_fit or replay.has(name, arguments)):
            return arguments
        self._held += 1
        try:
            await self._lull()
            if replay.has(name, arguments):
                return arguments
            if is_wait and (wait := replay.same_wait(name, arguments)):
                return wait.arguments
            if self.must_fit:
                await self.require_replayed(f"calls {_shown(name, arguments)}")
            return arguments
        finally:
            self._held -= 1

    async def require_replayed(self, instead: str) -> None:
        """Stops the run unless the code takes every recorded step again."""
        inner, patience = self._inner, _PATIENT_LOOKS
        while inner.replay and inner.is_open:
            await asyncio.sleep(_LOOK_SECONDS)
            patience -= not (inner.tasks or self._in_line)
            if inner.replay and patience <= 0:
                self._misfit(f"{instead} without having taken", inner.replay.first())

    def _misfit(self, does: str, step: ToolCall, more: str = "") -> None:
        self._inner.stop(
            WorkflowChangedError(
                f"The workflow {self._inner.run.agent.name} does not fit its record: it {does} the step "
                f"{_shown(step.name, step.arguments)}, id {step.id}{more}. No new step was run. Its code has changed, "
                "or goes by the clock or by chance. Bring back the code that it began with and resume, or send it a "
                "new input."
            )
        )

    # Waiting

    async def _wait_with_the_others(self, call: ToolCall) -> None:
        """Returns if the step is woken while another runs, so that a timer or a signal can win a race with it."""
        if not self._closing or self._closing.done():
            self._closing = asyncio.create_task(self._close_when_idle())
        woken = asyncio.get_running_loop().create_future()
        self._waiting[call.id] = call, woken
        try:
            await asyncio.wait([self._closing, woken], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._waiting.pop(call.id, None)
        if woken.done() and self._inner.is_open:
            return
        if (task := asyncio.current_task()) and task is not self._task:  # In a race, nobody may ask how it ended.
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
        raise Suspended

    async def _close_when_idle(self) -> None:
        inner, looked = self._inner, time.monotonic()
        while self._waiting and inner.is_open:
            if inner.tasks and time.monotonic() - looked >= _WAKE_SECONDS:
                self._wake()
                looked = time.monotonic()
            if inner.tasks:
                await asyncio.wait(inner.tasks, timeout=_WAKE_SECONDS)
            else:
                await asyncio.sleep(_LOOK_SECONDS if self._held else 0)
            await self._lull()
            if self._waiting and not (inner.tasks or self._held or inner.is_closed):
                self._record_cancellations()
                inner.is_closed = inner.waits = True

    def _wake(self) -> None:
        try:
            woken = self._inner.scheduler.wake([call for call, _ in self._waiting.values()])
        except Exception as error:
            self._inner.stop(error)
            return
        for call in sorted(woken, key=lambda call: int(number_of(call))):
            self._inner.undecided.discard(call.id)
            self._waiting.pop(call.id)[1].set_result(None)

    async def _lull(self, *, for_line: bool = True) -> None:
        """Waits until the code has stopped asking for steps, and has had the results that wait their turn."""
        asked = None
        while asked != self._asked:
            if for_line and self._giving:
                await asyncio.shield(self._giving)
            asked = self._asked
            for _ in range(_LULL_TURNS):
                await asyncio.sleep(0)

    # The order in which steps end

    async def _turn(self, place: float, ended_at: float = 0, to_be_cancelled: ToolCall | None = None) -> None:
        self._asked += 1
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._in_line, (place, ended_at, self._asked, turn, to_be_cancelled))
        if not self._giving or self._giving.done():
            self._giving = asyncio.create_task(self._give_in_turn())
        await turn

    async def _give_in_turn(self) -> None:
        while self._in_line:
            await self._lull(for_line=False)
            *_, turn, to_be_cancelled = heapq.heappop(self._in_line)
            if to_be_cancelled:
                await self._require_cancelled(to_be_cancelled, turn)
            if not turn.done():
                turn.set_result(None)

    async def _require_cancelled(self, call: ToolCall, turn: asyncio.Future[None]) -> None:
        """A time limit that cancelled it has at most as long to run as the code had run then."""
        had_run = self._inner.saved(f"cancelled.{number_of(call)}")
        deadline = time.monotonic() + had_run + _PATIENT_LOOKS * _LOOK_SECONDS
        while self._inner.is_open and not turn.done():
            await asyncio.wait([turn], timeout=_LOOK_SECONDS)
            if not turn.done() and time.monotonic() > deadline:
                self._misfit("waits for", call, ", which it had cancelled")

    def _record_cancellations(self) -> None:
        """Not while the run is being stopped: the steps that this stops are to go on in the next."""
        while self._cancelled and not is_run_stopping.get()():
            self._record_cancellation(*self._cancelled.pop())

    def _record_cancellation(self, call: ToolCall, place: int) -> None:
        inner = self._inner
        inner.save(f"place.{number_of(call)}", place)
        inner.save(f"cancelled.{number_of(call)}", time.monotonic() - self._began + _LOOK_SECONDS)
        inner.undecided.discard(call.id)
        if stopping := next((task for task, its in inner.tasks.items() if its is call), None):
            stopping.add_done_callback(lambda _: inner.scheduler.withdraw(call))
        else:
            inner.scheduler.withdraw(call)


def _ended_at(result: ToolResult) -> float:
    if result.timing:
        return result.timing.started_at + result.timing.duration
    return float(result.decision["at"]) if result.decision else time.time()


def _mean_the_same(tool: Tool, recorded: Mapping[str, Any], asked: Mapping[str, Any]) -> bool:
    """As they do where a class has gained a field with a default since the step was recorded."""
    with suppress(ValidationError, ConfigurationError):
        if isinstance(tool, Delegate) and "input" in recorded and "input" in asked:  # It declares no type.
            return (Shape(type(asked["input"]), lenient=True).load(recorded["input"]) == asked["input"]) is True
        return (tool.arguments.load(copied(recorded)) == tool.arguments.load(to_json_value(asked))) is True
    return False


def _shown(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name}({json_text(to_json_value(arguments))[:200]})"
