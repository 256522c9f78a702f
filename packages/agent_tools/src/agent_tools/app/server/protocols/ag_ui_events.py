"""A run's events as AG-UI events, for AG-UI clients and for the page.

What AG-UI has no event for is sent as CUSTOM. A message that starts is ended before the next begins, and a call that
ends without an event of its own still gets its result.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from typing import Any

from attrs import asdict, evolve, frozen

from agent_core import (
    Compacted,
    Context,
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
from agent_core.extend import JSONObject, to_json_value
from agent_core.extend.plumbing import json_text

from ....conversations import Snapshot
from ....events import CallFinished, CallProgress, CallStarted, CallWaiting
from ....records.calls import Call, calls, record
from ....records.citations import Retrieved
from ....records.parts import ToolCall, calls_in
from ....records.pending import inner_id
from ....runtime.agents import SubagentEvent, unwrapped
from ....sources.planning import plan_in
from ...status import waiting_calls
from ..bodies import TEXT, object_schema
from ..errors import error_text, result_text
from ..rendering.views import call_view, compaction_view, reply_view

STATE = "ag_ui.state"
"""The conversation's state key for the state that it shares with a client."""

APPROVAL = object_schema(["approved"], approved={"type": "boolean"}, editedArgs={"type": "object"}, reason=TEXT)
"""The answer to an interrupt that asks for approval."""


def custom(name: str, value: Any) -> JSONObject:
    return {"type": "CUSTOM", "name": name, "value": value}


@frozen(kw_only=True)
class Client:
    """What an AG-UI client has when its run begins."""

    messages: list[JSONObject]
    unanswered: set[str]
    """The ids of the calls that it shows without a result."""
    answered: set[str]
    """The ids of the calls whose results it has sent, and would list twice if they came back."""
    tools: set[str]
    """The names of those that it runs. A call of one is left open for it, and is no interrupt."""
    state: Any


