"""Anthropic's Messages format.

Thinking goes back with its signature, and a block that core does not know is kept as a ``Native`` part. Converse and
Chat Completions borrow from here what is particular to Claude.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from attrs import evolve

from ..._internal.jsonio import JSONObject, well_formed
from ...context.memo import Memo
from ...context.messages import Bill, FinishReason, Message, Role, Usage
from ...context.parts import Media, Native, Part, Reasoning, Text
from ...events import Event, ReasoningDelta, TextDelta
from .. import errors
from ..endpoints import Endpoint
from ..profiles.profile import BUDGETS
from ..protocol import Request
from . import cache_marks
from .common import Billed, natives, parsed_if_json, renamed, terms, wants_summary, without
from .strict_schema import ANTHROPIC, closed

HISTORY = "messages"
HEADERS = {"anthropic-version": "2023-06-01"}
JOINED_ROLES = {("assistant", "assistant"), *((a, b) for a in ("user", "runtime") for b in ("user", "runtime"))}

# The API requires a limit. If a model that we do not know refuses ours, it says which it takes.
_MAX_TOKENS = 8192
_MAX_TOKENS_OF_CLAUDE = 32_000
_LEAST_BUDGET = 1024
_MOST_TOKENS_UNSTREAMED = 21_333  # By the reckoning of Anthropic's SDK, more may take over ten minutes.
_FEES = {"web_search_requests": "web_searches", "code_execution_requests": "code_executions"}
_FINISH: dict[str | None, FinishReason] = {
    None: "stop",
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "filter",
    "pause_turn": "paused",
    "compaction": "paused",
}
_SERVER_BLOCKS = Memo[tuple[frozenset[str], frozenset[str]]]("core.anthropic.server_blocks")


def path(model: str, stream: bool) -> tuple[str, dict[str, str]]:
    return "/messages", {}


def fields(request: Request, model: str, endpoint: Endpoint) -> JSONObject:
    settings = request.settings
    body: JSONObject = {"model": model} | reasoning_fields(request)
    body |= renamed(settings, temperature="temperature", top_p="top_p", stop="stop_sequences")
    if (container := _container_to_resume(request.messages)) and request.profile.takes(f"container:{container}"):
        body["container"] = container
    if request.instructions:
        body["system"] = cache_marks.marked_instructions(request)
    if request.output_schema and endpoint.schema_mode and (schema := closed(request.output_schema, ANTHROPIC)):
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    if 0 in request.cache_points and (mark := cache_marks.control(request)):
        # At the top, the mark follows the conversation's end without changing the bytes of any message.
        body |= mark
    if request.stream:
        body["stream"] = True
    return body


def reasoning_fields(request: Request) -> JSONObject:
    """How the model thinks, with a ``max_tokens`` that has room for it."""
    profile, wanted = request.profile, request.settings.get("reasoning")
    usual = profile.max_tokens or (_MAX_TOKENS_OF_CLAUDE if profile.family == "claude" else _MAX_TOKENS)
    limit = request.settings.get("max_tokens") or usual
    if wanted in ("none", 0):
        return {"max_tokens": limit, "thinking": {"type": profile.thinking_off}}
    if isinstance(wanted, int):
        budget = max(wanted, _LEAST_BUDGET)
        if budget >= limit or "max_tokens" not in request.settings:
            limit = min(limit + budget, profile.max_tokens or limit + budget)
        if budget >= limit:
            budget = min(budget, max(limit - _LEAST_BUDGET, _LEAST_BUDGET))
        return {"max_tokens": limit, "thinking": {"type": "enabled", "budget_tokens": budget}}
    body: JSONObject = {"max_tokens": limit}
    shown = {"display": "summarized"} if wants_summary(profile) else {}
    if wanted or (shown and profile.reasons_by_default):
        body["thinking"] = {"type": "adaptive", **shown}
    if wanted:
        body["output_config"] = {"effort": "low" if wanted == "minimal" else wanted}
        if not profile.max_tokens and "max_tokens" not in request.settings:
            body["max_tokens"] += BUDGETS.get(wanted, 0)
    return body


def may_be_long(request: Request) -> bool:
    limit = (request.settings.get("extra_body") or {}).get("max_tokens") or reasoning_fields(request)["max_tokens"]
    return isinstance(limit, int) and limit > _MOST_TOKENS_UNSTREAMED


def _container_to_resume(messages: Sequence[Message]) -> str | None:
    """A paused turn's code goes on in the container where it began."""
    if not messages or messages[-1].role != "assistant":
        return None
    return next((data["container"] for data in natives(messages[-1].parts, "field") if "container" in data), None)


def arrange(messages: Sequence[Message], request: Request, model: str) -> Sequence[Message]:
    messages = _without_orphans(messages)
    if mark := cache_marks.control(request):
        for position in cache_marks.marked_positions(messages, request):
            marked = evolve(messages[position], parts=(*messages[position].parts, Native("field", mark)))
            messages = [*messages[:position], marked, *messages[position + 1 :]]
    return messages


