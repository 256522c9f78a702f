"""The route for the Vercel AI SDK's ``useChat``: it takes the client's request, and streams UI message chunks.

The stored conversation is what counts. Only the client's last message is read, as new input or as answers to waiting
calls. Closing the connection stops the turn.
"""

from __future__ import annotations

import asyncio
from asyncio import to_thread
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from agent_core import (
    Context,
    Event,
    Media,
    Message,
    ModelFinished,
    ModelRestarted,
    ReasoningDelta,
    Result,
    RunFinished,
    TextDelta,
)
from agent_core.extend import Events, JSONObject, Shape, ValidationError, to_json_value

from ....conversations import Conversation, ConversationNotFoundError
from ....errors import DecisionError, ToolError
from ....events import CallFinished, CallStarted
from ....records.calls import Call, calls
from ....records.citations import Retrieved
from ....records.parts import calls_in
from ....runtime.agents import unwrapped
from ...status import waiting_calls
from .. import bodies
from ..bodies import TEXT, Decision, object_schema
from ..errors import error_text, log_exception, result_text
from ..rendering import views
from ..responses import batched, event_stream
from ..service import Visit

_SENT_AT = "ai_sdk.sent_at."
"""With the client's id of a user message, the state key for the length of the log when it came."""

# Only what is read here. The protocol grows, so other fields are let through.
_ID = TEXT | {"maxLength": 200}
_APPROVAL = object_schema(["id"], id=TEXT, approved={"type": "boolean"}, reason=TEXT)
_PART_TEXTS = dict.fromkeys(["type", "text", "url", "filename", "toolCallId", "state", "errorText"], TEXT)
_PART = object_schema(["type"], approval=_APPROVAL, **_PART_TEXTS)
_MESSAGE = object_schema(["id", "role", "parts"], id=_ID, role=TEXT, parts={"type": "array", "items": _PART})
_INPUT = Shape(object_schema(["id", "messages"], id=TEXT, messages={"type": "array", "items": _MESSAGE, "minItems": 1}))

_FINISH_REASONS = {None: "stop", "stop": "stop", "length": "length", "filter": "content-filter"}
_ENDED = ("output-available", "output-error", "output-denied")


async def respond(visit: Visit, request: Request) -> Response:
    given = await to_thread(_INPUT.load, await bodies.read_json(request))
    last = given["messages"][-1]
    if last["role"] == "user":
        content = await to_thread(_content, last)
        chat = await to_thread(_open, visit, given)
        events, chunks = await _answer(visit, chat, given, content), Chunks([])
    else:
        chat = await to_thread(visit.store.get, given["id"], owner=visit.owner)
        decisions = await to_thread(lambda: _decisions(last, chat.context))
        events, chunks = await visit.start(chat, decisions=decisions), Chunks(last["parts"])
    chunks.retrieved = await to_thread(lambda: Retrieved(chat.context.messages))
    response = event_stream(batched(_translated(visit, chat, events, chunks), visit.service.tasks), last="[DONE]")
    response.headers["x-vercel-ai-ui-message-stream"] = "v1"
    return response


async def _translated(
    visit: Visit, chat: Conversation[Any], events: Events, chunks: Chunks
) -> AsyncGenerator[JSONObject, None]:
    try:
        async with aclosing(events):
            yield {"type": "start"}
            async for event in events:
                log_exception(event)
                for chunk in chunks.translate(event):
                    yield chunk
    except (asyncio.CancelledError, GeneratorExit):
        if not chunks.finished:  # Closing the connection is this client's only way to say "stop".
            await to_thread(chat.cancel)
        raise
    except Exception as error:
        await visit.keep_error(chat, error)
        yield {"type": "error", "errorText": error_text(error)}


