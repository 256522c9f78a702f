"""A tool: what the model is told about it, the code that runs it, and when that needs approval.

A tool is immutable and holds nothing of a run, so agents and threads can share one.
"""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from numbers import Real
from types import FunctionType, MethodType
from typing import Any, Concatenate, Generic, Literal, Protocol, TypeAlias, TypedDict, TypeGuard, Unpack, overload

from attrs import Attribute, evolve, field, fields_dict, frozen
from typing_extensions import ParamSpec, TypeVar

from agent_core import Agent, ConfigurationError, Event, Run, Usage
from agent_core.extend import JSONObject, Shape
from agent_core.extend.plumbing import MaybeAwaitable, OptionTypeError, cached_property, call_back, signature_of

from .results import call_and_read
from .signature import context_parameter, read_parameters, read_signature

DepsT = TypeVar("DepsT", default=Any)
OutputT = TypeVar("OutputT")
Parameters = ParamSpec("Parameters", default=...)
_Inner = ParamSpec("_Inner")
Processor: TypeAlias = Callable[[Any], Any]
Verdict: TypeAlias = MaybeAwaitable[bool | None]
"""True waits for approval, False switches it off on purpose, and None leaves the call to the guard."""
Approval: TypeAlias = bool | Callable[[JSONObject], Verdict] | Callable[[JSONObject, Any], Verdict] | None


class ToolContext(Protocol[DepsT]):
    """What a tool is told about its call. Annotate a parameter with it, which the model then does not see."""

    deps: DepsT
    """The object that was passed to the run as ``deps=``."""
    call_id: str
    """The id of this call."""
    run: Run
    """The run that the call belongs to."""
    details: JSONObject | None
    """Set it to JSON data for programs and pages. It becomes ``Call.details``, and the model is not sent it."""
    partial_result: str
    """Set it to what has been done so far. It is added to the result if the call is stopped or times out."""

    @property
    def idempotency_key(self) -> str:
        """The same whenever this call runs again, and different for every other call."""

    def progress(self, text: str) -> None:
        """Reports progress to whoever streams the run. Safe from any thread."""

    def emit(self, event: Event) -> None:
        """Adds an event to the run's stream. Safe from any thread."""

    def add_usage(self, usage: Usage) -> None:
        """Counts tokens that the tool spent towards the run's usage and budget.

        They have no price.
        """

    @overload
    async def call(self, name: Agent[OutputT], arguments: Any) -> OutputT: ...
    @overload
    async def call(self, name: str | Callable[..., Any], arguments: Mapping[str, Any] | None = None) -> Any: ...
    async def call(self, name: Any, arguments: Any = None) -> Any:
        """Calls a tool or an agent through the same checks and hooks. Raises ToolError if it fails.

        The name of one of the agent's tools gives JSON data. A tool or a function gives a value of its return type,
        and an ``Agent``, which takes its input in place of arguments, gives its output.
        """

    async def sleep(self, until: timedelta | datetime | float) -> None:
        """Pauses the run for a time, or until one. A number is seconds. The tool must be ``resumable``."""

    async def wait_for(self, name: str, *, timeout: timedelta | datetime | float | None = None) -> Any:
        """Pauses the run until a signal of that name has come, and gives its value. Raises TimeoutError."""


Handler: TypeAlias = Callable[[JSONObject], Any] | Callable[[JSONObject, ToolContext], Any]


class ToolOptions(TypedDict, total=False):
    timeout: float | None
    """Seconds. The toolbox's timeout applies otherwise."""
    needs_approval: Approval
    """True, or a predicate that takes the arguments as a dict, and the run's ``deps`` if it needs a second one.

    False, given or answered, switches approval off on purpose, so that the default guard leaves the call alone too.
    """
    idempotent: bool
    """Whether a call that a crash interrupted may run again."""
    resumable: bool
    """It may be run again from its start, with its earlier ``context.call``s answered from the record.

    Those calls can then wait for a decision, and a crash repeats none that had finished.
    """
    polls: bool
    """It is meant to be called again and again with the same result, so the repeat guard leaves it alone."""
    alone: bool
    """No other call runs beside it."""
    untrusted: bool
    """Others can write what it returns, as with mail or a web page."""
    read_only: bool
    """It changes nothing and sends nothing out, so the guard never holds it."""
    keep: Literal["all", "latest"] | None
    """Which of its results stay in every request, however long the conversation, as instructions must."""
    output: Any
    """A type or JSON Schema that the result must fit."""
    process: Sequence[Processor]
    """Applied in order to the result's JSON data."""


def _check_approval(_: object, __: Attribute[Any], value: Any) -> None:
    if not isinstance(value, bool | None) and not callable(value):
        raise ConfigurationError(f"needs_approval must be True, False or a predicate, not {value!r}.")


