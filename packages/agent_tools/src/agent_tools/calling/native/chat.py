"""Tools in OpenAI's Chat Completions.

Compatible servers split a call into fragments in many ways. One assembler reads them all, and plain replies too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs

from agent_core import Message, Part, Profile
from agent_core.extend import JSONObject, Native, Provider
from agent_core.extend.plumbing import json_text, well_formed

from ...records.parts import ToolCall, ToolResult
from ...tools.tool import Tool
from .adapters import Fragment, FragmentReader, definition, read_call, without

ID_PATTERN = r".{1,40}"
FRAGMENT_MARKER = "tool_calls"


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
    is_gemini = Profile.of(provider.model).family == "gemini"
    if is_gemini and calls[0].replay is None:  # As in the Gemini adapter.
        entries[0]["extra_content"] = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    return [Native("field", {"tool_calls": entries})]


def lower_result(result: ToolResult, shown: str) -> Part:
    return Native("item", {"role": "tool", "tool_call_id": result.call_id, "content": shown})


def lift(reply: Message) -> list[Part]:
    parts: list[Part] = []
    for part in reply.parts:
        if isinstance(part, Native) and part.place == "field" and "tool_calls" in part.data:
            parts += [draft.finish() for draft in _assemble(part.data["tool_calls"]) if draft.name or draft.pieces]
        else:
            parts.append(part)
    return parts


@attrs.define(eq=False)
class _Draft:
    id: str = ""
    name: str = ""
    pieces: list[Any] = attrs.Factory(list)
    extra: JSONObject = attrs.Factory(dict)

    def finish(self) -> ToolCall:
        if len(self.pieces) == 1:
            return self._call(self.pieces[0])
        pieces = list(self.pieces)
        for end in (0, -1):
            if len(pieces) > 1 and _is_placeholder(pieces[end]):
                del pieces[end]
        as_object = next((piece for piece in pieces if not isinstance(piece, str)), None)
        if as_object is not None:
            return self._call(as_object)
        # Braces that came alone are mostly part of the arguments. Some servers send a pair first or last.
        call = self._call("".join(piece for piece in self.pieces if isinstance(piece, str)))
        if call.problem and len(self.pieces) > 1:
            readings = ["".join(pieces)]
            if _repeats_all_before(pieces):
                readings.append(pieces[-1])
            return next((other for other in map(self._call, readings) if not other.problem), call)
        return call

    def _call(self, arguments: Any) -> ToolCall:
        if isinstance(arguments, str):
            arguments = well_formed(arguments)
        return read_call(self.id, self.name, arguments, {"extra": self.extra})

    def is_whole(self) -> bool:
        ends = not self.pieces or not isinstance(self.pieces[-1], str) or self.pieces[-1].rstrip().endswith("}")
        return ends and self.finish().problem is None


def _is_placeholder(piece: Any) -> bool:
    return piece == {} or (isinstance(piece, str) and piece.strip() == "{}")


def _repeats_all_before(pieces: list[str]) -> bool:
    """Some servers send the arguments so far in each fragment, or all of them again at the end."""
    return len(pieces) > 1 and (pieces[-1].startswith(pieces[-2]) or pieces[-1] == "".join(pieces[:-1]))


def fragment_reader() -> FragmentReader:
    return _Assembly().read


def _assemble(fragments: list[JSONObject]) -> list[_Draft]:
    """Calls from a stream's fragments; a plain reply's entries are fragments that happen to be whole."""
    assembly = _Assembly()
    for fragment in filter(None, fragments):
        assembly.add(fragment)
    return assembly.drafts


class _Assembly:
    """Servers omit or reuse the index, repeat the id and name, or mint an id a fragment, so none decides alone."""

    def __init__(self) -> None:
        self.drafts: list[_Draft] = []
        self._by_index: dict[Any, _Draft] = {}
        self._by_id: dict[str, _Draft] = {}

    def read(self, item: JSONObject) -> list[Fragment]:
        found = []
        for choice in item.get("choices") or ():
            delta = choice and choice.get("delta")
            if delta and "tool_calls" in delta and not choice.get("index"):
                found += [self._read_fragment(fragment) for fragment in delta["tool_calls"] or () if fragment]
        return found

    def _read_fragment(self, fragment: JSONObject) -> Fragment:
        draft = self.add(fragment)
        piece = (fragment.get("function") or {}).get("arguments")
        if not isinstance(piece, str) or (len(draft.pieces) == 1 and _is_placeholder(piece)):
            piece = ""
        return Fragment(draft, piece, str(draft.id), str(draft.name))

    def add(self, fragment: JSONObject) -> _Draft:
        """Gives the call that the fragment belongs to."""
        function = fragment.get("function") or {}
        call_id, name, piece = fragment.get("id") or "", function.get("name") or "", function.get("arguments")
        index = fragment.get("index")
        draft = self._likely_draft(index, call_id)
        if draft and _continues_name(draft, call_id, name):
            draft.name = name if name.startswith(draft.name) else draft.name + name
        elif draft is None or (name and draft.name and _opens_call(draft, call_id, name, piece, index)):
            draft = _Draft()
            self.drafts.append(draft)
        self._by_index[index] = draft
        draft.id, draft.name = draft.id or call_id, draft.name or name
        if draft.id:
            self._by_id[draft.id] = draft
        if piece is not None and piece != "":
            draft.pieces.append(piece)
        draft.extra |= {k: v for k, v in without(fragment, "id", "index", "type", "function", "custom").items() if v}
        return draft

    def _likely_draft(self, index: Any, call_id: str) -> _Draft | None:
        if index is None:
            draft = self.drafts[-1] if self.drafts else None
            return self._by_id.get(call_id, draft)
        draft = self._by_index.get(index)
        if draft and draft.id and draft.id != call_id:
            return self._by_id.get(call_id, draft)
        return draft


def _continues_name(draft: _Draft, call_id: str, name: str) -> bool:
    return bool(name and draft.id) and name != draft.name and call_id in ("", draft.id) and not draft.pieces


def _opens_call(draft: _Draft, call_id: str, name: str, piece: Any, index: Any) -> bool:
    if name != draft.name or (call_id and draft.id and call_id != draft.id):
        return True
    # The same name and no new id: another call only if one set of arguments has ended and another begins.
    begins = isinstance(piece, dict) or (isinstance(piece, str) and piece.lstrip().startswith("{"))
    if draft.id and index is not None and len(draft.pieces) == 1 and _is_placeholder(draft.pieces[0]):
        return _is_placeholder(piece)
    if not draft.pieces:
        return not piece and (index is None or not (call_id or draft.id))
    return (begins or (not piece and not call_id and not draft.id)) and draft.is_whole()
