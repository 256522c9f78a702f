"""The stream that a tab follows: a snapshot of the conversation, the events of each run, and a snapshot after it."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing, suppress
from typing import Any

from agent_core import AgentError
from agent_core.extend import JSONObject

from ...conversations import Conversation, Snapshot
from ...conversations.conversation import next_change
from .events import Translator, custom
from .http_responses import Batches, batched
from .markdown import Draft, blocks_of
from .service import Visit
from .snapshots import Moment, Snapshots

_FRAME_SECONDS = 0.05


async def follow(visit: Visit, chat: Conversation[Any], *, deltas: bool = False) -> Batches:
    """Ends when the conversation is gone or cannot be read. The client learns which by asking for it."""
    snapshots = Snapshots(visit, chat, deltas)
    with suppress(AgentError):
        async with aclosing(batched(_happenings(visit, chat), visit.service.tasks)) as batches:
            async for batch in batches:
                events = [item for item in batch if not isinstance(item, Moment)]
                if len(events) < len(batch):
                    events = await asyncio.to_thread(snapshots.fill_in, batch)
                yield events


async def _happenings(visit: Visit, chat: Conversation[Any]) -> AsyncGenerator[JSONObject | Moment, None]:
    while True:
        change_here, change_anywhere = visit.service.next_change(chat), await next_change(chat)
        ran = False
        async with aclosing(_watch(chat)) as items:
            async for item in items:
                ran = ran or (isinstance(item, dict) and item["type"] == "RUN_STARTED")
                yield item
        await _either(change_here.wait(), asyncio.sleep(_FRAME_SECONDS) if ran else change_anywhere())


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
                translated.append(Moment(event.context, running))
            if running and not started:
                started = True
                yield translator.started()
            for item in translated:
                yield item


async def with_markdown(batches: Batches) -> Batches:
    """Adds the parsed Markdown of each reply, so that the page needs no parser."""
    drafts: dict[str, Draft] = {}
    async with aclosing(batches):
        async for batch in batches:
            began = time.monotonic()
            parsed = await asyncio.to_thread(_parse, batch, drafts)
            spent = time.monotonic() - began
            yield parsed
            # Text gathers meanwhile, so that even one huge block takes only a share of a core.
            await asyncio.sleep(min(max(_FRAME_SECONDS, 3 * spent), 1))


def _parse(batch: list[JSONObject], drafts: dict[str, Draft]) -> list[JSONObject]:
    parsed = []
    for event in batch:
        name = event.get("name", event["type"])
        if name == "TEXT_MESSAGE_CONTENT":
            drafts.setdefault(event["messageId"], Draft()).add(event["delta"])
        elif name in ("reply", "model_restarted", "STATE_SNAPSHOT", "STATE_DELTA"):
            drafts.clear()
        if name == "reply":
            event = custom(name, _with_blocks(event["value"]))
        elif name == "STATE_SNAPSHOT":
            snapshot = event["snapshot"]
            event = event | {"snapshot": snapshot | {"messages": list(map(_with_blocks, snapshot["messages"]))}}
        elif name == "STATE_DELTA":
            event = event | {"delta": list(map(_step_with_blocks, event["delta"]))}
        parsed.append(event)
    changed = ((id, draft) for id, draft in drafts.items() if draft.changed)
    return parsed + [custom("markdown", {"message_id": id, **draft.redraw()}) for id, draft in changed]


def _step_with_blocks(step: JSONObject) -> JSONObject:
    return step | {"value": _with_blocks(step["value"])} if step["path"].startswith("/messages/") else step


def _with_blocks(message: JSONObject) -> JSONObject:
    return message | {"blocks": blocks_of(message["text"])} if message["role"] == "assistant" else message
