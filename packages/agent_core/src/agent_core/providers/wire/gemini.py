"""Gemini's generateContent format.

A thought signature goes back on the very part that carried it. A part that core does not know is kept as a ``Native``
one.
"""

from __future__ import annotations

from itertools import groupby
from urllib.parse import quote

from ..._internal.jsonio import JSONObject, well_formed
from ...context.messages import Bill, FinishReason, Message, Role, Usage
from ...context.parts import Media, Native, Part, Reasoning, Text
from ...events import Event, ReasoningDelta, TextDelta
from .. import errors
from ..endpoints import Endpoint
from ..profiles.profile import Profile
from ..protocol import Request
from .common import Billed, renamed, terms, without

HISTORY = "contents"
HEADERS: dict[str, str] = {}
JOINED_ROLES = {("assistant", "assistant"), ("user", "user")}
CONTINUATION = "continuationToken"

_FILTERED = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "LANGUAGE", "MODEL_ARMOR", "ESCALATION")
_FINISH: dict[str | None, FinishReason] = {
    None: "stop",
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
}
_SOURCES = ("groundingMetadata", "citationMetadata", "urlContextMetadata")


def path(model: str, stream: bool) -> tuple[str, dict[str, str]]:
    resource = quote(model if "/" in model else f"models/{model}")
    if stream:
        return (f"/{resource}:streamGenerateContent", {"alt": "sse"})
    return (f"/{resource}:generateContent", {})


def fields(request: Request, model: str, endpoint: Endpoint) -> JSONObject:
    config = renamed(
        request.settings,
        temperature="temperature",
        top_p="topP",
        stop="stopSequences",
        seed="seed",
        max_tokens="maxOutputTokens",
    )
    shown = {"includeThoughts": True} if request.profile.takes("reasoning_summary") else {}
    match request.settings.get("reasoning"):
        case "none" | 0:
            config["thinkingConfig"] = {"thinkingBudget": 0}
        case int(budget):
            config["thinkingConfig"] = {"thinkingBudget": budget, **shown}
        case str(effort):
            config["thinkingConfig"] = {"thinkingLevel": effort.upper(), **shown}
    if request.output_schema and endpoint.schema_mode:
        config |= {"responseMimeType": "application/json", "responseJsonSchema": request.output_schema}
    body: JSONObject = {"generationConfig": config} if config else {}
    if request.instructions:
        body["systemInstruction"] = {"parts": [{"text": request.instructions}]}
    return body


def encode(role: Role, parts: list[Part], endpoint: Endpoint) -> list[JSONObject]:
    blocks = [block for part in parts if (block := _encode_part(part))]
    if all(block.get("thought") or block.get("text") == "" for block in blocks):
        return []
    if role == "assistant":
        return [{"role": "model", "parts": blocks}]
    # A turn that answers the model's requests may hold nothing else, so text and media follow in their own.
    turns = groupby(blocks, lambda block: block.keys().isdisjoint(("text", "inlineData", "fileData")))
    return [{"role": "user", "parts": list(group)} for _, group in turns]


def _encode_part(part: Part) -> JSONObject | None:
    match part:
        case Text() | Reasoning(replay=dict()):
            return {"text": part.text, **(part.replay or {})}
        case Media(url=str()):
            return {"fileData": {"mimeType": part.media_type, "fileUri": part.url}}
        case Media():
            return {"inlineData": {"mimeType": part.media_type, "data": part.data}}
        case Native(place="block"):
            return part.data
    return None


def decode(body: JSONObject) -> Message:
    blocked = (body.get("promptFeedback") or {}).get("blockReason")
    candidate = {} if blocked else body["candidates"][0]
    parts: list[Part] = []
    # A signature belongs to the very part that carried it, so only parts without one are joined.
    blocks = (candidate.get("content") or {}).get("parts") or ()
    for rest, group in groupby(blocks, lambda block: without(block, "text") if "text" in block else None):
        if rest is None:
            parts += [Native("block", block) for block in group if block]
        elif (text := "".join(block["text"] for block in group)) or rest:
            parts.append((Reasoning if rest.get("thought") else Text)(well_formed(text), replay=rest or None))
    parts += [Native("field", {name: candidate[name]}) for name in _SOURCES if candidate.get(name)]
    reason = blocked or candidate.get("finishReason")
    if reason and reason.startswith("MALFORMED"):
        raise errors.failed_ending(reason, candidate.get("finishMessage", ""))
    if reason == "CONTINUATION" and candidate.get(CONTINUATION):
        parts.append(Native("field", {CONTINUATION: candidate[CONTINUATION]}))
    filtered = blocked or (reason or "").endswith(_FILTERED)
    return Message(
        "assistant",
        tuple(parts),
        served_model=body.get("modelVersion"),
        finish_reason="filter" if filtered else _FINISH.get(reason, "other"),
        native_finish_reason=reason,
        request_id=body.get("responseId"),
        **billed(body),
    )


def billed(body: JSONObject) -> Billed:
    usage = body.get("usageMetadata") or {}
    if "promptTokenCount" not in usage and "candidatesTokenCount" not in usage:
        return {}
    sent, thoughts = usage.get("promptTokenCount"), usage.get("thoughtsTokenCount")
    if sent is not None:
        sent += usage.get("toolUsePromptTokenCount") or 0
    written = None if body.get("isCut") else (usage.get("candidatesTokenCount") or 0) + (thoughts or 0)
    tier = usage.get("serviceTier") or str(usage.get("trafficType") or "").removeprefix("ON_DEMAND_")
    on = terms(service_tier=tier.removeprefix("TRAFFIC_TYPE_"))
    bill = Bill("gemini", usage, body.get("modelVersion"), on, _fees(body))
    return {"usage": Usage(sent, written, usage.get("cachedContentTokenCount"), thoughts), "bills": (bill,)}


def _fees(body: JSONObject) -> dict[str, int]:
    grounding = (body.get("candidates") or [{}])[0].get("groundingMetadata") or {}
    fees = {}
    if queries := set(filter(None, grounding.get("webSearchQueries") or ())):
        fees["web_searches"] = len(queries) if Profile.of(body.get("modelVersion") or "").bills_each_search else 1
    if any("maps" in chunk for chunk in grounding.get("groundingChunks") or ()):
        fees["map_searches"] = 1
    return fees


class StreamDecoder:
    def __init__(self) -> None:
        self._body: JSONObject = {}
        self._candidate: JSONObject = {}
        self._parts: list[JSONObject] = []

    def feed(self, item: JSONObject, events: list[Event]) -> bool:
        self._body |= item
        for candidate in (item.get("candidates") or ())[:1]:
            self._candidate |= candidate
            for block in (candidate.get("content") or {}).get("parts") or ():
                self._parts.append(block)
                if text := block.get("text"):
                    events.append(ReasoningDelta(text) if block.get("thought") else TextDelta(text))
        return False

    def so_far(self) -> JSONObject:
        is_cut = bool(self._parts) and not self._candidate.get("finishReason")
        return self._body | {"candidates": [self._candidate], "isCut": is_cut}

    def body(self) -> JSONObject:
        if not self._candidate.get("finishReason") and not (self._body.get("promptFeedback") or {}).get("blockReason"):
            raise errors.cut_short()
        return self._body | {"candidates": [self._candidate | {"content": {"parts": self._parts}}]}
