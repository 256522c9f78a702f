"""Turns a run's events into AG-UI events. What AG-UI has no event for is sent as CUSTOM."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import Any

from agent_core import (
    ContextProtocol,
    Event,
    Message,
    ModelFinished,
    ModelRestarted,
    ReasoningDelta,
    Result,
    RunFinished,
    TextDelta,
    Usage,
)
from agent_core.extend import JSONObject, json_text, to_json_value

from ...events import CallFinished, CallProgress, CallStarted, CallWaiting
from ...parts import calls_in
from ...records import Call, calls, record
from .service import error_text
from .views import call_view, message_view, message_views, result_text, usage_view

_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


def custom(name: str, value: Any) -> JSONObject:
    return {"type": "CUSTOM", "name": name, "value": value}


class Translator:
    """One for each reader of a run. ``unanswered`` are calls that the reader has seen without a result."""

    def __init__(self, thread_id: str, run_id: str, unanswered: Iterable[str] = ()) -> None:
        self._ids = {"threadId": thread_id, "runId": run_id}
        self._unanswered = set(unanswered)
        self._messages: list[JSONObject] = []
        self._replies = 0
        self._usage = Usage()
        self._open: str | None = None
        """The kind of message that has started and not ended."""
        self._told = False

    def started(self) -> JSONObject:
        return {"type": "RUN_STARTED", **self._ids}

    def failed(self, error: Exception) -> JSONObject:
        return {"type": "RUN_ERROR", "message": error_text(error), "code": type(error).__name__}

    def rebase(self, context: ContextProtocol) -> Iterator[JSONObject]:
        """The events that follow are those since this context."""
        yield from self._close()
        self._messages, self._usage = message_views(context, running=True), context.usage
        self._replies = sum(message["role"] == "assistant" for message in self._messages)
        if self._told:  # Another worker has taken over, and what the first one streamed no longer counts.
            yield self._all_messages()
            self._unanswered &= {call.id for call in calls(context) if call.status == "pending"}
        yield from self._late_results(context)

    def translate(self, event: Event) -> Iterator[JSONObject]:
        self._told = True
        match event:
            case TextDelta(text) if text:
                yield from self._begin("text")
                yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": self._reply_id, "delta": text}
            case ReasoningDelta(text) if text:
                yield from self._begin("reasoning")
                yield {"type": "REASONING_MESSAGE_CONTENT", "messageId": self._reasoning_id, "delta": text}
            case ModelRestarted():
                yield from self._close()
                yield custom("model_restarted", {"message_id": self._reply_id})
                yield self._all_messages()
            case ModelFinished(message):
                yield from self._reply(message)
            case CallStarted(call):
                yield self._call(call_view(call, "running") | {"started_at": time.time()})
            case CallProgress(call_id, text):
                yield custom("call_progress", {"call_id": call_id, "text": text})
            case CallWaiting(call):
                yield self._call(call_view(call))
            case CallFinished(call):
                yield from self._result(call)
            case RunFinished(result):
                yield from self._close()
                yield from self._late_results(result.context)
                yield {"type": "RUN_FINISHED", **self._ids, **_ending(result)}

    @property
    def _reply_id(self) -> str:
        return f"assistant-{self._replies + 1}"

    @property
    def _reasoning_id(self) -> str:
        return f"{self._reply_id}-reasoning"

    def _begin(self, kind: str) -> Iterator[JSONObject]:
        if self._open == kind:
            return
        yield from self._close()
        self._open = kind
        if kind == "text":
            yield {"type": "TEXT_MESSAGE_START", "messageId": self._reply_id, "role": "assistant"}
        else:
            yield {"type": "REASONING_START", "messageId": self._reasoning_id}
            yield {"type": "REASONING_MESSAGE_START", "messageId": self._reasoning_id, "role": "reasoning"}

    def _close(self) -> Iterator[JSONObject]:
        if self._open == "text":
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._reply_id}
        elif self._open == "reasoning":
            yield {"type": "REASONING_MESSAGE_END", "messageId": self._reasoning_id}
            yield {"type": "REASONING_END", "messageId": self._reasoning_id}
        self._open = None

    def _reply(self, message: Message) -> Iterator[JSONObject]:
        yield from self._close()
        for call in calls_in(message):
            self._unanswered.add(call.id)
            about = {"toolCallId": call.id}
            yield {"type": "TOOL_CALL_START", **about, "toolCallName": call.name, "parentMessageId": self._reply_id}
            yield {"type": "TOOL_CALL_ARGS", **about, "delta": json_text(call.arguments)}
            yield {"type": "TOOL_CALL_END", **about}
        view = message_view(self._reply_id, message, {c.id: call_view(record(c, None)) for c in calls_in(message)})
        self._messages.append(view)
        self._replies += 1
        self._usage += message.usage or Usage()
        yield custom("reply", view)
        yield custom("usage", usage_view(self._usage))

    def _call(self, view: JSONObject) -> JSONObject:
        if self._messages and "calls" in (last := self._messages[-1]):
            self._messages[-1] = last | {"calls": [view if old["id"] == view["id"] else old for old in last["calls"]]}
        return custom("call", view)

    def _result(self, call: Call) -> Iterator[JSONObject]:
        self._unanswered.discard(call.id)
        about = {"messageId": f"{call.id}-result", "toolCallId": call.id, "role": "tool"}
        yield {"type": "TOOL_CALL_RESULT", **about, "content": result_text(call)}
        yield self._call(call_view(call))

    def _late_results(self, context: ContextProtocol) -> Iterator[JSONObject]:
        """A call that is denied, overtaken by a new message or stopped ends without an event of its own."""
        for call in calls(context) if self._unanswered else ():
            if call.id in self._unanswered and call.status != "pending":
                yield from self._result(call)

    def _all_messages(self) -> JSONObject:
        return {"type": "MESSAGES_SNAPSHOT", "messages": [m for view in self._messages for m in _as_messages(view)]}


def _as_messages(view: JSONObject) -> Iterator[JSONObject]:
    if view.get("reasoning"):
        yield {"id": f"{view['id']}-reasoning", "role": "reasoning", "content": view["reasoning"]}
    made = view.get("calls", ())
    tool_calls = [
        {"id": c["id"], "type": "function", "function": {"name": c["name"], "arguments": json_text(c["arguments"])}}
        for c in made
    ]
    yield {"id": view["id"], "role": view["role"], "content": view["text"]} | (
        {"toolCalls": tool_calls} if made else {}
    )
    for call in made:
        if call["result"] is not None:
            yield {"id": f"{call['id']}-result", "role": "tool", "toolCallId": call["id"], "content": call["result"]}


def _ending(result: Result[Any]) -> JSONObject:
    if result.status == "cancelled":
        return {"outcome": {"type": "cancelled"}}
    if result.status == "paused":
        interrupts = [_interrupt(call) for call in calls(result.context) if call.waiting_for]
        return {"outcome": {"type": "interrupt", "interrupts": interrupts}}
    return {"outcome": {"type": "success"}} | (
        {} if result.output is None else {"result": to_json_value(result.output)}
    )


def _interrupt(call: Call) -> JSONObject:
    about = {"id": call.id, "toolCallId": call.id}
    if call.waiting_for == "result":
        return about | {"reason": "input_required", "message": f"Give the result of {call.name}."}
    return about | {"reason": "tool_call", "message": f"Approve {call.name}?", "responseSchema": _APPROVAL_SCHEMA}
