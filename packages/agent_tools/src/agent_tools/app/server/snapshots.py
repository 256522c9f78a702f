"""What a tab is told of the conversation as a whole: a snapshot, or what has changed since the last one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from attrs import frozen

from agent_core import ContextProtocol, Message
from agent_core.extend import JSONObject

from ...conversations import Conversation
from .service import Visit


@frozen
class Moment:
    """Stands for a snapshot while it waits to be sent, which costs nothing if a later one overtakes it."""

    context: ContextProtocol
    running: bool


class Snapshots:
    """One for each stream. With ``deltas``, a snapshot that can build on the last is sent as a JSON Patch."""

    def __init__(self, visit: Visit, chat: Conversation[Any], deltas: bool) -> None:
        self._visit, self._chat, self._deltas = visit, chat, deltas
        self._log: Sequence[Message] | None = None
        self._fields: JSONObject = {}
        self._count = 0
        self._last: list[JSONObject] = []
        """The last message that was sent, if any. No earlier one can change."""

    def fill_in(self, batch: Sequence[JSONObject | Moment]) -> list[JSONObject]:
        """The batch's events, with only its latest snapshot, and the one that opens the stream."""
        moments = [item for item in batch if isinstance(item, Moment)]
        events = []
        for item in batch:
            if not isinstance(item, Moment):
                events.append(item)
            elif item is moments[-1] or self._log is None:
                events.append(self._event(item))
        return events

    def _event(self, moment: Moment) -> JSONObject:
        log, start = moment.context.messages, self._first_open(moment.context.messages)
        fields = self._visit.view(self._chat, moment.context, running=moment.running, start=start or 0)
        messages = fields.pop("messages")
        event: JSONObject
        if start is None:
            event = {"type": "STATE_SNAPSHOT", "snapshot": fields | {"messages": messages}}
            self._count = len(messages)
        else:
            event = {"type": "STATE_DELTA", "delta": list(self._patch(fields, messages))}
            self._count += len(messages) - len(self._last)
        self._log, self._fields, self._last = log, fields, messages[-1:]
        return event

    def _first_open(self, log: Sequence[Message]) -> int | None:
        """Where the messages begin that the client may lack or have otherwise. None if it needs them all."""
        sent = self._log
        if not self._deltas or sent is None or tuple(log[: len(sent)]) != tuple(sent):
            return None
        return next((index for index in reversed(range(len(sent))) if sent[index].role != "runtime"), 0)

    def _patch(self, fields: JSONObject, messages: list[JSONObject]) -> Iterator[JSONObject]:
        for name, value in fields.items():
            if value != self._fields[name]:
                yield {"op": "replace", "path": f"/{name}", "value": value}
        if self._last and self._last[0] != messages[0]:
            yield {"op": "replace", "path": f"/messages/{self._count - 1}", "value": messages[0]}
        for message in messages[len(self._last) :]:
            yield {"op": "add", "path": "/messages/-", "value": message}