def _check_timeout(_: object, __: Attribute[Any], value: Any) -> None:
    if value is not None and not (isinstance(value, Real | Decimal) and float(value) > 0):
        raise OptionTypeError(f"A tool's timeout must be a number of seconds above 0, not {value!r}.")


def _check_keep(_: object, __: Attribute[Any], value: Any) -> None:
    if value not in ("all", "latest", None):
        raise OptionTypeError(f'A tool\'s keep must be "all" or "latest", not {value!r}.')


def _check_option_names(options: Mapping[str, Any]) -> None:
    known = fields_dict(Tool)
    if unknown := sorted(name for name in options if name not in known):
        raise OptionTypeError(
            f"A tool has no option {', '.join(unknown)}. Use {', '.join(ToolOptions.__annotations__)}."
        )


def _processors(given: Sequence[Processor]) -> tuple[Processor, ...]:
    """A slip is refused here, or it would show only after the tool had run."""
    if not isinstance(given, Sequence) or not all(map(callable, given)):
        raise OptionTypeError(f"A tool's process must be a list of functions, not {given!r}.")
    return tuple(given)


def _optional_shape(source: Any) -> Shape | None:
    if source is None or isinstance(source, Shape):
        return source
    return Shape(source, lenient=True)


@frozen(eq=False)
class Tool(Generic[Parameters]):
    """Something that a model can call. Make one with ``@tool``, ``Tool.from_schema`` or ``Tool.from_object``.

    The type parameter stands for its function's parameters. A bare ``Tool`` is any tool.
    """

    name: str
    description: str
    arguments: Shape = field(repr=False)
    invoke: Callable[[JSONObject, ToolContext], Awaitable[Any]] | None = field(repr=False)
    """Takes the validated and structured arguments. None if the caller supplies the result."""
    function: Callable[..., Any] | None = field(default=None, repr=False, kw_only=True)
    needs_deps: bool = field(default=False, repr=False, kw_only=True)
    """Its function takes a ``ToolContext``, and does not say that ``deps`` may be None."""
    on_waiting: Callable[[JSONObject, Run], None] | None = field(default=None, repr=False, kw_only=True)
    """Takes the arguments of a call that waits for approval, to note in the run's state what is being approved."""
    fetches: str = field(default="", repr=False, kw_only=True)
    """The argument that holds an address, if the tool only reads what is there and sends nothing else out."""
    loop_role: Literal["reader", "search"] | None = field(default=None, repr=False, kw_only=True)
    """Set on the loop's own two tools. Their names do not tell, since a user's tool may have either."""
    binds: bool = field(default=False, repr=False, kw_only=True)
    """Its function is one that becomes a method in a class."""
    timeout: float | None = field(default=None, validator=_check_timeout, kw_only=True)
    needs_approval: Approval = field(default=None, validator=_check_approval, kw_only=True)
    idempotent: bool = field(default=False, kw_only=True)
    resumable: bool = field(default=False, kw_only=True)
    polls: bool = field(default=False, kw_only=True)
    alone: bool = field(default=False, kw_only=True)
    untrusted: bool = field(default=False, kw_only=True)
    read_only: bool = field(default=False, kw_only=True)
    keep: Literal["all", "latest"] | None = field(default=None, validator=_check_keep, kw_only=True)
    output: Shape | None = field(default=None, converter=_optional_shape, kw_only=True, repr=False)
    process: Sequence[Processor] = field(default=(), converter=_processors, kw_only=True, repr=False)

    @property
    def parameters(self) -> JSONObject:
        """The JSON Schema of the arguments."""
        return self.arguments.schema

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        json_schema: Mapping[str, Any],
        handler: Handler | None = None,
        **options: Unpack[ToolOptions],
    ) -> Tool:
        """Makes a tool from the JSON Schema of its arguments.

        ``handler`` takes the arguments as a dict, and a ``ToolContext`` if it has a parameter for one. Without a
        handler, the run pauses and the caller supplies the result.
        """
        _check_option_names(options)
        if not isinstance(json_schema, Mapping):
            raise OptionTypeError(f"The json_schema of the tool {name!r} must be a dict, not {json_schema!r}.")
        json_schema, defaults = read_parameters(json_schema)
        if not name or json_schema.get("type", "object") != "object":
            raise ConfigurationError(f"The tool {name!r} needs a name, and a schema whose type is 'object'.")
        if handler is None:
            return cls(name, description, Shape(json_schema), None, **options)
        place = context_parameter(handler, ToolContext)

        def invoke(arguments: JSONObject, context: ToolContext) -> Awaitable[Any]:
            arguments = copy.deepcopy(defaults) | arguments
            if place and place.kind is place.POSITIONAL_ONLY:
                return call_and_read(handler, arguments, context)
            return call_and_read(handler, arguments, **{place.name: context} if place else {})

        return cls(name, description, Shape(json_schema), invoke, function=handler, needs_deps=bool(place), **options)

    @classmethod
    def from_object(cls, instance: object, **options: Unpack[ToolOptions]) -> list[Tool]:
        """An object's methods marked with ``@tool``, or all its public methods if none is marked.

        A method that overrides a marked one keeps that one's name, description and options.
        """
        _check_option_names(options)
        if not (marks := marked_methods(instance)):
            public = [name for name, m in dict(_members_of(instance)).items() if _is_method(m) and name[0] != "_"]
            return [tool(getattr(instance, name), **options) for name in public]
        found = ((mark, getattr(instance, name)) for name, mark in marks.items())
        return [evolve(m if is_tool(m) else mark._running(m), **options) for mark, m in found if callable(m)]

    def _running(self, function: Callable[..., Any]) -> Tool:
        """The same tool with another function."""
        made = tool(function)
        code = {name: getattr(made, name) for name in ("arguments", "invoke", "function", "needs_deps", "binds")}
        return evolve(self, **code)

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        """A decorated function can still be called directly."""
        if self.function is None:
            raise OptionTypeError(f"The tool {self.name} has no function to call.")
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Tool[Parameters]: ...
    @overload
    def __get__(self: Tool[Concatenate[Any, _Inner]], instance: object, owner: type | None = None) -> Tool[_Inner]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Tool: ...
    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        """Binds a decorated method to its object."""
        if instance is None or not self.binds or self.function is None:
            return self
        return self._running(self.function.__get__(instance))


