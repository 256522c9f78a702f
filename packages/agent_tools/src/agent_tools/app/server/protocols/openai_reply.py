"""A turn as the text of one reply, for OpenAI's clients.

That protocol can neither take text back nor ask for a decision, so both are said in words. Leaving a stream stops the
turn. A plain request's turn goes on, for its retry to collect.
"""

from __future__ import annotations

import os.path
import re
from asyncio import to_thread
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import Any

from agent_core import (
    Agent,
    AgentError,
    Context,
    Event,
    Message,
    Model,
    ModelFinished,
    ModelRestarted,
    Result,
    RunFinished,
    Settings,
    TextDelta,
    Usage,
)
from agent_core.extend import JSONObject, to_json_value
from agent_core.extend.plumbing import json_text

from ....conversations.conversations import charge
from ....conversations.transcript import RESUMABLE_ENDINGS
from ....records.parts import as_text
from ....records.pending import open_calls
from ...status import awaited, latest_calls
from ..rendering import views
from ..service import Visit, end_of_turn
from .clients import followed
from .openai_history import Place, Said

_CORRECTION = "\n\n[The reply broke off and was written again. From where it differs:]\n\n"
_WITHDRAWAL = "\n\n[The end of this reply was taken back.]"
_FENCE = re.compile(r"^ *(`{3,}(?!.*`)|~{3,})(.*)", re.MULTILINE)
_DECISIONS = {"approval": "It waits for your approval.", "result": "It waits for your answer.", None: ""}
_FINISH_REASONS = {"length": "length", "filter": "content_filter"}

Pieces = AsyncGenerator[str | JSONObject, None]
"""A reply's text, and last its ``finish_reason`` and ``usage``."""


async def chore(
    visit: Visit, said: Sequence[Said], model: Model, settings: Settings, instructions: str | None
) -> Pieces:
    """It is not stored, but passes the agent's hooks and counts against the owner."""
    agent = visit.store.agent
    bare = Agent(model, hooks=agent.hooks, budget=agent.budget, fallbacks=agent.fallbacks, settings=settings)
    log = [*([Message.user(instructions)] if instructions else []), *(each.message for each in said[:-1])]
    result = await bare.arun(list(said[-1].content), context=Context(log), deps=visit.deps)
    await to_thread(charge, visit.store, visit.owner, result.charges)
    yield result.text
    yield _ending(result, result.usage)


async def answer(visit: Visit, where: Place, settings: Settings, page: str, streams: bool) -> Pieces:
    chat, is_typed, reply = where.chat, bool(visit.store.agent.typed_output), Reply()
    try:
        context = await _at_rest(visit, where, streams)
        has_begun = where.is_repeated and (bool(where.inputs(context)) or not where.new)
        start = min(where.inputs(context), default=where.at) if has_begun else len(context.messages)
        if streams and not is_typed:
            yield reply.add_stored(context.messages[start:])
        content = None if has_begun else [item for said in where.new for item in said.content]
        turn = followed(visit, chat, await visit.start(chat, content, settings=settings), stops=streams)
        async with aclosing(turn):
            async for event in turn:
                if isinstance(event, RunFinished):
                    result = event.result
                elif streams and not is_typed:
                    yield reply.add(event)
        log = result.context.messages
        if not streams and not is_typed:
            yield reply.add_stored(log[start:])
        yield reply.end(_last_words(result, is_typed, f"{page}/#c={chat.id}"))
        await to_thread(where.note, owed=result.status == "paused", reply=reply.text, length=len(log))
    except BaseException:
        with suppress(AgentError):
            await to_thread(where.note, owed=True)
        raise
    yield _ending(result, Context(log[start:]).usage)


async def _at_rest(visit: Visit, where: Place, stops: bool) -> Context:
    """Lets the turn end that is going on, such as the one that an approval on the page has set going."""
    chat = where.chat
    if await to_thread(chat.is_running):
        await end_of_turn(chat)
    context = await to_thread(lambda: chat.context)
    # A new message would close the calls that a program has decided and nobody has resumed.
    if not where.is_repeated and where.asked.follows_a_pause and _is_decided(context):
        async with aclosing(followed(visit, chat, await visit.start(chat), stops=stops)) as events:
            async for _ in events:
                pass
    return await to_thread(lambda: chat.context)


