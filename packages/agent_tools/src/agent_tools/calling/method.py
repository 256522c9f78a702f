"""Chooses how a provider is told about tools, and reads the calls in its reply."""

from __future__ import annotations

from contextlib import aclosing
from functools import partial

from attrs import define

from agent_core import ConfigurationError, Request
from agent_core.extend import Events, Provider, evolve

from ..tools.toolset import ToolSet, wire_name
from .lifting import Scan, lifted
from .native import lowering
from .native.definitions import is_ollama
from .native.registry import adapter_for
from .templates import Shown, shown_by


@define
class Calling:
    """Makes one attempt. The reply's ``ToolCall`` parts may still have blank ids and wire names."""

    mode: str
    toolset: ToolSet
    choice: str
    """For this model call."""
    opening_choice: str
    """For the first model call of each turn."""

    def apply(self, request: Request, provider: Provider) -> Events:
        has_api = provider.format == "neutral" or adapter_for(provider) is not None
        if self.mode == "native":
            if not has_api:
                raise ConfigurationError(
                    f'calling="native" needs a tool adapter, and {provider.name}:{provider.model} has none for its '
                    f'format, {provider.format!r}. Add one with register_tool_adapter, or use calling="auto".'
                )
            return self._natively(request, provider)
        may_use_api = has_api and self.mode != "text" and request.profile.takes("tools")
        if may_use_api and getattr(provider, "report", None) == {}:  # It is known to have no template to look at.
            return self._natively(request, provider)
        return self._by_template(request, provider, may_use_api)

    async def _by_template(self, request: Request, provider: Provider, may_use_api: bool) -> Events:
        report = await provider.describe()
        shown = await shown_by(provider, report, self.toolset)
        if may_use_api and shown.tools:
            events = self._through_api(request, provider, shown)
        else:
            self.toolset.refuse_hosted(provider)
            from .prompted import in_text, small_models

            way = small_models if small_models.is_small(request.profile, report) else in_text
            events = way.generate(request, provider, self.toolset, self.choice)
        async with aclosing(events):
            async for event in events:
                yield event

    def _through_api(self, request: Request, provider: Provider, shown: Shown) -> Events:
        if shown.history:
            return self._natively(request, provider)
        from .prompted import guided

        ask = partial(self._natively, provider=provider, in_text=True)
        return guided.generate(request, provider, self.toolset, self.choice, ask)

    def _natively(self, request: Request, provider: Provider, in_text: bool = False) -> Events:
        shown = request.messages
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
        in_text = in_text or provider.format == "chat-template"
        scan: Scan = "all" if in_text else "marked" if self.mode == "auto" else None
        return lifted(request, provider, self.toolset, scan, shown)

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
