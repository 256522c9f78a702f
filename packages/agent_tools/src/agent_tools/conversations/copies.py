"""A conversation as a fork."""

from __future__ import annotations

from agent_core import ConfigurationError, Context
from agent_core.extend import rewound

from ..records.decisions import deny
from ..records.parts import calls_in
from ..records.pending import call_state, forgetting, open_calls, unfinished_calls


def forked(context: Context, length: int | None) -> Context:
    """A copy that repeats no call of the original unless someone decides that it shall."""
    log = context.messages
    if length is not None and (not isinstance(length, int) or not 0 <= length <= len(log)):
        raise ConfigurationError(f"messages must be from 0 to {len(log)}, the conversation's length, not {length!r}.")
    if length and calls_in(log[length - 1]):
        length += 1  # Their results.
    if length is not None and length < len(log):
        return rewound(context, length).with_state(forgetting(context, open_calls(context)))
    for *_, call in list(unfinished_calls(context)):
        if not call_state(context, call).keys() & {"waiting_for", "started"}:
            context = deny(context, call.id, "It was left to the conversation that this one was forked from.")
    return context
