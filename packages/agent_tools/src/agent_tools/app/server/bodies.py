"""The bodies that requests may have, and their limits.

A body is refused as soon as it passes a limit, and is validated before a route reads it. An attachment's type is
taken from its content, never from its name.
"""

from __future__ import annotations

import asyncio
import base64
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, TypeVar, cast

from attrs import field, frozen
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from agent_core import Media, PromptError
from agent_core.extend import JSONObject, Shape, ValidationError
from agent_core.extend.plumbing import parse_json

from ...sources.documents import reader

Body = TypeVar("Body")

TEXT = {"type": "string"}
MAX_REQUEST_BYTES = 32 * 2**20
MAX_TEXT_CHARS = 1_000_000
ATTACHMENT_LIMITS = {"max_count": 10, "max_bytes": 10 * 2**20, "max_total_bytes": 20 * 2**20}
_MAX_KEY_CHARS = 200
_PHONE_PHOTO = re.compile(rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1|avif)", re.DOTALL)


@frozen
class ChatSettings:
    title: str | None = None
    model: str | None = None
    groups: dict[str, bool] = field(factory=dict)


@frozen
class NewChat(ChatSettings):
    id: str | None = None
    """A client that chooses it can find the conversation although the answer to its request is lost."""


@frozen
class Attachment:
    data: str
    name: str | None = None


@frozen(kw_only=True)
class Keyed:
    """A request that a client may repeat. Of several with one key, one counts."""

    key: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.key is not None and not 0 < len(self.key) <= _MAX_KEY_CHARS:
            raise ValueError(f"a key must have 1 to {_MAX_KEY_CHARS} characters")


@frozen
class NewMessage(Keyed):
    text: str = ""
    attachments: list[Attachment] = field(factory=list)


@frozen
class Decision:
    call_id: str
    action: Literal["approve", "deny", "supply"]
    arguments: dict[str, Any] | None = None
    reason: str = ""
    value: Any = None


@frozen
class JobChoice:
    job: str


@frozen
class Withdrawal:
    message: str


@frozen
class Edit(Keyed):
    message: str
    text: str


@frozen
class VersionChoice:
    index: int
    version: int


@frozen
class Search:
    q: str


_shape: Callable[[Any], Shape] = cache(Shape)


def object_schema(required: list[str], **properties: Any) -> JSONObject:
    return {"type": "object", "required": required, "properties": properties}


async def read(request: Request, kind: type[Body]) -> Body:
    data = await read_json(request)
    return cast(Body, await asyncio.to_thread(lambda: _shape(kind).load(data)))


async def read_json(request: Request) -> Any:
    too_large = HTTPException(413, f"The request is larger than {MAX_REQUEST_BYTES // 2**20} MB.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > MAX_REQUEST_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_REQUEST_BYTES:
                raise too_large
        return await asyncio.to_thread(parse_json, body.decode("utf-8-sig").strip() or "{}")
    except ClientDisconnect:
        raise HTTPException(400, "The request was cut off.") from None
    except ValueError as error:
        raise ValidationError(f"its body is not JSON in UTF-8 ({error}).") from error


def content_of(text: str, attachments: Sequence[Attachment] = ()) -> list[str | Media]:
    """A user's message as an agent's input."""
    if len(text) > MAX_TEXT_CHARS:
        raise HTTPException(413, f"The message has {len(text):,} characters; the limit is {MAX_TEXT_CHARS:,}.")
    content: list[str | Media] = [text, *_media_of(attachments)] if text.strip() else [*_media_of(attachments)]
    if not content:
        raise PromptError("The message is empty.")
    return content


def _media_of(attachments: Sequence[Attachment]) -> list[Media]:
    most, each, in_all = ATTACHMENT_LIMITS.values()
    if len(attachments) > most:
        raise HTTPException(413, f"The message has {len(attachments)} attachments; the limit is {most}.")
    media, total = [], 0
    for attachment in attachments:
        name = (attachment.name or "The attachment")[:255]
        try:
            content = base64.b64decode("".join(attachment.data.split()), validate=True)
        except ValueError:
            raise PromptError(f"{name} is not in base64.") from None
        total += len(content)
        if len(content) > each or total > in_all:
            limits = f"{each // 2**20} MB for one attachment and {in_all // 2**20} MB for all"
            raise HTTPException(413, f"{name} does not fit: the limits are {limits}.")
        if photo := _PHONE_PHOTO.match(content):
            kind = "an AVIF" if photo[1] == b"avif" else "a HEIC"
            raise HTTPException(415, f"{name} is {kind} photo. Export it as JPEG or PNG, and attach that.")
        if not (item := reader.attachment(content, attachment.name and name)):
            raise HTTPException(415, f"{name} is not text, a document, or a PNG, JPEG, GIF or WebP image.")
        media.append(item)
    return media
