"""The stream that a tab follows: a snapshot of the conversation, the events of each run, and a snapshot after it."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from agent_core import AgentError
from agent_core.extend import JSONObject

from ...conversations import Conversation, Snapshot
from .events import Translator, custom
from .markdown import Draft, blocks_of
from .responses import Batches, wait_for
from .service import Visit

_POLL_SECONDS = 2.0  # For changes that another process makes.
_FRAME_SECONDS = 0.05


async def follow(visit: Visit, chat: Conversation[Any]) -> AsyncGenerator[JSONObject, None]:
    """Ends when the conversation or its database is gone. The client learns which by asking for it."""
    with suppress(AgentError):
        while True:
            change, before = visit.service.next_change(chat), await asyncio.to_thread(_sign_of, chat)
            ran = False
            async with aclosing(_watch(visit, chat)) as events:
                async for event in events:
                    ran = ran or event["type"] == "RUN_STARTED"
                    yield event
            while not await wait_for(change, _FRAME_SECONDS if ran else _POLL_SECONDS):
                if ran or before != await asyncio.to_thread(_sign_of, chat):
                    break


def _sign_of(chat: Conversation[Any]) -> object:
    return chat.info, chat.is_running()


async def _watch(visit: Visit, chat: Conversation[Any]) -> AsyncGenerator[JSONObject, None]:
    translator, started = Translator(chat.id, uuid.uuid4().hex), False
    async with aclosing(chat.awatch()) as events:
        while True:
            try:
                event = await anext(events)
            except StopAsyncIteration:
                return
            except Exception as error:
                await asyncio.to_thread(_sign_of, chat)  # Raises if it is the store that failed, not a run.
                if not started:
                    yield translator.started()
                yield translator.failed(error)
                return
            running, translated = True, list(translator.translate(event))
            if isinstance(event, Snapshot):
                view = await asyncio.to_thread(visit.view, chat, event.context)
                running = view["status"] == "running"
                translated.append({"type": "STATE_SNAPSHOT", "snapshot": view})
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
        elif name in ("reply", "model_restarted", "STATE_SNAPSHOT"):
            drafts.clear()
        if name == "reply":
            event = custom(name, _with_blocks(event["value"]))
        elif name == "STATE_SNAPSHOT":
            snapshot = event["snapshot"]
            event = event | {"snapshot": snapshot | {"messages": list(map(_with_blocks, snapshot["messages"]))}}
        parsed.append(event)
    changed = ((id, draft) for id, draft in drafts.items() if draft.changed)
    return parsed + [custom("markdown", {"message_id": id, **draft.redraw()}) for id, draft in changed]


def _with_blocks(message: JSONObject) -> JSONObject:
    return message | {"blocks": blocks_of(message["text"])} if message["role"] == "assistant" else message
