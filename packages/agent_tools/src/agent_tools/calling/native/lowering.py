"""Calling through a provider's own tool API."""

from __future__ import annotations

import hashlib
import re
import sys
from collections.abc import Iterator

from attrs import evolve

from agent_core import Message, Part, Request, Text
from agent_core.extend import JSONObject, Provider, StaticList, readable_by

from ...records.parts import ToolCall, ToolResult, calls_in, changed, results_in
from ...tools.toolset import ToolSet, wire_name
from .hosted import with_hosted
from .registry import Adapter

_MISTRAL = re.compile(r"(mis|mix|codes|magis|devs|minis|pix)tral", re.IGNORECASE)
_MISTRAL_ID = r"[A-Za-z0-9]{9}"


def lower(request: Request, provider: Provider, adapter: Adapter, toolset: ToolSet, choice: str) -> Request:
    """The request with its tools, calls and results in the provider's own form."""
    key = sys.intern(f"tools.native {provider.name}:{provider.model}")
    messages: list[Message] = []
    for position, message in enumerate(request.messages):
        if (lowered := message.memo.get(key)) is None:
            reply = request.messages[position - 1] if results_in(message) else message
            pattern = _id_pattern(provider, adapter, reply)
            lowered = message.memo[key] = tuple(_lower_message(message, provider, adapter, pattern))
        messages += lowered or (message,)
    if not toolset.tools and not toolset.hosted:
        return evolve(request, messages=messages)
    if (definitions := toolset.memo.get(memo_key := ("tools.native", provider.format))) is None:
        definitions = toolset.memo[memo_key] = StaticList(adapter.define(list(toolset.tools.values())))
    body: JSONObject = {**request.extra_body, "tools": definitions} if toolset.tools else {**request.extra_body}
    if choice != "auto" and toolset.tools:
        body |= adapter.choose(choice if choice in ("none", "required") else wire_name(choice))
    if toolset.hosted and (toolset.tools or choice != "none"):
        body = with_hosted(body, toolset, provider)
    # Most servers enforce a schema with a grammar that leaves no room for a call. The instructions still state it.
    both = provider.model.startswith(("gpt-", "o3", "o4", "claude-", "gemini-3")) and "oss" not in provider.model
    return evolve(request, messages=messages, extra_body=body, output_schema=request.output_schema if both else None)


def _lower_message(message: Message, provider: Provider, adapter: Adapter, pattern: str) -> Iterator[Message]:
    """Nothing, for a message that needs no change."""
    if not calls_in(message) and not results_in(message):
        return
    message = readable_by(provider, message)
    calls = [changed(call, id=_wire_id(call.id, pattern), name=wire_name(call.name)) for call in calls_in(message)]
    lowered_calls = iter(adapter.lower_calls(calls, provider) if calls else ())
    parts: list[Part] = []
    attachments: list[Part] = []
    for part in message.parts:
        if isinstance(part, ToolResult):
            renamed = changed(part, call_id=_wire_id(part.call_id, pattern), name=wire_name(part.name))
            parts.append(adapter.lower_result(renamed, part.shown))
            attachments += [Text(f"Attached to the result of {renamed.name}:"), *part.media] if part.media else []
        elif lowered := next(lowered_calls, None) if isinstance(part, ToolCall) else part:
            parts.append(lowered)
    yield Message(message.role, tuple(parts))
    if attachments:  # Not every format has room for an image inside a result, but each takes one from the user.
        yield Message.user(*attachments)


def _id_pattern(provider: Provider, adapter: Adapter, reply: Message) -> str:
    own = (reply.provider, reply.model) == (provider.name, provider.model)
    if provider.name == "mistral" or (_MISTRAL.search(provider.model) and not own):
        return _MISTRAL_ID
    # Compatible servers mint ids that are longer than OpenAI allows, and may look them up.
    return f"{adapter.ID_PATTERN}|[A-Za-z0-9_-]{{1,64}}" if own else adapter.ID_PATTERN


def _wire_id(call_id: str, pattern: str) -> str:
    """An id that does not fit is replaced by its hash, so that a call and its result always agree."""
    if re.fullmatch(pattern, call_id):
        return call_id
    digest = hashlib.sha256(call_id.encode("utf-8", "surrogatepass")).digest()
    alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
    return "".join(alphabet[byte % len(alphabet)] for byte in digest[: 9 if pattern == _MISTRAL_ID else 24])
