"""Anthropic Messages."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress

from ..._internal.jsonio import JSONObject, parse_json, well_formed
from ...context.messages import FinishReason, Message, Role, Usage
from ...context.parts import Media, Native, Part, Reasoning, Text
from ...events import Event, ReasoningDelta, TextDelta
from .. import failures
from ..endpoints import Endpoint
from ..protocol import Request
from .common import is_closed, renamed, without

HISTORY = "messages"
HEADERS = {"anthropic-version": "2023-06-01"}
JOINED_ROLES = {("assistant", "assistant"), *((a, b) for a in ("user", "runtime") for b in ("user", "runtime"))}

# The API requires a limit. Every current model allows this one.
_DEFAULT_MAX_TOKENS = 8192
_FINISH: dict[str, FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "filter",
    "pause_turn": "paused",
}


def path(model: str, stream: bool) -> tuple[str, dict[str, str]]:
    return "/messages", {}


def fields(request: Request, model: str, endpoint: Endpoint) -> JSONObject:
    settings = request.settings
    body: JSONObject = {"model": model, "max_tokens": _DEFAULT_MAX_TOKENS}
    match settings.get("reasoning"):
        case "none" | 0:
            body["thinking"] = {"type": "disabled"}
        case int(budget):
            body["thinking"] = {"type": "enabled", "budget_tokens": budget}
            body["max_tokens"] += budget
        case str(effort):
            body["thinking"] = {"type": "adaptive"}
            body["output_config"] = {"effort": "low" if effort == "minimal" else effort}
    body |= renamed(settings, temperature="temperature", top_p="top_p", stop="stop_sequences", max_tokens="max_tokens")
    if request.instructions:
        body["system"] = request.instructions
    if (schema := request.output_schema) and endpoint.schema_mode and is_closed(schema, all_required=False):
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    if settings.get("cache", True):
        # At the top, the mark follows the conversation's end without changing the bytes of any message.
        body["cache_control"] = {"type": "ephemeral"}
    if request.stream:
        body["stream"] = True
    return body


def encode(role: Role, parts: list[Part], endpoint: Endpoint) -> list[JSONObject]:
    blocks = [block for part in parts if (block := _encode_block(part))]
    if all(block.get("type") in ("thinking", "redacted_thinking") for block in blocks):
        return []  # A turn may be neither empty nor end in thinking.
    return [{"role": "assistant" if role == "assistant" else "user", "content": blocks}]


def _encode_block(part: Part) -> JSONObject | None:
    match part:
        case Text() if part.text.strip():
            return {"type": "text", "text": part.text, **(part.replay or {})}
        case Reasoning(replay=dict(block)) if block.get("type") == "thinking":
            return {**block, "thinking": part.text}
        case Reasoning():
            return part.replay
        case Media():
            inline = {"type": "base64", "media_type": part.media_type, "data": part.data}
            source = {"type": "url", "url": part.url} if part.url else inline
            return {"type": "image" if part.is_image else "document", "source": source}
        case Native(place="block"):
            return part.data
    return None


def decode(body: JSONObject) -> Message:
    parts: list[Part] = []
    for block in body["content"]:
        match block.get("type"):
            case "text":
                replay = {"citations": block["citations"]} if block.get("citations") else None
                parts.append(Text(well_formed(block["text"]), replay=replay))
            case "thinking" | "redacted_thinking":
                parts.append(Reasoning(block.get("thinking", ""), replay=without(block, "thinking")))
            case _:
                parts.append(Native("block", block))
    return Message(
        "assistant",
        tuple(parts),
        served_model=body.get("model"),
        finish_reason=_FINISH.get(body.get("stop_reason") or "", "stop"),
        native_finish_reason=body.get("stop_reason"),
        usage=_decode_usage(body.get("usage")),
        request_id=body.get("id"),
    )


def _decode_usage(usage: JSONObject | None) -> Usage | None:
    if not usage:
        return None
    sent, cached = usage.get("input_tokens"), usage.get("cache_read_input_tokens")
    if sent is not None:
        sent += (cached or 0) + (usage.get("cache_creation_input_tokens") or 0)
    reasoning = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
    return Usage(sent, usage.get("output_tokens"), cached, reasoning)


class StreamDecoder:
    def __init__(self) -> None:
        self._message: JSONObject = {}
        self._usage: JSONObject = {}
        self._blocks: dict[int, JSONObject] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._complete = False

    def feed(self, item: JSONObject, events: list[Event]) -> bool:
        match item.get("type"):
            case "content_block_delta":
                self._add(item["index"], item["delta"], events)
            case "content_block_start":
                block = self._blocks[item["index"]] = item["content_block"]
                if block.get("type") == "text" and block.get("text"):
                    events.append(TextDelta(block["text"]))
            case "content_block_stop" if item.get("incomplete"):
                self._blocks.pop(item["index"], None)
            case "message_start" | "message_delta":
                self._message |= item.get("message") or item.get("delta") or {}
                usage = item.get("message", item).get("usage") or {}
                self._usage |= {name: count for name, count in usage.items() if count is not None}
            case "message_stop":
                self._complete = True
        return self._complete

    def _add(self, index: int, delta: JSONObject, events: list[Event]) -> None:
        for name, value in delta.items():
            if name == "citation":
                block = self._blocks[index]
                block["citations"] = [*(block.get("citations") or ()), value]
            elif name != "type" and isinstance(value, str):
                self._pieces[index, name].append(value)
                if value and name in ("text", "thinking"):
                    events.append(TextDelta(value) if name == "text" else ReasoningDelta(value))

    def saw_terminator(self) -> None:
        pass

    def body(self) -> JSONObject:
        if not self._complete:
            raise failures.cut_short()
        for (index, name), pieces in self._pieces.items():
            block, text = self._blocks.get(index, {}), "".join(pieces)
            if name != "partial_json":
                block[name] = (block.get(name) or "") + text
            elif text:
                block["input"] = text  # Broken JSON stays text, for the block's reader to judge.
                with suppress(ValueError):
                    block["input"] = parse_json(text)
        return self._message | {"content": list(self._blocks.values()), "usage": self._usage}
