"""What the routes for other programs' clients share: reading their messages, and following the turn that they start.

Such a client sends its whole history each time. Where the store has that conversation, the store's counts.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Any, Protocol

from starlette.exceptions import HTTPException
from starlette.responses import Response

from agent_core import AgentError, Event, RunFinished
from agent_core.extend import Events, JSONObject, ValidationError

from ....conversations import Conversation
from .. import bodies
from ..errors import log_exception
from ..responses import batched, event_stream
from ..service import Visit

_MAX_INSTRUCTION_CHARS = 200_000


class Translation(Protocol):
    """One run in one protocol: its first item, the items for each event, and the last item if it raises."""

    def started(self) -> JSONObject: ...
    def translate(self, event: Event) -> Iterable[JSONObject]: ...
    def failed(self, error: Exception) -> JSONObject: ...


def text_in(parts: Iterable[JSONObject]) -> str:
    """The text of a message's parts, which all three protocols write in the same way."""
    return "\n".join(part.get("text", "") for part in parts if part["type"] == "text")


def inline_file(url: str, name: str | None = None) -> bodies.Attachment:
    """No other address is taken, since the server would fetch it for whoever asks."""
    head, _, data = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise ValidationError("a file or an image needs a data URL in base64.")
    return bodies.Attachment(data, name)


def extra_instructions(preface: str, lines: Iterable[str], what: str) -> str | None:
    """The value for the state key ``EXTRA_INSTRUCTIONS``."""
    text = "\n".join(lines)
    if len(text) > _MAX_INSTRUCTION_CHARS:
        raise HTTPException(413, f"The {what} have {len(text):,} characters; the limit is {_MAX_INSTRUCTION_CHARS:,}.")
    return f"{preface}\n{text}" if text.strip() else None


def relayed(
    visit: Visit, chat: Conversation[Any], events: Events, translation: Translation, *, stops: bool, last: str = ""
) -> Response:
    """The turn as an event stream. ``stops`` is as for ``followed``, and ``last`` is a line that ends the stream."""

    async def items() -> AsyncGenerator[JSONObject, None]:
        yield translation.started()
        try:
            async with aclosing(followed(visit, chat, events, stops=stops)) as turn:
                async for event in turn:
                    for item in translation.translate(event):
                        yield item
        except Exception as error:
            yield translation.failed(error)

    return event_stream(batched(items(), visit.service.tasks), last)


async def followed(visit: Visit, chat: Conversation[Any], events: Events, *, stops: bool) -> Events:
    """Ends with ``RunFinished``, or raises an error that the page shows too. If it ``stops``, leaving ends the turn."""
    try:
        async with aclosing(events):
            async for event in events:
                log_exception(event)
                if isinstance(event, RunFinished):
                    stops = False
                    yield event
                    return
                yield event
        raise AgentError("The run ended without a result. Send the request again to resume it.")
    except (asyncio.CancelledError, GeneratorExit):
        if stops:
            await asyncio.to_thread(chat.cancel)
        raise
    except Exception as error:
        await visit.keep_error(chat, error)
        raise
