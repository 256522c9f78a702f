"""Replies in the Vercel AI SDK's format: a run's events as chunks, and a stored conversation as messages.

A stored reply is put together from the same chunks, so a page looks the same after it is loaded again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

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
)
from agent_core.extend import JSONObject, to_json_value
from agent_core.extend.storage import compactions

from ....events import CallFinished, CallStarted
from ....records.calls import Call, call_families, calls
from ....records.citations import Retrieved
from ....records.parts import calls_in, media_in
from ....records.pending import outermost
from ....runtime.agents import unwrapped
from ....sources.planning import plan_in
from ...status import waiting_calls
from ..errors import error_text, result_text
from ..rendering import views

_FINISH_REASONS = {None: "stop", "stop": "stop", "length": "length", "filter": "content-filter"}
_ENDED = ("output-available", "output-error", "output-denied")


class Chunks:
    """Translates a run's events for one response. ``parts`` are those of the client's message that it continues.

    A call is announced once it runs or waits. One that is only queued would keep the client from sending its answers.
    """

    def __init__(self, parts: Iterable[JSONObject], retrieved: Retrieved) -> None:
        self._retrieved = retrieved
        self._states = {part["toolCallId"]: part.get("state") for part in parts if "toolCallId" in part}
        """Of the calls that the client knows, in its words."""
        self._made: set[str] = set()
        self._open: JSONObject | None = None
        """The chunk that will end the text or reasoning that has started."""
        self._blocks = 0
        self._in_step = self._in_reply = False
        self._finish_reason = "stop"

    def started(self) -> JSONObject:
        return {"type": "start"}

    def failed(self, error: Exception) -> JSONObject:
        return {"type": "error", "errorText": error_text(error)}

    def translate(self, event: Event) -> Iterator[JSONObject]:
        if isinstance(inner := unwrapped(event), CallFinished):
            self._retrieved.add(inner.call.details)
        match inner:
            case TextDelta(text) if text:
                yield from self._delta("text", text)
            case ReasoningDelta(text) if text:
                yield from self._delta("reasoning", text)
            case ModelRestarted() if self._in_reply:
                yield from self._close()
                yield {"type": "reset-step"}
            case Compacted(kind="cleared" | "summary") as change:
                self._in_reply = False  # The next text gets a step of its own, so that no reset takes this back.
                data = {"kind": change.kind, "text": str(change), "summary": change.summary}
                yield {"type": "data-compaction", "data": data}
            case ModelFinished(message):
                yield from self._reply(message)
            case CallStarted(call) if call.parent is None:
                yield from self._announce(call)
            case CallFinished(call) if call.parent is None or call.id in self._states:
                yield from self._result(call)
                if call.parent is None and (plan := plan_in(call)) is not None:
                    yield {"type": "data-plan", "id": "plan", "data": {"steps": plan}}
            case RunFinished(result):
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
        for source in views.source_views(message, self._retrieved):
            named = {"sourceId": source["url"], "title": source["title"]}
            if "path" in source:
                yield {"type": "source-document", **named, "mediaType": "text/plain", "filename": source["path"]}
            else:
                yield {"type": "source-url", **named, "url": source["url"]}

    def _announce(self, call: Call) -> Iterator[JSONObject]:
        if call.id not in self._states:
            self._states[call.id] = "input-available"
            about = {"toolCallId": call.id, "toolName": call.name, "input": call.arguments}
            yield {"type": "tool-input-available", **about}

    def _result(self, call: Call) -> Iterator[JSONObject]:
        yield from self._announce(call)
        if self._states[call.id] in _ENDED:
            return
        chunk: JSONObject = {"type": "tool-output-error", "errorText": result_text(call)}
        if call.status == "ok":
            chunk = {"type": "tool-output-available", "output": to_json_value(call.result)}
        elif call.status == "denied":
            chunk = {"type": "tool-output-denied"}
        # The client takes a call as denied only after an answer, and a question that was answered elsewhere needs one.
        if call.status == "denied" and self._states[call.id] == "input-available":
            yield from self._question(call)
        if self._states[call.id] == "approval-requested":
            yield {"type": "tool-approval-response", "approvalId": call.id, "approved": call.status != "denied"}
        self._states[call.id] = chunk["type"].removeprefix("tool-")
        yield chunk | {"toolCallId": call.id}

    def ask(self, waiting: list[Call]) -> Iterator[JSONObject]:
        # The client answers once its last step is settled, which a call with a waiting one inside it never is.
        if any(call.parent and call.id not in self._states for call in waiting):
            yield from self._new_step()
        for call in waiting:
            yield from self._announce(call)
            if call.waiting_for == "approval" and self._states[call.id] != "approval-requested":
                yield from self._question(call)

    def _question(self, call: Call) -> Iterator[JSONObject]:
        self._states[call.id] = "approval-requested"
        why = {"reason": call.reason, "approvalDescriptor": {"reason": call.reason}} if call.reason else {}
        yield {"type": "tool-approval-request", "approvalId": call.id, "toolCallId": call.id} | why

    def _end(self, result: Result[Any]) -> Iterator[JSONObject]:
        yield from self._close()
        for call in calls(result.context):  # One that is denied or stopped ends without an event.
            if call.status != "pending" and (call.id in self._states or call.id in self._made):
                yield from self._result(call)
        if result.status == "paused":
            self._finish_reason = "tool-calls"
            yield from self.ask(waiting_calls(result.context))
        if self._in_step:
            yield {"type": "finish-step"}
        if result.status == "cancelled":
            yield {"type": "abort"}
        else:
            yield {"type": "finish", "finishReason": self._finish_reason}


def stored_messages(context: Context, ids: Mapping[int, str]) -> list[JSONObject]:
    """``ids`` has the id of the user message at each position. All replies to one make a single message."""
    log, families, changes = context.messages, call_families(context), compactions(context)
    waiting, retrieved, seen = waiting_calls(context), Retrieved(), 0
    messages: list[JSONObject] = []
    for start, end in pairwise(sorted({0, *ids, len(log)})):
        if start in ids:
            messages.append({"id": ids[start], "role": "user", "parts": _user_parts(log[start])})
        chunks, sent = Chunks([], retrieved), list[JSONObject]()
        for position, reply in enumerate(log[start:end], start):
            events: list[Event] = [change for change in changes if change.position == position]
            if reply.role == "assistant" and not views.is_rejected(log, position):
                retrieved.see(log[seen:position])
                seen = position
                events += [ReasoningDelta(reply.reasoning), TextDelta(reply.text), ModelFinished(reply)]
                for call in (families[part.id][0] for part in calls_in(reply)):
                    if call.status != "pending":
                        events.append(CallFinished(call))
                    elif not waiting or call.id in {outermost(each.id) for each in waiting}:
                        events.append(CallStarted(call))
            sent += (chunk for event in events for chunk in chunks.translate(event))
        if end == len(log):
            sent += chunks.ask(waiting)
        if sent:
            messages.append({"id": f"stored-reply-{start}", "role": "assistant", "parts": _assembled(sent)})
    return messages


def _user_parts(message: Message) -> list[JSONObject]:
    parts: list[JSONObject] = [{"type": "text", "text": views.input_view(message)["text"]}] if message.text else []
    for item in media_in(message):
        url = item.url or f"data:{item.media_type};base64,{item.data}"
        named = {"filename": item.name} if item.name else {}
        parts.append({"type": "file", "mediaType": item.media_type, "url": url} | named)
    return parts


def _assembled(chunks: Iterable[JSONObject]) -> list[JSONObject]:
    """The parts that the client would make of them."""
    parts: list[JSONObject] = []
    named: dict[str, JSONObject] = {}
    for chunk in chunks:
        kind, fields = chunk["type"], {name: value for name, value in chunk.items() if name != "type"}
        if kind == "start-step":
            parts.append({"type": "step-start"})
        elif kind.endswith("-delta"):
            parts.append({"type": kind.removesuffix("-delta"), "text": chunk["delta"], "state": "done"})
        elif kind == "tool-input-available":
            named[chunk["toolCallId"]] = {"type": f"tool-{fields.pop('toolName')}", "state": "input-available"} | fields
            parts.append(named[chunk["toolCallId"]])
        elif kind == "tool-approval-request":
            approval = {"id": chunk["approvalId"]}
            if "reason" in chunk:
                approval |= {"requestReason": chunk["reason"], "descriptor": chunk["approvalDescriptor"]}
            named[chunk["toolCallId"]] |= {"state": "approval-requested", "approval": approval}
        elif kind == "tool-approval-response":
            named[chunk["approvalId"]]["approval"]["approved"] = chunk["approved"]
        elif kind.startswith("tool-output-"):
            named[chunk["toolCallId"]] |= fields | {"state": kind.removeprefix("tool-")}
        elif kind == "data-plan" and kind in named:
            named[kind] |= chunk
        elif kind.startswith(("source-", "data-")):
            named[kind] = chunk
            parts.append(chunk)
    return parts
