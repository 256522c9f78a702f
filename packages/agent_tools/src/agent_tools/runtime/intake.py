"""Makes a reply's calls safe to store, whoever wrote them."""

from __future__ import annotations

import os
from collections.abc import Sequence

from attrs import evolve

from agent_core import ContextProtocol, Message
from agent_core.extend import Fold

from ..records.nesting import SEPARATOR
from ..records.parts import ToolCall, calls_in
from ..records.pending import RETIRED_IDS
from ..tools.toolset import ToolSet

MAX_CALLS = 10_000
"""In one reply."""

_STOPPED = {
    "length": "The reply was cut off at the output token limit, so this call may be incomplete and was not run. "
    "Send it again in smaller pieces.",
    "filter": "The reply was stopped by a content filter, so this call was not run.",
    "other": "The reply did not end normally ({reason}), so this call was not run.",
}
_CALL_IDS = Fold("tools.call_ids", frozenset[str]())


def call_ids(context: ContextProtocol) -> set[str]:
    """Those that a new call may not have."""
    return {*_CALL_IDS.of(context.messages, _add_ids), *context.state.get(RETIRED_IDS, ())}


def _add_ids(ids: frozenset[str], messages: Sequence[Message], start: int) -> frozenset[str]:
    return ids.union([call.id for message in messages[start:] for call in calls_in(message)])


def admit(reply: Message, toolset: ToolSet, used_ids: set[str]) -> Message:
    """Gives each call its tool's real name, an id of its own and exact numbers, and marks the calls of a cut reply."""
    made = calls_in(reply)
    if not made:
        return reply
    if len(made) > MAX_CALLS:  # To answer each would cost as much as to run them.
        excess = f"The reply had {len(made):,} calls, and may have {MAX_CALLS:,}, so none was run. Make fewer at once."
        others = (part for part in reply.parts if not isinstance(part, ToolCall))
        reply = evolve(reply, parts=(*others, evolve(made[0], problem=excess)))
    nonce = os.urandom(8).hex()
    stopped = _STOPPED.get(reply.finish_reason or "", "").format(reason=reply.native_finish_reason)
    parts = list(reply.parts)
    for position, call in enumerate(parts):
        if isinstance(call, ToolCall):
            call_id = fresh_id(call.id, used_ids)
            name = toolset.real_name(call.name) or "unnamed"
            # Gemini ends abnormally when it calls a tool that is not there, and that is a mistake it can correct.
            is_mistake = reply.finish_reason == "other" and name not in toolset.tools
            problem = stopped if stopped and not is_mistake else call.problem
            tool = toolset.tools.get(name)
            arguments = tool.arguments.exact(call.arguments) if tool else call.arguments
            parts[position] = evolve(call, id=call_id, name=name, arguments=arguments, problem=problem, nonce=nonce)
    return evolve(reply, parts=tuple(parts))


def fresh_id(call_id: str, used_ids: set[str]) -> str:
    """The id if it will do, or else a new one. Either is added to ``used_ids``."""
    number = len(used_ids)
    # With the separator in it, an id could pass for that of an inner call.
    while not call_id.strip() or call_id in used_ids or SEPARATOR in call_id:
        number += 1
        call_id = f"call{number:05}"  # Nine letters and digits, which even Mistral takes.
    used_ids.add(call_id)
    return call_id
