"""Hooks: your code at each stage of a run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from .._internal.callbacks import MaybeAwaitable
from ..context.messages import Message
from ..events import Result
from ..providers.protocol import Request

if TYPE_CHECKING:
    from .run import Run


class Hook:
    """Your code at each stage of a run. Subclass it, and override what you need.

    Unless it says otherwise, a method may be sync or async. An agent's first hook is outermost.

    Attributes:
        holds_text: If true, a reply is neither streamed nor stored until the hooks have passed it.
        inherited: If true, it also applies to the runs that work for this one.

    Example:
        >>> class Shout(Hook):
        ...     def check_output(self, run, output):
        ...         return output.upper()
        >>> Agent("anthropic:claude-sonnet-5-5", hooks=[Shout()]).run("What is the capital of France?").output
        'PARIS.'
    """

    holds_text: bool = False
    """If true, a reply is neither streamed nor stored until the hooks have passed it."""
    inherited: bool = False
    """If true, it also applies to the runs that work for this one, such as sub-agents'."""

    @property
    def checks_input(self) -> bool:
        """Whether it has a ``check_input`` of its own."""
        return getattr(self.check_input, "__func__", None) is not Hook.check_input

    @property
    def checks_output(self) -> bool:
        """Whether it has a ``check_output`` of its own."""
        return getattr(self.check_output, "__func__", None) is not Hook.check_output

    def before_run(self, run: Run) -> MaybeAwaitable[None]:
        """Before anything is rendered. It may change ``run.input`` and ``run.variables``."""
        return None

    def check_input(self, run: Run, message: Message) -> MaybeAwaitable[Message | str | None]:
        """Each user message, before it is stored or sent. Return another to replace it, or raise ``GuardrailError``."""
        return None

    def after_render(self, run: Run, request: Request) -> MaybeAwaitable[Request | None]:
        """Before each model call, a summary's too. Return a changed request to send that one; the context stays."""
        return None

    async def wrap_model_call(
        self, run: Run, request: Request, call_next: Callable[[Request], Awaitable[Message]]
    ) -> Message:
        """Around each model call with its retries and fallbacks. Async only."""
        return await call_next(request)

    def before_send(self, run: Run, body: bytes) -> None:
        """The exact body of each attempt. Sync only."""

    def after_model_call(self, run: Run, reply: Message) -> MaybeAwaitable[Message | None]:
        """Return a changed reply to store that one."""
        return None

    def check_output(self, run: Run, output: Any) -> MaybeAwaitable[Any]:
        """The answer, as the output's type. Return another to replace it, or raise ``Retry`` or ``GuardrailError``."""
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
