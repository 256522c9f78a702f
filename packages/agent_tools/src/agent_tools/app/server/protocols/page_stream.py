"""The event stream of one conversation, which the page keeps open across turns.

It opens with a snapshot, gives each run's events from its start, and sends a snapshot after each change. A client
that replaces what it shows at each snapshot misses nothing and sees nothing twice. On request, later snapshots are
JSON Patches, and replies come with their Markdown parsed, so that the page needs no parser.
"""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Coroutine, Iterator, Sequence
from contextlib import aclosing, suppress
from typing import Any

from attrs import frozen

from agent_core import AgentError, Context, Message
from agent_core.extend import JSONObject

from ....conversations import Conversation, Snapshot
from ....conversations.conversation import next_change
from ....conversations.transcript import RESUMABLE_ENDINGS, continued
from ..rendering.markdown import Draft, blocks_of
from ..rendering.views import start_times
from ..responses import FRAME_SECONDS, Batches, batched
from ..service import Visit
from .ag_ui_events import Translator, custom


async def follow(visit: Visit, chat: Conversation[Any], *, deltas: bool = False) -> Batches:
    """Ends when the conversation is gone or cannot be read. The client learns which by asking for it."""
    snapshots = Snapshots(visit, chat, deltas)
    with suppress(AgentError):
        async with aclosing(
            batched(_runs_and_snapshots(visit, chat), visit.service.tasks, _settings(visit, chat))
        ) as batches:
            async for batch in batches:
                events = [item for item in batch if not isinstance(item, Moment)]
                if len(events) < len(batch):
                    events = await asyncio.to_thread(snapshots.fill_in, batch)
                yield events


async def _runs_and_snapshots(visit: Visit, chat: Conversation[Any]) -> AsyncGenerator[JSONObject | Moment, None]:
    while True:
        change_here, change_anywhere = visit.service.next_change(chat), await next_change(chat)
        ran = False
        async with aclosing(_watch(chat)) as items:
            async for item in items:
                ran = ran or (isinstance(item, dict) and item["type"] == "RUN_STARTED")
                yield item
        await _either(change_here.wait(), asyncio.sleep(FRAME_SECONDS) if ran else change_anywhere())


async def _settings(visit: Visit, chat: Conversation[Any]) -> AsyncGenerator[JSONObject | Moment, None]:
    """Changes to the title, the model, the switches, the queue and the jobs during a run, when no snapshot is sent."""
    told = None
    with suppress(AgentError):
        while True:
            change_here, change_anywhere = visit.service.next_change(chat), await next_change(chat)
            view = await asyncio.to_thread(lambda: visit.settings(chat, chat.context))
            names = ("title", "model", "handed_to", "groups", "queued", "refusal", "jobs")
            settings = {name: view[name] for name in names}
            if told not in (None, settings) and await asyncio.to_thread(chat.is_running):
                yield custom("settings", settings)
            told = settings
            await _either(change_here.wait(), change_anywhere())


async def _either(*waits: Coroutine[Any, Any, object]) -> None:
    tasks = [asyncio.create_task(wait) for wait in waits]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()


async def _watch(chat: Conversation[Any]) -> AsyncGenerator[JSONObject | Moment, None]:
    translator, started = Translator(chat.id, uuid.uuid4().hex), False
    async with aclosing(chat.awatch()) as events:
        while True:
            try:
                event = await anext(events)
            except StopAsyncIteration:
                return
            except Exception as error:
                await asyncio.to_thread(chat.is_running)  # Raises if it is the store that failed, not a run.
                if not started:
                    yield translator.started()
                yield translator.failed(error)
                return
            translated: list[JSONObject | Moment] = list(translator.translate(event))
            running = True
            if isinstance(event, Snapshot):
                running = await asyncio.to_thread(chat.is_running)
                # A quick turn may have ended since, and its middle must not be shown as where it broke off.
                is_over = (
                    not running and event.context.messages == (await asyncio.to_thread(lambda: chat.context)).messages
                )
                translated.append(Moment(event.context, not is_over))
                if running:
                    translator.start_times = await asyncio.to_thread(lambda: start_times(chat.context))
                # Even if it has ended by now, its replies are still to come, and may cite an earlier turn's passages.
                await asyncio.to_thread(translator.retrieved.see, event.context.messages)
            if running and not started:
                started = True
                yield translator.started()
            for item in translated:
                yield item


