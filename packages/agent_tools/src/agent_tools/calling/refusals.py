"""What a provider can refuse about tools: the words that name each thing, and what is sent in its place.

No remedy changes the job. A forced call that is asked for in words is still enforced, and the user's own tool is never
left out: if no form of it is taken, the refusal is raised.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from agent_core import Message, ProviderError, Request
from agent_core.extend import Provider, Refusal, Remedy
from agent_core.extend.plumbing import parse_json

from ..records.parts import ToolCall
from ..tools.arguments import excerpt
from ..tools.tool import Tool
from ..tools.toolset import ToolSet, wire_name
from .native import schemas
from .native.adapters import adapter_for
from .native.definitions import definitions_for, feature_of, may_be_left_out

_CHOICE = r"(?<!auto-)tool.?choice(?! requires --)|forc(e|ed|es|ing)\b|function.?calling.?(config|mode)"
_SCHEMA = r"schema|parameters|propert|declaration|\bstrict"
# As Ollama, vLLM, llama.cpp, OpenRouter, Groq, Gemini and OpenAI word it. Not a bad schema or choice.
_NO_TOOL_API = (
    r"(not|n't) support (tools|tool use|(tool|function).call)|enable-auto-tool-choice|tools param requires"
    r"|no endpoints found that support tool use|(unknown|unrecogni[sz]ed|unsupported)[\w ]{0,30}\W+tools\W*($|\s)"
    r"|\b(tools|tool use|(tool|function) calling)\W* (with \S+ )?(is|are) not (supported|enabled|available)"
    r"|not support parameters: \[[^]]*'tools'|only supports single tool.calls"
)
_SCHEMA_FEATURES = {
    "references": (r"\bref(erence)?s?\b|defs\b", "writing out the references in tools' schemas"),
    "property_names": (r"property (key|name)|pattern", "giving tools' properties plain names"),
    "strict": (r"\bstrict", "leaving strict mode off for tools"),
}
_QUOTED = r"""['"`]%s\\?['"`]"""
_POSITIONS = (r"(?i)function_?declarations[.\[](\d+)", r"(?i)tools[.\[](\d+)")


def tool_remedies(
    request: Request, provider: Provider, refusal: Refusal, toolset: ToolSet, choice: str, mode: str
) -> Iterator[Remedy]:
    if not toolset.tools or mode == "text":
        return
    about_tools = refusal.mentions(r"tool|function")
    if choice == "none" and refusal.mentions(_CHOICE):
        yield Remedy("offering no tools where none is to be called", refuses=("no_choice",))
    elif choice != "auto" and refusal.mentions(_CHOICE):
        summary = "asking for the tool in words, in place of forcing it"
        yield Remedy(summary, refuses=("forced_choice",), depends_on_reasoning=request.is_reasoning, is_costly=True)
    if request.output_schema and about_tools and refusal.mentions(r"response.?(format|mime)|output|json mode"):
        summary = "stating the output's schema in the prompt alone while there are tools"
        yield Remedy(summary, changes={"schema_with_calls": False})
    if about_tools and refusal.mentions(_SCHEMA):
        yield from _for_schemas(request, provider, refusal, toolset)
    points_to_responses = refusal.mentions(r"\bresponses\b") or (provider.name == "azure" and refusal.mentions("chat"))
    if about_tools and points_to_responses and provider.format == "openai-chat":
        yield Remedy("moving to the Responses API", changes={"format": "openai"})
    if refusal.mentions(r"call id .* length of 9"):
        yield Remedy("sending calls' ids in Mistral's form", changes={"family": "mistral"})
    if mode == "auto" and (refusal.mentions(_NO_TOOL_API) or _has_no_role_for_results(request, refusal)):
        yield Remedy("describing the tools in the prompt", refuses=("tools",), is_costly=True)


def _has_no_role_for_results(request: Request, refusal: Refusal) -> bool:
    """Unless a reply between results and a user's message may be all that the template wants."""
    neighbours = set(pairwise(message.role for message in request.messages))
    may_want_reply = ("runtime", "user") in neighbours and request.profile.takes("user_after_result")
    return refusal.mentions("roles must alternate") and ("assistant", "runtime") in neighbours and not may_want_reply


def _for_schemas(request: Request, provider: Provider, refusal: Refusal, toolset: ToolSet) -> Iterator[Remedy]:
    adapter = adapter_for(provider)
    if adapter is None:
        return
    for feature, (words, summary) in _SCHEMA_FEATURES.items():
        if refusal.mentions(words):
            yield Remedy(summary, refuses=(feature,))
    offered = definitions_for(toolset, provider, adapter, request.profile).tools
    blamed = _blamed(offered, refusal)
    tools = [toolset.tools[sent.name] for sent in blamed]
    if tools:
        features = tuple(feature_of(tool, "strict") for tool in tools)
        yield Remedy(f"leaving strict mode off for {_in_words(tools)}", refuses=features)
    if keywords := _named_keywords(blamed or offered, refusal):
        # A keyword that was refused in another tool too is refused in all, and there are only three mends.
        is_general = not tools or any(name.partition(":")[0] in keywords for name in request.profile.refuses)
        changed = list(toolset.tools.values()) if is_general else tools
        features = tuple(feature_of(tool, word) for tool in changed for word in keywords)
        whose = "the tools" if is_general else _in_words(tools)
        yield Remedy(f"describing {', '.join(keywords)} of {whose} in words", refuses=features)
    for tool in filter(may_be_left_out, tools):
        yield Remedy(f"leaving out the tool {tool.name}", refuses=(feature_of(tool, "tool"),))


def _in_words(tools: list[Tool]) -> str:
    return f"the tool{'s' * (len(tools) > 1)} {', '.join(tool.name for tool in tools)}"


def _named_keywords(sent: list[Tool], refusal: Refusal) -> list[str]:
    """Those in quotes if there are any, since "format" and "default" are also English. A bare "not" is only that."""
    words = sorted({word for tool in sent for word in schemas.optional_keywords(tool.parameters)})
    quoted = [word for word in words if refusal.mentions(_QUOTED % word)]
    return quoted or [word for word in words if word != "not" and refusal.mentions(rf"\b{word}\b")]


def _blamed(tools: list[Tool], refusal: Refusal) -> list[Tool]:
    """The tools that the refusal names, by their place in the request or by name."""
    for pattern in _POSITIONS:
        if positions := set(re.findall(pattern, refusal.text)):
            return [tool for position, tool in enumerate(tools) if str(position) in positions]
    return [t for t in tools if refusal.mentions(rf"(['\"`]|(tool|function) ){re.escape(wire_name(t.name))}(?![\w-])")]


def rejected_call(error: ProviderError, toolset: ToolSet) -> Message:
    """Groq checks calls itself, and fails the request for a bad one. This is the reply that held it.

    If there is no call to show the model, the error is raised as one to try again.
    """
    written, reason = error.partial_text, str(error).partition(": ")[2]
    try:
        data = parse_json(written)
    except ValueError:
        data = None
    if isinstance(data, list) and data:
        data = data[0]
    if not isinstance(data, dict):
        data = {}
    unknown = re.search(r"call tool '([^']+)'", reason)
    offered = (name for name in re.findall(r"[\w-]+", f"{data.get('name', '')} {written}") if toolset.has(name))
    name = unknown[1] if unknown else next(offered, None)
    if not name:
        error.retryable, error.partial_text = True, ""
        raise error
    arguments = data["arguments"] if isinstance(data.get("arguments"), dict) else {}
    problem = f"The call was not run. {reason} You wrote: {excerpt(written)}"
    return Message("assistant", (ToolCall("", name, arguments, problem),), native_finish_reason=error.code)
