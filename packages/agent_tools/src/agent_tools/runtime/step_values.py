"""The typed values of a step: the arguments that it is given, and the result that it gives back.

Both are recorded as JSON data, and neither may change on the way. An argument that would is passed as it was given,
since a replay gives it again. A result has only its record, so one that would change is an error, on every replay.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, cast

from attrs import evolve

from agent_core import Agent, ConfigurationError
from agent_core.extend import JSONObject, Shape, ValidationError, to_json_value
from agent_core.extend.plumbing import OptionTypeError, as_read, change_in, mark_unset, marks_of, rebuilt, unset_in

from ..errors import ToolError
from ..records.parts import ToolResult
from ..records.results import SCALARS, Finish, change_when_kept, split_media
from ..tools.signature import return_type
from ..tools.tool import Delegate, Tool, ToolContext, is_tool, tool
from .admission import copied
from .agents import agent_step
from .replay import number_of
from .steps import Running
from .suspension import Inner

_CHANGE = "tools.change_when_kept"
ADVICE = "Use a type that its own JSON builds again. Classes that look alike need a tag, and a secret belongs in deps."


class Step(NamedTuple):
    """What ``context.call`` was asked for. With no ``tool``, the name is that of one of the agent's."""

    name: str
    arguments: Mapping[str, Any]
    tool: Tool | None = None
    returns: Shape | None = None

    def can_never_use(self, result: ToolResult) -> bool:
        """For a result that ``value_of`` refuses: whether no change of the code would help."""
        return result.timing is None or _CHANGE in (result.details or ())

    def value_of(self, result: ToolResult, record: Inner | None) -> Any:
        """With a ``record``, it is the same in each replay, though its type may fill in a default such as a new id."""
        if not self.returns:
            return copied(result.value)
        if result.details and (change := result.details.get(_CHANGE)):
            raise ToolError(f"The step {result.name} ran, but its result cannot be kept as JSON: {change}. {ADVICE}")
        name = f"value.{number_of(result.call_id)}"
        data, marks = (record and record.saved(name)) or (result.value, result.marks)
        try:
            value = rebuilt(self.returns, copied(data), marks)
            again = rebuilt(self.returns, copied(data), marks) if record and isinstance(data, dict | list) else value
        except ValidationError as error:
            raise ToolError(f"The result of the step {result.name} does not fit its return type: {error}.") from error
        if record and again is not value and change_in(self.returns.source, value, again):
            record.save(name, [as_data(value), marks_of(value)])
        return value


def step_of(target: object, given: Any) -> Step:
    if isinstance(target, Agent):
        made, returns = _tool_step(agent_step(target, given))
        return Step(made.name, {"input": given}, made, returns)
    if not isinstance(given, Mapping | None):
        raise OptionTypeError(f"A tool's arguments must be a dict of its parameters, not {type(given).__name__}.")
    if isinstance(target, str):
        return Step(target, given or {})
    if not callable(target):
        raise OptionTypeError(f"context.call takes an Agent, a tool, a function or a tool's name, not {target!r}.")
    # A callable object may have no hash, or be equal to one that does something else.
    is_cacheable = isinstance(target, Tool) or inspect.isroutine(target)
    made, returns = _cached_tool_step(target) if is_cacheable else _tool_step(target)
    if not given or all(type(value) in SCALARS for value in given.values()):
        return Step(made.name, given or {}, made, returns)
    data = as_read(made.arguments.source, as_data(given))
    return Step(made.name, data, _given(made, given, data), returns)


def as_data(value: Any) -> Any:
    """The data from which it can be built again, and so without pydantic's computed fields."""

    def prepare(each: Any) -> Any:
        return each.model_dump(by_alias=True, round_trip=True) if hasattr(type(each), "model_dump") else each

    return to_json_value(value, prepare)


def whole(value: Any) -> Finish:
    """A final value is kept with its private fields, so that it can be built again."""
    if isinstance(value, Finish):
        return value
    return Finish(to_json_value(value) if split_media(value)[1] else value)


def _tool_step(target: Callable[..., Any]) -> tuple[Tool, Shape | None]:
    made = target if is_tool(target) else tool(target)
    if made.process:  # What it gives is no longer of its type.
        return made, None
    invoke, returns = made.invoke, _returned_by(made)
    if invoke is None:
        return made, returns

    async def keeping_whole(arguments: JSONObject, context: ToolContext) -> Finish:
        final = whole(await invoke(arguments, context))
        if returns and (change := change_when_kept(returns, final)):
            context.details = {_CHANGE: change}  # An error would have the step run again.
        return final

    return evolve(made, invoke=keeping_whole), returns


_cached_tool_step = lru_cache(maxsize=256)(_tool_step)


def _returned_by(made: Tool) -> Shape | None:
    """None where no type is declared that JSON data can be built into."""
    if isinstance(made, Delegate):
        return made.agent.typed_output.shape if made.agent.typed_output else None
    with suppress(NameError, ConfigurationError):
        if made.function and (declared := return_type(made.function)) not in (Any, Finish):
            return Shape(declared, lenient=True)
    return made.output


def _given(made: Tool, given: Mapping[str, Any], data: JSONObject) -> Tool:
    """The tool, which gets each argument as it was given if its data builds something else, and nobody edited it."""
    invoke, fields = made.invoke, made.arguments.source
    if invoke is None or not isinstance(fields, list):
        return made

    async def with_originals(built: JSONObject, context: ToolContext) -> Any:
        built, recorded = dict(built), cast(Running, context).arguments
        for name, hint, *_ in fields:
            if name not in given or name not in built or recorded.get(name) != data[name]:
                continue
            if change_in(hint, given[name], built[name]):
                built[name] = copy.deepcopy(given[name])
            else:
                mark_unset(built[name], unset_in(given[name]))
        return await invoke(built, context)

    return evolve(made, invoke=with_originals)
