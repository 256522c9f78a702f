"""The tools on offer, hosted ones included, as one model's API takes them.

Only what is sent changes: a call is turned back to its tool's own property names, and checked against its own schema.
"""

from __future__ import annotations

import logging

from attrs import evolve

from agent_core import ConfigurationError, Profile, Request
from agent_core.extend import JSONObject, Provider, Shape
from agent_core.extend.plumbing import StaticList, schema_feature

from ...records.parts import ToolCall, changed
from ...tools.hosted import Hosted
from ...tools.tool import DescribedTool, Tool
from ...tools.toolset import ToolSet, wire_name
from . import schemas
from .adapters import ToolAdapter

logger = logging.getLogger("agent_tools")

_SMALLEST_CACHED = 2000  # Bytes. No model caches fewer than 512 tokens.
_ANTHROPIC = {"web_search": "20250305", "web_fetch": "20250910", "code_execution": "20250825"}
_GEMINI = {"web_search": "googleSearch", "web_fetch": "urlContext", "code_execution": "codeExecution"}


class Definitions:
    """Raises ConfigurationError for a tool of the user's own whose schema cannot be sent."""

    def __init__(self, toolset: ToolSet, provider: Provider, adapter: ToolAdapter, profile: Profile) -> None:
        self.tools: list[Tool] = []
        """In the order in which they are sent, with their schemas as sent."""
        self._toolset = toolset
        self._wire_names: dict[str, dict[str, str]] = {}
        for tool in toolset.tools.values():
            try:
                sendable = self._sendable(tool, provider, profile)
            except (schemas.UnusableSchema, TypeError, AttributeError, ValueError, RecursionError) as error:
                if not may_be_left_out(tool):
                    raise ConfigurationError(f"The schema of the tool {tool.name} cannot be sent: {error}.") from error
                logger.warning("The tool %s is left out, because its schema cannot be sent: %s.", tool.name, error)
                continue
            if not (profile.refuses and may_be_left_out(tool)) or profile.takes(feature_of(tool, "tool")):
                self.tools.append(sendable)
        defined = adapter.define(self.tools)
        if profile.refuses:
            tools = toolset.tools.values()
            lax = {wire_name(tool.name) for tool in tools if {"strict", feature_of(tool, "strict")} & profile.refuses}
            defined = [d | {"strict": False} if d.get("strict") and d.get("name") in lax else d for d in defined]
        self.body = StaticList(defined)
        self._marked: dict[bool | str, StaticList] = {}

    def cached(self, request: Request, provider: Provider) -> StaticList:
        """``body`` with a cache mark after it where that is needed, so that runs with other instructions share it."""
        setting = request.settings.get("cache", True)
        is_claude_on_bedrock = provider.format == "bedrock" and request.profile.family == "claude"
        takes_mark = provider.format == "anthropic" or is_claude_on_bedrock
        if not (setting and takes_mark and len(self.body.encoded) >= _SMALLEST_CACHED):
            return self.body
        if setting not in self._marked:
            lifetime = {"ttl": "1h"} if setting == "1h" else {}
            if is_claude_on_bedrock:
                marked = [*self.body, {"cachePoint": {"type": "default", **lifetime}}]
            else:
                marked = [*self.body[:-1], self.body[-1] | {"cache_control": {"type": "ephemeral", **lifetime}}]
            self._marked[setting] = StaticList(marked)
        return self._marked[setting]

    def _sendable(self, tool: Tool, provider: Provider, profile: Profile) -> Tool:
        schema = schemas.portable(tool.parameters)
        if is_ollama(provider) or not profile.takes("references"):
            schema = schemas.inlined(schema)
        if profile.refuses:
            refused = [word for word in schemas.optional_keywords(schema) if not profile.takes(feature_of(tool, word))]
            schema = schemas.with_described(schema, refused)
        if provider.format == "anthropic" or profile.family == "claude" or not profile.takes("property_names"):
            names = schemas.plain_names(schema)
            if names:
                self._wire_names[tool.name] = names
                schema = schemas.with_names(schema, names)
        if schema == tool.parameters:
            return tool
        return evolve(tool, arguments=Shape(schema))

    def require(self, choice: str) -> None:
        """Raises ConfigurationError if the call that must be made is of a tool that has been left out."""
        wanted = (
            self._toolset.without_reader.tools.keys() if choice == "required" else {choice} & {*self._toolset.tools}
        )
        if wanted and not any(tool.name in wanted for tool in self.tools):
            raise ConfigurationError(
                f"choice={choice!r} needs a tool that cannot be sent to this model. The log says why. Use another "
                "model, or another choice."
            )

    def as_sent(self, call: ToolCall) -> ToolCall:
        """The call with the property names that the model knows."""
        names = self._wire_names.get(call.name)
        if names:
            return changed(call, arguments=schemas.with_keys(call.arguments, names))
        return call

    def as_meant(self, call: ToolCall) -> ToolCall:
        """The call with the tool's own property names."""
        names = self._wire_names.get(self._toolset.real_name(call.name))
        if not names:
            return call
        own_names = {sent: own for own, sent in names.items()}
        return changed(call, arguments=schemas.with_keys(call.arguments, own_names))


