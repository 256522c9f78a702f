"""Suspension: how a running call waits for a decision inside it, or is stopped, and goes on later.

The calls that it makes and the values that it saves are kept in the context, and nothing of its code is. To go on, the
tool is run again from its start, and each call that it had made gives its recorded result at once. None of its calls
outlives it, and once it waits or is stopped, nothing that the tool does can undo that.

Steps that overlap end one at a time, and a replay ends them in that order again, so a race has the same winner. A step
that the code cancelled gives no result in a replay: it waits to be cancelled again.
"""

from __future__ import annotations

import asyncio
import heapq
import json
import math
import sys
import time
from asyncio import CancelledError
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol

from agent_core import GuardrailError, Message, Run
from agent_core.extend import to_json_value
from agent_core.extend.plumbing import cached_property, json_text
from agent_core.extend.storage import dump_message

from ..errors import ToolError, WorkflowChangedError
from ..records.parts import ToolCall, ToolResult
from ..records.pending import SEPARATOR, call_state, inner_calls, inner_id, inner_key, log_key, state_change
from ..tools.tool import Tool, ToolContext

# Turns of the event loop in which code gets from one call to its next, through several levels of gather.
_LULL_TURNS = 25
# How long code that awaits something of its own gets to come back to its record: 2 seconds.
_PATIENT_LOOKS, _LOOK_SECONDS = 200, 0.01
# How often the steps that wait are looked at, for as long as others run.
_WAKE_SECONDS = 0.1

_LAST_STEP = ContextVar("last_step", default="")
"""The id of the step that this task took last, which stands for its branch. A new task begins with its maker's."""
_START = "0"


class Suspended(BaseException):
    """Unwinds a tool that has to wait. Not an Exception, so that nothing takes it for a failure."""


class Running(ToolContext, Protocol):
    """What the runtime's own tools know of their call, besides what any tool does."""

    tool: Tool
    inner: Inner
    attempts: int


class InnerScheduler(Protocol):
    async def advance(self, call: ToolCall, tool: Tool | ToolError | None) -> ToolResult | None:
        """Takes a recorded call as far as it can go. None means that it waits."""

    def wake(self, waiting: Collection[ToolCall]) -> list[ToolCall]:
        """Ends the waits in these calls whose time or signal has come. Gives the calls that may now get further."""

    def withdraw(self, call: ToolCall) -> None:
        """Closes a call that is not running, and whose result nobody will read."""


