"""The calls of one reply: which run, which wait, in what order, and how their results reach the log."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from itertools import groupby

from attrs import evolve

from agent_core import Event, Message, Run, Usage
from agent_core.extend import Emit, dump_part

from ..errors import ToolCallError, ToolError
from ..events import CallFinished, CallStarted, CallWaiting
from ..records.calls import Call, record
from ..records.parts import ToolCall, ToolResult
from ..records.pending import (
    INTERRUPTED,
    CallState,
    call_state,
    closing_result,
    open_calls,
    saved_result,
    state_change,
    state_key,
)
from ..records.results import result_of
from .catalog import Catalog
from .execution import Checked, Execution, check
from .progress import REPEATED, Progress


class Batch:
    def __init__(self, run: Run, catalog: Catalog, progress: Progress) -> None:
        self._run, self._catalog, self._progress = run, catalog, progress
        self._calls = open_calls(run.context)
        self._by_id = {call.id: call for call in self._calls}
        saved = (saved_result(call_state(run.context, call)) for call in self._calls)
        self._results = {result.call_id: result for result in saved if result}
        self._refused = 0
        self._halt: ToolCallError | None = None
        self._emit: Emit

    def abandon(self) -> None:
        """Closes the calls without running any, because the user has sent a new message."""
        self._results = {call.id: closing_result(self._run.context, call) for call in self._calls}
        self._log_results()

    async def perform(self, emit: Emit) -> None:
        """Does all that can be done. Afterwards the results are in the log, unless a call waits for a decision."""
        self._emit = emit
        if len(self._results) == len(self._calls):
            self._log_results()
        ready = [
            checked for call in self._calls if call.id not in self._results if (checked := await self._admit(call))
        ]
        for alone, stretch in groupby(ready, lambda checked: checked.tool.alone):
            waiting = list(stretch)
            await self._run_all(iter(waiting), 1 if alone else min(len(waiting), self._catalog.toolbox.max_parallel))
        await self._run.checkpoint()
        if self._halt:
            raise self._halt

    async def _admit(self, call: ToolCall) -> Checked | None:
        """The call if it is to run now. Otherwise it has been given its result, or waits."""
        state = call_state(self._run.context, call)
        try:
            if call.problem or self._progress.refuses(call):
                raise ToolError(call.problem or f"Not run. {REPEATED}")
            tool = await self._catalog.find(self._run, call.name)
            checked = check(evolve(call, arguments=state["arguments"]) if "arguments" in state else call, tool)
        except ToolError as error:
            self._refused += 1
            self._finish(call, _interrupted(call) if state.get("started") else result_of(call, error))
            return None
        if state.get("started") and not tool.idempotent:
            self._finish(call, _interrupted(call))
        elif not state.get("approved") and (state.get("waiting_for") == "approval" or await checked.needs_approval()):
            self._wait(call, state | CallState(waiting_for="approval"))
        elif tool.invoke is None:
            self._wait(call, state | CallState(waiting_for="result"))
        else:
            return checked
        return None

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
        run = self._run
        call = self._by_id[checked.call.id]
        state = call_state(run.context, call)
        try:
            await self._catalog.find(run, call.name)  # An earlier call or a hook may have switched it off.
        except ToolError as error:
            self._finish(call, result_of(call, error))
            return
        run.set_state(state_change(call, state | CallState(started=True)))
        try:
            await run.checkpoint()
        except BaseException:
            run.set_state(state_change(call, state or None))
            raise
        self._report(CallStarted, call, None, state)
        execution = Execution(run, self._catalog, self._emit, call.id)
        try:
            result = await execution.perform(checked)
        except BaseException:
            self._finish(call, evolve(_interrupted(call), usage=execution.usage))
            raise
        self._finish(call, result)
        if execution.error and self._catalog.toolbox.on_error == "halt" and not self._halt:
            self._halt = ToolCallError(f"The tool {call.name} failed: {result.text[:500]}")
            self._halt.__cause__ = execution.error
        await run.checkpoint()

    def _wait(self, call: ToolCall, state: CallState) -> None:
        self._run.set_state(state_change(call, state))
        self._report(CallWaiting, call, None, state)

    def _finish(self, call: ToolCall, result: ToolResult) -> None:
        if (edit := call_state(self._run.context, call).get("arguments")) is not None:
            result = evolve(result, edited_arguments=edit)
        self._results[call.id] = result
        if len(self._results) == len(self._calls):
            self._log_results()
        else:
            self._run.set_state(state_change(call, CallState(result=dump_part(result))))
        self._report(CallFinished, call, result)

    def _report(
        self, event: Callable[[Call], Event], call: ToolCall, result: ToolResult | None, state: CallState | None = None
    ) -> None:
        if self._run.streaming:  # Otherwise nobody reads it.
            self._emit(event(record(call, result, state)))

    def _log_results(self) -> None:
        results = [self._results[call.id].shortened(self._catalog.toolbox.max_result_chars) for call in self._calls]
        self._progress.observe(self._calls, results, all_refused=self._refused == len(results))
        if self._progress.repeating:
            results[-1] = evolve(results[-1], remark=REPEATED)
        spent = [result.usage for result in results if result.usage]
        self._run.append(Message("runtime", tuple(results), usage=sum(spent, Usage()) if spent else None))
        self._run.set_state({state_key(call.id): None for call in self._calls})


def _interrupted(call: ToolCall) -> ToolResult:
    return ToolResult(call.id, call.name, "interrupted", INTERRUPTED)
