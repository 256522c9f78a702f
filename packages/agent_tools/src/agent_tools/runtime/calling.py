"""Chooses how a provider is told about tools, and reads the calls in its reply."""

from __future__ import annotations

from contextlib import aclosing

from attrs import evolve, frozen

from agent_core import ModelFinished, Request
from agent_core.extend import Events, Provider

from ..adapters import adapter_for, native
from ..offer import Offer


@frozen
class Calling:
    """Makes one attempt. The reply's ``ToolCall`` parts may still have blank ids and wire names."""

    mode: str
    offer: Offer
    choice: str

    async def apply(self, request: Request, provider: Provider) -> Events:
        adapter = adapter_for(provider)
        if adapter:
            request = native.lower(request, provider, adapter, self.offer, self.choice)
        async with aclosing(provider.generate(request)) as events:
            async for event in events:
                if adapter and isinstance(event, ModelFinished):
                    event = ModelFinished(evolve(event.message, parts=tuple(adapter.lift(event.message))))
                yield event
