"""Repairs the history that is about to be sent. What is stored stays as it is."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from agent_core import ContextProtocol, Message

from ..notes import closing_result
from ..parts import ToolResult, calls_in, results_in


def repair(messages: Sequence[Message], context: ContextProtocol, max_result_chars: int) -> Sequence[Message]:
    """Every call is followed at once by exactly one result, and no result stands without its call."""
    if _is_paired(messages):
        return messages
    results = {result.call_id: result for m in (*context.messages, *messages) for result in results_in(m)}
    repaired = []
    for message in messages:
        if results_in(message):
            message = evolve(message, parts=tuple(p for p in message.parts if not isinstance(p, ToolResult)))
        if message.parts:
            repaired.append(message)
        if calls := calls_in(message):
            answers = (results.get(call.id) or closing_result(context, call) for call in calls)
            repaired.append(Message("runtime", tuple(answer.shortened(max_result_chars) for answer in answers)))
    return repaired


def _is_paired(messages: Sequence[Message]) -> bool:
    asked: list[str] = []
    for message in messages:
        if (ids := message.memo.get("tools.ids")) is None:
            ids = message.memo["tools.ids"] = (
                [r.call_id for r in results_in(message)],
                [c.id for c in calls_in(message)],
            )
        if ids[0] != asked:
            return False
        asked = ids[1]
    return not asked