def _open(visit: Visit, given: JSONObject) -> Conversation[Any]:
    """A chat that began elsewhere brings its text. Its calls are left out: the server did not make them."""
    try:
        return visit.store.get(given["id"], owner=visit.owner)
    except ConversationNotFoundError:
        pass
    log: list[Message] = []
    state = {}
    for message in given["messages"][:-1]:
        if message["role"] == "user":
            state[_SENT_AT + message["id"]] = len(log)
            log.append(Message.user(*_content(message)))
        elif message["role"] == "assistant" and _text(message):
            log.append(Message.assistant(_text(message)))
    return visit.store.create(id=given["id"], owner=visit.owner, context=Context(log, state))


async def _answer(visit: Visit, chat: Conversation[Any], given: JSONObject, content: list[str | Media]) -> Events:
    """A message that has come before is being edited, or wants another answer. Either makes a version."""
    key, context = _SENT_AT + given["messages"][-1]["id"], await to_thread(lambda: chat.context)
    log, sent_at = context.messages, context.state.get(key)
    inputs = [position for position, message in enumerate(log) if message.role == "user"]
    if sent_at is not None:
        position = next((position for position in inputs if position >= sent_at), None)
    elif inputs and given.get("trigger") == "regenerate-message" and log[inputs[-1]] == Message.user(*content):
        position = inputs[-1]
    elif inputs and given.get("messageId"):
        raise HTTPException(409, "That message did not come through this route, so it cannot be replaced from here.")
    else:
        position = None
    if position is None:
        await to_thread(chat.set_state, {key: len(log)})
        return await visit.start(chat, content)
    if log[position] == Message.user(*content):
        return await visit.start_again(chat, position, None)
    return await visit.start_again(chat, position, content)


def _text(message: JSONObject) -> str:
    return "\n".join(part.get("text", "") for part in message["parts"] if part["type"] == "text")


def _content(message: JSONObject) -> list[str | Media]:
    return bodies.content_of(bodies.NewMessage(_text(message), list(_attachments(message))))


def _attachments(message: JSONObject) -> Iterator[bodies.Attachment]:
    for part in message["parts"]:
        if part["type"] == "file":
            head, _, data = part.get("url", "").partition(",")
            if not (head.startswith("data:") and head.endswith(";base64")):
                raise ValidationError("a file needs a data URL in base64.")
            yield bodies.Attachment(data, part.get("filename"))


def _decisions(message: JSONObject, context: Context) -> list[Decision]:
    """The store says which calls wait, and with what arguments. The client only answers."""
    waiting = {call.id: call.waiting_for for call in waiting_calls(context)}
    decisions = []
    for part in message["parts"]:
        id, state, approval = part.get("toolCallId", ""), part.get("state"), part.get("approval", {})
        if waiting.get(id) == "approval" and state == "approval-responded":
            decisions.append(
                Decision(id, "approve" if approval.get("approved") else "deny", reason=approval.get("reason", ""))
            )
        elif waiting.get(id) == "result" and state == "output-available":
            decisions.append(Decision(id, "supply", value=part.get("output")))
        elif waiting.get(id) == "result" and state == "output-error":
            decisions.append(Decision(id, "supply", value=ToolError(part.get("errorText", "The tool failed."))))
    if not decisions and views.status_of(context) != "unfinished":
        raise DecisionError("The request answers no call that waits, and has no new message.")
    return decisions


