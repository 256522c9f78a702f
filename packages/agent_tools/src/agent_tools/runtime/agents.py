"""Sub-agents: an agent as another agent's tool.

A sub-agent's conversation is its call's log, and each of its checkpoints is one of its caller's. So it pauses, stops
and goes on as any resumable call does, in any process. Only a whole answer is a success.
"""

from __future__ import annotations

from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NotRequired, Unpack, cast

from attrs import evolve, frozen
from typing_extensions import TypedDict

from agent_core import Agent, BudgetError, Context, ContextProtocol, Event, Hook, Result, Run, RunFinished
from agent_core.extend import Field, JSONObject, Shape, to_json_value
from agent_core.extend.plumbing import explains_arguments

from ..errors import ToolCallError, ToolError
from ..events import CallFinished, CallProgress, CallStarted, CallWaiting
from ..records.calls import calls
from ..records.parts import results_in
from ..records.pending import inner_changes, inner_context, inner_id, open_calls, parent_of, without_inner
from ..tools.tool import Delegate, Tool, ToolContext, ToolOptions, tool
from ..tools.toolbox import function_of
from .step_order import end_head_starts
from .steps import Running
from .suspension import is_only_cleaning_up

_MAX_DEPTH = 16
# It only reads, as far as the guard goes: the agent's own calls are held one by one.
_OPTIONS = ToolOptions(timeout=900.0, resumable=True, read_only=True)
ANY_ARGUMENTS = Shape({"type": "object"})
_FAILED_AT = "tools.failed_task"
_CALL_EVENTS = (CallStarted, CallProgress, CallWaiting, CallFinished)


@frozen
class SubagentEvent(Event):
    """An event of the agent that works on the call. It is wrapped, so that its text is not taken for the answer."""

    call_id: str
    event: Event


def unwrapped(event: Event) -> Event:
    """A sub-agent's event about a call as if it were the run's own, under the id that ``calls()`` gives."""
    if not isinstance(event, SubagentEvent):
        return event
    inner = unwrapped(event.event)
    if isinstance(inner, CallProgress):
        return evolve(inner, call_id=inner_id(event.call_id, inner.call_id))
    if isinstance(inner, CallStarted | CallWaiting | CallFinished):
        id = inner_id(event.call_id, inner.call.id)
        return type(inner)(evolve(inner.call, id=id, parent=parent_of(id)))
    return event


@explains_arguments
def agent_tool(agent: Agent[Any], description: str, *, name: str = "", **options: Unpack[ToolOptions]) -> Tool:
    """A tool that gives the agent a task, and returns its output.

    Each call starts a new conversation with the caller's ``deps``, variables and budget. A call in it that needs a
    decision pauses the whole run.

    ``timeout`` begins anew after a pause. An empty answer, or a spent budget of the agent's own, is the call's error.
    """
    name = name or agent.name
    saving = agent.copy(hooks=[*agent.hooks, SaveInCaller()])

    async def delegate(task: str, context: ToolContext) -> Any:
        """Gives the agent a task.

        Args:
            task: What to do, with all that is needed to do it.
        """
        return await _output_of(saving, name, task, context)

    made = tool(delegate)
    arguments, options = _input_of(agent) or made.arguments, _OPTIONS | options
    return Delegate(
        name, description or made.description, arguments, made.invoke, function=delegate, target=agent, **options
    )


def _input_of(agent: Agent[Any]) -> Shape | None:
    """A workflow's task is its input, and has that type."""
    takes = function_of(agent)
    fields: list[Field] = takes.arguments.source if takes else []
    required = [field for field in fields if field.required] or fields[:1]
    if len(required) > 1:
        hints = {field.name: field.type if field.required else NotRequired[field.type] for field in fields}
        return Shape([Field("task", cast(Any, TypedDict)("Input", hints))])
    if required and required[0].type not in (str, Any):
        return Shape([Field("task", required[0].type, description=required[0].description)])
    return None


def agent_step(agent: Agent[Any], input: Any) -> Tool:
    """The tool for one ``context.call`` of an agent, which gets the input as it is and not as it is recorded."""

    async def invoke(arguments: JSONObject, context: ToolContext) -> Any:
        is_edited = arguments.get("input") != to_json_value(input)
        return await _output_of(_saving(agent), agent.name, arguments.get("input") if is_edited else input, context)

    return Delegate(agent.name, "", ANY_ARGUMENTS, invoke, target=agent, **_OPTIONS)


@lru_cache(maxsize=256)
def _saving(agent: Agent[Any]) -> Agent[Any]:
    return agent.copy(hooks=[*agent.hooks, SaveInCaller()])