class Translator:
    """Translates one run for one reader: an AG-UI ``client``, or else the page."""

    def __init__(self, thread_id: str, run_id: str, client: Client | None = None) -> None:
        self._ids, self._client = {"threadId": thread_id, "runId": run_id}, client
        self._unanswered = set(client.unanswered if client else ())
        self._messages = list(client.messages if client else ())
        self.start_times: dict[str, float] = {}
        """Of the calls that were running when this reader joined, whose events come late."""
        self.retrieved = Retrieved()
        self._replies = 0
        self._usage = Usage()
        self._open: str | None = None
        """The kind of message that has started and not ended."""
        self._has_sent_events = False
        self._is_taken_back = False
        """Whether the reply's text was taken back, and no other has come."""

    def started(self) -> JSONObject:
        return {"type": "RUN_STARTED", **self._ids}

    def failed(self, error: Exception) -> JSONObject:
        return {"type": "RUN_ERROR", "message": error_text(error), "code": type(error).__name__}

    def _rebase(self, context: Context) -> Iterator[JSONObject]:
        """The events that follow are those since this context."""
        replies = [message for message in context.messages if message.role == "assistant"]
        if self._has_sent_events:  # Another worker has taken over from what the first one had saved.
            for saved in replies[self._replies :]:
                yield from self._reply(saved)
            yield from self._drop_unfinished()
        self._replies, self._usage = len(replies), context.usage
        yield from self._late_results(context)

    def translate(self, event: Event) -> Iterator[JSONObject]:
        match unwrapped(event):
            case Snapshot(context):
                yield from self._rebase(context)
            case TextDelta(text) if text:
                yield from self._begin("text")
                yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": self._reply_id, "delta": text}
            case ReasoningDelta(text) if text:
                yield from self._begin("reasoning")
                yield {"type": "REASONING_MESSAGE_CONTENT", "messageId": self._reasoning_id, "delta": text}
            case ModelRestarted():
                self._is_taken_back = True
                yield from self._drop_unfinished()
            case ModelFinished(message):
                yield from self._reply(message)
            case Compacted(kind="cleared" | "summary") as change:
                yield custom("compacted", compaction_view(change, self._reply_id))
            case CallStarted(call):
                yield custom("call", call_view(call, "running", self.start_times.get(call.id, time.time())))
            case SubagentEvent() as wrapped:  # Its calls are listed as it makes them, and may begin in another order.
                yield from (custom("call", call_view(call)) for call in _calls_made(wrapped))
            case CallProgress(call_id, text):
                yield custom("call_progress", {"call_id": call_id, "text": text})
            case CallWaiting(call):
                yield custom("call", call_view(call))
            case CallFinished(call):
                self.retrieved.add(call.details)
                yield from self._result(call)
                if not call.parent and (plan := plan_in(call)) is not None:
                    yield custom("plan", {"steps": plan})
            case RunFinished(result):
                yield from self._end(result)
        self._has_sent_events |= not isinstance(event, Snapshot)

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
        self._open, self._is_taken_back = kind, False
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
            yield from self._announce(call, self._reply_id)
        made = [call_view(record(call, None)) for call in calls_in(message)]
        rejected, self._is_taken_back = self._is_taken_back and not made, False
        view = reply_view(self._reply_id, message, made, self.retrieved, rejected=rejected)
        if not rejected:
            self._messages += _as_messages(self._reply_id, message)
        self._replies += 1
        self._usage += message.usage or Usage()
        yield custom("reply", view)
        yield custom("usage", asdict(self._usage))

    def _announce(self, call: ToolCall | Call, reply_id: str) -> Iterator[JSONObject]:
        self._unanswered.add(call.id)
        about = {"toolCallId": call.id}
        yield {"type": "TOOL_CALL_START", **about, "toolCallName": call.name, "parentMessageId": reply_id}
        yield {"type": "TOOL_CALL_ARGS", **about, "delta": json_text(call.arguments)}
        yield {"type": "TOOL_CALL_END", **about}

    def _result(self, call: Call) -> Iterator[JSONObject]:
        is_the_clients = self._client and call.id in self._client.answered
        if call.id in self._unanswered or not (call.parent or is_the_clients):
            self._unanswered.discard(call.id)
            id, fields = f"{call.id}-result", {"toolCallId": call.id, "role": "tool", "content": result_text(call)}
            self._messages.append({"id": id, **fields})
            yield {"type": "TOOL_CALL_RESULT", "messageId": id, **fields}
        yield custom("call", call_view(call))

    def _late_results(self, context: Context) -> Iterator[JSONObject]:
        """A call that is denied, overtaken by a new message or stopped ends without an event of its own."""
        for call in calls(context) if self._unanswered else ():
            if call.id in self._unanswered and call.status != "pending":
                yield from self._result(call)

    def _end(self, result: Result[Any]) -> Iterator[JSONObject]:
        context, client = result.context, self._client
        if client and context.state.get(STATE) != client.state:
            yield {"type": "STATE_SNAPSHOT", "snapshot": context.state.get(STATE, {})}
        yield from self._close()
        yield from self._late_results(context)
        for call in waiting_calls(context):  # An interrupt names a tool call, so that a client can show it.
            if call.parent and call.id not in self._unanswered:
                yield from self._announce(call, f"assistant-{self._replies}")
        if context.usage != self._usage:  # Sub-agents and summaries have added to it.
            yield custom("usage", asdict(context.usage))
        yield {"type": "RUN_FINISHED", **self._ids, **_ending(result, client.tools if client else ())}

    def _drop_unfinished(self) -> Iterator[JSONObject]:
        """AG-UI cannot take text back, so a client is given its list of messages without it."""
        yield from self._close()
        yield custom("model_restarted", {"message_id": self._reply_id})
        if self._client:
            yield {"type": "MESSAGES_SNAPSHOT", "messages": list(self._messages)}


def _calls_made(event: Event, parent: str | None = None) -> Iterator[Call]:
    if isinstance(event, SubagentEvent):
        yield from _calls_made(event.event, inner_id(parent, event.call_id))
    elif isinstance(event, ModelFinished):
        for call in calls_in(event.message):
            yield record(evolve(call, id=inner_id(parent, call.id)), None, parent=parent)


def _as_messages(id: str, reply: Message) -> Iterator[JSONObject]:
    if reply.reasoning:
        yield {"id": f"{id}-reasoning", "role": "reasoning", "content": reply.reasoning}
    made = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json_text(call.arguments)}}
        for call in calls_in(reply)
    ]
    yield {"id": id, "role": "assistant", "content": reply.text} | ({"toolCalls": made} if made else {})


def _ending(result: Result[Any], client_tools: Collection[str]) -> JSONObject:
    if result.status == "cancelled":
        return {"outcome": {"type": "cancelled"}}
    ending: JSONObject = {"outcome": {"type": "success"}}
    if result.status == "paused":
        waiting = waiting_calls(result.context)
        asked = [call for call in waiting if call.waiting_for != "result" or call.name not in client_tools]
        if asked:
            ending["outcome"] = {"type": "interrupt", "interrupts": [_interrupt(call) for call in asked]}
    elif result.output is not None:
        ending["result"] = to_json_value(result.output)
    return ending


def _interrupt(call: Call) -> JSONObject:
    about = {"id": call.id, "toolCallId": call.id}
    if call.waiting_for == "result":
        return about | {"reason": "input_required", "message": f"Give the result of {call.name}."}
    question = f"Approve {call.name}? {call.reason or ''}".rstrip()
    return about | {"reason": "tool_call", "message": question, "responseSchema": APPROVAL}
