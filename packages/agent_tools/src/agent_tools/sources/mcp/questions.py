"""A server's questions to the user, which the protocol calls elicitation."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from agent_core.extend import JSONObject, Shape, to_json_value
from agent_core.extend.plumbing import in_thread, parse_json, resolve

from ...errors import ToolError
from ...records.calls import Call
from ...runtime.suspension import Inner
from ...tools.arguments import coerce
from ...tools.tool import Tool

if TYPE_CHECKING:
    from mcp import types

logger = logging.getLogger("agent_tools")

OnQuestion: TypeAlias = Callable[[JSONObject], Any]

QUESTION = Tool.from_schema("mcp_question", "A question from an MCP server.", {"type": "object"}, read_only=True)
_MAX_TRIES = 5
_DECLINE = {"action": "decline"}
_CANCEL = {"action": "cancel"}


def question_of(server: str, request: types.ElicitRequestParams) -> JSONObject:
    if request.mode == "url":
        return {"server": server, "message": request.message, "url": request.url}
    return {"server": server, "message": request.message, "schema": request.requested_schema}


def is_question(call: Call) -> bool:
    return call.name == QUESTION.name and call.parent is not None


async def ask_by_suspending(inner: Inner, question: JSONObject) -> JSONObject:
    """The protocol's response. The question is a call that waits for its result."""
    for _ in range(_MAX_TRIES):
        result = await inner.call(QUESTION.name, question, QUESTION)
        if result.status == "denied":
            return _DECLINE
        if result.status != "ok":
            return _CANCEL
        if not (problem := problem_with(question, result.value)):
            return _response(question, result.value)
        question = question | {"problem": problem}
    raise ToolError(f"The MCP server {question['server']!r} asked a question, and got no answer that fits.")


async def ask_by_callback(callback: OnQuestion | None, question: JSONObject) -> JSONObject:
    """The protocol's response. A callback that fails cancels the question."""
    if callback is None:
        return _CANCEL
    try:
        answer = await resolve(await in_thread(callback, question))
        return _response(question, to_json_value(answer))
    except Exception as error:
        logger.warning("The question of the MCP server %r got no answer: %s", question["server"], error)
        return _CANCEL


def problem_with(question: JSONObject, answer: Any) -> str | None:
    """Why the answer would be asked for again, for whoever can ask at once."""
    try:
        _response(question, answer)
    except ValueError as error:
        return f"The answer does not fit: {error}."
    return None


def _response(question: JSONObject, answer: Any) -> JSONObject:
    """Raises ValueError if the answer does not fit the form. Text is read as people type it."""
    if answer is None or (isinstance(answer, str) and not answer.strip()):
        return _DECLINE
    if isinstance(answer, str) and answer.lstrip().startswith("{"):
        with suppress(ValueError):
            answer = parse_json(answer)
    if "url" in question:
        return {"action": "accept"} if _is_yes(answer) else _DECLINE
    form = Shape(question["schema"])
    fields = form.schema.get("properties", {})
    if not fields:
        return {"action": "accept", "content": {}} if _is_yes(answer) else _DECLINE
    if not isinstance(answer, dict):
        if len(fields) > 1:
            raise ValueError(f"it must be a JSON object with the fields {', '.join(fields)}")
        ((name, field),) = fields.items()
        answer = {name: _is_yes(answer) if field.get("type") == "boolean" else answer}
    defaults = {name: field["default"] for name, field in fields.items() if field.get("default") is not None}
    content = defaults | {name: value for name, value in coerce(answer, form.schema).items() if value is not None}
    problems = [f"there is no field {name}" for name in content if name not in fields] + form.problems(content)
    if problems:
        raise ValueError("; ".join(problems))
    return {"action": "accept", "content": content}


def _is_yes(answer: Any) -> bool:
    word = str(answer).strip().lower()
    if word not in ("yes", "y", "true", "{}", "no", "n", "false"):
        raise ValueError("it must be yes or no")
    return word in ("yes", "y", "true", "{}")
