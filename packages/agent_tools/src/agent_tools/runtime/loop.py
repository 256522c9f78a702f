"""The tool loop: run the open calls, end or hand over, ask the model, and again.

The context alone says which step has work to do, so a run that carries on after a pause, an error or a crash enters the
same loop as a new one. Nothing that must outlive the run is kept here.
"""

from __future__ import annotations

import asyncio
from contextlib import aclosing
from contextvars import copy_context
from functools import partial
from typing import Any

from attrs import evolve

from agent_core import Agent, Message, OutputError, Run, RunFinished
from agent_core.extend import Events, Loop, LoopFactory, ValidationError, brief_agent, call_hooks
from agent_core.extend.plumbing import Emit, rebuilt, relay

from ..hooks import tool_hooks
from ..records.parts import ENTRY, calls_in, results_in
from ..records.pending import open_calls
from ..tools.toolbox import workflow_in
from .admission import Repeats
from .batch import Batch
from .guard import adopt_options
from .handoffs import Seat, Team
from .model_call import CallIds, ask_model
from .suspension import is_run_stopping
from .waits import wake
from .workflows import begin, input_for


class ToolLoop(LoopFactory):
    """One for each agent, shared by its runs."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._team = Team(agent)

    async def make(self, run: Run) -> Loop:
        """The turn begins with the agent that the conversation was last handed to."""
        team, seat = self._team.for_run(run), Seat(run)
        for agent in team.reachable:
            run.require_prices(agent)
        run.reachable = (run.agent, *team.reachable)
        if (successor := team.handed_to(run, run.context.messages)) and successor is not run.agent:
            await seat.give_to(successor)
        run.input = input_for(run.agent, run.input)
        return lambda run: _Loop(run, team, seat).events()


class _Loop:
    def __init__(self, run: Run, team: Team, seat: Seat) -> None:
        self._run, self._team, self._seat = run, team, seat
        self._catalog = team.catalog(run.agent)
        self._repeats = Repeats(self._catalog.toolbox.max_retries)
        self._used_ids = CallIds(run.context)
        adopt_options(run, team.toolboxes_used(run))

    async def events(self) -> Events:
        wake(self._run, before_calls=True)
        while True:
            async with aclosing(self._run_open_calls()) as events:
                async for event in events:
                    yield event
            if wake(self._run):
                continue
            if finished := await self._end_iteration():
                break
            await self._follow_handoff()
            if finished := self._run.settle():
                break
            async with aclosing(await self._begin_iteration()) as events:
                async for event in events:
                    yield event
        yield finished

    async def _run_open_calls(self) -> Events:
        """A new message from the user comes first, and closes them."""
        run = self._run
        if run.inbox or run.is_preview or not open_calls(run.context):
            return
        perform = partial(_perform_in_task, run, Batch(run, self._catalog, self._repeats))
        if not run.streaming:
            await perform(lambda event: None)
            return
        async with aclosing(relay(perform)) as events:
            async for event in events:
                yield event

    async def _end_iteration(self) -> RunFinished | None:
        run = self._run
        if run.iteration and (hooks := tool_hooks(run)):
            await call_hooks(hooks, "on_iteration_end", run)
        if not run.inbox and not (run.is_preview and open_calls(run.context)):
            return _ending(run, self._repeats)
        if open_calls(run.context):
            stand_in = () if run.inbox else ("[The call's result would be here.]",)
            Batch(run, self._catalog, self._repeats).abandon(*stand_in)
        self._repeats.restart()
        return None

    async def _follow_handoff(self) -> None:
        run, team = self._run, self._team
        successor = team.handed_to(run, run.context.messages[-1:])
        if successor and successor is not run.agent:
            await self._seat.give_to(successor)
            await brief_agent(run)
            self._catalog = team.catalog(successor)
            adopt_options(run, team.toolboxes_used(run))

    async def _begin_iteration(self) -> Events:
        """The events of the model's next reply."""
        run = self._run
        if hooks := tool_hooks(run):
            await call_hooks(hooks, "on_iteration_start", run)
        if entry := workflow_in(self._catalog.toolbox):
            return begin(run, entry)
        return ask_model(run, self._catalog, self._used_ids, stalled=self._repeats.stalled)


async def _perform_in_task(run: Run, batch: Batch, emit: Emit) -> None:
    """So a tool's context variables and its own time limits stay out of the caller's, which only a stop cancels."""
    caller, variables = asyncio.current_task(), copy_context()
    assert caller
    cancellations = caller.cancelling()
    if not run.parent:
        variables.run(is_run_stopping.set, lambda: caller.cancelling() > cancellations)
    try:
        await asyncio.create_task(batch.perform(emit), context=variables)
    finally:
        if caller.cancelling() > cancellations:  # A tool may have swallowed it.
            raise asyncio.CancelledError


def _ending(run: Run, repeats: Repeats) -> RunFinished | None:
    """The ways in which calls end a run: one waits, one finished it, or none of them can run."""
    if open_calls(run.context):
        return run.finish("paused")
    results = results_in(run.context.messages[-1])
    if final := next((result for result in results if result.final), None):
        output = run.agent.typed_output
        try:
            value = rebuilt(output.shape, final.value, final.marks) if output else final.public_value
            finished = run.finish("done", value)
        except ValidationError as error:
            raise OutputError(f"{final.name} ended the run with a value that is not the output: {error}.") from error
        is_workflow = final.name == ENTRY and not finished.result.text
        return RunFinished(evolve(finished.result, text=final.text)) if is_workflow else finished
    if results and run.iteration and _has_failed(run.context.messages[-2]):
        return run.finish("incomplete")
    repeats.check(results)
    return None


def _has_failed(reply: Message) -> bool:
    return reply.finish_reason in ("filter", "other") and any(call.problem for call in calls_in(reply))