def may_be_left_out(tool: Tool) -> bool:
    """Whether a server described the tool. The user cannot mend its schema, so that must not fail the other tools."""
    return isinstance(tool, DescribedTool)


def feature_of(tool: Tool, aspect: str) -> str:
    """The name under which a profile refuses something about this one tool, for as long as its schema is the same."""
    return f"{aspect}:{tool.name}:{schema_feature(tool.parameters)}"


def definitions_for(toolset: ToolSet, provider: Provider, adapter: ToolAdapter, profile: Profile) -> Definitions:
    key = (Definitions, provider.format, is_ollama(provider), profile)
    if key not in toolset.memo:
        toolset.memo[key] = Definitions(toolset, provider, adapter, profile)
    definitions: Definitions = toolset.memo[key]
    return definitions


def is_ollama(provider: Provider) -> bool:
    """Whether the server is Ollama, which silently drops references and the choice of tool, so no refusal tells us."""
    return provider.name == "ollama" or ":11434" in provider.address


def with_hosted(body: JSONObject, toolset: ToolSet, provider: Provider, profile: Profile) -> JSONObject:
    """The body's fields, with the hosted tools beside the others."""
    body, tools = dict(body), list(body.get("tools") or ())
    for tool in toolset.hosted:
        match provider.format, tool.name:
            case "anthropic", _:
                if tool.name in toolset.tools:
                    raise ConfigurationError(f"Anthropic refuses a hosted {tool.name} beside a tool of that name.")
                kind = f"{tool.name}_{_ANTHROPIC[tool.name]}"
                tools.append({"type": kind, "name": tool.name, **_options(tool, "allowed_domains", "user_location")})
            case "openai", "web_search":
                filters = _options(tool, "allowed_domains")
                options = _options(tool, "search_context_size", "user_location")
                tools.append({"type": "web_search", **options, **({"filters": filters} if filters else {})})
            case "openai", "code_execution":
                tools.append({"type": "code_interpreter", "container": {"type": "auto"}})
            case "gemini", _:
                _refuse_domains(tool, provider)
                tools.append({_GEMINI[tool.name]: {}})
                if toolset.tools:  # Without it, Gemini takes either its own tools or ours.
                    body["toolConfig"] = {**body.get("toolConfig", {}), "includeServerSideToolInvocations": True}
            case "openai-chat", "web_search" if provider.name == "openrouter":
                options = _options(tool, "search_context_size", "allowed_domains", "user_location")
                tools.append({"type": "openrouter:web_search", "parameters": options})
            case "openai-chat", "web_search" if profile.searches_web:
                _refuse_domains(tool, provider)
                options = body["web_search_options"] = _options(tool, "search_context_size")
                if location := tool.search.get("location"):
                    options["user_location"] = {"type": "approximate", "approximate": location}
            case _:
                toolset.refuse_hosted(provider, tool)
    return body | ({"tools": tools} if tools else {})


def _options(tool: Hosted, *names: str) -> JSONObject:
    """Those that the provider takes. Size and location are only hints, so one that lacks them goes without."""
    location = tool.search.get("location")
    values = {
        "search_context_size": tool.search.get("context_size"),
        "allowed_domains": tool.search.get("allowed_domains"),
        "user_location": location and {"type": "approximate", **location},
    }
    return {name: values[name] for name in names if values[name]}


def _refuse_domains(tool: Hosted, provider: Provider) -> None:
    if "allowed_domains" in tool.search:
        raise ConfigurationError(f"{provider.name}:{provider.model} cannot limit its web search to allowed_domains.")
