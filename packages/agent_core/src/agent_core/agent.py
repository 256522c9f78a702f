"""The agent: a model, its prompts and its options. It holds no conversation, so one can serve many at once."""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypedDict, TypeVar, Unpack, cast, overload

from attrs import field, fields, frozen

from ._internal.arguments import accepted_by, at_least, check_option_names, spell_out_options
from ._internal.bridge import Waiter, run_sync
from ._internal.extras import missing_runtime
from ._internal.jsonio import JSONObject
from .context.context import Context, ContextProtocol
from .errors import AgentError, ConfigurationError, OptionTypeError
from .events import OutputT, Result, RunFinished
from .prompt.output import Output
from .prompt.template import Prompt, as_variables
from .providers.model import Model, as_model
from .providers.protocol import Provider, Request
from .providers.settings import Settings, check_settings, merge_settings
from .runtime.bulk import Bulk
from .runtime.compaction import Compaction
from .runtime.costs import Budget
from .runtime.gateway import first_body
from .runtime.hooks import Hook, check_hook, takes
from .runtime.lifecycle import drive
from .runtime.prompts import InstructionPart
from .runtime.registry import Loop, LoopFactory, find_runtime
from .runtime.run import DepsT, Keeper, Run
from .runtime.streams import AsyncStream, Stream

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")
ModelLike: TypeAlias = Model | str | Provider | Callable[[Request], Any]
Instructions: TypeAlias = InstructionPart | Sequence[InstructionPart]


class AgentOptions(TypedDict, total=False):
    name: str
    instructions: Instructions
    prompt: Prompt | None
    output_retries: int
    tools: Any
    hooks: Sequence[Hook]
    settings: Settings | None
    fallbacks: Sequence[ModelLike]
    budget: Budget | None
    compaction: Compaction | bool | None
    max_iterations: int


class RunOptions(TypedDict, Generic[DepsT], total=False):
    context: ContextProtocol | None
    variables: Any
    deps: DepsT
    model: ModelLike | None
    settings: Settings | None
    tools: Any
    budget: Budget | None
    parent: Run | None
    keeper: Keeper | None


def _as_models(models: Sequence[ModelLike]) -> tuple[Model, ...]:
    if isinstance(models, str):
        models = [models]
    return tuple(map(as_model, _listed("fallbacks", models)))


def _as_hooks(hooks: Iterable[Hook]) -> tuple[Hook, ...]:
    return _listed("hooks", hooks)


def _listed(option: str, items: Iterable[T]) -> tuple[T, ...]:
    if not isinstance(items, Iterable):
        raise OptionTypeError(f"{option} must be a list, not {items!r}.")
    return tuple(items)


def _rereadable(items: Any) -> Any:
    """A generator can be read only once, and a copy of the agent would find it empty."""
    if not _holds_iterator(items):
        return items
    return [_rereadable(item) for item in items]


def _holds_iterator(item: Any) -> bool:
    return isinstance(item, Iterator) or (type(item) in (list, tuple) and any(map(_holds_iterator, item)))


def _copy_or_share(value: Any, memo: dict[int, Any]) -> Any:
    """A deep copy, in which an object that holds a lock, a file or a connection is shared instead."""
    if type(value) in (list, tuple):
        return type(value)(_copy_or_share(item, memo) for item in value)
    if type(value) is dict:
        return {key: _copy_or_share(item, memo) for key, item in value.items()}
    known = set(memo)
    try:
        return copy.deepcopy(value, memo)
    except TypeError:
        for half_made in memo.keys() - known - {id(memo)}:
            del memo[half_made]
        return value


def _true_as_default(compaction: Compaction | bool | None) -> Compaction | Literal[False] | None:
    return None if compaction is True else compaction


def _as_instructions(given: Instructions | None) -> Instructions:
    return tuple(given) if isinstance(given, list) else given or ""


def _are_instructions(value: Any) -> bool:
    parts = value if isinstance(value, tuple) else [value]
    return all(isinstance(part, str | Prompt) or takes(part, 1) for part in parts)


