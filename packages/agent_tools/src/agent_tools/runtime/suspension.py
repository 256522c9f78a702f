"""Suspension: how a running call waits for a decision inside it, or is stopped, and goes on later.

The calls that it makes and the values that it saves are kept in the context, and nothing of its code is. To go on, the
tool is run again from its start, and each call that it had made gives its recorded result at once. None of its calls
outlives it, and once it waits or is stopped, nothing that the tool does can undo that.
"""

from __future__ import annotations

import asyncio
import json
import math
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn, TypeAlias

from attrs import evolve

from agent_core import GuardrailError, Message, Run
from agent_core.extend import dump_message, to_json_value

from ..errors import ToolError
from ..records.parts import ToolCall, ToolResult
from ..records.pending import CallState, call_state, inner_calls, inner_id, inner_key, log_key, state_change
from ..tools.tool import Tool

Advance: TypeAlias = Callable[[ToolCall, Tool | ToolError | None], Awaitable[ToolResult | None]]
"""Takes a recorded call as far as it can go. None means that it waits."""


class Suspended(BaseException):
    """Unwinds a tool that has to wait. Not an Exception, so that nothing takes it for a failure."""


class Inner:
    """The inside of one running call."""

    def __init__(self, run: Run, call: ToolCall, advance: Advance) -> None:
        self.waits = False
        self.stopped_by: Exception | None = None
        self.can_go_on = True
        """Whether a resumable call stays open if the run is stopped just now."""
        self.room = math.inf
        """How many more characters of results may be kept. Below 0, no further call begins."""
        self._run, self._call, self._advance = run, call, advance
        self._tasks: dict[asyncio.Task[ToolResult | None], ToolCall] = {}
        self._closed = False
        self._made = 0
        self._recorded: defaultdict[str, deque[ToolCall]] | None = None

    async def call(self, name: str, arguments: Mapping[str, Any], tool: Tool | ToolError | None = None) -> ToolResult:
        """Makes a recorded call of ``tool``, or of the agent's tool of that name. Raises Suspended if it waits.

        An error in the tool's place says why it cannot be used. The call may still be on record with a result.
        """
        if self._closed or self.stopped_by:
            raise Suspended
        call = self._record(name, arguments)
        task = asyncio.create_task(self._result(call, tool))
        self._tasks[task] = call
        task.add_done_callback(self._tasks.pop)
        try:
            result = await asyncio.shield(task)
        except asyncio.CancelledError:
            # A task group cancels the other calls when one has to wait, but those are to finish.
            if not self.waits and not self.stopped_by:
                task.cancel()
            raise
        if result is None:
            raise Suspended
        return result

    def saved(self, name: str) -> Any:
        """The value that this call saved under the name, or None."""
        return self._run.context.state.get(inner_key(self._call.id, name))

    def save(self, name: str, value: Any) -> None:
        """Keeps JSON data until the call ends. It is stored at the next checkpoint."""
        self._run.set_state({inner_key(self._call.id, name): to_json_value(value)})

    def keep_calls(self) -> None:
        """Has the calls in its log stay on record, however it ends."""
        state = call_state(self._run.context, self._call)
        if not state.get("keeps_inner"):
            self._run.set_state(state_change(self._call, state | CallState(keeps_inner=True)))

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
        return Inner(self._run, call, self._advance)

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._closed = True
        if isinstance(error, asyncio.CancelledError):
            self.cancel_calls()
        if self._tasks:  # If this is cancelled, gather cancels them and still waits.
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def cancel_calls(self) -> None:
        """Stops those that are under way, which would otherwise finish if one of them waits."""
        for task in self._tasks.keys() - {asyncio.current_task()}:
            if not task.cancelling():
                task.cancel()

    async def _result(self, call: ToolCall, tool: Tool | ToolError | None) -> ToolResult | None:
        try:
            result = await self._advance(call, tool)
        except Exception as error:  # A tool's failure is a result, so this is a hook's or a budget's.
            self.stop(error)
            return None
        if result is None:
            self.waits = True
        elif 0 <= self.room < math.inf:
            self._make_room_for(result)
        return result

    def _make_room_for(self, result: ToolResult) -> None:
        self.room -= len(result.text) + sum(len(media.data or "") for media in result.media)
        if self.room < 0:
            for task, call in self._tasks.items():
                if not call_state(self._run.context, call).keys() & {"started", "result"}:
                    task.cancel()

    def _record(self, name: str, arguments: Mapping[str, Any]) -> ToolCall:
        """Calls are known by what they ask, since parallel ones may come in another order when the tool runs again."""
        run = self._run
        if self._recorded is None:
            self._recorded = defaultdict(deque)
            for call, _ in inner_calls(run.context, self._call):
                self._recorded[_identity(call)].append(call)
                self._made += 1
        call = ToolCall(str(self._made + 1), name, to_json_value(arguments))
        if earlier := self._recorded.get(_identity(call)):
            return earlier.popleft()
        entry = {log_key(self._call.id, self._made): dump_message(Message("assistant", (call,)))}
        run.set_state(entry)
        self.keep_calls()
        self._made += 1
        return evolve(call, id=inner_id(self._call.id, call.id))


def _identity(call: ToolCall) -> str:
    return json.dumps([call.name, call.arguments], sort_keys=True)
