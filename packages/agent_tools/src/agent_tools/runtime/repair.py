"""Repairs the history that is about to be sent. What is stored stays as it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from attrs import evolve

from agent_core import ContextProtocol, Message
from agent_core.extend import Fold

from ..records.parts import ToolCall, ToolResult, calls_in, results_in
from ..records.pending import closing_result


class Survey(NamedTuple):
    """What each step must know of the history that it sends."""

    has_cut_result: bool = False
    is_paired: bool = True
    """Up to the last message."""
    unanswered: tuple[str, ...] = ()
    """The ids of the last message's calls."""


_SURVEY = Fold("tools.survey", Survey())


def survey(messages: Sequence[Message]) -> Survey:
    return _SURVEY.of(messages, _extend)


def repair(messages: Sequence[Message], context: ContextProtocol, max_result_chars: int) -> Sequence[Message]:
    """Every call is followed at once by exactly one result, and no result stands without its call."""
    found = survey(messages)
    if found.is_paired and not found.unanswered:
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


def _extend(earlier: Survey, messages: Sequence[Message], start: int) -> Survey:
    has_cut_result, is_paired, unanswered = earlier
    for message in messages[start:]:
        asked, answered = [], []
        for part in message.parts:
            if isinstance(part, ToolCall):
                asked.append(part.id)
            elif isinstance(part, ToolResult):
                answered.append(part.call_id)
                has_cut_result = has_cut_result or part.limit is not None
        is_paired = is_paired and tuple(answered) == unanswered
        unanswered = tuple(asked)
    return Survey(has_cut_result, is_paired, unanswered)
