"""Hooks: your code at each stage of a run, and which of them hold in the runs that work for it.

A hook is never skipped in silence: one with a method that no run would call as it is written is refused when the agent
is made. A stage that a hook does not override is never called, and a run's sync methods run one at a time.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeVar

from .._internal.bridge import MaybeAwaitable, call_back
from ..context.messages import Message
from ..errors import ConfigurationError, OptionTypeError
from ..events import Result
from ..providers.protocol import Request
from ..schema import signature_of

if TYPE_CHECKING:
    from .run import Run

T = TypeVar("T")

_RETURNS = {"after_render": Request, "wrap_model_call": Message, "after_model_call": Message}
_STAGES: dict[str, type[Hook]] = {}
"""Each method that a run calls, with the class that declares it."""
# One or two wrong letters in a name reach it. check_count and check_output do not.
_LIKENESS = 0.85


class Hook:
    """Your code at each stage of a run. Subclass it, and override what you need.

    Unless it says otherwise, a method may be sync or async. An agent's first hook is outermost.

    Attributes:
        holds_text: Whether a reply is neither streamed nor stored until the hooks have passed it. By default it is
            held if the hook has ``check_output``.
        inherited: Whether it applies to the runs that work for this one. By default only its policy does.

    Example:
        >>> class Shout(Hook):
        ...     def check_output(self, run, output):
        ...         return output.upper()
        >>> Agent("anthropic:claude-sonnet-5-5", hooks=[Shout()]).run("What is the capital of France?").output
        'PARIS.'
    """

    holds_text: bool | None = None
    """Whether a reply is held until the hooks have passed it. None means so if the hook has ``check_output``."""
    inherited: bool | None = None
    """Whether it applies to the runs that work for this one. With None, only its policy holds in sub-agents."""

    def __init_subclass__(cls, *, declares_stages: bool = False, **options: Any) -> None:
        """A runtime gives ``declares_stages=True`` to a subclass whose methods are further stages of its loop."""
        super().__init_subclass__(**options)
        if declares_stages:
            _declare_stages(cls)

    def before_run(self, run: Run) -> MaybeAwaitable[None]:
        """Before anything is rendered. It may change ``run.input`` and ``run.variables``."""
        return None

    def check_input(self, run: Run, message: Message) -> MaybeAwaitable[Message | str | None]:
        """Each user message, before it is stored or sent. Return another to replace it, or raise ``GuardrailError``.

        Text replaces its text and its text files, and keeps the other media. A ``Message`` replaces all of it.
        """
        return None

    def after_render(self, run: Run, request: Request) -> MaybeAwaitable[Request | None]:
        """Before each model call, a summary's too. Return a changed request to send that one; the context stays."""
        return None

    async def wrap_model_call(
        self, run: Run, request: Request, call_next: Callable[[Request], Awaitable[Message]]
    ) -> Message:
        """Around each model call with its retries and fallbacks. Async only."""
        return await call_next(request)

    def before_send(self, run: Run, body: bytes) -> MaybeAwaitable[None]:
        """The exact body of each attempt."""
        return None

    def after_model_call(self, run: Run, reply: Message) -> MaybeAwaitable[Message | None]:
        """Return a changed reply to store that one."""
        return None

    def check_output(self, run: Run, output: Any) -> MaybeAwaitable[Any]:
        """The answer, as the output's type. Return another to replace it, or raise ``Retry`` or ``GuardrailError``.

        A bool is an error unless the output may be one. Held text that is cut short or comes before a call is checked
        too, and is left out on ``Retry`` or if the output is typed. Reasoning is kept only if it passes unchanged, and
        refusing it does not end the run. A reply that is asked for again is stored as a note, though the model sees it.
        A summary is checked too. One that is refused, or cut to under a third, is kept whole for the model alone.
        """
        return None

    def on_checkpoint(self, run: Run) -> MaybeAwaitable[None]:
        """``run.context`` has changed. The run waits, so this is the place to save it."""
        return None

    def after_run(self, run: Run, result: Result[Any]) -> MaybeAwaitable[None]:
        """The run has ended with this result."""
        return None

    def on_error(self, run: Run, error: Exception) -> MaybeAwaitable[None]:
        """The run failed. The error is raised afterwards."""
        return None


def _declare_stages(owner: type[Hook]) -> None:
    _STAGES.update({name: owner for name, value in vars(owner).items() if callable(value) and name[0] != "_"})


_declare_stages(Hook)


def defines(hook: Hook, stage: str) -> bool:
    """Whether the hook has a method of its own for a stage."""
    return getattr(getattr(hook, stage), "__func__", None) is not getattr(_STAGES[stage], stage)


async def call_hooks(hooks: Sequence[Hook], stage: str, run: Run, *arguments: Any) -> None:
    """Calls that method of each hook in turn."""
    for hook in hooks:
        if defines(hook, stage):
            await call_back(getattr(hook, stage), run, *arguments, lock=run.hook_lock)