def _is_decided(context: Context) -> bool:
    return bool(open_calls(context)) and views.status_of(context) == "unfinished"


def _last_words(result: Result[Any], is_typed: bool, link: str) -> str:
    """What the model's text leaves unsaid."""
    if result.status == "paused":
        waits = ((call, _DECISIONS.get(call.waiting_for) or awaited(call)) for call in latest_calls(result.context))
        lines = [f"`{call.name}` ({call.id}) is paused. {wait}" for call, wait in waits if wait]
        advice = f"Open {link} to deal with it, then write here to go on. Writing here first cancels it, even a yes."
        return "\n\n".join([*lines, advice])
    if result.status == "cancelled":
        return "[The reply was stopped.]"
    if is_typed:
        return json_text(to_json_value(result.output)) if result.status == "done" else result.text
    is_from_a_tool = result.status == "done" and result.context.messages[-1].role != "assistant"
    return as_text(result.output) if is_from_a_tool else ""


class Reply:
    """The text for the client, which only grows. Each method gives what it adds.

    When a model call starts again, what the client has already is left out. If the new text differs, a note says so.
    """

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._attempt = ""
        """The text of the present model call."""
        self._void = ""
        """The text that the client has of a model call that started again, until the new one has caught up with it."""
        self._gap = ""
        """What goes before the next text, if any comes."""

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def add(self, event: Event) -> str:
        match event:
            case TextDelta(text):
                self._attempt += text
                return self._say(self._beyond_void() if self._void else text)
            case ModelRestarted():
                self._void, self._attempt = self._void or self._attempt, ""
            case ModelFinished(message):
                if self._pieces and not self._void and message.finish_reason not in RESUMABLE_ENDINGS:
                    self._gap = "\n\n"
                self._attempt = ""
        return ""

    def add_stored(self, log: Sequence[Message]) -> str:
        replies = [each for at, each in enumerate(log) if each.role == "assistant" and not views.is_rejected(log, at)]
        return "".join(self.add(TextDelta(each.text)) + self.add(ModelFinished(each)) for each in replies)

    def end(self, words: str) -> str:
        withdrawal = self._say(self._end_of_code() + _WITHDRAWAL if self._void else "")
        self._gap = self._end_of_code() + "\n\n" if self._pieces else ""
        return withdrawal + self._say(words)

    def _end_of_code(self) -> str:
        """Or a note would be shown as a part of the code that it interrupts."""
        fence = _open_fence(self.text)
        return f"\n{fence[0].removesuffix(fence[2])}" if fence else ""

    def _beyond_void(self) -> str:
        void, attempt = self._void, self._attempt
        shared = os.path.commonprefix([void, attempt])  # noqa: RUF071 - These are no paths.
        if shared == attempt != void:
            return ""
        self._void = ""
        if shared == void:
            return attempt[len(void) :]
        start = len(re.sub(r"[!-~]{1,40}\Z", "", shared))  # Of the word, and in code of the line.
        if _open_fence(shared):
            start = shared.rfind("\n") + 1
        fence = _open_fence(shared[:start])
        return self._end_of_code() + _CORRECTION + (f"{fence[0]}\n" if fence else "") + attempt[start:]

    def _say(self, text: str) -> str:
        if text:
            text, self._gap = self._gap + text, ""
            self._pieces.append(text)
        return text


def _open_fence(text: str) -> re.Match[str] | None:
    """The first line of the code block that the text ends in."""
    opened = None
    for fence in _FENCE.finditer(text):
        if opened is None:
            opened = fence
        elif fence[1].startswith(opened[1]) and not fence[2].strip():
            opened = None
    return opened


def _ending(result: Result[Any], usage: Usage) -> JSONObject:
    read, written = usage.input_tokens or 0, usage.output_tokens or 0
    counts = {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens or 0},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }
    reason = result.message.finish_reason if result.message and result.status != "paused" else None
    return {"finish_reason": _FINISH_REASONS.get(reason or "", "stop"), "usage": counts}