@frozen(eq=False)
class Delegate(Tool):
    """A tool whose calls an agent works on."""

    target: Agent[Any] | Callable[[], Agent[Any]] = field(kw_only=True, repr=False)

    @cached_property
    def agent(self) -> Agent[Any]:
        if isinstance(self.target, Agent):
            return self.target
        agent = self.target()
        if not isinstance(agent, Agent):
            raise ConfigurationError(f"The function of {self.name} must return an Agent, not {type(agent).__name__}.")
        return agent


@frozen(eq=False)
class Handoff(Delegate):
    """A call of it passes the conversation to the agent, which the context then knows as ``agent_name``."""

    agent_name: str = field(kw_only=True)


@frozen(eq=False)
class Workflow(Tool):
    """The tool whose call is a workflow's turn. Its name and its one argument do not change when the code does."""

    takes: Tool
    """The workflow's function, with its own parameters."""


@frozen(eq=False)
class DescribedTool(Tool):
    """Its results have a type that is described to model-written code, but not enforced."""

    result_schema: JSONObject = field(kw_only=True, repr=False)

    def data_of(self, value: Any) -> Any:
        """The part of a result that the schema describes, without a wrapper or the prose that a model gets."""
        described = set(self.result_schema.get("properties") or ())
        for keys, wanted in (({"text", "data"}, "data"), ({"result"}, "result")):
            if self.result_schema and isinstance(value, dict) and set(value) == keys and described != keys:
                value = value[wanted]
        return value


@overload
def tool(
    function: Callable[_Inner, Any], /, *, name: str = ..., description: str = ..., **options: Unpack[ToolOptions]
) -> Tool[_Inner]: ...
@overload
def tool(  # type: ignore[overload-cannot-match]  # It is for a union of functions, whose parameters differ.
    function: Callable[..., Any], /, *, name: str = ..., description: str = ..., **options: Unpack[ToolOptions]
) -> Tool: ...
@overload
def tool(
    *, name: str = ..., description: str = ..., **options: Unpack[ToolOptions]
) -> Callable[[Callable[_Inner, Any]], Tool[_Inner]]: ...
def tool(
    function: Callable[..., Any] | None = None, /, *, name: str = "", description: str = "", **options: Any
) -> Any:
    """Makes a tool from a sync or async function, its annotations and its docstring.

    Args:
        function: Left out, the result is a decorator. A tool gives a copy of it with these options.
        name: Replaces the function's name.
        description: Replaces its docstring.
        timeout: Seconds. The toolbox's timeout applies otherwise.
        needs_approval: True, or a predicate of the arguments: the run pauses until someone decides. False keeps the
            default guard from asking, too.
        idempotent: A call that a crash interrupted may run again.
        resumable: It may be run again from its start, with its earlier ``context.call``s answered from the record.
        polls: It may be called again and again with the same result.
        alone: No other call runs beside it.
        untrusted: Others can write what it returns.
        read_only: It changes nothing and sends nothing out.
        keep: "all" or "latest": which of its results stay in every request, however long the conversation. They
            may have four times ``max_result_chars``.
        output: A type or JSON Schema that the result must fit.
        process: Functions that are applied in order to the result's JSON data.

    Example:
        >>> @tool(needs_approval=True)
        ... def refund(order: str, cents: int) -> str:
        ...     "Refunds part of an order."
        ...     return "Done"
        >>> refund.parameters["required"]
        ['order', 'cents']
    """
    _check_option_names(options)
    if function is None:
        return lambda function: tool(function, name=name, description=description, **options)
    if not callable(function):
        raise OptionTypeError(f"tool takes a function, not {function!r}. Give a name as @tool(name=...).")
    if is_tool(function):
        return evolve(function, name=name or function.name, description=description or function.description, **options)
    if isinstance(inner := _innermost(function), Tool):
        raise OptionTypeError(
            f"The tool {inner.name} is inside a wrapper or a partial, which would drop its options. Wrap its function, "
            "and apply @tool last."
        )
    signature = read_signature(function, ToolContext)
    try:
        shape = Shape(signature.fields)
    except ConfigurationError as error:
        raise ConfigurationError(f"In the tool {signature.name}: {error}") from error

    def invoke(arguments: JSONObject, context: ToolContext) -> Awaitable[Any]:
        named = arguments | ({signature.context_parameter: context} if signature.context_parameter else {})
        leading = [named.pop(name, default) for name, default in signature.positional_only.items()]
        return call_and_read(function, *leading, **named)

    binds = inspect.isfunction(inner) and not isinstance(function, partial | MethodType)
    options |= {"needs_deps": signature.needs_deps, "binds": binds and hasattr(type(function), "__get__")}
    name, description = name or signature.name, description or signature.description
    return Tool(name, description, shape, invoke, function=function, **options)


