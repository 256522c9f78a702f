"""What a provider can refuse about tools: the words that name each thing, and what is sent in its place.

No remedy changes the job. A forced call that is asked for in words is still enforced, and the user's own tool is never
left out: if no form of it is taken, the refusal is raised.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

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
)
_SCHEMA_FEATURES = {
    "references": (r"\bref(erence)?s?\b|defs\b", "writing out the references in tools' schemas"),
    "property_names": (r"property (key|name)|pattern", "giving tools' properties plain names"),
    "strict": (r"\bstrict", "leaving strict mode off for tools"),
}
_QUOTED = r"""['"`]%s\\?['"`]"""
_POSITION = re.compile(r"(?:tools|function_?declarations)[.\[](\d+)", re.IGNORECASE)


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
    if mode == "auto" and refusal.mentions(_NO_TOOL_API):
        yield Remedy("describing the tools in the prompt", refuses=("tools",), is_costly=True)


def _for_schemas(request: Request, provider: Provider, refusal: Refusal, toolset: ToolSet) -> Iterator[Remedy]:
    adapter = adapter_for(provider)
    if adapter is None:
        return
    for feature, (words, summary) in _SCHEMA_FEATURES.items():
        if refusal.mentions(words):
            yield Remedy(summary, refuses=(feature,))
    offered = definitions_for(toolset, provider, adapter, request.profile).tools
    if not (blamed := _blamed(offered, refusal)):
        yield from _for_keywords(offered, refusal, toolset)
    for sent in blamed:
        tool = toolset.tools[sent.name]
        yield Remedy(f"leaving strict mode off for the tool {tool.name}", refuses=(feature_of(tool, "strict"),))
        yield from _for_keywords([sent], refusal, toolset)
        if may_be_left_out(tool):
            yield Remedy(f"leaving out the tool {tool.name}", refuses=(feature_of(tool, "tool"),))


def _for_keywords(sent: list[Tool], refusal: Refusal, toolset: ToolSet) -> Iterator[Remedy]:
    """Those in quotes if there are any, since "format" and "default" are also English. A bare "not" is only that."""
    used = {tool.name: schemas.optional_keywords(tool.parameters) for tool in sent}
    words = sorted({word for each in used.values() for word in each})
    quoted = [word for word in words if refusal.mentions(_QUOTED % word)]
    named = quoted or [word for word in words if word != "not" and refusal.mentions(rf"\b{word}\b")]
    if features := [feature_of(toolset.tools[name], word) for name in used for word in used[name] if word in named]:
        whose = f"the tool {sent[0].name}" if len(sent) == 1 else "the tools"
        yield Remedy(f"describing {', '.join(named)} of {whose} in words", refuses=tuple(features))


def _blamed(tools: list[Tool], refusal: Refusal) -> list[Tool]:
    """The tools that the refusal names, by their place in the request or by name."""
    positions = _POSITION.findall(refusal.text)
    if positions:
        return tools[int(positions[-1]) :][:1]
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
