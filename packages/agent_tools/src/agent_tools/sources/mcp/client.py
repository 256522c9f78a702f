"""The SDK's client, set up to work with servers that bend the protocol.

The SDK refuses a whole answer for one odd item, so answers are repaired before it reads them. One faulty tool never
takes the others away, and the result of a call that has run is never turned into a failure.
"""

from __future__ import annotations

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from agent_core import ConfigurationError
from agent_core.extend import JSONObject, Shape
from agent_core.extend.plumbing import json_text

from .questions import question_of
from .transports import Clues, Target, without_keys

if TYPE_CHECKING:
    from mcp import Client, types

_MAX_ITEMS = 50_000
_MAX_PAGES = 10_000
_PROBE_SECONDS = 3.0

logger = logging.getLogger("agent_tools")

_QUOTED_CHARS = 20_000
# The SDK's words for an answer that it dropped: one with half an emoji, or whose result is not an object.
_UNREADABLE = re.compile(r"undecodable text|hex escape|JSONRPCResponse\.result\s+Input should be")


def new_client(
    server: str,
    target: Target,
    transport: Any,
    answer_to: Callable[[JSONObject], Awaitable[JSONObject]],
    can_answer: bool,
    clues: Clues,
) -> Client:
    from mcp import Client, types
    from mcp.shared.exceptions import MCPError

    async def on_question(context: Any, params: types.ElicitRequestParams) -> types.ElicitResult:
        return types.ElicitResult.model_validate(await answer_to(question_of(server, params)))

    async def repair(message: Any, send: Callable[[Any], Awaitable[JSONObject]]) -> JSONObject:
        if message.method == "server/discover":
            return await _probed(send(message), clues)
        if message.method == "initialize" and not can_answer:
            # This is the older protocol, whose questions only a callback can answer.
            capabilities = {key: value for key, value in message.params["capabilities"].items() if key != "elicitation"}
            message = replace(message, params={**message.params, "capabilities": capabilities})
        try:
            answer = await send(message)
        except MCPError as error:
            if message.method != "tools/call" or error.code != types.PARSE_ERROR or not _UNREADABLE.search(str(error)):
                raise
            # A note stands in for the result, so that the model does not just repeat the call.
            answer = {"content": "[The call has run, but the server's answer is malformed and cannot be shown.]"}
        return _repaired(server, message.method, message.context.protocol_version, without_keys(answer, target, clues))

    return Client(
        transport,
        client_info=types.Implementation(name="agent-core", version=version("agent-core-tools")),
        cache=None,
        elicitation_callback=on_question,
        middleware=[repair],
        validate_tool_results=False,  # The tool has run, whatever the shape of its result.
    )


async def _probed(request: Awaitable[JSONObject], clues: Clues) -> JSONObject:
    """Some older programs ignore a method that they do not know, and the SDK would wait longer than a turn does."""
    from mcp import types
    from mcp.shared.exceptions import MCPError

    began, answer = time.monotonic(), asyncio.ensure_future(request)
    try:
        while not answer.done():
            if clues.leader and time.monotonic() > max(began, clues.busy_at) + _PROBE_SECONDS:
                raise MCPError(types.REQUEST_TIMEOUT, "No answer")  # The SDK goes on with the older handshake.
            await asyncio.wait([answer], timeout=_PROBE_SECONDS / 10)
        return answer.result()
    finally:
        answer.cancel()


async def all_pages(fetch: Callable[..., Awaitable[Any]], kind: str) -> list[Any]:
    """The pages of a list. A cursor that comes round again ends it."""
    pages: list[Any] = []
    size, cursor, cursors = 0, None, set[str | None]()
    while cursor not in cursors:
        if size > _MAX_ITEMS or len(pages) > _MAX_PAGES:
            raise ValueError(f"it lists more than {_MAX_ITEMS:,} {kind} or {_MAX_PAGES:,} pages")
        cursors.add(cursor)
        pages.append(await fetch(cursor=cursor))
        size += len(getattr(pages[-1], kind))
        cursor = pages[-1].next_cursor or None
    return pages


def _repaired(server: str, method: str, version: str, answer: JSONObject) -> JSONObject:
    """The answer in a form that this version of the protocol allows."""
    if method == "tools/list" and not _is_valid(method, version, answer):
        return _repaired_list(server, version, answer)
    if method == "tools/call" and "inputRequests" not in answer and not _is_valid(method, version, answer):
        return _repaired_result(version, answer)
    return answer


