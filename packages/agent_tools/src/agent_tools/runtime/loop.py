"""The tool loop. At each turn of it, the context alone says what happens next."""

from __future__ import annotations

import asyncio
from contextlib import aclosing
from functools import partial
from typing import Any

from agent_core import Agent, Message, OutputError, Run, RunFinished, TextDelta
from agent_core.extend import Events, Loop, LoopFactory, ValidationError, brief_agent, call_model, relay, resolve

from ..hooks import tool_hooks
from ..records.parts import calls_in, results_in
from ..records.pending import open_calls
from . import policy
from .batch import Batch
from .extension import ToolExtension
from .fragments import WholeCalls
from .intake import call_ids
from .progress import Progress
from .team import Seat, Team


class ToolLoop(LoopFactory):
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
        return partial(tool_loop, team, seat)


async def tool_loop(team: Team, seat: Seat, run: Run) -> Events:
    catalog = team.catalog(run.agent)
    progress = Progress(catalog.toolbox.max_retries)
    used_ids = call_ids(run.context)
    policy.adopt(run, team.toolboxes_used(run))
    while True:
        if open_calls(run.context) and not run.inbox:
            batch = Batch(run, catalog, progress)
            if run.streaming:
                async with aclosing(relay(batch.perform)) as events:
                    async for event in events:
                        yield event
            else:
                await _perform_quietly(batch)
        if run.iteration:
            for hook in tool_hooks(run):
                await resolve(hook.on_iteration_end(run))
        if run.inbox:
            if open_calls(run.context):
                Batch(run, catalog, progress).abandon()
            progress.restart()
        elif finished := _ending(run, progress):
            break
        successor = team.handed_to(run, run.context.messages[-1:])
        if successor and successor is not run.agent:
            await seat.give_to(successor)
            await brief_agent(run)
            catalog = team.catalog(run.agent)
            policy.adopt(run, team.toolboxes_used(run))
        if finished := run.settle():
            break
        for hook in tool_hooks(run):
            await resolve(hook.on_iteration_start(run))
        whole_calls = WholeCalls() if _streams_arguments(run) else None
        async with aclosing(call_model(run, ToolExtension(run, catalog, progress.stalled, used_ids))) as events:
            async for event in events:
                if whole_calls and type(event) is not TextDelta:
                    for delta in whole_calls.due_before(event):
                        yield delta
                yield event
    yield finished


async def _perform_quietly(batch: Batch) -> None:
    """In a task, as in a stream, so that what a tool does to context variables stays out of the caller's."""
    caller = asyncio.current_task()
    assert caller
    cancellations = caller.cancelling()
    try:
        await asyncio.create_task(batch.perform(lambda event: None))
    finally:
        if caller.cancelling() > cancellations:  # A tool may have swallowed it.
            raise asyncio.CancelledError


def _streams_arguments(run: Run) -> bool:
    return run.streaming and run.model.provider.format not in (None, "neutral")  # Those have no wire.


def _ending(run: Run, progress: Progress) -> RunFinished | None:
    """The ways in which calls end a run: one waits, one finished it, or none of them can run."""
    if open_calls(run.context):
        return run.finish("paused")
    results = results_in(run.context.messages[-1])
    if final := next((result for result in results if result.final), None):
        output = run.agent.typed_output
        try:
            return run.finish("done", output.shape.load(final.value) if output else final.public_value)
        except ValidationError as error:
            raise OutputError(f"{final.name} ended the run with a value that is not the output: {error}.") from error
    if results and run.iteration and _has_failed(run.context.messages[-2]):
        return run.finish("incomplete")
    progress.check(results)
    return None


def _has_failed(reply: Message) -> bool:
    return reply.finish_reason in ("filter", "other") and any(call.problem for call in calls_in(reply))
