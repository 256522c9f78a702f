"""The choice of how a model is told about tools, for one attempt.

An attempt is one request. Where a way needs another, it marks the reply ``SetAside``, and the run asks again through
its hooks, budget and rate limit. Nothing is kept here between attempts, so a retry or a fallback chooses afresh.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING

from attrs import define, evolve

from agent_core import ConfigurationError, Message, ModelFinished, Request, Text
from agent_core.extend import Events, Provider

from ..errors import NoProgressError
from ..records.parts import calls_in, results_in
from ..tools.hosted import used_hosted_tool
from ..tools.toolset import ToolSet, wire_name
from .native.adapters import adapter_for
from .native.definitions import definitions_for, is_ollama
from .native.request import lower
from .replies import Scan, reason_of, reply_to, set_aside
from .templates import shown_by

if TYPE_CHECKING:
    from .prompted.rounds import Round

_MISSED = "missed the required call"
_MAX_REMINDERS = 2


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
        if may_use_api and provider.report == {}:  # It is known to have no template to look at.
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

            self.toolset = _without_idle_paging(self.toolset, request.messages)
            if has_api:
                next_round = guidance.next_round
            else:
                self.toolset.refuse_hosted(provider)
                next_round = small_models.next_round if small_models.is_small(request.profile, report) else rounds.plain
            step = rounds.Step(self._reminded(request), provider, self.toolset, self.choice, self._since_reminder())
            events = self._with_choice_enforced(self._play(next_round(step), provider, request.messages))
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
        sent = self._with_tools(self._reminded(request), provider)
        events = reply_to(sent, provider, self.toolset, scan, request.messages)
        if self.choice in ("auto", "none") or (_can_force(request, provider) and not _may_ignore_choice(provider)):
            return events
        return self._with_choice_enforced(events)

    def _with_tools(self, request: Request, provider: Provider) -> Request:
        if adapter := adapter_for(provider):
            if self.choice not in ("auto", "none"):
                definitions_for(self.toolset, provider, adapter, request.profile).require(self.choice)
            request, choice = self._with_choice_in_words(request, provider)
            request = lower(request, provider, adapter, self.toolset, choice)
            return adapter.complete(request, provider) if adapter.complete else request
        if not self.toolset.tools:
            return request
        tools = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in _without_idle_paging(self.toolset, request.messages).tools.values()
        ]
        return evolve(request, extra_body={**request.extra_body, "tools": tools, "tool_choice": self.choice})

    def _with_choice_in_words(self, request: Request, provider: Provider) -> tuple[Request, str]:
        """For a model that cannot be forced to call a tool. The words are sent at every step, so the prefix holds."""
        wanted = self.opening_choice
        if wanted in ("auto", "none") or _can_force(request, provider):
            return request, self.choice
        if wanted == "required" or wanted in self.toolset.tools:
            demand = f"After each message from the user, you must call {_wanted(wanted)} before you answer."
            request = evolve(request, instructions=f"{request.instructions}\n\n{demand}".lstrip())
        return request, "none" if self.choice == "none" else "auto"

    async def _with_choice_enforced(self, events: Events) -> Events:
        """Words and options can be ignored, so a finished reply without the required call is set aside."""
        async with aclosing(events):
            async for event in events:
                if isinstance(event, ModelFinished) and self._misses_call(event.message):
                    yield ModelFinished(set_aside(event.message, _MISSED))
                else:
                    yield event

    def _misses_call(self, reply: Message) -> bool:
        if self.choice in ("auto", "none") or reason_of(reply) or reply.finish_reason not in (None, "stop"):
            return False
        called = [self.toolset.real_name(call.name) for call in calls_in(reply)]
        if self.choice == "required":
            return bool(self.toolset.tools) and not called and not used_hosted_tool(reply)
        return self.choice not in called

    def _reminded(self, request: Request) -> Request:
        misses = sum(reason_of(reply) == _MISSED for reply in self.set_aside)
        if not misses:
            return request
        wanted = _wanted(self.choice)
        if misses > _MAX_REMINDERS:
            raise NoProgressError(
                f"The model was told {misses} times to call {wanted}, and did not. Its API does not force a call: "
                'use another model, or choice="auto".'
            )
        reminder = Message("runtime", (Text(f"Do not answer yet. You must call {wanted} first."),))
        return evolve(request, messages=[*request.messages, reminder])

    def _since_reminder(self) -> Sequence[Message]:
        """After a reminder, a way's rounds begin again."""
        starts = [at + 1 for at, reply in enumerate(self.set_aside) if reason_of(reply) == _MISSED]
        return self.set_aside[max(starts, default=0) :]


def _without_idle_paging(toolset: ToolSet, messages: Sequence[Message]) -> ToolSet:
    """Leaves out the tool that pages through results while none is cut or cleared.

    It is offered early only for a provider's cache. It would distract a weak model, and clutter a script's requests.
    """
    has_cut_result = any(result.limit is not None for message in messages for result in results_in(message))
    return toolset if has_cut_result else toolset.without_reader


def _can_force(request: Request, provider: Provider) -> bool:
    return request.profile.takes("forced_choice") and not is_ollama(provider) and provider.format != "chat-template"


def _may_ignore_choice(provider: Provider) -> bool:
    """Whether it only imitates the API. llama.cpp, for one, takes a tool's name as the choice and does not use it."""
    return bool(provider.report) or (provider.format == "openai-chat" and provider.name != "openai-chat")


def _wanted(choice: str) -> str:
    return "a tool" if choice == "required" else f"the tool {wire_name(choice)}"
