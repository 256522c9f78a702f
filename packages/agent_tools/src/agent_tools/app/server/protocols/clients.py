"""What the routes for other programs' clients share: reading their messages, and following the turn that they start.

Such a client sends its whole history each time. Where the store has that conversation, the store's counts.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException

from agent_core import AgentError, Media, Message, RunFinished
from agent_core.extend import Events, ValidationError

from ....conversations import Conversation
from .. import bodies
from ..errors import log_exception
from ..service import Visit

_MAX_INSTRUCTION_CHARS = 200_000


class Said(NamedTuple):
    """A client's message of the user or the assistant. Its calls are left out: the server did not make them."""

    role: str
    content: Sequence[str | Media]

    @property
    def text(self) -> str:
        return "\n".join(item for item in self.content if isinstance(item, str))

    @property
    def message(self) -> Message:
        return Message.user(*self.content) if self.role == "user" else Message.assistant(self.text)


def content_of(texts: Iterable[str], attachments: Iterable[bodies.Attachment] = ()) -> list[str | Media]:
    return bodies.content_of(bodies.NewMessage("\n".join(texts), list(attachments)))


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


async def followed(visit: Visit, chat: Conversation[Any], events: Events, *, stops: bool) -> Events:
    """Ends with ``RunFinished``, or raises an error that the page shows too. If it ``stops``, leaving ends the turn."""
    try:
        async with aclosing(events):
            async for event in events:
                log_exception(event)
                stops = stops and not isinstance(event, RunFinished)
                yield event
                if isinstance(event, RunFinished):
                    return
        raise AgentError("The run ended without a result. Send the request again to resume it.")
    except (asyncio.CancelledError, GeneratorExit):
        if stops:
            await asyncio.to_thread(chat.cancel)
        raise
    except Exception as error:
        await visit.keep_error(chat, error)
        raise
