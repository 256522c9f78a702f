"""A request with its tools, calls and results in a provider's own form.

The stored messages never change. Each is converted once for a model, so that a long history costs a step little and
keeps its cached prefix.
"""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, lru_cache, partial

from attrs import evolve

from agent_core import Message, Part, Request, Text
from agent_core.extend import Native, Provider, readable_by
from agent_core.extend.plumbing import Fold, Memo

from ...records.parts import ToolCall, ToolResult, calls_in, changed, results_in
from ...tools.toolset import ToolSet, wire_name
from .adapters import ToolAdapter
from .definitions import Definitions, definitions_for, is_ollama, with_hosted

_MISTRAL_ID = r"[A-Za-z0-9]{9}"
_compiled = cache(re.compile)


def lower(request: Request, provider: Provider, adapter: ToolAdapter, toolset: ToolSet, choice: str) -> Request:
    """The request with its tools, calls and results in the provider's own form."""
    definitions = definitions_for(toolset, provider, adapter, request.profile)
    messages = _History(request, provider, adapter, definitions).lowered()
    ignores_choice = is_ollama(provider) or not request.profile.takes("no_choice")
    has_tools = bool(definitions.tools) and not (choice == "none" and ignores_choice)
    if not has_tools and not toolset.hosted:
        return evolve(request, messages=messages)
    body = dict(request.extra_body)
    if has_tools:
        body["tools"] = definitions.cached(request, provider)
        if choice in ("none", "required"):
            body |= adapter.choose(choice)
        elif choice != "auto" and any(tool.name == choice for tool in definitions.tools):
            body |= adapter.choose(wire_name(choice))
    if toolset.hosted and (has_tools or choice != "none"):
        body = with_hosted(body, toolset, provider, request.profile)
        runs_code = provider.format == "anthropic" and any(tool.name == "code_execution" for tool in toolset.hosted)
        if runs_code and (container := _container(request, provider)):
            body["container"] = container
    schema = request.output_schema if request.profile.schema_with_calls else None  # The instructions still state it.
    return evolve(request, messages=messages, extra_body=body, output_schema=schema)


def _container(request: Request, provider: Provider) -> str | None:
    """Where Claude's hosted code last ran, and has its files, unless that is gone."""
    for message in reversed(request.messages):
        for part in readable_by(provider, message).parts:
            match part:
                case Native(place="field", data={"container": str(container)}):
                    with suppress(TypeError, ValueError):
                        if datetime.fromisoformat(part.data.get("expires_at", "")).timestamp() <= time.time():
                            return None
                    return container if request.profile.takes(f"container:{container}") else None
    return None


class _History:
    def __init__(self, request: Request, provider: Provider, adapter: ToolAdapter, definitions: Definitions) -> None:
        self._messages, self._profile = request.messages, request.profile
        self._provider, self._adapter, self._definitions = provider, adapter, definitions
        self._whole, self._each = _memos(provider.name, provider.model, provider.format, request.profile.family)

    def lowered(self) -> Sequence[Message]:
        return self._whole.of(self._messages, self._extend)

    def _extend(self, earlier: tuple[Message, ...], messages: Sequence[Message], start: int) -> tuple[Message, ...]:
        added: list[Message] = []
        for position in range(start, len(messages)):
            added += self._each.get(messages[position], partial(self._replacement, messages[position - 1]))
        return earlier + tuple(added)

    def _replacement(self, before: Message, message: Message) -> Sequence[Message]:
        if calls_in(message):
            return [self._with_calls(message)]
        if results_in(message):
            return self._with_results(message, before)
        return [evolve(message)]  # A memo may not hold its own message.

    def _with_calls(self, reply: Message) -> Message:
        pattern = self._id_pattern(reply)
        reply = readable_by(self._provider, reply)
        calls = [
            changed(self._definitions.as_sent(call), id=_wire_id(call.id, pattern), name=wire_name(call.name))
            for call in calls_in(reply)
        ]
        # There is one part for each call, or one for them all.
        lowered = iter(self._adapter.lower_calls(calls, self._provider))
        parts = [next(lowered, None) if isinstance(part, ToolCall) else part for part in reply.parts]
        return Message(reply.role, [part for part in parts if part])

    def _with_results(self, message: Message, reply: Message) -> list[Message]:
        pattern = self._id_pattern(reply)
        parts: list[Part] = []
        attachments: list[Part] = []
        for part in message.parts:
            if not isinstance(part, ToolResult):
                parts.append(part)
                continue
            renamed = changed(part, call_id=_wire_id(part.call_id, pattern), name=wire_name(part.name))
            parts.append(self._adapter.lower_result(renamed, part.shown))
            if part.media:
                attachments += [Text(f"Attached to the result of {renamed.name}:"), *part.media]
        if attachments:  # Not every format has room for an image inside a result, but each takes one from the user.
            return [Message(message.role, parts), Message.user(*attachments)]
        return [Message(message.role, parts)]

    def _id_pattern(self, reply: Message) -> str:
        provider = self._provider
        own = (reply.provider, reply.model) == (provider.name, provider.model)
        if provider.name == "mistral" or (self._profile.family == "mistral" and not own):
            return _MISTRAL_ID
        if own:  # Compatible servers mint ids that are longer than OpenAI allows, and may look them up.
            return f"{self._adapter.ID_PATTERN}|[A-Za-z0-9_-]{{1,64}}"
        return self._adapter.ID_PATTERN


@lru_cache(maxsize=256)
def _memos(*model: str | None) -> tuple[Fold[tuple[Message, ...]], Memo[Sequence[Message]]]:
    return Fold(f"tools.native_history {model}", ()), Memo(f"tools.native {model}")


def _wire_id(call_id: str, pattern: str) -> str:
    """An id that does not fit is replaced by its hash, so that a call and its result always agree."""
    if _compiled(pattern).fullmatch(call_id):
        return call_id
    digest = hashlib.sha256(call_id.encode("utf-8", "surrogatepass")).digest()
    alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
    return "".join(alphabet[byte % len(alphabet)] for byte in digest[: 9 if pattern == _MISTRAL_ID else 24])
