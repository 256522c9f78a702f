"""The mark that says that a conversation holds text which others could have written."""

from __future__ import annotations

from typing import Any, TypeVar

from agent_core import ContextProtocol

from .parts import ToolCall, ToolResult

ContextT = TypeVar("ContextT", bound=ContextProtocol)

UNTRUSTED = "tools.untrusted"
"""The state key of the mark: words for the first such result, or False once the application has cleared it."""


def clear_untrusted(context: ContextT) -> ContextT:
    """Vouches for all that the conversation holds, so that the guard lets calls run until the next untrusted result.

    Calls that already wait still need their decision.
    """
    return context.with_state({UNTRUSTED: False})


def marking(context: ContextProtocol, source: str) -> dict[str, Any]:
    """The state change that marks a conversation, unless an earlier result has."""
    return {UNTRUSTED: context.state.get(UNTRUSTED) or source}


def source_of(call: ToolCall | ToolResult) -> str:
    call_id = call.id if isinstance(call, ToolCall) else call.call_id
    return f"the result of {call.name} (id {call_id})"
