"""Chooses how a provider is told about tools, and reads the calls in its reply."""

from __future__ import annotations

import re
from contextlib import aclosing

from attrs import evolve, frozen

from agent_core import ConfigurationError, ProviderError, Request
from agent_core.extend import Events, Provider

from ..tools.toolset import ToolSet
from .lifting import Scan, lifted
from .native import lowering
from .native.registry import adapter_for
from .templates import Shown, shown_by

# The whole API refused, as Ollama, vLLM, llama.cpp, OpenRouter, Groq, Gemini and Bedrock word it.
_REFUSAL = re.compile(
    r"(not|n't) support (tools|tool use|(tool|function).call)|enable-auto-tool-choice|tools param requires"
    r"|no endpoints found that support tool use"
    r"|\b(tools|tool use|(tool|function) calling)\W* (is|are) not (supported|enabled)",
    re.IGNORECASE,
)


@frozen
class Calling:
    """Makes one attempt. The reply's ``ToolCall`` parts may still have blank ids and wire names."""

    mode: str
    toolset: ToolSet
    choice: str

    async def apply(self, request: Request, provider: Provider) -> Events:
        has_api = provider.format == "neutral" or adapter_for(provider) is not None
        if self.mode == "native" and not has_api:
            raise ConfigurationError(
                f'calling="native" needs a tool adapter, and {provider.name}:{provider.model} has none for its '
                f'format, {provider.format!r}. Add one with register_tool_adapter, or use calling="auto".'
            )
        report = await provider.describe() if self.mode != "native" else {}
        shown = await shown_by(provider, report, self.toolset)
        refused = ("tools.refused", provider.name, provider.model, id(provider))
        if has_api and self.mode != "text" and shown.tools and refused not in self.toolset.memo:
            try:
                async with aclosing(self._natively(request, provider, shown)) as events:
                    async for event in events:
                        yield event
                return
            except ProviderError as error:
                if self.mode == "native" or not _REFUSAL.search(str(error)):
                    raise
                self.toolset.memo[refused] = True
        self.toolset.refuse_hosted(provider)
        from .prompted import in_text, small_models

        way = small_models if small_models.is_small(provider, report) else in_text
        async with aclosing(way.generate(request, provider, self.toolset, self.choice)) as events:
            async for event in events:
                yield event

    def _natively(self, request: Request, provider: Provider, shown: Shown) -> Events:
        if not shown.history:
            from .prompted.guided import guided

            request = guided(request, provider)
        if adapter := adapter_for(provider):
            request = lowering.lower(request, provider, adapter, self.toolset, self.choice)
            if complete := getattr(adapter, "complete", None):
                request = complete(request, provider)
        elif self.toolset.tools:
            tools = [
                {"name": t.name, "description": t.description, "parameters": t.parameters}
                for t in self.toolset.tools.values()
            ]
            request = evolve(request, extra_body={**request.extra_body, "tools": tools, "tool_choice": self.choice})
        # A chat template only writes the prompt: no server stands between to take the calls out of the text.
        scan: Scan = "all" if provider.format == "chat-template" else "marked" if self.mode == "auto" else None
        return lifted(request, provider, self.toolset, scan)
