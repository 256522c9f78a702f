"""Rebuilds a Converse reply from the events of its stream."""

from __future__ import annotations

import base64
from collections import defaultdict
from contextlib import suppress
from typing import Any

from ..._internal.jsonio import JSONObject, parse_json
from ...events import Event, ReasoningDelta, TextDelta
from .. import failures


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

    def saw_terminator(self) -> None:
        pass

    def body(self) -> JSONObject:
        if "stopReason" not in self._body:
            raise failures.cut_short()
        content = []
        for index in sorted({*self._starts, *self._deltas}):
            content += _blocks(self._starts.get(index, {}), self._deltas[index])
        return self._body | {"output": {"message": {"content": content}}}


def _blocks(start: JSONObject, deltas: dict[str, list[Any]]) -> list[JSONObject]:
    blocks: list[JSONObject] = []
    if "reasoningContent" in deltas:
        blocks.append({"reasoningContent": _reasoning(deltas["reasoningContent"])})
    if "citation" in deltas:
        content = [{"text": "".join(deltas["text"])}]
        blocks.append({"citationsContent": {"content": content, "citations": deltas["citation"]}})
    elif "text" in deltas:
        blocks.append({"text": "".join(deltas["text"])})
    if "toolUse" in start:
        arguments = _joined(deltas["toolUse"], "input") or "{}"
        with suppress(ValueError):  # Broken JSON stays text, for the block's reader to judge.
            arguments = parse_json(arguments)
        blocks.append({"toolUse": {**start["toolUse"], "input": arguments}})
    if "toolResult" in start:
        content = [piece for pieces in deltas["toolResult"] for piece in pieces]
        blocks.append({"toolResult": {**start["toolResult"], "content": content}})
    return blocks


def _reasoning(deltas: list[JSONObject]) -> JSONObject:
    if redacted := b"".join(base64.b64decode(delta.get("redactedContent", "")) for delta in deltas):
        return {"redactedContent": base64.b64encode(redacted).decode()}
    return {"reasoningText": {"text": _joined(deltas, "text"), "signature": _joined(deltas, "signature")}}


def _joined(deltas: list[JSONObject], name: str) -> str:
    return "".join(delta.get(name) or "" for delta in deltas)
