"""Adds the parsed Markdown of each reply to a tab's stream, so that the page needs no parser."""

from __future__ import annotations

import asyncio
import time
from contextlib import aclosing

from agent_core.extend import JSONObject

from ...conversations.transcript import RESUMABLE_ENDINGS, continued
from .events import custom
from .http_responses import FRAME_SECONDS, Batches
from .markdown import Draft, blocks_of


async def with_markdown(batches: Batches, *, joining: bool) -> Batches:
    """With ``joining``, a reply that carries on one that was cut off has the blocks of both, and ``continues``."""
    prose = _Prose(joining)
    async with aclosing(batches):
        async for batch in batches:
            began = time.monotonic()
            parsed = await asyncio.to_thread(prose.add_to, batch)
            spent = time.monotonic() - began
            yield parsed
            # Text gathers meanwhile, so that even one huge block takes only a share of a core.
            await asyncio.sleep(min(max(FRAME_SECONDS, 3 * spent), 1))


class _Prose:
    """One for each stream. A beginning is the text that a reply carries on, which is mostly empty."""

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
