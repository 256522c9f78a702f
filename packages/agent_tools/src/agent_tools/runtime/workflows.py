"""Workflows: an async function in the place of a model.

A workflow's turn is one call of a resumable tool, which is its function. So it is stored, paused and replayed as any
such call is. An exception that leaves the function ends the run and leaves the call open, with all that it has done.
"""

from __future__ import annotations

import asyncio
import inspect
import math
import os
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar, Unpack, cast, overload

from typing_extensions import TypedDict

from agent_core import (
    Agent,
    Budget,
    ConfigurationError,
    Hook,
    Message,
    Model,
    ModelFinished,
    OutputError,
    Prices,
    PromptError,
    Request,
    Run,
    Text,
)
from agent_core.extend import Events, JSONObject, ValidationError, to_json_value
from agent_core.extend.plumbing import (
    OptionTypeError,
    as_read,
    change_in,
    json_text,
    keep_variables,
    mark_unset,
    parse_json,
    reattached,
    unset_in,
)

from ..errors import ToolCallError
from ..records.exceptions import safe_text
from ..records.parts import ENTRY, ToolCall, media_in, results_in
from ..records.results import Finish, change_when_kept
from ..tools.signature import return_type
from ..tools.tool import Tool, ToolContext, Workflow, tool
from ..tools.toolbox import Toolbox, extended, function_of
from .agents import ANY_ARGUMENTS
from .step_values import ADVICE, as_data, whole
from .steps import Running
from .suspension import is_cancelled_from_outside

T = TypeVar("T")


class WorkflowOptions(TypedDict, total=False):
    name: str
    tools: Any
    hooks: list[Hook]
    budget: Budget | None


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
        return await _perform(takes, arguments, cast(Running, context))

    entry = Workflow(ENTRY, "", ANY_ARGUMENTS, invoke, takes, timeout=math.inf, resumable=True, read_only=True)
    options["tools"] = extended(Toolbox.of(options.get("tools")), [entry])
    options.setdefault("name", takes.name)
    model = Model(no_model, prices=Prices(input=0, output=0))
    return Agent(model, output=output, output_retries=0, instructions=_keep_variables, **options)


def no_model(request: Request) -> str:
    raise ConfigurationError("A workflow has no model of its own. Use the model of one of its agents.")


async def _keep_variables(run: Run) -> str:
    """It has no instructions, but the steps' agents may read its variables after a wait."""
    keep_variables(run, plain=True, records=True)
    return ""


async def begin(run: Run, entry: Workflow) -> Events:
    """Stands for a model's reply: it calls the function with the user's message."""
    log = run.context.messages
    results = results_in(log[-1])
    if log[-1].role != "user" and not any(result.handed_to for result in results):
        why = results[0].text if results else log[-1].text
        raise ToolCallError(f"The workflow {run.agent.name} has no output, and is not run a second time. {why}")
    input = _input_in(next(message for message in reversed(log) if message.role == "user"), entry.takes)
    recorded = _record_of(entry.takes, input, run.input)
    call = ToolCall(f"job_{os.urandom(4).hex()}", entry.name, recorded, nonce=os.urandom(8).hex())
    run.add_reply(Message("assistant", (call,)))
    await run.checkpoint()
    yield ModelFinished(run.context.messages[-1])


def _input_in(message: Message, takes: Tool) -> Any:
    """A message holds data as JSON text, so the function's type says which is meant."""
    parts = [part.text if isinstance(part, Text) else to_json_value(part) for part in message.parts]
    readings: list[Any] = [parts[0], parts] if len(parts) == 1 else [parts]
    if not (media := media_in(message)):
        readings.append(message.text)
    with suppress(ValueError, LookupError):
        data = to_json_value(reattached(parse_json(message.text), media))
        readings.insert(0 if isinstance(data, dict | list) else 1, data)
    for reading in readings:
        if not takes.arguments.problems(_readable(takes, reading)):
            return reading
    problems = takes.arguments.problems(_readable(takes, readings[0]))
    raise PromptError(f"The input does not fit the workflow {takes.name}: {'; '.join(problems)}.")


