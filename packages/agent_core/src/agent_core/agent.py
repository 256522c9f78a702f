"""The agent: a model, its prompts and its options. It holds no conversation, so one can serve many at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypedDict, Unpack, overload

from attrs import Attribute, field, frozen
from attrs.validators import ge

from ._internal.bridge import run_sync
from ._internal.extras import missing_runtime
from ._internal.jsonio import JSONObject, parse_json
from .context.context import Context, ContextProtocol
from .errors import ConfigurationError
from .events import OutputT, Result, RunFinished
from .prompt.output import Output
from .prompt.template import Prompt, as_variables
from .providers.model import Model, as_model
from .providers.protocol import Provider, Request
from .providers.settings import Settings, check_settings, merge_settings
from .runtime.budget import Budget
from .runtime.compaction import Compaction
from .runtime.hooks import Hook
from .runtime.lifecycle import drive
from .runtime.registry import Loop, find_runtime
from .runtime.run import Run
from .runtime.streams import AsyncStream, Stream

if TYPE_CHECKING:
    from typing_extensions import TypeForm

ModelLike: TypeAlias = Model | str | Provider | Callable[[Request], Any]


class AgentOptions(TypedDict, total=False):
    name: str
    instructions: str | Prompt
    prompt: Prompt | None
    output_retries: int
    tools: Any
    hooks: Sequence[Hook]
    settings: Settings | None
    fallbacks: Sequence[ModelLike]
    budget: Budget | None
    compaction: Compaction | None
    max_iterations: int


class RunOptions(TypedDict, total=False):
    context: ContextProtocol | None
    variables: Any
    deps: Any
    model: ModelLike | None
    settings: Settings | None


def _as_models(models: Sequence[ModelLike]) -> tuple[Model, ...]:
    return tuple(map(as_model, [models] if isinstance(models, str) else models))


def _check_hooks(_: object, __: Attribute[Any], hooks: Sequence[Any]) -> None:
    for hook in hooks:
        if not isinstance(hook, Hook):
            raise ConfigurationError(f"{hook!r} is not a hook. Subclass agent_core.Hook and pass an instance.")


@frozen(eq=False, init=False)
class Agent(Generic[OutputT]):
    """``instructions`` is the system prompt; a plain ``str`` is never a template. ``prompt`` renders each input.

    ``output`` is a type or a JSON Schema. ``max_iterations`` limits the model calls of one run.
    """

    model: Model = field(converter=as_model)
    output: Any = str
    name: str = "agent"
    instructions: str | Prompt = ""
    prompt: Prompt | None = None
    output_retries: int = field(default=2, validator=ge(0))
    tools: Any = None
    hooks: tuple[Hook, ...] = field(default=(), converter=tuple, validator=_check_hooks)
    settings: Settings = field(default=None, converter=check_settings)
    fallbacks: tuple[Model, ...] = field(default=(), converter=_as_models)
    budget: Budget | None = None
    compaction: Compaction | None = None
    max_iterations: int = field(default=20, validator=ge(1))
    typed_output: Output | None = field(init=False, repr=False)
    _loop: Loop | None = field(init=False, repr=False)

    @overload
    def __init__(self: Agent[str], model: ModelLike, **options: Unpack[AgentOptions]) -> None: ...
    @overload
    def __init__(self, model: ModelLike, *, output: TypeForm[OutputT], **options: Unpack[AgentOptions]) -> None: ...
    @overload
    def __init__(self: Agent[Any], model: ModelLike, *, output: Any, **options: Unpack[AgentOptions]) -> None: ...
    def __init__(self, model: ModelLike, *, output: Any = str, **options: Unpack[AgentOptions]) -> None:
        if unknown := options.keys() - AgentOptions.__annotations__.keys():
            raise TypeError(f"Agent has no option {', '.join(unknown)}. Use {', '.join(AgentOptions.__annotations__)}.")
        self.__attrs_init__(model, output, **options)  # type: ignore[arg-type]

    @typed_output.default
    def _make_output(self) -> Output | None:
        return None if self.output is str else Output(self.output)

    def __attrs_post_init__(self) -> None:
        runtime = find_runtime(lambda runtime: runtime.handles(self))
        if self.tools and not runtime:
            raise missing_runtime("An agent with tools")
        object.__setattr__(self, "_loop", runtime.bind(self) if runtime else None)

    @overload
    def copy(self, *, model: ModelLike = ..., **options: Unpack[AgentOptions]) -> Agent[OutputT]: ...
    @overload
    def copy(self, *, output: Any, model: ModelLike = ..., **options: Unpack[AgentOptions]) -> Agent[Any]: ...
    def copy(self, **changes: Any) -> Agent[Any]:
        """A new agent with the given options replaced."""
        return Agent(
            **{name: getattr(self, name) for name in ("model", "output", *AgentOptions.__annotations__)} | changes
        )

    def run(self, input: Any = None, **options: Unpack[RunOptions]) -> Result[OutputT]:
        """Runs one turn. With no input, it carries on from where the context stands."""
        return run_sync(self.arun(input, **options))

    async def arun(self, input: Any = None, **options: Unpack[RunOptions]) -> Result[OutputT]:
        async with aclosing(drive(self._start(input, False, **options), self._loop)) as events:
            async for event in events:
                if isinstance(event, RunFinished):
                    result = event.result
        return result

    def stream(self, input: Any = None, **options: Unpack[RunOptions]) -> Stream:
        """Like ``run``, but gives events as they happen. The last is ``RunFinished``."""
        run = self._start(input, True, **options)
        return Stream(run, drive(run, self._loop))

    def astream(self, input: Any = None, **options: Unpack[RunOptions]) -> AsyncStream:
        run = self._start(input, True, **options)
        return AsyncStream(run, drive(run, self._loop))

    def preview(self, input: Any, **options: Unpack[RunOptions]) -> JSONObject:
        """The body that ``run`` would send first. It is not sent, and no key is needed."""
        model = as_model(options.get("model") or self.model)
        if input is None or model.provider.format in (None, "neutral"):
            raise ConfigurationError("preview needs an input, and a model that is sent a request body.")
        try:
            self.copy(hooks=[*self.hooks, _Preview()]).run(input, **options)
        except _Previewed as previewed:
            body: JSONObject = parse_json(previewed.args[0].decode())
            return body
        raise ConfigurationError("A hook answered before any request was made.")

    def _start(
        self,
        input: Any,
        streaming: bool,
        *,
        context: ContextProtocol | None = None,
        variables: Mapping[str, Any] | None = None,
        deps: Any = None,
        model: ModelLike | None = None,
        settings: Settings | None = None,
    ) -> Run:
        if context is not None and not hasattr(context, "with_state"):
            raise ConfigurationError(
                f"context must be a Context, such as result.context, not {type(context).__name__}."
            )
        return Run(
            agent=self,
            model=as_model(model) if model else self.model,
            settings=merge_settings(self.settings, check_settings(settings)) if settings else self.settings,
            context=Context() if context is None else context,
            input=input,
            variables=as_variables(variables),
            deps=deps,
            streaming=streaming,
        )


class _Previewed(BaseException):
    """Not an Exception, so that no hook or retry takes it for a failure."""


class _Preview(Hook):
    def before_send(self, run: Run, body: bytes) -> None:
        raise _Previewed(body)