def repaired_message(item: Any) -> Any:
    """A result that is not an object reaches us as an exception, and its request would wait in vain."""
    from mcp import types
    from mcp.shared.message import SessionMessage
    from pydantic import ValidationError

    if not isinstance(item, ValidationError):
        return item
    sent = _object(item.errors()[0]["input"])
    if "result" not in sent or type(sent.get("id")) not in (int, str):
        return item
    return SessionMessage(types.JSONRPCResponse(jsonrpc="2.0", id=sent["id"], result={"content": sent["result"]}))


def _repaired_list(server: str, version: str, answer: JSONObject) -> JSONObject:
    if not _is_valid("tools/list", version, answer | {"tools": []}) or not isinstance(answer.get("tools"), list):
        return answer  # The fault is not one tool's.
    tools = []
    for tool in answer["tools"]:
        try:
            tools.append(_repaired_tool(version, answer, tool))
        except ConfigurationError as error:
            name = tool.get("name") if isinstance(tool, dict) else None
            logger.warning("The tool %.100r of the MCP server %r is left out: %s", name, server, error)
    return answer | {"tools": tools}


def _repaired_tool(version: str, answer: JSONObject, tool: Any) -> Any:
    if _is_valid("tools/list", version, answer | {"tools": [tool]}):
        return tool
    if not isinstance(tool, dict) or not isinstance(tool.get("name"), str):
        raise ConfigurationError("It has no name.")
    essentials = {key: tool[key] for key in ("name", "title", "description") if isinstance(tool.get(key), str)}
    hints = _object(tool.get("annotations"))
    essentials["annotations"] = {
        key: hints.get(key) is True for key in ("readOnlyHint", "idempotentHint", "openWorldHint")
    }
    essentials["inputSchema"] = object_schema(_object(tool.get("inputSchema")))
    if not _is_valid("tools/list", version, answer | {"tools": [essentials]}):
        raise ConfigurationError("Its input schema cannot be read.")
    return essentials


def object_schema(given: JSONObject) -> JSONObject:
    kind = str(given.get("type") or "object").lower()
    if "object" not in kind and kind != "dict":
        raise ConfigurationError("Its arguments are not an object.")
    schema = Shape(given | {"type": "object", "nullable": False}).schema
    if "properties" in schema:
        properties = schema["properties"].items()
        schema["properties"] = {name: _object(inner) for name, inner in properties if inner is not False}
    return schema


def without_dangling_references(schema: JSONObject) -> JSONObject:
    """A schema cut out of an OpenAPI document may refer to the rest of it. The server checks such a value itself."""

    def pruned(value: Any) -> Any:
        if isinstance(value, list):
            return [pruned(item) for item in value]
        if not isinstance(value, dict):
            return value
        reference = value.get("$ref")
        if isinstance(reference, str) and _dangles(reference, schema):
            value = {key: inner for key, inner in value.items() if key != "$ref"}
        return {key: pruned(inner) for key, inner in value.items()}

    return _object(pruned(schema))


def _dangles(reference: str, root: JSONObject) -> bool:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        Registry[Any]().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference)
    except Unresolvable:
        return True
    return False


def _repaired_result(version: str, answer: JSONObject) -> JSONObject:
    """The tool has run, so whatever it returned is kept, as text if need be."""
    envelope = {"resultType": "complete", "isError": answer.get("isError") in (True, "true")}
    content = answer.get("content")
    if not isinstance(content, list):
        content = [] if content is None else [content]
    if not content and "structuredContent" not in answer:  # The first drafts had "toolResult".
        others = {key: value for key, value in answer.items() if key not in ("content", "_meta", *envelope)}
        content = [others] if others else []
    blocks = []
    for block in content:
        is_valid = _is_valid("tools/call", version, envelope | {"content": [block]})
        blocks.append(block if is_valid else _as_text_block(block))
    data = answer.get("structuredContent")
    if isinstance(data, dict):
        return envelope | {"content": blocks, "structuredContent": data}
    if data is not None:
        blocks.append(_as_text_block(data))
    return envelope | {"content": blocks}


def _as_text_block(value: Any) -> JSONObject:
    fields = _object(value)
    if fields.get("type") == "text" and "text" in fields:
        value = fields["text"]
    elif len(str(fields.get("data", ""))) > _QUOTED_CHARS and isinstance(fields["data"], str):
        value = fields | {"data": "[Too long to show.]"}
    return {"type": "text", "text": value if isinstance(value, str) else json_text(value)}


def _object(value: Any) -> JSONObject:
    return value if isinstance(value, dict) else {}


def _is_valid(method: str, version: str, answer: JSONObject) -> bool:
    from mcp.types.methods import validate_server_result

    try:
        validate_server_result(method, version, answer)
    except ValueError:
        return False
    return True