class Chunks:
    """Translates a run's events for one response. ``parts`` are those of the client's message that it continues.

    A call is announced once it runs or waits. One that is only queued would keep the client from sending its answers.
    """

    def __init__(self, parts: Iterable[JSONObject]) -> None:
        self.finished = False
        self.retrieved = Retrieved()
        self._states = {part["toolCallId"]: part.get("state") for part in parts if "toolCallId" in part}
        """Of the calls that the client knows, in its words."""
        self._made: set[str] = set()
        self._open: JSONObject | None = None
        """The chunk that will end the text or reasoning that has started."""
        self._blocks = 0
        self._in_step = self._in_reply = False
        self._finish_reason = "stop"

    def translate(self, event: Event) -> Iterator[JSONObject]:
        if isinstance(inner := unwrapped(event), CallFinished):
            self.retrieved.add(inner.call.details)
        match inner:
            case TextDelta(text) if text:
                yield from self._delta("text", text)
            case ReasoningDelta(text) if text:
                yield from self._delta("reasoning", text)
            case ModelRestarted() if self._in_reply:
                yield from self._close()
                self._in_reply = False
                yield {"type": "data-void", "data": {}}  # The protocol cannot take text back.
            case ModelFinished(message):
                yield from self._reply(message)
            case CallStarted(call) if call.parent is None:
                yield from self._announce(call)
            case CallFinished(call) if call.parent is None or call.id in self._states:
                yield from self._result(call)
            case RunFinished(result):
                self.finished = True
                yield from self._end(result)

    def _new_step(self) -> Iterator[JSONObject]:
        if self._in_step:
            yield {"type": "finish-step"}
        self._in_step = True
        yield {"type": "start-step"}

    def _delta(self, kind: str, text: str) -> Iterator[JSONObject]:
        if not self._in_reply:
            self._in_reply = True
            yield from self._new_step()
        if self._open is None or self._open["type"] != f"{kind}-end":
            yield from self._close()
            self._blocks += 1
            self._open = {"type": f"{kind}-end", "id": str(self._blocks)}
            yield self._open | {"type": f"{kind}-start"}
        yield self._open | {"type": f"{kind}-delta", "delta": text}

    def _close(self) -> Iterator[JSONObject]:
        if self._open:
            yield self._open
        self._open = None

    def _reply(self, message: Message) -> Iterator[JSONObject]:
        yield from self._close() if self._in_reply else self._new_step()
        self._in_reply = False
        self._finish_reason = _FINISH_REASONS.get(message.finish_reason, "other")
        self._made.update(call.id for call in calls_in(message))
        for source in views.source_views(message, self.retrieved):
            named = {"sourceId": source["url"], "title": source["title"]}
            if "path" in source:
                yield {"type": "source-document", **named, "mediaType": "text/plain", "filename": source["path"]}
            else:
                yield {"type": "source-url", **named, "url": source["url"]}

    def _announce(self, call: Call) -> Iterator[JSONObject]:
        if call.id not in self._states:
            self._states[call.id] = "input-available"
            yield {
                "type": "tool-input-available",
                "toolCallId": call.id,
                "toolName": call.name,
                "input": call.arguments,
            }

    def _result(self, call: Call) -> Iterator[JSONObject]:
        yield from self._announce(call)
        if self._states[call.id] in _ENDED:
            return
        chunk: JSONObject = {"type": "tool-output-error", "errorText": result_text(call)}
        if call.status == "ok":
            chunk = {"type": "tool-output-available", "output": to_json_value(call.result)}
        elif call.status == "denied":
            chunk = {"type": "tool-output-denied"}
        self._states[call.id] = chunk["type"].removeprefix("tool-")
        yield chunk | {"toolCallId": call.id}

    def _ask(self, waiting: list[Call]) -> Iterator[JSONObject]:
        # The client answers once its last step is settled, which a call with a waiting one inside it never is.
        if any(call.parent and call.id not in self._states for call in waiting):
            yield from self._new_step()
        for call in waiting:
            yield from self._announce(call)
            if call.waiting_for == "approval" and self._states[call.id] != "approval-requested":
                request = {"type": "tool-approval-request", "approvalId": call.id, "toolCallId": call.id}
                yield request | ({"approvalDescriptor": {"reason": call.reason}} if call.reason else {})

    def _end(self, result: Result[Any]) -> Iterator[JSONObject]:
        yield from self._close()
        for call in calls(result.context):  # One that is denied or stopped ends without an event.
            if call.status != "pending" and (call.id in self._states or call.id in self._made):
                yield from self._result(call)
        if result.status == "paused":
            self._finish_reason = "tool-calls"
            yield from self._ask(waiting_calls(result.context))
        if self._in_step:
            yield {"type": "finish-step"}
        if result.status == "cancelled":
            yield {"type": "abort"}
        else:
            yield {"type": "finish", "finishReason": self._finish_reason}
