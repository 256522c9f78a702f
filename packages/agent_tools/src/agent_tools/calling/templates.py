"""What a model's chat template shows it. A template silently drops tools, calls or results that it does not know.

A template that a server reports is read and never run. Where nothing is reported, all is taken to be shown.
"""

from __future__ import annotations

import re
from typing import NamedTuple, Protocol, runtime_checkable

from agent_core import Message, ProviderError, Request
from agent_core.extend import JSONObject, Provider

from ..records.parts import ToolCall, ToolResult
from ..tools.tool import tool
from ..tools.toolset import ToolSet
from .native.adapters import adapter_for
from .native.request import lower

_USES_TOOLS = re.compile(r"\{[{%][^}]*\btools\b")
_DESCRIPTION, _ARGUMENT, _RESULT = "probe-description", "probe-argument", "probe-result"


class Shown(NamedTuple):
    tools: bool = True
    history: bool = True
    """Earlier calls and their results."""


@runtime_checkable
class Renders(Protocol):
    """A provider that applies the chat template itself."""

    async def render(self, request: Request) -> str: ...


async def shown_by(provider: Provider, report: JSONObject, toolset: ToolSet) -> Shown:
    if not report:
        return Shown()
    if not isinstance(provider, Renders):
        return _reported(report)
    key = ("tools.shown", provider.name, provider.model)
    if key not in toolset.memo:
        toolset.memo[key] = await _probed(provider)
    shown: Shown = toolset.memo[key]
    return shown


def _reported(report: JSONObject) -> Shown:
    """llama.cpp renders probes of its own. An older one gives only the template, which is read and never run."""
    source = report.get("chat_template")
    guess = Shown()
    if source and isinstance(source, str):
        drops_calls = "messages" in source and "tool_calls" not in source
        guess = Shown(tools=bool(_USES_TOOLS.search(source)), history=not drops_calls)
    probed = report.get("chat_template_caps")
    if not isinstance(probed, dict):
        return guess
    return Shown(
        bool(probed.get("supports_tools", guess.tools)), bool(probed.get("supports_tool_calls", guess.history))
    )


async def _probed(provider: Provider) -> Shown:
    question = Message.user("Look it up.")
    call = Message("assistant", (ToolCall("probe0001", "probe", {"key": _ARGUMENT}),))
    result = Message("runtime", (ToolResult("probe0001", "probe", "ok", _RESULT),))
    opening = await _rendered(provider, [question])
    later = await _rendered(provider, [question, call, result])
    return Shown(tools=_DESCRIPTION in opening, history=_ARGUMENT in later and _RESULT in later)


async def _rendered(provider: Provider, messages: list[Message]) -> str:
    """The prompt for these messages with one tool on offer, or nothing if the template refuses them."""

    def probe(key: str) -> str:
        return key

    adapter = adapter_for(provider)
    assert adapter
    assert isinstance(provider, Renders)
    toolset = ToolSet([tool(probe, description=_DESCRIPTION)])
    try:
        return await provider.render(lower(Request(messages), provider, adapter, toolset, "auto"))
    except ProviderError:
        return ""
