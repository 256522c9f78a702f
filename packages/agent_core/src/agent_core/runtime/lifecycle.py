"""A run from its start to its end: all that surrounds the loop, whichever runtime supplies that.

However a run ends, it makes a last checkpoint. It then calls ``after_run`` and gives ``RunFinished``, or it calls
``on_error`` and raises an error whose ``context`` can be carried on from.
"""

from __future__ import annotations

import logging
from contextlib import aclosing
from typing import Any

from attrs import evolve

from .. import telemetry
from .._internal.loops import require_loop
from ..context.parts import kind_of
from ..errors import AgentError, BudgetError
from ..events import Events, Result, RunFinished
from ..prompt.template import Prompt
from .checks import check_inbox, checked_input, checked_output, input_as_passed, output_checks
from .hooks import call_hooks
from .model_call import plain_loop
from .prompts import instruction_parts, recall_variables, render_input, render_instructions
from .registry import Loop, LoopFactory, find_runtime
from .run import Run
from .turn import end_turn, forget_given_budget, join_turn, note_model, recall_given_budget, recall_model

logger = logging.getLogger("agent_core")

CONVERSATION_ID = "core.conversation_id"
"""The state key that names a conversation in spans."""


def drive(run: Run, loop: Loop | LoopFactory | None) -> Events:
    attributes = {"agent.name": run.agent.name, "conversation.id": run.context.state.get(CONVERSATION_ID)}
    span = telemetry.start_span("invoke_agent", run.agent.name, attributes)
    if span:
        return telemetry.traced(span, _drive(run, loop))
    return _drive(run, loop)


async def _drive(run: Run, bound: Loop | LoopFactory | None) -> Events:
    require_loop()
    try:
        await _begin(run)
        model_note = recall_model(run)
        loop = await _make_loop(run, bound)
        await _take_input(run)
        note_model(run, model_note)  # Only now, since an input that is refused leaves a paused turn as it was.
        result = None
        while result is None:
            run.in_hooks = False
            async with aclosing(loop(run)) as events:
                async for event in events:
                    if isinstance(event, RunFinished):
                        break
                    yield event
                else:
                    raise AgentError("The runtime's loop ended without RunFinished.")
            run.in_hooks = True
            result = await _checked(run, event.result) if run.hooks else event.result
        result = await _succeed(run, result)
    except BaseException as error:
        await _fail(run, error)
        raise
    yield RunFinished(result)


async def _begin(run: Run) -> None:
    given = run.context
    await run.use_hooks(run.agent.hooks)
    if run.context is not given:  # A hook may have loaded the conversation.
        run.ledger.reopen(run.context)
    run.budget = run.budget or run.agent.budget
    recall_given_budget(run)


async def _make_loop(run: Run, bound: Loop | LoopFactory | None) -> Loop:
    bound = bound or _loop_for_context(run)
    loop = await bound.make(run) if isinstance(bound, LoopFactory) else bound
    run.require_prices(run.agent)
    return loop


async def _take_input(run: Run) -> None:
    """The instructions are rendered after the checks, since they may quote the input."""
    recall_variables(run)
    message = render_input(run)
    if message and run.hooks:
        passed = await checked_input(run, message)
        parts = instruction_parts(run.agent.instructions)
        is_quoted = any(isinstance(part, Prompt) and "input" in part.names for part in parts)
        if passed != message and (isinstance(run.input, str) or is_quoted):
            run.input = input_as_passed(run.input, passed)
        message = passed
    run.instructions = await render_instructions(run)
    join_turn(run)
    if message:
        run.inbox.admit(message)


async def _checked(run: Run, result: Result[Any]) -> Result[Any] | None:
    """Checks an output that is not from a reply of this run, such as a runtime's own. None asks the model again."""
    checks = output_checks(run)
    if not checks or result.status != "done" or run.verdict:
        return result
    verdict = await checked_output(run, result.output, checks)
    if not verdict.accepted:
        run.ask_again(verdict)
        return None
    if isinstance(verdict.output, str) and result.text == result.output:
        result = evolve(result, text=verdict.output)
    return evolve(result, output=verdict.output)


async def _succeed(run: Run, result: Result[Any]) -> Result[Any]:
    if result.status == "done":
        end_turn(run)
    await _end(run)
    if result.context is not run.context:
        result = evolve(result, context=run.context, usage=run.usage, charges=tuple(run.ledger.spent.charges))
    run.is_reporting = True
    await call_hooks(run.hooks, "after_run", run, result)
    return result


async def _fail(run: Run, error: BaseException) -> None:
    run.in_hooks = True
    if isinstance(error, BudgetError):
        forget_given_budget(run)
    try:
        await _end(run)
    except Exception:  # The first error is the one to raise.
        logger.debug("The last checkpoint failed.", exc_info=True)
    if isinstance(error, AgentError) or not hasattr(error, "context"):
        vars(error)["context"] = run.context
    if isinstance(error, Exception):
        await call_hooks(run.hooks, "on_error", run, error)


async def _end(run: Run) -> None:
    run.inbox.close()
    try:
        if run.inbox:  # A message that came too late for the model is still kept.
            await check_inbox(run)
    finally:
        await run.checkpoint()


def _loop_for_context(run: Run) -> Loop | LoopFactory:
    """An agent that needs no runtime still continues a conversation that one began."""
    namespaces = {kind_of(part).partition(".")[0] for m in run.context.messages for part in m.parts} - {"core"}
    runtime = find_runtime(lambda runtime: runtime.namespace in namespaces) if namespaces else None
    if runtime:
        return runtime.bind(run.agent)
    return plain_loop
