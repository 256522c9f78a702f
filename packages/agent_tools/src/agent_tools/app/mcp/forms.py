"""A waiting call as a form for the client's user, and the answer as a decision."""

from __future__ import annotations

import json

from mcp import types

from agent_core import ContextProtocol
from agent_core.extend import JSONObject

from ...records.calls import Call, arguments_used
from ...records.decisions import approve, deny, supply
from ...sources.mcp.questions import QUESTION

_NO_FIELDS: JSONObject = {"type": "object", "properties": {}}
_RESULT: JSONObject = {"type": "object", "properties": {"result": {"type": "string"}}, "required": ["result"]}


def form_for(call: Call) -> types.ElicitRequestFormParams:
    """Nothing is shortened: what is approved must have been shown."""
    arguments = arguments_used(call)
    shown = _visible(json.dumps(arguments, indent=2, ensure_ascii=False))
    if call.waiting_for == "approval":
        lines, schema = [f"Allow this call of {call.name}?", call.reason, shown], _NO_FIELDS
    elif _is_question(call):
        lines = [f"{arguments['server']} asks: {arguments['message']}", arguments.get("url"), arguments.get("problem")]
        schema = arguments.get("schema", _NO_FIELDS)
    else:
        lines, schema = [f"Give the result of this call of {call.name}.", shown], _RESULT
    return types.ElicitRequestFormParams(message="\n".join(filter(None, lines)), requested_schema=schema)


def decided(context: ContextProtocol, call: Call, answer: types.ElicitResult) -> ContextProtocol:
    content = answer.content or {}
    if answer.action != "accept":
        return deny(context, call.id)
    if call.waiting_for == "approval":
        # A client may put a checkbox of its own in a form that has no fields.
        is_refused = any(value is False for value in content.values())
        if is_refused:
            return deny(context, call.id)
        return approve(context, call.id)
    return supply(context, call.id, content if _is_question(call) else content.get("result"))


def _is_question(call: Call) -> bool:
    return call.name == QUESTION.name and call.parent is not None


def _visible(text: str) -> str:
    """Escapes the characters that could hide or reorder what the user reads."""
    return "".join(char if char.isprintable() or char == "\n" else json.dumps(char)[1:-1] for char in text)
