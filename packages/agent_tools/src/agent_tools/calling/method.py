"""The choice of how a model is told about tools, for one attempt.

An attempt is one request. Where a way needs another, it marks the reply ``SetAside``, and the run asks again through
its hooks, budget and rate limit. Nothing is kept here between attempts, so a retry or a fallback chooses afresh.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING

from attrs import define, evolve

from agent_core import ConfigurationError, Message, ModelFinished, Request
from agent_core.extend import Events, Provider

from ..tools.toolset import ToolSet, wire_name
from .native.adapters import adapter_for
from .native.definitions import is_ollama
from .native.request import lower
from .replies import Scan, reply_to
from .templates import shown_by

if TYPE_CHECKING:
    from .prompted.rounds import Round


@define
class Calling:
    mode: str
    toolset: ToolSet
    choice: str
    """For this model call."""
    opening_choice: str
    """For the first model call of each turn."""
    set_aside: Sequence[Message]
    """The earlier replies of this step."""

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
        has_api = may_use_api and shown.tools
        if has_api and shown.history:
            events = self._natively(request, provider)
        else:
            from .prompted import guidance, rounds, small_models

            if has_api:
                next_round = guidance.next_round
            else:
                self.toolset.refuse_hosted(provider)
                next_round = small_models.next_round if small_models.is_small(request.profile, report) else rounds.plain
            step = rounds.Step(request, provider, self.toolset, self.choice, self.set_aside)
            events = self._play(next_round(step), provider, request.messages)
        async with aclosing(events):
            async for event in events:
                yield event

    async def _play(self, round: Round, provider: Provider, shown: Sequence[Message]) -> Events:
        request = self._with_tools(round.request, provider) if round.uses_api else round.request
        async with aclosing(reply_to(request, provider, self.toolset, round.scan, shown)) as events:
            async for event in events:
                if isinstance(event, ModelFinished):
                    yield ModelFinished(round.judge(event.message))
                elif round.is_streamed:
                    yield event

    def _natively(self, request: Request, provider: Provider) -> Events:
        # A chat template only writes the prompt: no server stands between to take the calls out of the text.
        scan: Scan = "all" if provider.format == "chat-template" else "marked" if self.mode == "auto" else None
        return reply_to(self._with_tools(request, provider), provider, self.toolset, scan, request.messages)

    def _with_tools(self, request: Request, provider: Provider) -> Request:
        if adapter := adapter_for(provider):
            request, choice = self._with_choice_in_words(request, provider)
            request = lower(request, provider, adapter, self.toolset, choice)
            return adapter.complete(request, provider) if adapter.complete else request
        if not self.toolset.tools:
            return request
        tools = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in self.toolset.tools.values()
        ]
        return evolve(request, extra_body={**request.extra_body, "tools": tools, "tool_choice": self.choice})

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
