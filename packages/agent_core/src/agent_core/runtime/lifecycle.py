"""What surrounds every loop: rendering, the choice of runtime, hooks, the span, and the context on errors."""

from __future__ import annotations

import asyncio
import logging
from contextlib import aclosing

from attrs import evolve

from .. import telemetry
from .._internal.callbacks import resolve
from ..context.parts import kind_of
from ..errors import AgentError
from ..events import Events, RunFinished
from .model_call import plain_loop
from .opening import render_input, render_instructions
from .pacing import wait_to_start
from .registry import Loop, find_runtime
from .run import Run

logger = logging.getLogger("agent_core")

CONVERSATION_ID = "core.conversation_id"
"""The state key that names a conversation in spans."""


def drive(run: Run, loop: Loop | None) -> Events:
    attributes = {"agent.name": run.agent.name, "conversation.id": run.context.state.get(CONVERSATION_ID)}
    span = telemetry.start_span("invoke_agent", run.agent.name, attributes)
    return telemetry.traced(span, _drive(run, loop)) if span else _drive(run, loop)


async def _drive(run: Run, loop: Loop | None) -> Events:
    hooks = run.agent.hooks
    try:
        await _begin(run)
        await wait_to_start()
        async with aclosing((loop or _loop_for_context(run))(run)) as events:
            async for event in events:
                if isinstance(event, RunFinished):
                    result = event.result
                    break
                yield event
            else:
                raise AgentError("The runtime's loop ended without RunFinished.")
        await _end(run)
        result = evolve(result, context=run.context)
        for hook in hooks:
            await resolve(hook.after_run(run, result))
    except (Exception, asyncio.CancelledError, GeneratorExit) as error:
        try:
            await _end(run)
        except Exception:  # The first error is the one to raise.
            logger.debug("The last checkpoint failed.", exc_info=True)
        if isinstance(error, AgentError) or not hasattr(error, "context"):
            vars(error)["context"] = run.context
        if isinstance(error, Exception):
            for hook in hooks:
                await resolve(hook.on_error(run, error))
        raise
    yield RunFinished(result)


async def _begin(run: Run) -> None:
    for hook in run.agent.hooks:
        await resolve(hook.before_run(run))
    run.instructions = render_instructions(run)
    if message := render_input(run):
        run.inbox.appendleft(message)
    if run.agent.budget:
        run._earlier_usage = run.context.usage


async def _end(run: Run) -> None:
    with run._inbox_lock:
        run._ended = True
    run.take_inbox()  # A message that came too late for the model is still kept.
    await run.checkpoint()


def _loop_for_context(run: Run) -> Loop:
    """An agent that needs no runtime still continues a conversation that one began."""
    namespaces = {kind_of(part).partition(".")[0] for m in run.context.messages for part in m.parts} - {"core"}
    runtime = find_runtime(lambda runtime: runtime.namespace in namespaces) if namespaces else None
    return runtime.bind(run.agent) if runtime else plain_loop
