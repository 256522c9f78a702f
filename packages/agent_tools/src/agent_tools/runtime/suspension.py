"""Suspension: how a running call waits for a decision inside it, or is stopped, and goes on later.

The calls that it makes and the values that it saves are kept in the context, and nothing of its code is. To go on, the
tool is run again from its start, and each call that it had made gives its recorded result at once. None of its calls
outlives it, and once it waits or is stopped, nothing that the tool does can undo that.
"""

from __future__ import annotations

import asyncio
import math
from asyncio import CancelledError
from collections.abc import Callable, Collection, Coroutine, Mapping
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol

from agent_core import GuardrailError, Run
from agent_core.extend import to_json_value
from agent_core.extend.plumbing import cached_property

from ..errors import ToolError
from ..records.parts import ToolCall, ToolResult
from ..records.pending import call_state, inner_key
from ..tools.tool import Tool
from .replay import Replay

is_run_stopping: ContextVar[Callable[[], bool]] = ContextVar("is_run_stopping", default=lambda: False)
"""Tells a stop of the outermost run from a cancellation that the code has made itself."""
is_only_cleaning_up = ContextVar("is_only_cleaning_up", default=False)
"""Inside a cancelled call that is replayed so that its code can hear of that. Nothing begins or ends there."""
is_cancelled_by_caller: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled_by_caller", default=lambda: False)
"""Tells the cancellation of a call from one that its code has made itself."""
callers: ContextVar[tuple[Inner, ...]] = ContextVar("callers", default=())
"""The insides of the resumable calls that the running code is in."""


def is_cancelled_from_outside() -> bool:
    """Whether a CancelledError is aimed at this task. Code can see one before it has reached each task above."""
    task = asyncio.current_task()
    return bool(task and task.cancelling()) or is_run_stopping.get()() or is_cancelled_by_caller.get()()


class Suspended(BaseException):
    """Unwinds a tool that has to wait. Not an Exception, so that nothing takes it for a failure."""


class InnerScheduler(Protocol):
    async def advance(self, call: ToolCall, tool: Tool | ToolError | None) -> ToolResult | None:
        """Takes a recorded call as far as it can go. None means that it waits."""

    def has_room(self, call: ToolCall) -> bool:
        """Whether the call need not wait for others to end."""

    def wake(self, waiting: Collection[ToolCall], *, is_idle: bool) -> list[ToolCall]:
        """Ends the waits in these calls whose time or signal has come. Gives the calls that may now get further."""

    def withdraw(self, call: ToolCall) -> None:
        """Closes a call that is not running, and whose result nobody will read."""


class Inner:
    """The inside of one running call."""

    def __init__(self, run: Run, caller: ToolCall, scheduler: InnerScheduler) -> None:
        self.run, self.caller, self.scheduler = run, caller, scheduler
        self.waits = False
        self.stopped_by: Exception | None = None
        self.is_closed = False
        """The tool has ended, or is being left."""
        self.can_go_on = True
        """Whether a resumable call stays open if the run is stopped just now."""
        self.room = math.inf
        """How many more characters of results may be kept. Below 0, no further call begins."""
        self.tasks: dict[asyncio.Task[ToolResult | None], ToolCall] = {}
        """The calls that are under way."""
        self.cancelled: set[str] = set()
        """The ids of those that were cancelled on their way."""
        self.undecided: set[str] = set()
        """The ids of the calls that wait. A tool that fails meanwhile waits too, so that no question is lost."""

    @cached_property
    def replay(self) -> Replay:
        return Replay(self.run, self.caller)

    @property
    def is_open(self) -> bool:
        """Whether the tool may still make calls."""
        return not (self.is_closed or self.stopped_by)

    async def call(self, name: str, arguments: Mapping[str, Any], tool: Tool | ToolError | None = None) -> ToolResult:
        """Makes a recorded call of ``tool``, or of the agent's tool of that name. Raises Suspended if it waits.

        An error in the tool's place says why it cannot be used. The call may still be on record with a result.
        """
        if result := await self.outcome(self.record(name, arguments), tool):
            return result
        self.waits |= not self.stopped_by
        raise Suspended

    def record(self, name: str, arguments: Mapping[str, Any], after: str | None = None) -> ToolCall:
        """The call as the record has it."""
        if not self.is_open:
            raise Suspended
        return self.replay.take(name, arguments, after)

    def track(self, call: ToolCall, work: Coroutine[Any, Any, ToolResult | None]) -> asyncio.Task[ToolResult | None]:
        """Does work for a call in a task that does not outlive the tool."""
        task = asyncio.create_task(work)
        self.tasks[task] = call
        task.add_done_callback(self.tasks.pop)
        return task

    def task_of(self, call: ToolCall) -> asyncio.Task[ToolResult | None] | None:
        return next((task for task, its in self.tasks.items() if its is call), None)

    async def outcome(
        self, call: ToolCall, tool: Tool | ToolError | None, on_start: Callable[[ToolCall], None] = lambda _: None
    ) -> ToolResult | None:
        """Takes a recorded call as far as it can go, in a task of its own. None means that it waits."""
        task = self.track(call, self.advance(call, tool, on_start))
        try:
            return await asyncio.shield(task)
        except CancelledError:
            # A task group cancels the other calls when one has to wait, but those are to finish.
            if not self.waits and not self.stopped_by:
                self.cancelled.add(call.id)
                task.cancel()
            raise

    def saved(self, name: str) -> Any:
        """The value that this call saved under the name, or None."""
        return self.run.context.state.get(inner_key(self.caller.id, name))

    def save(self, name: str, value: Any) -> None:
        """Keeps JSON data until the call ends. It is stored at the next checkpoint."""
        self.run.set_state({inner_key(self.caller.id, name): to_json_value(value)})

    async def checkpoint(self) -> None:
        """Lets hooks save the context. If they fail, the run ends with their error."""
        try:
            await self.run.checkpoint()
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
        return Inner(self.run, call, self.scheduler)

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.is_closed = True
        if isinstance(error, CancelledError):
            self.cancel_calls()
        if self.tasks:  # If this is cancelled, gather cancels them and still waits.
            await asyncio.gather(*self.tasks, return_exceptions=True)
        self.waits |= (bool(error and self.undecided) and self.room >= 0) or is_only_cleaning_up.get()

    def cancel_calls(self) -> None:
        """Stops those that are under way, which would otherwise finish if one of them waits."""
        for task in self.tasks.keys() - {asyncio.current_task()}:
            if not task.cancelling():
                task.cancel()

    async def advance(
        self, call: ToolCall, tool: Tool | ToolError | None, on_start: Callable[[ToolCall], None] = lambda _: None
    ) -> ToolResult | None:
        """``outcome``, for a task that is the call's own."""
        is_cancelled_by_caller.set(lambda: call.id in self.cancelled)
        on_start(call)
        try:
            result = await self.scheduler.advance(call, tool)
        except Exception as error:  # A tool's failure is a result, so this is a hook's or a budget's.
            self.stop(error)
            return None
        if result is None:
            self.undecided.add(call.id)
        elif 0 <= self.room < math.inf:
            self._make_room_for(result)
        return result

    def _make_room_for(self, result: ToolResult) -> None:
        self.room -= len(result.text) + sum(len(media.data or "") for media in result.media)
        if self.room < 0:
            for task, call in self.tasks.items():
                if not call_state(self.run.context, call).keys() & {"started", "result"}:
                    task.cancel()
