"""Bedrock's Converse format, which serves many vendors' models.

The conversation that is sent begins and ends with the user. An attachment that Converse cannot carry is an error when
it has just been sent, and afterwards a note.
"""

from __future__ import annotations

import base64
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from attrs import evolve

from ..._internal.jsonio import JSONObject, json_text, well_formed
from ...context.messages import Bill, FinishReason, Message, Role, Usage
from ...context.parts import Media, Native, Part, Reasoning, Text
from ...errors import ProviderError
from ...events import Event, ReasoningDelta, TextDelta
from .. import errors
from ..endpoints import Endpoint
from ..profiles.profile import as_level
from ..protocol import Request
from . import anthropic, cache_marks, framing
from .common import Billed, parsed_if_json, renamed, terms
from .strict_schema import ANTHROPIC, closed

HISTORY = "messages"
HEADERS: dict[str, str] = {}
JOINED_ROLES = anthropic.JOINED_ROLES
Framer = framing.AWSFramer

_FINISH: dict[str, FinishReason] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "filter",
    "content_filtered": "filter",
    "refusal": "filter",
}
_OFFICE = "application/vnd.openxmlformats-officedocument"
# For each media type, the kind of block and its format.
_MEDIA_FORMATS = {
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


def path(model: str, stream: bool) -> tuple[str, dict[str, str]]:
    return f"/model/{quote(model, safe='')}/{'converse-stream' if stream else 'converse'}", {}


def fields(request: Request, model: str, endpoint: Endpoint) -> JSONObject:
    body: JSONObject = {}
    names = {"temperature": "temperature", "top_p": "topP", "stop": "stopSequences", "max_tokens": "maxTokens"}
    config = renamed(request.settings, **names)
    if request.profile.family == "claude":
        reasoning = anthropic.reasoning_fields(request)
        config["maxTokens"] = reasoning.pop("max_tokens")  # Without it, Bedrock stops Claude at 4,096.
    else:
        reasoning = _effort_fields(request)
    if config:
        body["inferenceConfig"] = config
    if reasoning:
        body["additionalModelRequestFields"] = reasoning
    if request.instructions.strip():
        body["system"] = [{"text": request.instructions}]
        if (point := _cache_point(request)) and cache_marks.marks_instructions(request):
            body["system"].append(point)
    if request.output_schema and endpoint.schema_mode and (schema := closed(request.output_schema, ANTHROPIC)):
        structure = {"jsonSchema": {"name": "output", "schema": json_text(schema)}}
        body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
    return body


def may_be_long(request: Request) -> bool:
    return request.profile.family == "claude" and anthropic.may_be_long(request)


def _effort_fields(request: Request) -> JSONObject:
    """Converse passes each vendor's own words for it on to the model."""
    wanted = request.settings.get("reasoning")
    if wanted is None:
        return {}
    level = as_level(wanted)
    match request.profile.family:
        case "nova" if level == "none":
            return {}
        case "nova":
            return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": level}}
        case "qwen":
            return {"reasoning_config": level}
        case "gpt" | "grok":
            return {"reasoning": {"effort": level}}
    return {"reasoning_effort": level}


def _cache_point(request: Request) -> JSONObject | None:
    """Other models refuse a cache point, so they get one only if ``cache=True`` asks for it."""
    if not request.settings.get("cache", request.profile.family in ("claude", "nova")):
        return None
    return {"cachePoint": {"type": "default", **cache_marks.lifetime(request)}}


def arrange(messages: Sequence[Message], request: Request, model: str) -> Sequence[Message]:
    """The conversation begins and ends with the user, and has its cache points."""
    _check_latest_media(request.messages, model)
    arranged = _with_distinct_names(messages)
    if not arranged or arranged[0].role == "assistant":
        arranged.insert(0, Message.user("(The conversation begins.)"))
    if arranged[-1].role == "assistant":
        arranged.append(Message.user("Go on."))
    if point := _cache_point(request):
        for position in cache_marks.marked_positions(arranged, request) + [-1] * (0 in request.cache_points):
            message = arranged[position]
            # Nova takes a cache point only after text.
            if request.profile.family != "nova" or isinstance(message.parts[-1], Text):
                arranged[position] = Message(message.role, (*message.parts, Native("block", point)))
    return arranged


def encode(role: Role, parts: list[Part], endpoint: Endpoint) -> list[JSONObject]:
    blocks = [block for part in parts for block in _encode_part(part, role)]
    while blocks and "reasoningContent" in blocks[-1]:  # A turn may not end in it.
        blocks.pop()
    if not blocks:
        return []
    if role == "assistant":
        return [{"role": "assistant", "content": blocks}]
    results = [block for block in blocks if "toolResult" in block]
    others = [block for block in blocks if "toolResult" not in block]
    if not results or all("cachePoint" in block for block in others):
        return [{"role": "user", "content": blocks}]
    # Llama takes nothing beside results, and Claude no documents. The roles must still alternate.
    turns = [("user", results), ("assistant", [{"text": "Noted."}]), ("user", others)]
    return [{"role": speaker, "content": content} for speaker, content in turns]


def _encode_part(part: Part, role: Role) -> list[JSONObject]:
    match part:
        case Text() if part.text.strip():
            return [{"text": part.text}]
        case Reasoning(replay={"signature": signature}):  # Models that do not sign their reasoning refuse it back.
            return [{"reasoningContent": {"reasoningText": {"text": part.text, "signature": signature}}}]
        case Reasoning(replay={"redactedContent": _}):
            return [{"reasoningContent": part.replay}]
        case Media():
            return _media_blocks(part, from_user=role != "assistant")
        case Native(place="block"):
            return [part.data]
    return []


def _media_blocks(media: Media, from_user: bool) -> list[JSONObject]:
    """What Converse cannot carry is only mentioned, so that a conversation begun elsewhere can go on."""
    if not from_user or _obstacle(media):
        return [{"text": f"[An attachment that you cannot read: {media.name or media.url or media.media_type}]"}]
    kind, format = _MEDIA_FORMATS[media.media_type]
    source = {"s3Location": {"uri": media.url}} if media.url else {"bytes": media.data}
    block = {"format": format, "source": source}
    if kind == "image":
        return [{kind: block}]
    if kind == "document":
        block["name"] = _document_name(media)
    # A document needs text in its message, and a cache point may not follow a document or a video.
    return [{kind: block}, {"text": f"(The {kind} above is attached.)"}]


def _check_latest_media(messages: Sequence[Message], model: str) -> None:
    """The user must hear if the attachment that they have just sent cannot reach the model."""
    if not messages or (len(messages) > 1 and messages[-2].role == "runtime"):
        return
    for part in messages[-1].parts:
        if isinstance(part, Media) and not part.is_text and (obstacle := _obstacle(part)):
            name = part.name or part.url or "the attachment"
            raise ProviderError(f"Bedrock cannot send {name} to {model}: {obstacle}.", code="unsupported_media")


def _with_distinct_names(messages: Sequence[Message]) -> list[Message]:
    """Converse refuses two documents of one name anywhere in the conversation."""
    named, seen = list(messages), Counter[str]()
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
                parts = list(named[position].parts)
                parts[index] = evolve(part, name=distinct)
                named[position] = evolve(message, parts=tuple(parts))
    return named


def _document_name(media: Media) -> str:
    words = re.findall(r"[A-Za-z0-9()\[\]-]+", media.name or "")
    return " ".join(words)[:_LONGEST_NAME].strip() or "document"


def _obstacle(media: Media) -> str | None:
    if media.media_type not in _MEDIA_FORMATS:
        return f"it takes no {media.media_type}. Convert the file to a format such as PNG or PDF"
    if media.url and not media.url.startswith("s3://"):
        return "it fetches only s3:// addresses. Download the file, and use Media.from_bytes or Media.from_path"
    if not media.url and not media.data:
        return "the file is empty"
    return None


def decode(body: JSONObject) -> Message:
    reason = body.get("stopReason") or ""
    if reason.startswith("malformed"):
        raise errors.from_body({"message": f"the reply ended with {reason}", "code": reason})
    parts = [_decode_block(block) for block in body["output"]["message"]["content"] if block != {"text": ""}]
    return Message(
        "assistant",
        tuple(parts),
        served_model=_routed_to(body),
        finish_reason=_FINISH.get(reason, "other"),
        native_finish_reason=reason or None,
        **billed(body),
    )


def _routed_to(body: JSONObject) -> str | None:
    model: str | None = ((body.get("trace") or {}).get("promptRouter") or {}).get("invokedModelId")
    return model


def _decode_block(block: JSONObject) -> Part:
    match block:
        case {"text": str(text)}:
            return Text(well_formed(text))
        case {"citationsContent": dict(cited)}:
            text = "".join(piece.get("text", "") for piece in cited.get("content") or ())
            return Text(well_formed(text), replay={"citations": cited.get("citations") or []})
        case {"reasoningContent": {"reasoningText": dict(thought)}}:
            replay = {"signature": thought["signature"]} if thought.get("signature") else None
            return Reasoning(well_formed(thought.get("text", "")), replay=replay)
        case {"reasoningContent": dict(redacted)}:
            return Reasoning("", replay=redacted)
    return Native("block", block)


def billed(body: JSONObject) -> Billed:
    if not (usage := body.get("usage")):
        return {}
    sent, read, written = (usage.get(name) for name in ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"))
    if sent is not None:
        sent += (read or 0) + (written or 0)
    tier, speed = body.get("serviceTier") or {}, body.get("performanceConfig") or {}
    on = terms(service_tier=tier.get("type"), latency=speed.get("latency"))
    hour_writes = sum(each["inputTokens"] for each in usage.get("cacheDetails") or () if each.get("ttl") == "1h")
    bill = Bill("bedrock", usage, _routed_to(body), on, hour_writes=hour_writes)
    return {"usage": Usage(sent, usage.get("outputTokens"), read, cache_write_tokens=written), "bills": (bill,)}


class StreamDecoder:
    def __init__(self) -> None:
        self._body: JSONObject = {}
        self._starts: dict[int, JSONObject] = {}
        # For each block, the deltas of each kind. Text and reasoning come with no start.
        self._deltas: defaultdict[int, defaultdict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))

    def feed(self, item: JSONObject, events: list[Event]) -> bool:
        match item:
            case {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}:
                for kind, value in delta.items():
                    self._deltas[index][kind].append(value)
                if delta.get("text"):
                    events.append(TextDelta(delta["text"]))
                elif delta.get("reasoningContent", {}).get("text"):
                    events.append(ReasoningDelta(delta["reasoningContent"]["text"]))
            case {"contentBlockStart": {"contentBlockIndex": index, "start": start}}:
                self._starts[index] = start
            case {"messageStop": ending} | {"metadata": ending}:
                self._body |= ending
        return "stopReason" in self._body and "usage" in self._body

    def body(self) -> JSONObject:
        if "stopReason" not in self._body:
            raise errors.cut_short()
        content = []
        for index in sorted({*self._starts, *self._deltas}):
            content += _streamed_blocks(self._starts.get(index, {}), self._deltas[index])
        return self._body | {"output": {"message": {"content": content}}}


def _streamed_blocks(start: JSONObject, deltas: dict[str, list[Any]]) -> list[JSONObject]:
    blocks: list[JSONObject] = []
    if "reasoningContent" in deltas:
        blocks.append({"reasoningContent": _streamed_reasoning(deltas["reasoningContent"])})
    if "citation" in deltas:
        content = [{"text": "".join(deltas["text"])}]
        blocks.append({"citationsContent": {"content": content, "citations": deltas["citation"]}})
    elif "text" in deltas:
        blocks.append({"text": "".join(deltas["text"])})
    if "toolUse" in start:
        arguments = parsed_if_json(_joined(deltas["toolUse"], "input") or "{}")
        blocks.append({"toolUse": {**start["toolUse"], "input": arguments}})
    if "toolResult" in start:
        content = [piece for pieces in deltas["toolResult"] for piece in pieces]
        blocks.append({"toolResult": {**start["toolResult"], "content": content}})
    return blocks


def _streamed_reasoning(deltas: list[JSONObject]) -> JSONObject:
    if redacted := b"".join(base64.b64decode(delta.get("redactedContent", "")) for delta in deltas):
        return {"redactedContent": base64.b64encode(redacted).decode()}
    return {"reasoningText": {"text": _joined(deltas, "text"), "signature": _joined(deltas, "signature")}}


def _joined(deltas: list[JSONObject], name: str) -> str:
    return "".join(delta.get(name) or "" for delta in deltas)