async def _output_of(saving: Agent[Any], name: str, task: Any, context: ToolContext) -> Any:
    result = await _Delegation(cast(Running, context)).run(saving, task)
    if result.status == "paused":
        waiting = ", ".join(call.name for call in calls(result.context) if call.waiting_for)
        why = f"at {waiting}, which needs a decision" if waiting else "to wait for a time or a signal"
        raise ToolError(f"{name} stopped {why}, and this call cannot wait for one.")
    if result.status != "done":
        raise ToolError(f"The answer of {name} was cut short: {result.text}")
    if _has_no_answer(result):
        said = [message.text for message in result.context.messages if message.role == "assistant"]
        earlier = "\n".join(text for text in said if text.strip())
        raise ToolError(f"{name} ended without an answer." + (f" It had said:\n{earlier}" if earlier else ""))
    media = [each for ending in results_in(result.context.messages[-1]) if ending.final for each in ending.media]
    is_for_model = not (saving.typed_output or parent_of(context.call_id))
    return [result.output, *media] if media and is_for_model else result.output


def _has_no_answer(result: Result[Any]) -> bool:
    last = result.context.messages[-1]
    return last.role == "assistant" and isinstance(result.output, str) and not (result.output + last.text).strip()


_current: ContextVar[_Delegation] = ContextVar("agent_tools.delegation")


class SaveInCaller(Hook):
    """Makes each of a sub-agent's checkpoints one of its caller's. It also marks a run as a sub-agent's."""

    async def on_checkpoint(self, run: Run) -> None:
        await _current.get().save(run)


def keep_in_callers(run: Run) -> Run:
    """Copies a sub-agent's context into its callers' at once, with no checkpoint. Gives the outermost run."""
    delegation = _current.get(None)
    while delegation and delegation._run is run:
        delegation._keep()
        run, delegation = delegation._call.run, delegation._outer
    return run


class _Delegation:
    """A sub-agent's work on one call. Its conversation is kept in the caller's, so that it can go on from there."""

    def __init__(self, call: Running) -> None:
        self._outer = _current.get(None)
        self._depth: int = self._outer._depth + 1 if self._outer else 1
        if self._depth > _MAX_DEPTH:
            raise ToolError(f"Agents call each other more than {_MAX_DEPTH} levels deep.")
        self._call = call
        self._saved: ContextProtocol = Context()
        self._run: Run | None = None

    async def run(self, agent: Agent[Any], task: Any) -> Result[Any]:
        call = self._call
        self._saved = began_with = self._earlier_work(to_json_value(task))
        if is_only_cleaning_up.get() and not open_calls(began_with):
            call.inner.suspend()
        if not function_of(agent):  # Its model is asked to go on.
            await end_head_starts()
        token = _current.set(self)
        try:
            result = await self._converse(agent, None if began_with.messages else task)
        except BudgetError:
            try:
                call.run.check_budgets()
            except BudgetError as error:  # It is not the sub-agent's own.
                call.inner.stop(error)
            raise
        except Exception as error:
            is_where_it_paused = open_calls(began_with) and self._saved.messages == began_with.messages
            if is_where_it_paused and call.attempts == 1 and not isinstance(error, ToolCallError):
                call.inner.stop(error)
            call.inner.save(_FAILED_AT, task)
            raise
        finally:
            _current.reset(token)
            self._keep()
        if result.status == "paused" and call.tool.resumable:
            for inner in calls(result.context):
                if inner.waiting_for:  # It is reported under the id by which it is decided.
                    call.emit(unwrapped(SubagentEvent(call.call_id, CallWaiting(inner))))
            call.inner.suspend()
        return result

    def _earlier_work(self, task: Any) -> ContextProtocol:
        """When a hook tries again, that is a new conversation, unless the same task had failed part-way."""
        call = self._call
        if (call.attempts > 1 and call.inner.saved(_FAILED_AT) != task) or not call.tool.resumable:
            call.run.set_state(without_inner(call.run.context.state, [call.call_id]))
        if call.inner.saved(_FAILED_AT) is not None:
            call.inner.save(_FAILED_AT, None)
        return inner_context(call.run.context, call.call_id)

    async def _converse(self, agent: Agent[Any], task: Any) -> Result[Any]:
        call, run = self._call, self._call.run
        if not run.streaming:
            return await agent.arun(task, context=self._saved, deps=run.deps, variables=run.variables, parent=run)
        async with agent.astream(
            task, context=self._saved, deps=run.deps, variables=run.variables, parent=run
        ) as events:
            async for event in events:
                # Other events may carry the sub-agent's text, which the caller's hooks have not seen.
                if not run.holds_text or isinstance(unwrapped(event), _CALL_EVENTS):
                    call.emit(SubagentEvent(call.call_id, event))
        assert isinstance(event, RunFinished)
        return event.result

    async def save(self, run: Run) -> None:
        self._run = self._run or run
        if run is self._run:
            self._keep()
            await self._call.inner.checkpoint()
        elif self._outer:  # The caller's checkpoint, just above, is made from within this delegation.
            await self._outer.save(run)

    def _keep(self) -> None:
        if self._run and self._run.context is not self._saved:
            self._call.run.set_state(inner_changes(self._call.call_id, self._saved, self._run.context))
            self._saved = self._run.context
