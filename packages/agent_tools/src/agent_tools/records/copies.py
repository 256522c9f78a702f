"""What a copy of a conversation, such as a fork or an import, may do with the calls that are open in it."""

from __future__ import annotations

from agent_core.extend import dump_part

from .decisions import deny
from .pending import CallState, call_state, closing_result, forgetting, open_calls, state_change, unfinished_calls
from .trust import ContextT

KEY_SCOPE = "tools.key_scope"
"""The state key of what sets a copy's idempotency keys apart from the original's."""


def left_to_original(context: ContextT) -> ContextT:
    """The context without the calls that the original would make unasked. Those that wait for a decision stay."""
    for call in open_calls(context):
        state = call_state(context, call)
        if state.get("started") and not state.get("suspended"):
            closed = CallState(result=dump_part(closing_result(context, call)))
            context = context.with_state(forgetting(context, [call]) | state_change(call, closed))
    for *_, call in list(unfinished_calls(context)):
        if not call_state(context, call).keys() & {"waiting_for", "started"}:
            context = deny(context, call.id, "It was left to the conversation that this one was forked from.")
    return context


def copied_for(owner: str, context: ContextT) -> ContextT:
    """Two owners may each have a copy under one id, and its open calls are then two calls each."""
    if open_calls(context):
        return context.with_state({KEY_SCOPE: owner})
    return context