class Inner:
    """The inside of one running call."""

    def __init__(self, run: Run, call: ToolCall, scheduler: InnerScheduler) -> None:
        self.waits = False
        self.stopped_by: Exception | None = None
        self.can_go_on = True
        """Whether a resumable call stays open if the run is stopped just now."""
        self.room = math.inf
        """How many more characters of results may be kept. Below 0, no further call begins."""
        self.must_fit = False
        """Whether no new step may begin while a recorded one has not been taken again."""
        self._run, self._call, self._scheduler = run, call, scheduler
        self._task, self._began = asyncio.current_task(), time.monotonic()
        self._tasks: dict[asyncio.Task[ToolResult | None], ToolCall] = {}
        self._closed = False
        self._made = 0
        self._after: dict[str, dict[str, ToolCall]] = {}
        """The calls of ``_recorded`` by id, under the number of the step that came before each in its branch."""
        self._before: dict[str, str] = {}
        """That number, by the call's id."""
        self._asked = self._held = 0
        """How many steps were asked for, and how many of them wait until the record has been replayed."""
        self._failed: list[ToolCall] = []
        """The steps that have failed since the last was asked for, so that nothing on record follows from them."""
        self._cancelled: list[tuple[ToolCall, int]] = []
        """Those that were cancelled, with their places in the order. It goes on record only if the code goes on."""
        self._undecided: set[str] = set()
        """The ids of the calls that wait. A tool that fails meanwhile waits too, so that no question is lost."""
        self._outlived = 0
        """The cancellations that the tool's task has got over. Before Python 3.13, a TaskGroup leaves one behind."""
        self._open = 0
        """How many steps have not ended."""
        self._waiting: dict[str, tuple[ToolCall, asyncio.Future[None]]] = {}
        """Those of them that wait, by id, each with what wakes it in this run."""
        self._closing: asyncio.Task[None] | None = None
        self._ended = 0
        """The last place in the order in which steps have ended."""
        self._places: dict[str, int] = {}
        """Those on record, by the step's number."""
        self._in_line: list[tuple[float, int, asyncio.Future[None], ToolCall | None]] = []
        """Steps that wait for their turn to end, as a heap by their places. One to be cancelled has its call."""
        self._giving: asyncio.Task[None] | None = None

    async def call(self, name: str, arguments: Mapping[str, Any], tool: Tool | ToolError | None = None) -> ToolResult:
        """Makes a recorded call of ``tool``, or of the agent's tool of that name. Raises Suspended if it waits.

        An error in the tool's place says why it cannot be used. The call may still be on record with a result.
        """
        if result := await self._outcome(self._record(name, arguments, None), tool):
            return result
        self.waits |= not self.stopped_by
        raise Suspended

    async def _outcome(self, call: ToolCall, tool: Tool | ToolError | None) -> ToolResult | None:
        task = asyncio.create_task(self._result(call, tool))
        self._tasks[task] = call
        task.add_done_callback(self._tasks.pop)
        try:
            return await asyncio.shield(task)
        except CancelledError:
            # A task group cancels the other calls when one has to wait, but those are to finish.
            if not self.waits and not self.stopped_by:
                task.cancel()
            raise

    async def step(
        self, name: str, arguments: Mapping[str, Any], tool: Tool | None, *, is_wait: bool = False
    ) -> ToolResult:
        """``call`` for Python code. A step that waits raises Suspended only once no other branch can get further.

        So a timer holds up no other branch, and neither ``finally`` nor ``except`` can take a step on the way out.
        """
        if self._closed or self.stopped_by:
            raise Suspended
        self._asked += 1
        self._failed.clear()
        if self._task and self._task is asyncio.current_task() and not isinstance(sys.exception(), CancelledError):
            self._outlived = self._task.cancelling()
        asked, is_first = self._asked, not self._open
        inside, _, last = _LAST_STEP.get().rpartition(SEPARATOR)
        after = last if inside == self._call.id else _START
        if self._recorded and (own := self._own(name, arguments, after, is_wait)):
            arguments = own.arguments
        elif self._recorded and (is_wait or self.must_fit or _identity(name, arguments) in self._recorded):
            arguments = await self._in_place_of(name, arguments, is_wait)
        call = self._record(name, arguments, after)
        number = _number(call)
        place = self._places.get(number)
        self._open += 1
        try:
            if place and self.saved(f"cancelled.{number}"):
                await self._turn(place, call)
                raise Suspended
            while not (result := await self._outcome(call, tool)):
                await self._wait_with_the_others(call)
            overlaps = not is_first or asked != self._asked
            # One that ended alone has no place. It is known by the step that followed it, or else is the last.
            if place or (number not in self._after and (overlaps or self._recorded)):
                await self._turn(place or math.inf)
                if not place:
                    self._ended += 1
                    self.save(f"place.{number}", self._ended)
        except CancelledError:
            if not (place or number in self._after or self._closed or self.stopped_by):
                self._ended += 1
                self._cancelled.append((call, self._ended))
            raise
        finally:
            self._open -= 1
        _LAST_STEP.set(call.id)
        if result.status == "error":
            self._failed.append(call)
        return result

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
        if woken.done() and not (self._closed or self.stopped_by):
            return
        if (task := asyncio.current_task()) and task is not self._task:  # In a race, nobody may ask how it ended.
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
        raise Suspended

    async def _turn(self, place: float, to_be_cancelled: ToolCall | None = None) -> None:
        self._asked += 1
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._in_line, (place, self._asked, turn, to_be_cancelled))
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
        deadline = time.monotonic() + self.saved(f"cancelled.{_number(call)}") + _PATIENT_LOOKS * _LOOK_SECONDS
        while not (turn.done() or self._closed or self.stopped_by):
            await asyncio.wait([turn], timeout=_LOOK_SECONDS)
            if not turn.done() and time.monotonic() > deadline:
                self._misfit("waits for", call, ", which it had cancelled")

    def _record_cancellations(self) -> None:
        """Not while the tool itself is being cancelled: the steps that this stops are to go on in the next run."""
        while self._cancelled and not (self._task and self._task.cancelling() > self._outlived):
            self._record_cancellation(*self._cancelled.pop())

    def _record_cancellation(self, call: ToolCall, place: int) -> None:
        self.save(f"place.{_number(call)}", place)
        self.save(f"cancelled.{_number(call)}", time.monotonic() - self._began + _LOOK_SECONDS)
        self._undecided.discard(call.id)
        if stopping := next((task for task, its in self._tasks.items() if its is call), None):
            stopping.add_done_callback(lambda _: self._scheduler.withdraw(call))
        else:
            self._scheduler.withdraw(call)

    def _own(self, name: str, arguments: Mapping[str, Any], after: str | None, is_wait: bool) -> ToolCall | None:
        """The recorded step of this branch. Others may ask for an equal one, and a replay has them in another order."""
        following = {} if after is None else self._after.get(after, {})
        equal = self._recorded.get(_identity(name, arguments), ()) if following else ()
        found = next((call for call in equal if call.id in following), None)
        return found or (_same_wait(following.values(), name, arguments) if is_wait else None)

    async def _in_place_of(self, name: str, arguments: Mapping[str, Any], is_wait: bool) -> Mapping[str, Any]:
        """The arguments for a step that its branch has no record of, once the other branches have taken theirs."""
        self._held += 1
        try:
            await self._lull()
            if _identity(name, arguments) in self._recorded:
                return arguments
            if is_wait and (earlier := _same_wait((calls[0] for calls in self._recorded.values()), name, arguments)):
                return earlier.arguments
            if self.must_fit:
                await self.require_replayed(f"calls {_shown(name, arguments)}")
            return arguments
        finally:
            self._held -= 1

    async def require_replayed(self, instead: str) -> None:
        """Stops the run unless the code takes every recorded step again."""
        patience = _PATIENT_LOOKS
        while self._recorded and not (self._closed or self.stopped_by):
            await asyncio.sleep(_LOOK_SECONDS)
            patience -= not (self._tasks or self._in_line)
            if self._recorded and patience <= 0:
                self._misfit(f"{instead} without having taken", next(iter(self._recorded.values()))[0])

    def _misfit(self, does: str, step: ToolCall, more: str = "") -> None:
        self.stop(
            WorkflowChangedError(
                f"The workflow {self._run.agent.name} does not fit its record: it {does} the step "
                f"{_shown(step.name, step.arguments)}, id {step.id}{more}. No new step was run. Its code has changed, "
                "or goes by the clock or by chance. Bring back the code that it began with and resume, or send it a "
                "new input."
            )
        )

    async def fail(self, error: Exception) -> NoReturn:
        """Ends the run with the error, and leaves the call open. To resume it tries its last failed steps again."""
        await self.__aexit__(None, error, None)
        await self._lull()
        if not self.stopped_by:
            for call in self._failed:
                self._run.set_state(state_change(call, None))
                self.save(f"place.{_number(call)}", None)
        self.stop(error)
        raise Suspended

    async def _close_when_idle(self) -> None:
        looked = time.monotonic()
        while self._waiting and not (self._closed or self.stopped_by):
            if self._tasks and time.monotonic() - looked >= _WAKE_SECONDS:
                self._wake()
                looked = time.monotonic()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_WAKE_SECONDS)
            else:
                await asyncio.sleep(_LOOK_SECONDS if self._held else 0)
            await self._lull()
            if self._waiting and not (self._tasks or self._held or self._closed):
                self._record_cancellations()
                self._closed = self.waits = True

    def _wake(self) -> None:
        try:
            woken = self._scheduler.wake([call for call, _ in self._waiting.values()])
        except Exception as error:
            self.stop(error)
            return
        for call in sorted(woken, key=lambda call: int(_number(call))):
            self._undecided.discard(call.id)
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

    def saved(self, name: str) -> Any:
        """The value that this call saved under the name, or None."""
        return self._run.context.state.get(inner_key(self._call.id, name))

    def save(self, name: str, value: Any) -> None:
        """Keeps JSON data until the call ends. It is stored at the next checkpoint."""
        self._run.set_state({inner_key(self._call.id, name): to_json_value(value)})

    async def checkpoint(self) -> None:
        """Lets hooks save the context. If they fail, the run ends with their error."""
        try:
            await self._run.checkpoint()
        except Exception as error:
            self.stop(error)
            raise

    def suspend(self) -> NoReturn:
        """Leaves the tool, because a call in its log waits for a decision."""
        self.waits = True
        raise Suspended

    def stop(self, error: Exception) -> None:
        """Has the whole run end with the error, which would otherwise be only this call's."""
        self.stopped_by = self.stopped_by or error
        if isinstance(error, GuardrailError):
            self.cancel_calls()

    def beneath(self, call: ToolCall) -> Inner:
        """The inside of a call that this one makes without recording it."""
        return Inner(self._run, call, self._scheduler)

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if (self._open or self._cancelled) and not (error or self._closed):
            await asyncio.sleep(0)  # The loser of a race may have been cancelled just now.
            self._record_cancellations()
        self._closed = True
        if isinstance(error, CancelledError):
            self.cancel_calls()
        if self._tasks:  # If this is cancelled, gather cancels them and still waits.
            await asyncio.gather(*self._tasks, return_exceptions=True)
        self.waits |= bool(error and self._undecided) and self.room >= 0
        for helper in filter(None, (self._giving, self._closing)):
            await helper

    def cancel_calls(self) -> None:
        """Stops those that are under way, which would otherwise finish if one of them waits."""
        for task in self._tasks.keys() - {asyncio.current_task()}:
            if not task.cancelling():
                task.cancel()

    async def _result(self, call: ToolCall, tool: Tool | ToolError | None) -> ToolResult | None:
        self._record_cancellations()
        try:
            result = await self._scheduler.advance(call, tool)
        except Exception as error:  # A tool's failure is a result, so this is a hook's or a budget's.
            self.stop(error)
            return None
        if result is None:
            self._undecided.add(call.id)
        elif 0 <= self.room < math.inf:
            self._make_room_for(result)
        return result

    def _make_room_for(self, result: ToolResult) -> None:
        self.room -= len(result.text) + sum(len(media.data or "") for media in result.media)
        if self.room < 0:
            for task, call in self._tasks.items():
                if not call_state(self._run.context, call).keys() & {"started", "result"}:
                    task.cancel()

    @cached_property
    def _recorded(self) -> dict[str, deque[ToolCall]]:
        """The calls on record that this run of the tool has not made again."""
        recorded: dict[str, deque[ToolCall]] = {}
        for call, _ in inner_calls(self._run.context, self._call):
            recorded.setdefault(_identity(call.name, call.arguments), deque()).append(call)
            self._before[call.id] = self.saved(f"after.{self._made + 1}") or str(self._made)
            self._after.setdefault(self._before[call.id], {})[call.id] = call
            self._made += 1
            if place := self.saved(f"place.{self._made}"):
                self._places[str(self._made)], self._ended = place, max(self._ended, place)
        return recorded

    def _record(self, name: str, arguments: Mapping[str, Any], after: str | None) -> ToolCall:
        """Calls are known by what they ask, since parallel ones may come in another order when the tool runs again."""
        if self._closed or self.stopped_by:
            raise Suspended
        if self._recorded and (earlier := self._recorded.get(identity := _identity(name, arguments))):
            call = self._own(name, arguments, after, is_wait=False) or earlier[0]
            earlier.remove(call)
            del self._after[self._before[call.id]][call.id]
            if not earlier:
                del self._recorded[identity]
            return call
        if after not in (None, str(self._made)):  # Steps in sequence store nothing more.
            self.save(f"after.{self._made + 1}", after)
        call = ToolCall(str(self._made + 1), name, to_json_value(arguments))
        self._run.set_state({log_key(self._call.id, self._made): dump_message(Message("assistant", (call,)))})
        self._made += 1
        return ToolCall(inner_id(self._call.id, call.id), name, call.arguments)


def _number(call: ToolCall) -> str:
    return call.id.rpartition(SEPARATOR)[2]


def _identity(name: str, arguments: Mapping[str, Any]) -> str:
    return json.dumps([name, to_json_value(arguments)], sort_keys=True)


def _same_wait(recorded: Iterable[ToolCall], name: str, arguments: Mapping[str, Any]) -> ToolCall | None:
    """Whatever its time, since a wait keeps the one that it was first given."""
    asked = name, arguments.get("signal")
    return next((call for call in recorded if (call.name, call.arguments.get("signal")) == asked), None)


def _shown(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name}({json_text(to_json_value(arguments))[:200]})"
