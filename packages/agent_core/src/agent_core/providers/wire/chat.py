"""OpenAI's Chat Completions format, and the many servers that imitate it.

A reply is read in any of their dialects, and a field that core does not know is kept as a ``Native`` part. What a
request must do differently for a server is declared in its ``Endpoint``.
"""

from __future__ import annotations

import json
from collections import defaultdict
from functools import lru_cache
from itertools import groupby
from typing import Any

from ..._internal.jsonio import JSONObject, StaticObject, json_bytes, well_formed
from ...context.messages import Bill, FinishReason, Message, Role, Usage
from ...context.parts import Media, Native, Part, Reasoning, Text
from ...errors import ProviderError
from ...events import Event, ReasoningDelta, TextDelta
from .. import errors
from ..endpoints import Endpoint
from ..profiles.profile import Profile
from ..protocol import Request
from ..thinking import ThinkingSplitter, split_thinking
from . import cache_marks
from .common import Billed, natives, renamed, reported_cost, terms, without
from .strict_schema import openai_format

HISTORY = "messages"
HEADERS: dict[str, str] = {}
# Chat templates such as Gemma's refuse two user turns in a row.
JOINED_ROLES = {(a, b) for a in ("user", "runtime") for b in ("user", "runtime")}

_REASONING = ("reasoning_content", "reasoning")
# Compatible servers and gateways pass on their own backends' words.
_FINISH: dict[str, FinishReason] = {
    **dict.fromkeys(("", "stop", "tool_calls", "function_call", "tool_call", "tool_use"), "stop"),
    **dict.fromkeys(("end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed"), "stop"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "sensitive", "safety", "recitation", "refusal"), "filter"),
}
_FAILED = ("error", "network_error", "insufficient_system_resource")
_OTHER_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_AUDIO_FORMATS = {"wav": "wav", "x-wav": "wav", "wave": "wav", "vnd.wave": "wav", "mpeg": "mp3", "mp3": "mp3"}
# A reply holds these, but a request may not.
_REPLY_ONLY = ("annotations", "audio", "channel")


def path(model: str, stream: bool) -> tuple[str, dict[str, str]]:
    return "/chat/completions", {}


def fields(request: Request, model: str, endpoint: Endpoint) -> JSONObject:
    profile, limit_field = request.profile, endpoint.max_tokens_field
    body: JSONObject = {"model": model} | renamed(
        request.settings,
        temperature="temperature",
        top_p="top_p",
        stop="stop",
        seed=endpoint.seed_field,
        max_tokens=limit_field if profile.takes(limit_field) else _OTHER_NAME.get(limit_field, "max_tokens"),
    )
    if isinstance(effort := request.settings.get("reasoning"), str):
        body["reasoning_effort"] = effort
    if request.instructions:
        body[HISTORY] = [{"role": "system", "content": request.instructions}]
    if (schema := request.output_schema) and endpoint.schema_mode:
        body["response_format"] = _response_format(json_bytes(schema))
    if request.stream:
        body["stream"] = True
        if endpoint.stream_usage_option and profile.takes("stream_options"):
            body["stream_options"] = {"include_usage": True}
    if profile.family == "claude" and _is_router(endpoint):
        body |= cache_marks.control(request) if 0 in request.cache_points else {}
        if request.instructions:
            body[HISTORY] = [{"role": "system", "content": cache_marks.marked_instructions(request)}]
    return body


@lru_cache(maxsize=256)
def _response_format(schema: bytes) -> JSONObject:
    return StaticObject(type="json_schema", json_schema=openai_format(json.loads(schema)))


def _is_router(endpoint: Endpoint) -> bool:
    return "openrouter" in str(endpoint.base_url)


