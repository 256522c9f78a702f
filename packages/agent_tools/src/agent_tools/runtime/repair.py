"""Repairs the history that is about to be sent. What is stored stays as it is."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from agent_core import ContextProtocol, Message
from agent_core.extend import Memo

from ..records.parts import ToolResult, calls_in, results_in
from ..records.pending import closing_result

_IDS = Memo[tuple[str, str]]("tools.ids")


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
    asked = ""
    for answers, asks in _IDS.each(messages, _ids):
        if answers != asked:
            return False
        asked = asks
    return not asked


def _ids(message: Message) -> tuple[str, str]:
    """As strings, which are quicker to compare at every step than lists."""
    answers = "".join(ascii(result.call_id) for result in results_in(message))
    return answers, "".join(ascii(call.id) for call in calls_in(message))