async def revised_by(hooks: Sequence[Hook], stage: str, run: Run, *arguments: Any) -> Any:
    """Like ``call_hooks``, where each may return something in place of the last argument. Gives what that became."""
    *others, value = arguments
    for hook in hooks:
        if defines(hook, stage):
            changed = await call_back(getattr(hook, stage), run, *others, value, lock=run.hook_lock)
            value = value if changed is None else returned_by(hook, stage, changed)
    return value


def returned_by(hook: Hook, stage: str, value: T) -> T:
    """The value, if it is of the kind that the stage must return."""
    kind = _RETURNS.get(stage, object)
    if not isinstance(value, kind):
        given = "None" if value is None else f"this {type(value).__name__}"
        raise OptionTypeError(f"{type(as_written(hook)).__name__}.{stage} must return a {kind.__name__}, not {given}.")
    return value


def holds(hook: Hook) -> bool:
    return defines(hook, "check_output") if hook.holds_text is None else hook.holds_text


class CallersPolicy(Hook):
    """A hook that holds text, as a sub-agent has it: only the stages that pass a reply.

    The others are written for the caller's run. Its ``on_checkpoint`` would save the wrong conversation, for one.
    """

    holds_text = True

    def __init__(self, hook: Hook, output: Any) -> None:
        self.hook = hook
        self.output = output
        """The output type that its check was written for."""
        for stage in ("wrap_model_call", "after_model_call", "check_output"):
            setattr(self, stage, getattr(hook, stage))


def as_written(hook: Hook) -> Hook:
    return hook.hook if isinstance(hook, CallersPolicy) else hook


def passed_down(hooks: Sequence[Hook], output: Any, *, to_sub_agent: bool) -> Iterator[Hook]:
    """The hooks that a child run inherits from its parent.

    A run that a hook starts gets no ``CallersPolicy``, since the check would start another such run, without end.
    """
    for hook in hooks:
        if hook.inherited:
            yield hook
        elif to_sub_agent and hook.inherited is None and holds(hook):
            yield hook if isinstance(hook, CallersPolicy) else CallersPolicy(hook, output)


def check_hook(hook: object) -> None:
    """Raises ConfigurationError if a member is meant for a run, and no run would use it as it is."""
    if not isinstance(hook, Hook):
        raise ConfigurationError(f"{hook!r} is not a hook. Subclass agent_core.Hook and pass an instance.")
    classes = [cls for cls in type(hook).__mro__[:-1] if cls not in _STAGES.values()]
    members = {name: value for holder in (*reversed(classes), hook) for name, value in vars(holder).items()}
    for name, value in members.items():
        if name in _STAGES and isinstance(hook, _STAGES[name]):
            problem = _misdeclared(getattr(hook, name), name)
        else:
            problem = None if name.startswith("_") or hasattr(Hook, name) else _never_called(name, value)
            if problem and _is_used(name, members):
                continue
        if problem:
            raise OptionTypeError(f"{type(hook).__name__}.{name} {problem}.")


def _misdeclared(method: Any, stage: str) -> str | None:
    declared = getattr(_STAGES[stage], stage)
    if not callable(method) or not takes(method, len(_parameters(declared)) - 1):
        return f"must take ({', '.join(_parameters(declared))})"
    if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
        return "has a yield, so its body would never run"
    layers = (method, inspect.unwrap(method), method.__call__)  # A decorator or an object may stand for a function.
    is_async = any(map(inspect.iscoroutinefunction, layers))
    if inspect.iscoroutinefunction(declared) and not is_async:
        return "must be async"
    return None


def _never_called(name: str, value: object) -> str | None:
    """Why a member looks as if it were meant for a run: by its spelling, or by being made of the stages' words."""
    from difflib import get_close_matches

    if name in _STAGES:
        return f"is called only on a {_STAGES[name].__name__}. Subclass that"
    advice = None
    if isinstance(value, bool):
        for option in get_close_matches(name.lower(), ("holds_text", "inherited"), 1, _LIKENESS):
            advice = f"Did you mean {option}?"
    elif inspect.isfunction(value):
        words = {word for stage in _STAGES for word in stage.split("_")}
        if "_" in name and set(name.split("_")) <= words and _parameters(value)[1:2] == ["run"]:
            advice = f"The stages are {', '.join(_STAGES)}."
        for stage in get_close_matches(name.lower(), _STAGES, 1, _LIKENESS):
            if takes(value, len(_parameters(getattr(_STAGES[stage], stage)))):
                advice = f"Did you mean {stage}?"
    return advice and f"would never be used. {advice} If it is a helper, begin its name with an underscore"


def _is_used(name: str, members: Mapping[str, object]) -> bool:
    """Whether another method of the hook names it, which makes it a helper."""
    others = (inspect.unwrap(value) for other, value in members.items() if other != name and inspect.isfunction(value))
    return any(name in _names_in(method.__code__) for method in others if inspect.isfunction(method))


def _parameters(function: Callable[..., Any]) -> list[str]:
    return list(signature_of(function).parameters)


def takes(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with so many arguments."""
    try:
        signature_of(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature.
        pass
    return True


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
