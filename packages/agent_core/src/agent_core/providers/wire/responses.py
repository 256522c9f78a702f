"""OpenAI's Responses format, used without server-side state.

Each request holds the whole conversation, with the encrypted reasoning of earlier replies. An item that core does not
know is kept as a ``Native`` part.
"""

from __future__ import annotations

from collections import Counter

from ..._internal.jsonio import JSONObject, well_formed
from ...context.messages import Bill, FinishReason, Message, Role, Usage
from ...context.parts import Media, Native, Part, Reasoning, Text
from ...events import Event, ReasoningDelta, TextDelta
from .. import errors
from ..endpoints import Endpoint
from ..protocol import Request
from .common import Billed, natives, renamed, reported_cost, terms, wants_summary, without
from .strict_schema import openai_format

HISTORY = "input"
HEADERS: dict[str, str] = {}
JOINED_ROLES: set[tuple[str, str]] = set()

_DELTAS: dict[str, type[TextDelta | ReasoningDelta]] = {
    "response.output_text.delta": TextDelta,
    "response.refusal.delta": TextDelta,
    "response.reasoning_text.delta": ReasoningDelta,
    "response.reasoning_summary_text.delta": ReasoningDelta,
}
_INCOMPLETE: dict[str | None, FinishReason] = {
    None: "length",
    "max_output_tokens": "length",
    "content_filter": "filter",
}
# The items that have a fee beyond their tokens.
_FEES = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "image_generation_call": "images",
}


def path(model: str, stream: bool) -> tuple[str, dict[str, str]]:
    return "/responses", {}


def fields(request: Request, model: str, endpoint: Endpoint) -> JSONObject:
    body: JSONObject = {"model": model, "store": False}
    body |= renamed(request.settings, temperature="temperature", top_p="top_p", max_tokens="max_output_tokens")
    profile, effort = request.profile, request.settings.get("reasoning")
    if profile.takes("encrypted_reasoning"):
        body["include"] = ["reasoning.encrypted_content"]
    if isinstance(effort, str):
        body["reasoning"] = {"effort": effort}
    if wants_summary(profile) and request.is_reasoning:
        body.setdefault("reasoning", {})["summary"] = "auto"
    if request.instructions and profile.caches_instructions:
        body["instructions"] = request.instructions
    elif request.instructions:
        body[HISTORY] = [{"role": "developer", "content": request.instructions}]
    if (schema := request.output_schema) and endpoint.schema_mode:
        body["text"] = {"format": {"type": "json_schema", **openai_format(schema)}}
    if request.stream:
        body["stream"] = True
    return body


def encode(role: Role, parts: list[Part], endpoint: Endpoint) -> list[JSONObject]:
    if role == "assistant":
        return _encode_reply(parts)
    blocks = [block for part in parts if (block := _encode_input(part))]
    content = blocks[0]["text"] if len(blocks) == 1 and "text" in blocks[0] else blocks
    return natives(parts, "item") + ([{"role": "user", "content": content}] if content else [])


def _encode_input(part: Part) -> JSONObject | None:
    match part:
        case Text():
            return {"type": "input_text", "text": part.text}
        case Media() if part.is_image:
            return {"type": "input_image", "image_url": part.uri, "detail": "auto"}
        case Media(url=str()):
            return {"type": "input_file", "file_url": part.url}
        case Media():
            return {"type": "input_file", "filename": part.name or "file.pdf", "file_data": part.uri}
        case Native(place="block"):
            return part.data
    return None


def _encode_reply(parts: list[Part]) -> list[JSONObject]:
    items: list[JSONObject] = []
    # The server stores nothing, so a bare reasoning id is refused, and so are the ids of the items that followed it.
    keep_ids = True
    for part in map(_as_it_came, parts):
        match part:
            case Reasoning(replay=dict(item)) if item.get("encrypted_content") or item.get("content"):
                items.append(item)
            case Reasoning(replay=dict()):
                keep_ids = False
            case Text(replay=dict(item)) if keep_ids:
                block = {"type": "output_text", "text": part.text, "annotations": item.get("annotations", [])}
                items.append(without(item, "annotations") | {"content": [block]})
            case Text():
                items.append({"role": "assistant", "content": part.text, **renamed(part.replay or {}, phase="phase")})
            case Native(place="item"):
                items.append(part.data if keep_ids or "call_id" not in part.data else without(part.data, "id"))
    while items and items[-1].get("type") == "reasoning":  # Refused without the item that follows it.
        items.pop()
    return items


def _as_it_came(part: Part) -> Part:
    if isinstance(part, Reasoning) and part.replay and part.replay.get("type") == "message":
        return Text(part.text, replay=part.replay)
    return part


