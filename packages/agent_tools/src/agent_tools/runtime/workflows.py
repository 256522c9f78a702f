"""Workflows: an async function in the place of a model, and the typed steps that it takes.

A workflow's turn is one call of a resumable tool, which is its function. So it is stored, paused and replayed as any
such call is. An exception that leaves the function ends the run and leaves the call open, with all that it has done.
"""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, Unpack, cast, overload

from attrs import evolve, frozen
from typing_extensions import TypedDict

from agent_core import (
    Agent,
    Budget,
    ConfigurationError,
    Hook,
    Media,
    Message,
    Model,
    ModelFinished,
    Prices,
    PromptError,
    Request,
    Run,
    Text,
)
from agent_core.extend import Events, JSONObject, Shape, ValidationError, to_json_value
from agent_core.extend.plumbing import OptionTypeError, parse_json

from ..errors import ToolCallError, ToolError
from ..records.exceptions import safe_text
from ..records.parts import ToolCall, ToolResult, results_in
from ..records.results import Finish, split_media
from ..tools.signature import return_type
from ..tools.tool import Delegate, Tool, ToolContext, tool
from ..tools.toolbox import Toolbox, extended
from .admission import copied
from .agents import ANY_ARGUMENTS, agent_step
from .steps import Running

T = TypeVar("T")

ENTRY = "workflow"


class WorkflowOptions(TypedDict, total=False):
    name: str
    tools: Any
    hooks: list[Hook]
    budget: Budget | None


@frozen(eq=False)
class Workflow(Tool):
    """The tool whose call is a workflow's turn. Its name and its one argument do not change when the code does."""

    takes: Tool


@overload
def workflow(function: Callable[..., Coroutine[Any, Any, T]], /, **options: Unpack[WorkflowOptions]) -> Agent[T]: ...
@overload
def workflow(**options: Unpack[WorkflowOptions]) -> Callable[[Callable[..., Coroutine[Any, Any, T]]], Agent[T]]: ...
def workflow(function: Any = None, /, **options: Any) -> Any:
    """Makes an agent of an async function. Its input is the function's parameter, and its output what that returns.

    After a wait or a crash the function runs again from its start, and each step that had ended gives its recorded
    result. So it must leave side effects, the time and chance to steps.

    Args:
        function: Left out, the result is a decorator.
        name: Replaces the function's name.
        tools: Those that it calls by name, or a ``Toolbox`` with the options for its steps.
        hooks: As an agent's.
        budget: For all the model calls of its steps.

    Example:
        >>> @workflow
        ... async def remind(text: str, context: ToolContext) -> str:
        ...     await context.sleep(86_400)
        ...     return text
        >>> remind.run("Call Ada.").status
        'paused'
    """
    if unknown := options.keys() - WorkflowOptions.__annotations__.keys():
        raise OptionTypeError(f"A workflow has no option {', '.join(unknown)}. Use name, tools, hooks or budget.")
    if function is None:
        return lambda function: workflow(function, **options)
    if not inspect.iscoroutinefunction(function):
        raise OptionTypeError(f"A workflow must be an async function, and {function!r} is not. Write async def.")
    takes = tool(function)
    try:
        output = return_type(function)
    except NameError as error:
        raise ConfigurationError(f"Cannot resolve the return type of {takes.name}: {error}.") from error

    async def invoke(arguments: JSONObject, context: ToolContext) -> Finish:
        return await _perform(takes, arguments["input"], cast(Running, context))

    entry = Workflow(ENTRY, "", ANY_ARGUMENTS, invoke, takes, timeout=math.inf, resumable=True, read_only=True)
    options["tools"] = extended(Toolbox.of(options.get("tools")), [entry])
    options.setdefault("name", takes.name)
    model = Model(no_model, prices=Prices(input=0, output=0))
    return Agent(model, output=output, output_retries=0, instructions=_no_instructions, **options)


def no_model(request: Request) -> str:
    raise ConfigurationError("A workflow has no model of its own. Use the model of one of its agents.")


async def _no_instructions(run: Run) -> str:
    """A function, so that the context keeps the variables that the steps' agents may read after a wait."""
    return ""


def workflow_in(toolbox: Toolbox) -> Workflow | None:
    return next((each for each in toolbox.tools if isinstance(each, Workflow)), None)


async def begin(run: Run, entry: Workflow) -> Events:
    """Stands for a model's reply: it calls the function with the user's message."""
    log = run.context.messages
    results = results_in(log[-1])
    if log[-1].role != "user" and not any(result.handed_to for result in results):
        why = results[0].text if results else log[-1].text
        raise ToolCallError(f"The workflow {run.agent.name} has no output, and is not run a second time. {why}")
    input = _input_in(next(message for message in reversed(log) if message.role == "user"), entry.takes)
    call = ToolCall(f"job_{os.urandom(4).hex()}", entry.name, {"input": input}, nonce=os.urandom(8).hex())
    run.add_reply(Message("assistant", (call,)))
    await run.checkpoint()
    yield ModelFinished(run.context.messages[-1])