def runs_alone(tool: Tool) -> bool:
    """Flask-SQLAlchemy gives all threads of a request one session, where one call could undo another's writes."""
    if "flask_sqlalchemy" in sys.modules and sys.modules["flask"].has_app_context():
        is_sync = tool.function is not None and not inspect.iscoroutinefunction(tool.function)
        return tool.alone or is_sync or isinstance(tool, Delegate)
    return tool.alone


def is_tool(item: object) -> TypeGuard[Tool]:
    """A proxy, as wrapt's decorators make, passes ``isinstance``. Taking it for its tool would skip the decorator."""
    return issubclass(type(item), Tool)


def _innermost(function: Any) -> Any:
    """What is left without partials, bindings and decorators."""
    while isinstance(function := inspect.unwrap(function), partial | MethodType):
        function = function.func if isinstance(function, partial) else function.__func__
    return function


def _members_of(instance: object) -> Iterator[tuple[str, Any]]:
    """What its classes define that can be bound, the bases first. Any other member is given as None."""
    for base in reversed(type(instance).__mro__):
        for name, member in vars(base).items() if base.__module__ != "builtins" else ():
            yield name, member if hasattr(type(member), "__get__") else None


def _is_method(member: Any) -> bool:
    return isinstance(member, FunctionType | staticmethod | classmethod) or inspect.isfunction(inspect.unwrap(member))


def marked_methods(instance: object) -> dict[str, Tool]:
    """The tools that its class or a base has, by their attributes' names."""
    return {name: found for name, m in _members_of(instance) if isinstance(found := inspect.unwrap(m), Tool)}


def as_tools(item: Any) -> list[Tool]:
    """A tool, a function, a list of them, or an object with methods."""
    if is_tool(item):
        return [item]
    if marked_methods(item):
        return Tool.from_object(item)
    if isinstance(item, list | tuple):
        return [found for inner in item for found in as_tools(inner)]
    if isinstance(item, Agent):
        raise ConfigurationError("To use an agent as a tool, wrap it: agent_tool(agent, description).")
    if callable(item) and not isinstance(item, type):
        return [tool(item)]
    # The methods of a store, a hook or a group are for the program, and must not reach a model by a slip.
    if any(base.__module__.partition(".")[0] in ("agent_core", "agent_tools") for base in type(item).__mro__):
        raise ConfigurationError(
            f"A {type(item).__name__} is not a tool. Give functions, Tool objects or an object of your own; "
            "a group goes directly in an agent's tools."
        )
    if isinstance(item, type) or not (found := Tool.from_object(item)):
        raise ConfigurationError(
            f"{item!r} is not a tool. Give a function, a Tool, a ToolGroup, or an object that has public methods."
        )
    return found


async def apply_rule(rule: Callable[..., Verdict], arguments: JSONObject, deps: Any) -> bool | None:
    """A predicate that cannot do with the arguments alone is given the run's ``deps`` too."""
    try:
        signature_of(rule).bind(arguments)
    except TypeError:
        return await call_back(rule, arguments, deps)
    except ValueError:  # A built-in, such as bool, has no signature.
        pass
    return await call_back(rule, arguments)