@frozen
class Moment:
    """A snapshot that has not been rendered yet. It is dropped unrendered if a later one comes before it is sent."""

    context: Context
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


async def with_markdown(batches: Batches, *, joining: bool) -> Batches:
    """With ``joining``, a reply that carries on one that was cut off has the blocks of both, and ``continues``."""
    adder = _MarkdownAdder(joining)
    async with aclosing(batches):
        async for batch in batches:
            began = time.monotonic()
            parsed = await asyncio.to_thread(adder.add_to, batch)
            spent = time.monotonic() - began
            yield parsed
            # Text gathers meanwhile, so that even one huge block takes only a share of a core.
            await asyncio.sleep(min(max(FRAME_SECONDS, 3 * spent), 1))


class _MarkdownAdder:
    """Adds parsed Markdown to one stream. A reply's "beginning" is the cut-off text that it continues, if any."""

    def __init__(self, joining: bool) -> None:
        self._joining = joining
        self._drafts: dict[str, Draft] = {}
        self._beginning_of_last = self._beginning_of_next = ""
        """Of the snapshot's last message, and of the one that may be added to it."""
        self._beginning_of_live = ""

    def add_to(self, batch: list[JSONObject]) -> list[JSONObject]:
        events = [self._event(event) for event in batch]
        for id, draft in self._drafts.items():
            if draft.changed:
                about = {"message_id": id, "continues": bool(self._beginning_of_live)}
                events.append(custom("markdown", about | draft.redraw()))
        return events

    def _event(self, event: JSONObject) -> JSONObject:
        name = event.get("name", event["type"])
        if name in ("reply", "model_restarted", "STATE_SNAPSHOT", "STATE_DELTA"):
            self._drafts.clear()
        if name == "TEXT_MESSAGE_CONTENT":
            self._drafts.setdefault(event["messageId"], Draft(self._beginning_of_live)).add(event["delta"])
        elif name == "reply":
            message, self._beginning_of_live = self._parsed(event["value"], self._beginning_of_live)
            return custom(name, message)
        elif name == "STATE_SNAPSHOT":
            snapshot, self._beginning_of_next = event["snapshot"], ""
            event = event | {"snapshot": snapshot | {"messages": list(map(self._added, snapshot["messages"]))}}
            self._beginning_of_live = self._beginning_of_next
        elif name == "STATE_DELTA":
            event = event | {"delta": list(map(self._step, event["delta"]))}
            self._beginning_of_live = self._beginning_of_next
        return event

    def _step(self, step: JSONObject) -> JSONObject:
        if not step["path"].startswith("/messages/"):
            return step
        if step["op"] == "replace":
            self._beginning_of_next = self._beginning_of_last
        return step | {"value": self._added(step["value"])}

    def _added(self, message: JSONObject) -> JSONObject:
        self._beginning_of_last = self._beginning_of_next
        message, self._beginning_of_next = self._parsed(message, self._beginning_of_last)
        return message

    def _parsed(self, message: JSONObject, beginning: str) -> tuple[JSONObject, str]:
        """The message with its blocks, and the beginning of the one that follows it."""
        if message["role"] != "assistant":
            return message, ""
        text = continued(beginning, message["text"])
        message = message | {"blocks": blocks_of(text)}
        if beginning:
            message |= {"text": text, "continues": True}
        is_cut_off = self._joining and message["finish_reason"] in RESUMABLE_ENDINGS and not message["calls"]
        return message, text if is_cut_off else ""
