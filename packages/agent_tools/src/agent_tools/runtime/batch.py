"""The calls of one reply. Each goes the scheduler's way, and their results join the log together, in call order.

Until the last has its result, the others' results stand in the state. A reply that has a waiting call stays open.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from itertools import groupby

from attrs import evolve

from agent_core import GuardrailError, Message, Run, Usage
from agent_core.extend.plumbing import Emit

from ..errors import ToolCallError, ToolError
from ..records.parts import ToolCall, ToolResult
from ..records.pending import (
    CallState,
    call_state,
    closing_result,
    forgetting,
    open_calls,
    saved_result,
)
from ..tools.tool import Tool, runs_alone
from . import guard
from .admission import REPEATED, Checked, Repeats
from .catalog import Catalog
from .scheduler import Scheduler

_ROOM_IF_KEPT = 4  # The rest of a result, such as a long skill, comes in pages, which are not kept.


class Batch(Scheduler):
    """For the calls of one reply, whose results join the log together."""

    def __init__(self, run: Run, catalog: Catalog, repeats: Repeats) -> None:
        super().__init__(run, catalog, lambda event: None)
        self._repeats = repeats
        self._calls = open_calls(run.context)
        self._by_id = {call.id: call for call in self._calls}
        saved = (saved_result(run.context, call) for call in self._calls)
        self._results = {result.call_id: result for result in saved if result}
        self._handoff = next((call for call in self._calls if call.name in catalog.handoffs), None)
        self._refused = 0
        self._halt: Exception | None = None

    def abandon(self, *why_not_run: str) -> None:
        """Closes the calls without running any, by default because the user has sent a new message."""
        self._results = {call.id: closing_result(self._run.context, call, *why_not_run) for call in self._calls}
        self._log_results()

    async def perform(self, emit: Emit) -> None:
        """Does all that can be done. Afterwards the results are in the log, unless a call waits for a decision."""
        self._emit = emit
        if len(self._results) == len(self._calls):
            self._log_results()
        ready = [
            checked for call in self._calls if call.id not in self._results if (checked := await self._admit(call))
        ]
        width = self._catalog.toolbox.max_parallel
        try:
            for alone, stretch in groupby(ready, lambda checked: runs_alone(checked.tool)):
                waiting = list(stretch)
                await self._run_all(iter(waiting), 1 if alone else min(len(waiting), width))
        finally:  # Without a state, a call that the run never reached would be taken for one that may have begun.
            for call in (checked.call for checked in ready if checked.call.id not in self._results):
                if not call_state(self._run.context, call):
                    self._update(call, CallState(stopped=True))
        await self._run.checkpoint()
        if self._halt:
            vars(self._halt).pop("context", None)  # It may be a sub-agent's.
            raise self._halt

    async def _find(self, call: ToolCall) -> Tool:
        if call.problem or self._repeats.refuses(call):
            raise ToolError(call.problem or f"Not run. {REPEATED}")
        if call.name in self._catalog.handoffs and call is not self._handoff:
            raise ToolError("Not run: the conversation can be transferred to only one agent at a time.")
        return await super()._find(call)

    async def _run_all(self, queue: Iterator[Checked], width: int) -> None:
        async def work() -> None:
            while not self._halt and (checked := next(queue, None)):
                await self._run_one(checked)

        if width == 1:
            await work()
            return
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(width):
                    group.create_task(work())
        except ExceptionGroup as failures:  # Only a hook can fail here, and its error is raised as it is.
            raise failures.exceptions[0] from failures.exceptions[0].__cause__

    async def _run_one(self, checked: Checked) -> None:
        call = self._by_id[checked.call.id]
        try:
            await self._catalog.find(self._run, call.name)  # An earlier call or a hook may have switched it off.
        except ToolError as error:
            super()._refuse(call, error)
            return
        if self._is_held(call, checked) or self._is_queued(call, checked.tool):
            return
        if checked.tool.polls:
            self._repeats.polled.add(call.name)
        execution = await self._execute(call, checked)
        stopped_by = execution.inner.stopped_by
        if isinstance(stopped_by, GuardrailError):
            raise stopped_by
        if stopped_by:  # The calls that are running may finish, so that carrying on loses nothing.
            self._halt = self._halt or stopped_by
        elif execution.error and self._catalog.toolbox.on_error == "halt" and not self._halt:
            self._halt = ToolCallError(f"The tool {call.name} failed: {self._results[call.id].text[:500]}")
            self._halt.__cause__ = execution.error
        await self._run.checkpoint()

    def _refuse(self, call: ToolCall, error: ToolError) -> None:
        self._refused += 1
        super()._refuse(call, error)

    def _store(self, call: ToolCall, result: ToolResult) -> None:
        self._results[call.id] = result
        if len(self._results) == len(self._calls):
            self._log_results()
        else:
            super()._store(call, result)

    def _log_results(self) -> None:
        if self._handoff and self._results[self._handoff.id].status == "ok":
            name = self._catalog.handoffs[self._handoff.name].agent_name
            self._results[self._handoff.id] = evolve(self._results[self._handoff.id], handed_to=name)
        results, limit = [self._results[call.id] for call in self._calls], self._catalog.toolbox.max_result_chars
        results = [result.shortened(limit * _ROOM_IF_KEPT if result.keep else limit) for result in results]
        self._repeats.observe(self._calls, results, all_refused=self._refused == len(results))
        if self._repeats.repeating:
            results[-1] = evolve(results[-1], remark=REPEATED)
        results[-1] = guard.stamped(self._run, results[-1])
        spent = [result.usage for result in results if result.usage]
        self._run.append(Message("runtime", tuple(results), usage=sum(spent, Usage()) if spent else None))
        self._run.set_state(forgetting(self._run.context, self._calls))
