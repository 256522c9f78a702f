"""Hooks into the tool loop."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from agent_core import Hook, Message, Run
from agent_core.extend import MaybeAwaitable

from .records.parts import ToolCall, ToolResult


class ToolHook(Hook):
    """A ``Hook`` with more stages. An iteration is one model call and the calls that it asks for."""

    def on_iteration_start(self, run: Run) -> MaybeAwaitable[None]:
        """Before each iteration."""
        return None

    def prepare_messages(self, run: Run, messages: Sequence[Message]) -> MaybeAwaitable[Sequence[Message] | None]:
        """Return other messages to send. Calls and results are paired up again afterwards."""
        return None

    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[Any]]) -> Any:
        """Around each call that passed its checks. Returns the tool's value, or raises. Async only."""
        return await call_next(call)

    def prepare_result(self, run: Run, call: ToolCall, result: ToolResult) -> MaybeAwaitable[ToolResult | None]:
        """Return a changed result to store and send that one."""
        return None

    def on_iteration_end(self, run: Run) -> MaybeAwaitable[None]:
        """After each iteration."""
        return None


_LOOP_STAGES = [name for name in vars(ToolHook) if not name.startswith("_")]


def tool_hooks(run: Run) -> list[ToolHook]:
    if not run.hooks:
        return []
    return [hook for hook in run.hooks if isinstance(hook, ToolHook)]


def warn_of_unused_stages(run: Run) -> None:
    """A check on tool calls that has the wrong base class would otherwise be skipped in silence."""
    for hook in run.hooks:
        if isinstance(hook, ToolHook):
            continue
        name = type(hook).__name__
        unused = ", ".join(stage for stage in _LOOP_STAGES if hasattr(hook, stage))
        if unused:
            run.warn_once(
                f"hook {name}", f"{name} has {unused}, which will not be called. Subclass ToolHook, not Hook."
            )
