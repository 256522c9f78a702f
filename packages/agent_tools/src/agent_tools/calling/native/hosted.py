"""Hosted tools in each provider's own words."""

from __future__ import annotations

from agent_core import ConfigurationError, Profile
from agent_core.extend import JSONObject, Provider

from ...tools.hosted import Hosted
from ...tools.toolset import ToolSet

_ANTHROPIC = {"web_search": "20250305", "web_fetch": "20250910", "code_execution": "20250825"}
_GEMINI = {"web_search": "googleSearch", "web_fetch": "urlContext", "code_execution": "codeExecution"}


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
