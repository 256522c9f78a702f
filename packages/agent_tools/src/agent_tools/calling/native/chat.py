"""Tools in OpenAI Chat Completions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs

from agent_core import Message, Part
from agent_core.extend import JSONObject, Native, Provider, json_text, well_formed

from ...records.parts import ToolCall, ToolResult
from ...tools.tool import Tool
from .common import definition, read_call, without

ID_PATTERN = r".{1,40}"


def define(tools: Sequence[Tool]) -> list[JSONObject]:
    return [{"type": "function", "function": definition(tool, "parameters")} for tool in tools]


def choose(choice: str) -> JSONObject:
    named = {"type": "function", "function": {"name": choice}}
    return {"tool_choice": choice if choice in ("none", "required") else named}


def lower_calls(calls: Sequence[ToolCall], provider: Provider) -> list[Part]:
    entries = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json_text(call.arguments)}}
        | (call.replay or {}).get("extra", {})
        for call in calls
    ]
    if calls[0].replay is None and provider.model.startswith("gemini-"):  # As in the Gemini adapter.
        entries[0]["extra_content"] = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    return [Native("field", {"tool_calls": entries})]


def lower_result(result: ToolResult, shown: str) -> Part:
    return Native("item", {"role": "tool", "tool_call_id": result.call_id, "content": shown})


def lift(reply: Message) -> list[Part]:
    parts: list[Part] = []
    for part in reply.parts:
        if isinstance(part, Native) and part.place == "field" and "tool_calls" in part.data:
            parts += [draft.finish() for draft in _assemble(part.data["tool_calls"])]
        else:
            parts.append(part)
    return parts


@attrs.define
class _Draft:
    id: str = ""
    name: str = ""
    pieces: list[Any] = attrs.Factory(list)
    extra: JSONObject = attrs.Factory(dict)

    def finish(self) -> ToolCall:
        as_object = next((piece for piece in self.pieces if not isinstance(piece, str)), None)
        arguments = well_formed("".join(self.pieces)) if as_object is None else as_object
        return read_call(self.id, self.name, arguments, {"extra": self.extra})

    def is_whole(self) -> bool:
        ends = not self.pieces or not isinstance(self.pieces[-1], str) or self.pieces[-1].rstrip().endswith("}")
        return ends and self.finish().problem is None


def _assemble(fragments: list[JSONObject]) -> list[_Draft]:
    """Calls from a stream's fragments; a plain reply's entries are fragments that happen to be whole.

    Servers omit or reuse the index, repeat the id and name, or mint an id for each fragment, so none decides alone.
    """
    drafts: list[_Draft] = []
    by_index: dict[Any, _Draft] = {}
    by_id: dict[str, _Draft] = {}
    for fragment in fragments:
        function = fragment.get("function") or {}
        call_id, name, piece = fragment.get("id") or "", function.get("name") or "", function.get("arguments")
        index = fragment.get("index")
        draft = by_index.get(index) if index is not None else by_id.get(call_id) or (drafts[-1] if drafts else None)
        if draft and draft.id and draft.id != call_id:
            draft = by_id.get(call_id, draft)
        if draft is None or (name and draft.name and _opens_call(draft, call_id, name, piece, index)):
            drafts.append(draft := _Draft())
        by_index[index] = draft
        draft.id, draft.name = draft.id or call_id, draft.name or name
        if draft.id:
            by_id[draft.id] = draft
        if piece is not None and piece != "":
            draft.pieces.append(piece)
        draft.extra |= {k: v for k, v in without(fragment, "id", "index", "type", "function", "custom").items() if v}
    return drafts


def _opens_call(draft: _Draft, call_id: str, name: str, piece: Any, index: Any) -> bool:
    if name != draft.name or (call_id and draft.id and call_id != draft.id):
        return True
    # The same name and no new id: another call only if one set of arguments has ended and another begins.
    begins = isinstance(piece, dict) or (isinstance(piece, str) and piece.lstrip().startswith("{"))
    if not draft.pieces:
        return not piece and (index is None or not (call_id or draft.id))
    return (begins or (not piece and not call_id and not draft.id)) and draft.is_whole()