def input_for(agent: Agent[Any], given: Any) -> Any:
    """To a model, a path is an attachment and an empty list is nothing. A workflow may take them as data."""
    takes, items = function_of(agent), given if isinstance(given, list | tuple) else [given]
    if not takes or (items and not all(isinstance(item, os.PathLike) for item in items)):
        return given
    data = to_json_value(given)
    if takes.arguments.problems(_readable(takes, data)) or (items and takes.arguments.source[0].type is Any):
        return given
    return data if isinstance(data, str) else json_text(data)


def portable_input(agent: Agent[Any], given: Any) -> Any:
    """For an input that will reach its turn as JSON, when it is too late to tell whether that has changed it."""
    given = input_for(agent, given)
    if (takes := function_of(agent)) and not isinstance(given, str | Message | None):
        with suppress(ValidationError):  # The turn says so.
            _built(takes, as_data(given), given)
    return given


def _record_of(takes: Tool, input: Any, given: Any) -> JSONObject:
    """The input with its defaults filled in, since one such as a new id would differ at each replay."""
    built = _built(takes, input, given)
    if input == to_json_value(given):  # No check has changed it.
        mark_unset(built, unset_in(_arguments(takes, given)))
    data = to_json_value(built)
    settled = data if _arguments(takes, input) is input else next(iter(data.values()), input)
    with suppress(ValidationError):
        if takes.arguments.load(_readable(takes, settled)) == built:
            input = settled
    unset = unset_in(built)
    return {"input": input, "unset": unset} if unset else {"input": input}


def _built(takes: Tool, input: Any, given: Any) -> JSONObject:
    """The function's arguments, from the data of what was ``given``. Raises PromptError if they differ from that."""
    built: JSONObject = takes.arguments.load(_readable(takes, input))
    originals = _arguments(takes, given) if given is not None else {}
    for name, hint, *_ in takes.arguments.source if isinstance(originals, dict) else ():
        if name in built and (change := change_in(hint, originals.get(name), built[name])):
            raise PromptError(f"The input of the workflow {takes.name} cannot be kept as JSON: {change}. {ADVICE}")
    return built


def _arguments(takes: Tool, input: Any) -> Any:
    """A function with several parameters takes them as one object, or its only required one alone."""
    names, required = list(takes.parameters.get("properties", ())), takes.parameters.get("required", ())
    if len(names) > 1 and (len(required) > 1 or (isinstance(input, dict) and input.keys() <= set(names))):
        return input
    return dict.fromkeys(required or names[:1], input)


def _readable(takes: Tool, input: Any) -> Any:
    return as_read(takes.arguments.source, _arguments(takes, input))


async def _perform(takes: Tool, recorded: JSONObject, call: Running) -> Finish:
    assert takes.invoke
    call.steps.must_fit = True
    try:
        arguments = takes.arguments.load(_readable(takes, recorded["input"]))
        mark_unset(arguments, recorded.get("unset", {}))
        output = whole(await _unless_cancelled(takes.invoke(arguments, call), takes.name))
        await call.steps.finish()
        if (typed := call.run.agent.typed_output) and (change := change_when_kept(typed.shape, output)):
            raise OutputError(f"The output of the workflow {takes.name} cannot be kept as JSON: {change}. {ADVICE}")
    except Exception as error:
        if call.run.parent:  # To the caller's model it is a tool that has failed.
            failure = ToolCallError(f"The workflow {call.run.agent.name} failed: {safe_text(error, takes.function)}")
            failure.__cause__ = error
            await call.steps.fail(failure)
        await call.steps.fail(error)
    return output


async def _unless_cancelled(function: Awaitable[T], name: str) -> T:
    """A cancellation that is not aimed at the workflow is a mistake in its code, like any other exception."""
    try:
        return await function
    except asyncio.CancelledError as error:
        if is_cancelled_from_outside():
            raise
        raise ToolCallError(f"The workflow {name} has awaited a task that was cancelled.") from error