_is_instructions = accepted_by(
    _are_instructions, "a str, a Prompt or a function with one parameter, the run, or a list of those"
)
_is_prompt = accepted_by(lambda value: isinstance(value, Prompt), 'a Prompt, such as Prompt("Answer {{ input }}")')
_is_budget = accepted_by(lambda value: isinstance(value, Budget), "a Budget, such as Budget(50_000)")
_is_compaction = accepted_by(
    lambda value: value is False or isinstance(value, Compaction), "False or a strategy, such as Summary(100_000)"
)
_RUN_OPTION_KINDS = (("budget", Budget, "Budget(50_000)"), ("parent", Run, "the run that a hook is given"))


@frozen(eq=False, init=False)
class Agent(Generic[OutputT, DepsT]):
    """A model with its instructions, output type and tools. It holds no conversation, so one serves many at once.

    For type checkers, ``Agent[Invoice, Shop]`` is one whose output is an ``Invoice`` and whose ``deps`` are a ``Shop``.

    Args:
        model: A name such as "openai:gpt-6.1-sol", a ``Model``, a ``Provider`` or a function.
        output: The type, or the JSON Schema, of ``result.output``.
        name: Its name in traces, in ``result.agent`` and to other agents.
        instructions: The system prompt: text, which is never a template, a ``Prompt``, or a function of the run.
            The parts of a list are joined by blank lines.
        prompt: A template that turns each input into the user's message.
        output_retries: How often the model is asked again for an output that was not accepted.
        tools: What the model can call, such as a list of functions. It needs the ``tools`` extra.
        hooks: Your code at each stage of a run, outermost first.
        settings: How the model writes, such as ``{"temperature": 0}``.
        fallbacks: Models to try in order when ``model`` fails.
        budget: A limit on tokens or money.
        compaction: By default old results are cleared from the request, and a full window is summarised. False sends
            everything, and a ``Summary``, ``TokenWindow`` or ``SlidingWindow`` sends less.
        max_iterations: The most replies that one run may ask for.

    Example:
        >>> agent = Agent("anthropic:claude-sonnet-5-5", instructions="Be brief.")
        >>> agent.run("What is the capital of France?").text
        'Paris.'
    """

    model: Model = field(converter=as_model)
    output: Any = str
    name: str = "agent"
    instructions: Instructions = field(default="", converter=_as_instructions, validator=_is_instructions)
    prompt: Prompt | None = field(default=None, validator=_is_prompt)
    output_retries: int = field(default=2, validator=at_least(0))
    tools: Any = field(default=None, converter=_rereadable)
    hooks: tuple[Hook, ...] = field(default=(), converter=_as_hooks)
    settings: Settings = field(default=None, converter=check_settings)
    fallbacks: tuple[Model, ...] = field(default=(), converter=_as_models)
    budget: Budget | None = field(default=None, validator=_is_budget)
    compaction: Compaction | Literal[False] | None = field(
        default=None, converter=_true_as_default, validator=_is_compaction
    )
    max_iterations: int = field(default=20, validator=at_least(1))
    typed_output: Output | None = field(init=False, repr=False)
    _loop: Loop | LoopFactory | None = field(init=False, repr=False)

    @overload
    def __init__(self, model: ModelLike, **options: Unpack[AgentOptions]) -> None: ...
    @overload
    def __init__(self, model: ModelLike, *, output: TypeForm[OutputT], **options: Unpack[AgentOptions]) -> None: ...
    @overload
    def __init__(self: Agent[Any, Any], model: ModelLike, *, output: Any, **options: Unpack[AgentOptions]) -> None: ...
    def __init__(self, model: ModelLike, *, output: Any = str, **options: Unpack[AgentOptions]) -> None:
        check_option_names("Agent", options, ("output", *AgentOptions.__annotations__))
        self.__attrs_init__(model, output, **options)

    @typed_output.default
    def _make_output(self) -> Output | None:
        if self.output is str:
            return None
        return Output(self.output)

    def __attrs_post_init__(self) -> None:
        runtime = find_runtime(lambda runtime: runtime.handles(self))
        for hook in self.hooks:  # After the runtimes are loaded, since they declare stages too.
            check_hook(hook)
        if self.tools and not runtime:
            raise missing_runtime("An agent with tools")
        object.__setattr__(self, "_loop", runtime.bind(self) if runtime else None)

    @overload
    def copy(self, *, model: ModelLike = ..., **options: Unpack[AgentOptions]) -> Agent[OutputT, DepsT]: ...
    @overload
    def copy(self, *, output: Any, model: ModelLike = ..., **options: Unpack[AgentOptions]) -> Agent[Any, DepsT]: ...
    def copy(self, **changes: Any) -> Agent[Any]:
        """A new agent with the given options replaced.

        ``copy.deepcopy`` also copies settings and hooks, but shares tools, connections and hooks that hold a lock or a
        file.
        """
        return Agent(**self._constructor_arguments() | changes)

    def _constructor_arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("model", "output", *AgentOptions.__annotations__)}

    def __deepcopy__(self, memo: dict[int, Any]) -> Agent[OutputT, DepsT]:
        clone = memo[id(self)] = object.__new__(type(self))  # First, since a hook may point back at the agent.
        options = self._constructor_arguments()
        # What the runtime was given may own processes and connections, which only the original would close.
        shared: dict[str, Any] = {"tools": list(self.tools) if isinstance(self.tools, list) else self.tools}
        copied = {name: _copy_or_share(value, memo) for name, value in options.items() if name not in shared}
        Agent.__init__(clone, **copied, **shared)
        getattr(clone, "__dict__", {}).update(_copy_or_share(getattr(self, "__dict__", {}), memo))
        return clone

    def run(self, input: Any = None, **options: Unpack[RunOptions[DepsT]]) -> Result[OutputT]:
        """Runs one turn, and returns its result.

        Args:
            input: Text, a ``Path``, ``Media``, a list of those, or data. With None, the context is carried on from.
            context: The conversation so far, such as an earlier ``result.context``.
            variables: Values for the templates: a mapping, or an object with fields.
            deps: Anything that your code needs, as ``run.deps``. It is not sent to the model.
            model: Replaces the agent's, until the turn ends. If it is more than a name, pass it again to carry on.
            settings: Merged into the agent's settings.
            tools: Added to the agent's own.
            budget: Replaces the agent's budget, until the turn ends.
            parent: The run that this one works for, whose ledger and budget it shares.
            keeper: For a store: it names the conversation, and is told of each model call.

        Raises:
            AgentError: The run failed. The error's ``context`` can be carried on from.

        Example:
            >>> agent = Agent("anthropic:claude-sonnet-5-5")
            >>> first = agent.run("I am going to France.")
            >>> agent.run("What is its capital?", context=first.context).text
            'Paris.'
        """
        return run_sync(self.arun(input, **options), Waiter())

    async def arun(self, input: Any = None, **options: Unpack[RunOptions[DepsT]]) -> Result[OutputT]:
        """Runs one turn from async code. It takes the arguments of ``run``.

        Example:
            >>> agent = Agent("anthropic:claude-sonnet-5-5")
            >>> asyncio.run(agent.arun("What is the capital of France?")).text
            'Paris.'
        """
        run = self._start(input, False, options)
        async with aclosing(drive(run, self._loop_for(run))) as events:
            async for event in events:
                if isinstance(event, RunFinished):
                    result = event.result
        return result

    def stream(self, input: Any = None, **options: Unpack[RunOptions[DepsT]]) -> Stream[OutputT]:
        """Runs one turn, and gives its events as they happen. It takes the arguments of ``run``.

        The last event is ``RunFinished``, which has the result.

        Example:
            >>> for event in Agent("anthropic:claude-sonnet-5-5").stream("What is the capital of France?"):
            ...     if isinstance(event, TextDelta):
            ...         print(event.text, end="")
            Paris.
        """
        run = self._start(input, True, options)
        return Stream(run, drive(run, self._loop_for(run)))

    def astream(self, input: Any = None, **options: Unpack[RunOptions[DepsT]]) -> AsyncStream[OutputT]:
        """Like ``stream``, for ``async for``. It takes the arguments of ``run``.

        Example:
            >>> async def ask(agent):
            ...     async for event in agent.astream("What is the capital of France?"):
            ...         if isinstance(event, RunFinished):
            ...             return event.result.text
            >>> asyncio.run(ask(Agent("anthropic:claude-sonnet-5-5")))
            'Paris.'
        """
        run = self._start(input, True, options)
        return AsyncStream(run, drive(run, self._loop_for(run)))

    def map(
        self, inputs: Iterable[Any], *, concurrency: int = 32, **options: Unpack[RunOptions[DepsT]]
    ) -> Generator[Result[OutputT] | AgentError, None, None]:
        """Runs each input on its own, and gives its result or its error, lazily and in order.

        Args:
            inputs: Any iterable. It is read only a little ahead of the results.
            concurrency: How many runs go on at once.
            options: Those of ``run``, for each of them.
        """
        return self._bulk(inputs, concurrency, options).outcomes()

    def amap(
        self, inputs: Iterable[Any] | AsyncIterable[Any], *, concurrency: int = 32, **options: Unpack[RunOptions[DepsT]]
    ) -> AsyncGenerator[Result[OutputT] | AgentError, None]:
        """Like ``map``, for async code. The inputs may be async too.

        They are read while the body of your loop runs, so give an async cursor a connection of its own.
        """
        return self._bulk(inputs, concurrency, options).async_outcomes()

    def _bulk(self, inputs: object, concurrency: int, options: RunOptions) -> Bulk[Result[OutputT]]:
        check_option_names("A run", options, RunOptions.__annotations__)
        if model := options.get("model"):
            options["model"] = as_model(model)  # Once, so that the runs share its limits.
        if "tools" in options:
            options["tools"] = _rereadable(options["tools"])
        return Bulk(lambda input: self.arun(input, **options), inputs, concurrency)

    def preview(self, input: Any = None, **options: Unpack[RunOptions[DepsT]]) -> JSONObject:
        """The body of the request that ``run`` would make for its first reply. Nothing is sent, and no key is needed.

        No work is done for it: a note stands in for a summary that is due, and for what a paused context waits on.

        The hooks do run, so an agent that a hook runs calls its model.
        """
        model = as_model(options.get("model") or self.model)
        if (input is None and options.get("context") is None) or model.provider.format in (None, "neutral"):
            raise ConfigurationError("preview needs an input or a context, and a model that is sent a request body.")
        return first_body(lambda hooks: self.copy(hooks=hooks).run(input, **options), self.hooks)

    def _start(self, input: Any, streaming: bool, options: RunOptions) -> Run:
        check_option_names("A run", options, RunOptions.__annotations__)
        for name, kind, example in _RUN_OPTION_KINDS:
            if (value := options.get(name)) is not None and not isinstance(value, kind):
                raise OptionTypeError(f"{name} must be a {kind.__name__}, such as {example}, not {value!r}.")
        context, model, settings = options.get("context"), options.get("model"), options.get("settings")
        if context is None:
            context = Context()
        elif not hasattr(context, "with_state"):  # From Python 3.12, isinstance would refuse a wrapper that delegates.
            raise ConfigurationError(
                f"context must be a Context, such as result.context, not {type(context).__name__}."
            )
        return Run(
            agent=self,
            model=as_model(model) if model else self.model,
            settings=merge_settings(self.settings, check_settings(settings)) if settings else self.settings,
            context=cast(Context, context),  # Users see that type. A run itself needs only the protocol.
            input=input,
            variables=as_variables(options.get("variables")),
            deps=options.get("deps"),
            streaming=streaming,
            options={**options, "tools": _rereadable(options.get("tools"))},
            budget=options.get("budget") or self.budget,
            parent=(parent := options.get("parent")),
            keeper=parent.keeper if parent else options.get("keeper"),
        )

    def _loop_for(self, run: Run) -> Loop | LoopFactory | None:
        if self._loop or not run.options["tools"]:
            return self._loop
        equipped = self.copy(tools=run.options["tools"])  # It fails if no runtime is installed.
        runtime = find_runtime(lambda runtime: runtime.handles(equipped))
        return runtime.bind(self) if runtime else None


spell_out_options(Agent.__init__, AgentOptions, {option.name: option.default for option in fields(Agent)})
for _method in (Agent.run, Agent.arun, Agent.stream, Agent.astream, Agent.map, Agent.amap, Agent.preview):
    spell_out_options(_method, RunOptions, {})
