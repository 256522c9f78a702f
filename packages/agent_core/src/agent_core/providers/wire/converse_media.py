"""Attachments in Bedrock's Converse."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from attrs import evolve

from ..._internal.jsonio import JSONObject
from ...context.messages import Message
from ...context.parts import Media
from ...errors import ProviderError

_OFFICE = "application/vnd.openxmlformats-officedocument"
# For each media type, the kind of block and its format.
_FORMATS = {
    **{f"image/{name}": ("image", name) for name in ("png", "jpeg", "gif", "webp")},
    **{f"video/{name}": ("video", name) for name in ("mp4", "webm", "mpeg")},
    **{
        f"audio/{name}": ("audio", name) for name in ("mp3", "mpeg", "wav", "ogg", "opus", "flac", "aac", "mp4", "webm")
    },
    "image/jpg": ("image", "jpeg"),
    "video/quicktime": ("video", "mov"),
    "video/x-matroska": ("video", "mkv"),
    "video/x-flv": ("video", "flv"),
    "video/x-ms-wmv": ("video", "wmv"),
    "video/3gpp": ("video", "three_gp"),
    "audio/x-wav": ("audio", "wav"),
    "audio/x-aac": ("audio", "aac"),
    "audio/x-flac": ("audio", "flac"),
    "audio/x-m4a": ("audio", "m4a"),
    "audio/m4a": ("audio", "m4a"),
    "audio/x-matroska": ("audio", "mka"),
    "audio/pcm": ("audio", "pcm"),
    "application/pdf": ("document", "pdf"),
    "application/msword": ("document", "doc"),
    "application/vnd.ms-excel": ("document", "xls"),
    f"{_OFFICE}.wordprocessingml.document": ("document", "docx"),
    f"{_OFFICE}.spreadsheetml.sheet": ("document", "xlsx"),
    "text/plain": ("document", "txt"),
    "text/markdown": ("document", "md"),
    "text/csv": ("document", "csv"),
    "text/html": ("document", "html"),
}
_LONGEST_NAME = 180  # Of 200, which leaves room for a number.


def blocks(media: Media, from_user: bool) -> list[JSONObject]:
    """What Converse cannot carry is only mentioned, so that a conversation begun elsewhere can go on."""
    if not from_user or _obstacle(media):
        return [{"text": f"[An attachment that you cannot read: {media.name or media.url or media.media_type}]"}]
    kind, format = _FORMATS[media.media_type]
    source = {"s3Location": {"uri": media.url}} if media.url else {"bytes": media.data}
    block = {"format": format, "source": source}
    if kind == "image":
        return [{kind: block}]
    if kind == "document":
        block["name"] = _document_name(media)
    # A document needs text in its message, and a cache point may not follow a document or a video.
    return [{kind: block}, {"text": f"(The {kind} above is attached.)"}]


def check_latest(messages: Sequence[Message], model: str) -> None:
    """The user must hear if the attachment that they have just sent cannot reach the model."""
    if not messages or (len(messages) > 1 and messages[-2].role == "runtime"):
        return
    for part in messages[-1].parts:
        if isinstance(part, Media) and not part.is_text and (obstacle := _obstacle(part)):
            name = part.name or part.url or "the attachment"
            raise ProviderError(f"Bedrock cannot send {name} to {model}: {obstacle}.", code="unsupported_media")


def with_distinct_names(messages: Sequence[Message]) -> list[Message]:
    """Converse refuses two documents of one name anywhere in the conversation."""
    renamed, seen = list(messages), Counter[str]()
    for position, message in enumerate(messages):
        for index, part in enumerate(message.parts):
            if type(part) is not Media or part.is_image or part.is_text:
                continue
            name = distinct = _document_name(part)
            while seen[distinct]:
                seen[name] += 1
                distinct = f"{name[: _LONGEST_NAME - 10].strip()} ({seen[name]})"
            seen[distinct] += 1
            if distinct != name:
                parts = list(renamed[position].parts)
                parts[index] = evolve(part, name=distinct)
                renamed[position] = evolve(message, parts=tuple(parts))
    return renamed


def _document_name(media: Media) -> str:
    words = re.findall(r"[A-Za-z0-9()\[\]-]+", media.name or "")
    return " ".join(words)[:_LONGEST_NAME].strip() or "document"


def _obstacle(media: Media) -> str | None:
    if media.media_type not in _FORMATS:
        return f"it takes no {media.media_type}. Convert the file to a format such as PNG or PDF"
    if media.url and not media.url.startswith("s3://"):
        return "it fetches only s3:// addresses. Download the file, and use Media.from_bytes or Media.from_path"
    if not media.url and not media.data:
        return "the file is empty"
    return None
