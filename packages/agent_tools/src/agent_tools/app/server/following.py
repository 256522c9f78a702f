"""The stream that a tab follows: a snapshot of the conversation, the events of each run, and a snapshot after it."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing, suppress
from typing import Any

from agent_core import AgentError
from agent_core.extend import JSONObject

from ...conversations import Conversation, Snapshot
from ...conversations.conversation import next_change
from .events import Translator, custom
from .http_responses import FRAME_SECONDS, Batches, batched
from .service import Visit
from .snapshots import Moment, Snapshots
from .views import start_times


async def follow(visit: Visit, chat: Conversation[Any], *, deltas: bool = False) -> Batches:
    """Ends when the conversation is gone or cannot be read. The client learns which by asking for it."""
    snapshots = Snapshots(visit, chat, deltas)
    with suppress(AgentError):
        async with aclosing(batched(_happenings(visit, chat), visit.service.tasks, _settings(visit, chat))) as batches:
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
        await _either(change_here.wait(), asyncio.sleep(FRAME_SECONDS) if ran else change_anywhere())


async def _settings(visit: Visit, chat: Conversation[Any]) -> AsyncGenerator[JSONObject | Moment, None]:
    """Changes to the title, the model and the switches during a run, when no snapshot is sent."""
    told = None
    with suppress(AgentError):
        while True:
            change_here, change_anywhere = visit.service.next_change(chat), await next_change(chat)
            view = await asyncio.to_thread(lambda: visit.settings(chat, chat.context))
            settings = {name: view[name] for name in ("title", "model", "groups")}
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
                translated.append(Moment(event.context, running))
                if running:
                    translator.start_times = await asyncio.to_thread(lambda: start_times(chat.context))
            if running and not started:
                started = True
                yield translator.started()
            for item in translated:
                yield item
