"""Hooks into the tool loop."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from agent_core import Hook, Message, Run
from agent_core.extend.plumbing import MaybeAwaitable

from .records.parts import ToolCall, ToolResult


class ToolHook(Hook, declares_stages=True):
    """A ``Hook`` with more stages. An iteration is one model call and the calls that it asks for.

    These stages also hold in the agent's sub-agents, unless ``inherited`` is False.
    """

    def on_iteration_start(self, run: Run) -> MaybeAwaitable[None]:
        """Before each iteration."""
        return None

    def prepare_messages(self, run: Run, messages: Sequence[Message]) -> MaybeAwaitable[Sequence[Message] | None]:
        """Return other messages to send. Calls and results are paired up again afterwards."""
        return None

    def supply_result(self, run: Run, call: ToolCall) -> MaybeAwaitable[ToolResult | None]:
        """Return a result, and it is stored as it is: the call neither waits for approval nor runs."""
        return None

    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[Any]]) -> Any:
        """Around each call that passed its checks. Returns the tool's value, or raises. Async only.

        A call that waits inside passes it each time it goes on. If it changes arguments that need approval, the call
        waits with them as ``edited_arguments``, and it must give the same ones the next time.
        """
        return await call_next(call)

    def prepare_result(self, run: Run, call: ToolCall, result: ToolResult) -> MaybeAwaitable[ToolResult | None]:
        """Return a changed result to store and send that one."""
        return None

    def on_iteration_end(self, run: Run) -> MaybeAwaitable[None]:
        """After each iteration."""
        return None


def tool_hooks(run: Run) -> list[ToolHook]:
    """The run's own, inside those of the runs that it works for: a sub-agent is no way round its caller's policy."""
    if not run.hooks and not run.parent:
        return []
    own = [hook for hook in run.hooks if isinstance(hook, ToolHook)]
    above = tool_hooks(run.parent) if run.parent else []
    return [hook for hook in above if hook.inherited is not False and not any(hook is other for other in own)] + own
