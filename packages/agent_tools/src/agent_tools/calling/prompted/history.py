"""Calls and results written as text, for a model that would not see them otherwise."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial

from agent_core import Message, Part, Text
from agent_core.extend import JSONObject, Memo, Provider, readable_by

from ...records.parts import ToolCall, ToolResult, calls_in, results_in


def as_text(messages: Sequence[Message], provider: Provider) -> list[Message]:
    memo = Memo[Message](f"tools.text {provider.name}:{provider.model}")
    retold: list[Message] = []
    for message in messages:
        if calls_in(message) or results_in(message):
            message = memo.get(message, partial(_retold, provider=provider))
        if retold and retold[-1].role == message.role == "user":  # Many templates insist that the roles alternate.
            message = Message("user", (*retold.pop().parts, *message.parts))
        retold.append(message)
    return retold


def _retold(message: Message, provider: Provider) -> Message:
    parts: list[Part] = []
    for part in readable_by(provider, message).parts:
        if isinstance(part, ToolCall):
            before = parts[-1].text if parts and isinstance(parts[-1], Text) else ""
            gap = "\n" if before and not before.endswith("\n") else ""
            parts.append(Text(f"{gap}<tool_call>{as_json(written(part))}</tool_call>"))
        elif isinstance(part, ToolResult):
            shown = part.shown.replace("</tool_response>", "<\\/tool_response>")  # A result must not end its own tag.
            parts += [Text(f"<tool_response name={as_json(part.name)}>\n{shown}\n</tool_response>"), *part.media]
        else:
            parts.append(part)
    return Message("assistant" if message.role == "assistant" else "user", tuple(parts))


def written(call: ToolCall) -> JSONObject:
    return {"name": call.name, "arguments": call.arguments}


def as_json(value: object) -> str:
    """With spaces, as in the text that models were trained on."""
    return json.dumps(value, ensure_ascii=False)
