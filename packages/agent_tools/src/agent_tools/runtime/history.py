"""Keeps the history usable when less is sent than is stored. The log itself is never changed.

- What is sent has exactly one result after each call, whatever a crash, a cut or a hook has left, and no two
  calls share an id.
- ``read_result`` gives back, exactly, whatever was cut or cleared, and the messages that a summary covers. It gives
  nothing that a hook takes out of the messages.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from attrs import evolve

from agent_core import ContextProtocol, Media, Message, Part, Request, Run, Text
from agent_core.extend import transcript
from agent_core.extend.plumbing import Fold, revised_by, wrapped_by_hooks

from ..errors import ToolError
from ..hooks import tool_hooks
from ..records.parts import READ_RESULT, ToolCall, ToolResult, calls_in, changed, results_in
from ..records.pending import closing_result
from ..tools.tool import Tool, ToolContext, tool

_EARLIER = "earlier"
HOW_TO_RECALL = f'To look up the earlier messages themselves, call {READ_RESULT} with call_id="{_EARLIER}".'

_FOOTER_CHARS = 120
_AROUND_CHARS = 200
_MOST_FOUND = 20


async def prepared(run: Run, messages: Sequence[Message]) -> Sequence[Message]:
    if hooks := tool_hooks(run):
        messages = await revised_by(hooks, "prepare_messages", run, messages)
    return messages


class Survey(NamedTuple):
    """What each step must know of the history that it sends."""

    has_cut_result: bool = False
    is_paired: bool = True
    """Up to the last message."""
    unanswered: tuple[str, ...] = ()
    """The ids of the last message's calls."""


_SURVEY = Fold("tools.survey", Survey())


def survey(messages: Sequence[Message]) -> Survey:
    return _SURVEY.of(messages, _surveyed)


def _surveyed(earlier: Survey, messages: Sequence[Message], start: int) -> Survey:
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


def repaired(messages: Sequence[Message], context: ContextProtocol, max_result_chars: int) -> Sequence[Message]:
    """Every call is followed at once by exactly one result, and no result stands without its call."""
    found = survey(messages)
    if found.is_paired and not found.unanswered:
        return messages
    results = {result.call_id: result for m in (*context.messages, *messages) for result in results_in(m)}
    mended = []
    for message in messages:
        if results_in(message):
            message = evolve(message, parts=tuple(p for p in message.parts if not isinstance(p, ToolResult)))
        if message.parts:
            mended.append(message)
        if calls := calls_in(message):
            answers = (results.get(call.id) or closing_result(context, call) for call in calls)
            mended.append(Message("runtime", tuple(answer.shortened(max_result_chars) for answer in answers)))
    return mended


def with_distinct_ids(messages: Sequence[Message]) -> list[Message]:
    """The latest call keeps an id that repeats. Counted from the end, the others' stay the same as old ones drop."""
    later = Counter[str]()

    def renamed(part: Part, answered: Counter[str]) -> Part:
        if isinstance(part, ToolCall):
            later[part.id] += 1
            return changed(part, id=_numbered(part.id, later[part.id]))
        if isinstance(part, ToolResult):
            answered[part.call_id] += 1
            return changed(part, call_id=_numbered(part.call_id, later[part.call_id] + answered[part.call_id]))
        return part

    mended = []
    for message in reversed(messages):
        answered = Counter[str]()
        parts = [renamed(part, answered) for part in reversed(message.parts)]
        mended.append(changed(message, parts=tuple(reversed(parts))))
    return mended[::-1]


def _numbered(call_id: str, number: int) -> str:
    return call_id if number == 1 else f"{call_id}-{number}"


def reading_tool(max_result_chars: int) -> Tool:
    page = max(max_result_chars - _FOOTER_CHARS, 1)  # So that a page is never cut again.

    async def read_result(
        context: ToolContext, call_id: str, start: Annotated[int, {"minimum": 0}] = 0, search: str = ""
    ) -> Any:
        """Read an earlier result that was cut or cleared, from the character at start, or search it for words."""
        text, media = await _stored(context.run, call_id)
        if search.strip():
            return _places(text, search.strip())
        if start + page < len(text) and (start or len(text) > max_result_chars):
            text = f"{text[start : start + page]}\n[Of {len(text):,} characters. Read on with start={start + page}.]"
        elif start:
            text = f"{text[start:]}\n[This is the end.]"
        return [text, *media] if media and not start else text

    return evolve(tool(read_result, name=READ_RESULT, idempotent=True, read_only=True), loop_role="reader")


async def _stored(run: Run, name: str) -> tuple[str, Sequence[Media]]:
    """A result by its call's id, the conversation as text, or one of its attachments by the name that it has there.

    What a hook keeps from the model must not reach it as a result, so the messages pass the hooks as a summary's do.
    """
    request = Request(await prepared(run, run.context.messages[:-1]), purpose="summary")
    request = await revised_by(run.hooks, "after_render", run, request)
    results = [result for message in request.messages for result in results_in(message)]
    if not any(result.call_id == name for result in results):
        results = [result for message in with_distinct_ids(request.messages) for result in results_in(message)]
    for result in reversed(results):
        if result.call_id == name:
            return result.text, result.media
    if name.startswith(_EARLIER):
        attachments: dict[str, Media] = {}

        def told(part: Part) -> Part:
            if isinstance(part, Media) and not part.is_text:
                attachments[key := f"{_EARLIER}-{len(attachments) + 1}"] = part
                return Text(f'[Attached: {part.name or part.media_type}. Its call_id is "{key}".]')
            return part.cleared()

        messages = await _as_sent(run, request)
        text = transcript([evolve(message, parts=map(told, message.parts)) for message in messages])
        if name == _EARLIER:
            return text, ()
        if name in attachments:
            return "See the attachment.", [attachments[name]]
    raise ToolError(f"No result has the call_id {name[:100]!r}. Use the one named where it was cut or cleared.")


async def _as_sent(run: Run, request: Request) -> Sequence[Message]:
    """Its messages after the hooks around a model call. It is stopped where the model would be called."""

    async def stop(request: Request) -> Message:
        raise _Passed(request.messages)

    try:
        await wrapped_by_hooks(run, stop)(request)
    except _Passed as passed:
        messages: Sequence[Message] = passed.args[0]
        return messages
    raise ToolError("The earlier messages cannot be looked up here.")


class _Passed(BaseException):
    """Not an Exception, so that no hook takes it for a failure and tries again."""


def _places(text: str, words: str) -> str:
    """The text around the whole phrase, or else around any of its words."""
    for wanted in ([words], words.split()):
        pattern = re.compile("|".join(map(re.escape, wanted)), re.IGNORECASE)
        places: list[str] = []
        end = 0
        while len(places) <= _MOST_FOUND and (found := pattern.search(text, end)):
            start, end = max(found.start() - _AROUND_CHARS, end), found.end() + _AROUND_CHARS
            places.append(f"[At {start}] {text[start:end]}")
        if places:
            more = [f"[There are more. Read on with start={start}.]"] if len(places) > _MOST_FOUND else []
            return "\n\n".join([*places[:_MOST_FOUND], *more])
    return "Those words are not in it."
