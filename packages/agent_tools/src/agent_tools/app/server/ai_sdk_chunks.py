"""Turns a run's events into the chunks of the Vercel AI SDK's UI message stream."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from agent_core import Event, Message, ModelFinished, ModelRestarted, ReasoningDelta, Result, RunFinished, TextDelta
from agent_core.extend import JSONObject, to_json_value

from ...events import CallFinished, CallStarted
from ...records.calls import Call, calls
from ...records.parts import calls_in
from ...sources.agents import unwrapped
from ..showing import waiting_calls
from .secrecy import result_text
from .views import source_views

_FINISH_REASONS = {None: "stop", "stop": "stop", "length": "length", "filter": "content-filter"}
_ENDED = ("output-available", "output-error", "output-denied")


class Chunks:
    """One for each response. ``parts`` are those of the client's message that the response goes on with.

    A call is announced once it runs or waits. One that is only queued would keep the client from sending its answers.
    """

    def __init__(self, parts: Iterable[JSONObject]) -> None:
        self.finished = False
        self._states = {part["toolCallId"]: part.get("state") for part in parts if "toolCallId" in part}
        """Of the calls that the client knows, in its words."""
        self._made: set[str] = set()
        self._open: JSONObject | None = None
        """The chunk that will end the text or reasoning that has started."""
        self._blocks = 0
        self._in_step = self._in_reply = False
        self._finish_reason = "stop"

    def translate(self, event: Event) -> Iterator[JSONObject]:
        match unwrapped(event):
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
        for source in source_views(message):
            yield {
                "type": "source-url",
                "sourceId": source["url"],
                "url": source["url"],
                "title": source["title"] or "",
            }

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