def encode(role: Role, parts: list[Part], endpoint: Endpoint) -> list[JSONObject]:
    blocks = [block for part in parts if (block := _encode_block(part, endpoint))]
    content: Any = blocks
    if all(block["type"] == "text" for block in blocks):
        content = ("" if role == "assistant" else "\n\n").join(block["text"] for block in blocks)
    if role != "assistant":
        return natives(parts, "item") + ([{"role": "user", "content": content}] if content else [])
    # Fields that the server itself sent carry a replay mark; those that an extension added do not.
    given = [part for part in parts if isinstance(part, Native) and part.place == "field"]
    if not content and all(part.replay for part in given):
        return []
    extra: JSONObject = {}
    for native in given:
        if endpoint.echoes_fields or not native.replay:
            extra |= without(native.data, *_REPLY_ONLY)
    if endpoint.required_reasoning_field:
        extra[endpoint.required_reasoning_field] = ""
    for part in parts:
        if isinstance(part, Reasoning) and endpoint.echoes_fields and "field" in (part.replay or ()):
            extra[(part.replay or {})["field"]] = part.text
    return [{"role": "assistant", "content": content or None, **extra}]


def _encode_block(part: Part, endpoint: Endpoint) -> JSONObject | None:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Media() if part.is_image:
            return {"type": "image_url", "image_url": {"url": part.uri}}
        case Media(data=str()) if part.media_type.startswith("audio/"):
            subtype = part.media_type.removeprefix("audio/")
            if subtype not in _AUDIO_FORMATS and not _is_router(endpoint):
                raise ProviderError(f"Chat Completions supports audio only as wav or mp3, not {part.media_type}.")
            sound = _AUDIO_FORMATS.get(subtype, subtype)
            return {"type": "input_audio", "input_audio": {"data": part.data, "format": sound}}
        case Media(url=str()) if not _is_router(endpoint):
            raise ProviderError(
                "Chat Completions does not support a URL as an attachment, unless it is an image. "
                "Download the file, and pass Media.from_bytes."
            )
        case Media():
            return {"type": "file", "file": {"filename": part.name or "file.pdf", "file_data": part.uri}}
        case Reasoning(replay={"block": True}):
            return {"type": "thinking", "thinking": [{"type": "text", "text": part.text}]}
        case Native(place="block"):
            return part.data
    return None


def decode(body: JSONObject) -> Message:
    choice = body["choices"][0]
    reason = choice.get("finish_reason") or None
    if choice.get("error"):
        raise errors.from_body(choice["error"])
    if reason in _FAILED:
        raise errors.failed_ending(reason)
    message = choice["message"]
    parts: list[Part] = [
        Reasoning(well_formed(message[name]), replay={"field": name})
        for name in _REASONING
        if isinstance(message.get(name), str)
    ]
    if len(parts) == 2:  # vLLM sends the same text under both names.
        parts = [max(parts, key=lambda part: isinstance(part, Reasoning) and len(part.text))]
    parts += _decode_content(message.get("content") or "")
    if refusal := message.get("refusal"):
        parts.append(Text(refusal))
    unknown = without(message, "role", "content", "refusal", *_REASONING)
    parts += [Native("field", {k: v}, replay={"echo": True}) for k, v in unknown.items() if not _is_blank(v)]
    return Message(
        "assistant",
        tuple(parts),
        served_model=body.get("model"),
        finish_reason="filter" if refusal else _finish(reason),
        native_finish_reason=reason,
        request_id=body.get("id"),
        **billed(body),
    )


def _finish(reason: str | None) -> FinishReason:
    return _FINISH.get(str(reason or "").lower(), "other")


def _decode_content(content: str | list[JSONObject]) -> list[Part]:
    if isinstance(content, str):
        return split_thinking(well_formed(content))
    parts: list[Part] = []
    for kind, blocks in groupby(content, lambda block: block.get("type")):
        if kind == "text":
            parts += split_thinking(well_formed("".join(block["text"] for block in blocks)))
        elif kind == "thinking":
            parts.append(Reasoning("".join(map(_thought, blocks)), replay={"block": True}))
        else:
            parts += [Native("block", block) for block in blocks]
    return parts


def _thought(block: JSONObject) -> str:
    thinking = block.get("thinking") or ""
    if isinstance(thinking, str):
        return thinking
    return "".join(piece.get("text", "") for piece in thinking)


def _is_blank(value: Any) -> bool:
    return not value or (isinstance(value, dict) and not any(value.values()))