def _is_draft(response: JSONObject, message: JSONObject, text: str) -> bool:
    """A schema forces a model's remarks on its work into the answer's form too. They are kept as its reasoning.

    A gateway's response may not say which form was asked for, and then the text must show it.
    """
    if message.get("phase") != "commentary":
        return False
    asked_for = ((response.get("text") or {}).get("format") or {}).get("type")
    return asked_for == "json_schema" if asked_for else text.startswith("{")


def decode(body: JSONObject) -> Message:
    if body.get("status") in ("failed", "cancelled"):
        raise errors.from_body(body.get("error") or {"message": f"the response was {body['status']}"})
    if body.get("status") in ("queued", "in_progress"):
        raise errors.cut_short()
    finish: FinishReason = "stop"
    parts: list[Part] = []
    for item in body["output"]:
        blocks = item.get("content") or []
        if item.get("type") == "message":
            text = "".join(block.get("text") or block.get("refusal") or "" for block in blocks)
            notes = [note for block in blocks for note in block.get("annotations") or ()]
            replay = without(item, "content") | ({"annotations": notes} if notes else {})
            parts.append((Reasoning if _is_draft(body, item, text) else Text)(well_formed(text), replay=replay))
            if any(block.get("type") == "refusal" for block in blocks):
                finish = "filter"
        elif item.get("type") == "reasoning":
            thoughts = blocks or item.get("summary") or ()
            parts.append(Reasoning("\n\n".join(block.get("text", "") for block in thoughts), replay=item))
        else:
            parts.append(Native("item", item))
    reason = (body.get("incomplete_details") or {}).get("reason")
    if body.get("status") == "incomplete":
        finish = _INCOMPLETE.get(reason, "other")
    elif body.get("status") not in ("completed", None):
        finish = "other"
    return Message(
        "assistant",
        tuple(parts),
        served_model=body.get("model"),
        finish_reason=finish,
        native_finish_reason=reason or body.get("status"),
        request_id=body.get("id"),
        **billed(body),
    )


def billed(body: JSONObject) -> Billed:
    if not (usage := body.get("usage")):
        return {}
    details = usage.get("input_tokens_details") or {}
    cached, cache_writes = details.get("cached_tokens"), details.get("cache_write_tokens")
    reasoning = (usage.get("output_tokens_details") or {}).get("reasoning_tokens")
    paid = [item for item in body.get("output") or () if item.get("type") in _FEES and not _is_reading(item)]
    fees = dict(Counter(_FEES[item["type"]] for item in paid)) if paid else {}
    return {
        "usage": Usage(usage.get("input_tokens"), usage.get("output_tokens"), cached, reasoning, cache_writes),
        "bills": (Bill("openai", usage, body.get("model"), terms(service_tier=body.get("service_tier")), fees),),
        "cost": reported_cost(usage),
    }


def _is_reading(item: JSONObject) -> bool:
    """Looking at a page that a search has found is not another search."""
    return (item.get("action") or {}).get("type") in ("open_page", "find_in_page", "find")


class StreamDecoder:
    def __init__(self) -> None:
        self._items: list[JSONObject] = []
        self._response: JSONObject | None = None
        self._opening: JSONObject = {}
        self._begun: JSONObject = {}
        """The item that is being streamed."""
        self._first_piece = ""

    def feed(self, item: JSONObject, events: list[Event]) -> bool:
        kind = item.get("type", "")
        if kind in _DELTAS:
            self._first_piece = self._first_piece or item["delta"]
            delta = ReasoningDelta if _is_draft(self._opening, self._begun, self._first_piece) else _DELTAS[kind]
            events.append(delta(item["delta"]))
        elif kind == "response.created":
            self._opening = item.get("response") or {}
        elif kind == "response.output_item.added":
            self._begun, self._first_piece = item.get("item") or {}, ""
        elif kind == "response.output_item.done":
            self._items.append(item["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            status = item["response"].get("status")
            # Gateways end every stream with response.completed, and say inside it how it ended.
            if kind != "response.completed" or status in (None, "", "queued", "in_progress"):
                status = kind.removeprefix("response.")
            self._response = item["response"] | {"status": status}
        return self._response is not None

    def body(self) -> JSONObject:
        if self._response is None:
            raise errors.cut_short()
        # The last event may list items that were never streamed, or none at all. Streamed ones take precedence.
        streamed = {item["id"]: item for item in self._items if item.get("id")}
        listed = [streamed.get(item.get("id"), item) for item in self._response.get("output") or ()]
        return self._response | {"output": listed if len(listed) >= len(self._items) else self._items}