def _without_orphans(messages: Sequence[Message]) -> Sequence[Message]:
    """Leaves out the server's own calls that lack a result, unless their turn goes on, and results that lack a call."""
    blocks = _SERVER_BLOCKS.each(messages, _server_blocks)
    if not any(calls or results for calls, results in blocks):
        return messages
    begun = frozenset().union(*(calls for calls, _ in blocks))
    ended = frozenset().union(*(results for _, results in blocks))
    going_on = len(messages) - 1
    if all(isinstance(part, Native) for part in messages[-1].parts) and messages[-1].role != "assistant":
        going_on -= 1  # The server finishes its call once it has our results.
    arranged = list(messages)
    for position, (calls, results) in enumerate(blocks):
        unanswered = calls - ended if position < going_on else frozenset()
        if orphans := unanswered | (results - begun):
            kept = [part for part in messages[position].parts if _call_id(part) not in orphans]
            arranged[position] = evolve(messages[position], parts=kept)
    return arranged


def _call_id(part: Part) -> str | None:
    return part.data.get("tool_use_id", part.data.get("id")) if isinstance(part, Native) else None


def _server_blocks(message: Message) -> tuple[frozenset[str], frozenset[str]]:
    """The ids of the server's calls that the message begins, and of the calls that it answers."""
    blocks = natives(message.parts, "block")
    begun = (block.get("id", "") for block in blocks if block.get("type") in ("server_tool_use", "mcp_tool_use"))
    ended = (block["tool_use_id"] for block in blocks if "tool_use_id" in block and message.role == "assistant")
    return frozenset(begun), frozenset(ended)


def encode(role: Role, parts: list[Part], endpoint: Endpoint) -> list[JSONObject]:
    blocks = [block for part in parts if (block := _encode_block(part))]
    while blocks and blocks[-1].get("type") in ("thinking", "redacted_thinking"):
        blocks.pop()
    if not blocks:
        return []  # A turn may be neither empty nor end in thinking.
    if isinstance(last := parts[-1], Native) and last.place == "field" and "cache_control" in last.data:
        blocks[-1] = blocks[-1] | last.data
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
                parts.append(Reasoning(block.get("thinking") or "", replay=without(block, "thinking")))
            case _:
                parts.append(Native("block", block))
    finish = _FINISH.get(body.get("stop_reason") or None, "other")
    if container := body.get("container"):
        parts.append(Native("field", {"container": container["id"], "expires_at": container.get("expires_at")}))
    return Message(
        "assistant",
        tuple(parts),
        served_model=body.get("model"),
        finish_reason=finish,
        native_finish_reason=body.get("stop_reason"),
        request_id=body.get("id"),
        **billed(body),
    )


def billed(body: JSONObject) -> Billed:
    if not (usage := body.get("usage")):
        return {}
    model = body.get("model")
    on = terms(service_tier=usage.get("service_tier"), speed=usage.get("speed"), region=usage.get("inference_geo"))
    uses = without(usage.get("server_tool_use") or {}, "web_fetch_requests")  # Fetching has no fee.
    fees = {_FEES.get(name, name): count for name, count in uses.items() if count and type(count) is int}
    total = _decode_usage(usage)
    bills = [Bill("anthropic", without(usage, "iterations", "server_tool_use"), model, on, fees, _hour_writes(usage))]
    # The counts at the top are only those of the messages of the model that answered.
    steps = usage.get("iterations") or ()
    fell_back = any(step.get("type") == "fallback_message" for step in steps)
    for step in steps:
        kind, writer = step.get("type"), step.get("model") or model
        if kind == "compaction":
            total += _decode_usage(step)
            bills.append(Bill("anthropic", step, writer, on, hour_writes=_hour_writes(step)))
        elif kind not in ("message", "fallback_message") or (fell_back and writer != model):
            bills.append(Bill("anthropic", step, writer, without(on, "speed"), is_aside=True))
    return {"usage": total, "bills": tuple(bills)}


def _hour_writes(usage: JSONObject) -> int:
    return int((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0)


def _decode_usage(usage: JSONObject) -> Usage:
    sent, cached = usage.get("input_tokens"), usage.get("cache_read_input_tokens")
    cache_writes = usage.get("cache_creation_input_tokens")
    if sent is not None:
        sent += (cached or 0) + (cache_writes or 0)
    reasoning = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
    return Usage(sent, usage.get("output_tokens"), cached, reasoning, cache_writes)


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

    def so_far(self) -> JSONObject:
        is_current = self._message.get("stop_reason") or not self._blocks
        return self._message | {"usage": self._usage if is_current else without(self._usage, "output_tokens")}

    def body(self) -> JSONObject:
        if not self._complete:
            raise errors.cut_short()
        for (index, name), pieces in self._pieces.items():
            block, text = self._blocks.get(index, {}), "".join(pieces)
            if name != "partial_json":
                block[name] = (block.get(name) or "") + text
            elif text:
                block["input"] = parsed_if_json(text)
        return self._message | {"content": list(self._blocks.values()), "usage": self._usage}