def _input_in(message: Message, takes: Tool) -> Any:
    """A message holds data as JSON text, so the function's type says which is meant."""
    parts = [part.text if isinstance(part, Text) else to_json_value(part) for part in message.parts]
    readings: list[Any] = [parts[0], parts] if len(parts) == 1 else [parts]
    if not any(isinstance(part, Media) for part in message.parts):
        readings.append(message.text)
        with suppress(ValueError):
            data = parse_json(message.text)
            readings.insert(0 if isinstance(data, dict | list) else 1, data)
    for reading in readings:
        if not takes.arguments.problems(_arguments(takes, reading)):
            return reading
    problems = takes.arguments.problems(_arguments(takes, readings[0]))
    raise PromptError(f"The input does not fit the workflow {takes.name}: {'; '.join(problems)}.")


def _arguments(takes: Tool, input: Any) -> Any:
    """A function with several parameters takes them as one object, or its only required one alone."""
    names, required = list(takes.parameters.get("properties", ())), takes.parameters.get("required", ())
    if len(names) > 1 and (len(required) > 1 or (isinstance(input, dict) and input.keys() <= set(names))):
        return input
    return dict.fromkeys(required or names[:1], input)


async def _perform(takes: Tool, input: Any, call: Running) -> Finish:
    assert takes.invoke
    call.steps.must_fit = True
    try:
        output = await takes.invoke(takes.arguments.load(_arguments(takes, input)), call)
        await call.steps.require_replayed("ends")
    except Exception as error:
        if call.run.parent:  # To the caller's model it is a tool that has failed.
            failure = ToolCallError(f"The workflow {call.run.agent.name} failed: {safe_text(error, takes.function)}")
            failure.__cause__ = error
            await call.steps.fail(failure)
        await call.steps.fail(error)
    return _whole(output)


def _whole(value: Any) -> Finish:
    """A final value is kept with its private fields, so that it can be built again."""
    if isinstance(value, Finish):
        return value
    return Finish(to_json_value(value) if split_media(value)[1] else value)


class Step(NamedTuple):
    """What ``context.call`` was asked for. With no ``tool``, the name is that of one of the agent's."""

    name: str
    arguments: Mapping[str, Any]
    tool: Tool | None = None
    returns: Shape | None = None

    def value_of(self, result: ToolResult) -> Any:
        data = copied(result.value)
        try:
            return self.returns.load(data) if self.returns else data
        except ValidationError as error:
            raise ToolError(f"The result of the step {result.name} does not fit its return type: {error}.") from error


def step_of(target: object, given: Any) -> Step:
    if isinstance(target, Agent):
        made = _keeping_whole(agent_step(target, given))
        return Step(made.name, {"input": given}, made, _returned_by(made))
    if not isinstance(given, Mapping | None):
        raise OptionTypeError(f"A tool's arguments must be a dict of its parameters, not {type(given).__name__}.")
    if isinstance(target, str):
        return Step(target, given or {})
    if not callable(target):
        raise OptionTypeError(f"context.call takes an Agent, a tool, a function or a tool's name, not {target!r}.")
    # A callable object may have no hash, or be equal to one that does something else.
    is_cacheable = isinstance(target, Tool) or inspect.isroutine(target)
    made, returns = _cached_tool_step(target) if is_cacheable else _tool_step(target)
    return Step(made.name, given or {}, made, returns)


def _tool_step(target: Callable[..., Any]) -> tuple[Tool, Shape | None]:
    made = target if isinstance(target, Tool) else tool(target)
    if made.process:  # What it gives is no longer of its type.
        return made, None
    return _keeping_whole(made), _returned_by(made)


_cached_tool_step = lru_cache(maxsize=256)(_tool_step)


def _keeping_whole(made: Tool) -> Tool:
    if (invoke := made.invoke) is None:
        return made

    async def whole(arguments: JSONObject, context: ToolContext) -> Finish:
        return _whole(await invoke(arguments, context))

    return evolve(made, invoke=whole)


def _returned_by(made: Tool) -> Shape | None:
    """None where no type is declared that JSON data can be built into."""
    if isinstance(made, Delegate):
        return made.agent.typed_output.shape if made.agent.typed_output else None
    with suppress(NameError, ConfigurationError):
        if made.function and (declared := return_type(made.function)) not in (Any, Finish):
            return Shape(declared, lenient=True)
    return made.output
