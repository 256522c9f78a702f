"""Chooses how a provider is told about tools, and reads the calls in its reply."""

from __future__ import annotations

from contextlib import aclosing
from functools import partial

from attrs import evolve, frozen

from agent_core import ConfigurationError, ModelFinished, ProviderError, Request
from agent_core.extend import Events, Provider

from ..tools.toolset import ToolSet, wire_name
from .lifting import Scan, lifted
from .native import lowering
from .native.definitions import is_ollama
from .native.registry import adapter_for
from .refusals import rejected_call
from .templates import Shown, shown_by


@frozen
class Calling:
    """Makes one attempt. The reply's ``ToolCall`` parts may still have blank ids and wire names."""

    mode: str
    toolset: ToolSet
    choice: str
    """For this model call."""
    opening_choice: str
    """For the first model call of each turn."""

    async def apply(self, request: Request, provider: Provider) -> Events:
        has_api = provider.format == "neutral" or adapter_for(provider) is not None
        if self.mode == "native" and not has_api:
            raise ConfigurationError(
                f'calling="native" needs a tool adapter, and {provider.name}:{provider.model} has none for its '
                f'format, {provider.format!r}. Add one with register_tool_adapter, or use calling="auto".'
            )
        report = await provider.describe() if self.mode != "native" else {}
        shown = await shown_by(provider, report, self.toolset)
        takes_tools = shown.tools and (self.mode == "native" or request.profile.takes("tools"))
        if has_api and self.mode != "text" and takes_tools:
            try:
                async with aclosing(self._through_api(request, provider, shown)) as events:
                    async for event in events:
                        yield event
            except ProviderError as error:
                if "tool_use_failed" not in f"{error.code} {error}":  # A gateway quotes the code in its message.
                    raise
                yield ModelFinished(rejected_call(error, self.toolset))
            return
        self.toolset.refuse_hosted(provider)
        from .prompted import in_text, small_models

        way = small_models if small_models.is_small(request.profile, report) else in_text
        async with aclosing(way.generate(request, provider, self.toolset, self.choice)) as events:
            async for event in events:
                yield event

    def _through_api(self, request: Request, provider: Provider, shown: Shown) -> Events:
        if shown.history:
            return self._natively(request, provider)
        from .prompted import guided

        return guided.generate(request, provider, self.toolset, self.choice, partial(self._natively, provider=provider))

    def _natively(self, request: Request, provider: Provider) -> Events:
        if adapter := adapter_for(provider):
            request, choice = self._with_choice_in_words(request, provider)
            request = lowering.lower(request, provider, adapter, self.toolset, choice)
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

    def _with_choice_in_words(self, request: Request, provider: Provider) -> tuple[Request, str]:
        """For a model that cannot be forced to call a tool. The words are sent at every step, so the prefix holds."""
        wanted = self.opening_choice
        if wanted in ("auto", "none") or (request.profile.takes("forced_choice") and not is_ollama(provider)):
            return request, self.choice
        if wanted == "required" or wanted in self.toolset.tools:
            what = "a tool" if wanted == "required" else f"the tool {wire_name(wanted)}"
            demand = f"After each message from the user, you must call {what} before you answer."
            request = evolve(request, instructions=f"{request.instructions}\n\n{demand}".lstrip())
        return request, "none" if self.choice == "none" else "auto"