def billed(body: JSONObject) -> Billed:
    if not (usage := body.get("usage")):
        return {}
    sent, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if sent is not None and written is not None:  # Gemini counts reasoning only in the total.
        written = max(written, (usage.get("total_tokens") or 0) - sent)
    details = usage.get("prompt_tokens_details") or {}
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    model, fees = body.get("model"), {}
    if Profile.of(model or "").searches_web:  # It searches for every reply.
        fees["web_searches"] = 1
    if ran := ((body.get("choices") or [{}])[0].get("message") or {}).get("executed_tools"):  # Groq's own.
        fees["hosted_calls"] = len(ran)
    on = terms(service_tier=body.get("service_tier"))
    return {
        "usage": Usage(sent, written, details.get("cached_tokens"), reasoning, details.get("cache_write_tokens")),
        "bills": (Bill("openai-chat", usage | {"completion_tokens": written}, model, on, fees),),
        "cost": reported_cost(usage),
    }


class StreamDecoder:
    def __init__(self) -> None:
        self._body: JSONObject = {}
        self._choice: JSONObject = {}
        self._text: list[str] = []
        self._blocks: list[JSONObject] = []
        self._strings: defaultdict[str, list[str]] = defaultdict(list)
        self._fields: JSONObject = {}
        self._splitter = ThinkingSplitter()
        self._complete = False

    def feed(self, item: JSONObject, events: list[Event]) -> bool:
        if not self._body.get("model"):
            self._body.update(id=item.get("id"), model=item.get("model"))
        if item.get("service_tier"):
            self._body["service_tier"] = item["service_tier"]
        if "usage" in item or "x_groq" in item:
            self._body["usage"] = (
                item.get("usage") or (item.get("x_groq") or {}).get("usage") or self._body.get("usage")
            )
        for choice in item.get("choices") or ():
            if not choice or choice.get("index"):
                continue
            if choice.get("error"):
                raise errors.from_body(choice["error"])
            for name, value in (choice.get("delta") or {}).items():
                if name == "content" and type(value) is str:
                    self._text.append(value)
                    if value and self._splitter.passing:
                        events.append(TextDelta(value))
                    elif value:
                        events += self._splitter.feed(value)
                elif name != "role" and value is not None:
                    self._add(name, value, events)
            if choice.get("finish_reason"):
                self._complete = True
                if _finish(self._choice.get("finish_reason")) == "stop":  # A later "stop" must not hide a cut.
                    self._choice = without(choice, "delta")
        return False

    def _add(self, name: str, value: Any, events: list[Event]) -> None:
        if name == "content":
            self._blocks += [*self._take_text(), *value]
            for block in value:
                if block.get("type") == "text":
                    events += self._splitter.feed(block["text"])
                elif block.get("type") == "thinking":
                    events.append(ReasoningDelta(_thought(block)))
        elif name in (*_REASONING, "refusal") and isinstance(value, str):
            self._strings[name].append(value)
            if value and not (name == "reasoning" and any(self._strings.get("reasoning_content", ()))):
                events.append(TextDelta(value) if name == "refusal" else ReasoningDelta(value))
        elif isinstance(value, list):
            self._fields.setdefault(name, []).extend(value)
        elif not _is_blank(value):
            self._fields[name] = value

    def _take_text(self) -> list[JSONObject]:
        text, self._text = "".join(self._text), []
        return [{"type": "text", "text": text}] if text else []

    def saw_terminator(self) -> None:
        self._complete = True

    def so_far(self) -> JSONObject:
        return self._body

    def body(self) -> JSONObject:
        if not self._complete or not self._body:
            raise errors.cut_short()
        message = self._fields | {name: "".join(pieces) for name, pieces in self._strings.items()}
        if "reasoning_details" in message:
            message["reasoning_details"] = _join_details(self._fields["reasoning_details"])
        message["content"] = self._blocks + self._take_text()
        return self._body | {"choices": [self._choice | {"message": message}]}


def _join_details(fragments: list[JSONObject]) -> list[JSONObject]:
    """OpenRouter streams one signed thought as many entries, and wants it back whole."""
    details = []
    for (kind, _), group in groupby(fragments, lambda entry: (entry.get("type"), entry.get("index"))):
        entries = list(group)
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(kind or "")
        if key:
            whole = entries[0] | {name: value for entry in entries for name, value in entry.items() if value}
            entries = [whole | ({key: "".join(entry.get(key) or "" for entry in entries)} if key in whole else {})]
        details += entries
    return details
