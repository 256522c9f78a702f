"""One call to a model, with its retries."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from contextlib import aclosing
from typing import Any

from attrs import evolve

from .. import telemetry
from ..context.messages import Message, Timing
from ..context.parts import Reasoning, Text
from ..errors import ProviderError
from ..events import Events, ModelFinished, ModelRestarted, ReasoningDelta, TextDelta
from .failures import cut_short
from .listing import add_offered_models
from .model import Model, provider_for
from .profiles.mending import Mending
from .protocol import Request
from .settings import merge_settings

logger = logging.getLogger("agent_core")

_MAX_BACKOFF = 8.0


def generate(model: Model, request: Request) -> Events:
    """Calls the model until it answers or the retries are spent. Ends with ``ModelFinished``."""
    provider = model.provider
    span = telemetry.start_span(
        "chat", provider.model, {"provider.name": provider.name, "request.model": provider.model}
    )
    events = _attempts(model, request, span)
    return telemetry.traced(span, events) if span else events


async def _attempts(model: Model, request: Request, span: Any) -> Events:
    retries, waited = 0, 0.0
    if model.settings:
        request = evolve(request, settings=merge_settings(model.settings, request.settings))
    mending = Mending(model, request)
    while True:
        request = mending.request()
        provider = provider_for(model, request.profile)
        started_at, began, first_token = time.time(), time.monotonic(), None
        said: list[str] = []
        try:
            reply = None
            events = request.extension.apply(request, provider) if request.extension else provider.generate(request)
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, ModelFinished):
                        reply = event.message
                    elif request.stream:
                        if first_token is None:
                            first_token = time.monotonic() - began
                        if type(event) is TextDelta:
                            said.append(event.text)
                        yield event
            if reply is None:
                raise cut_short()
            break
        except ProviderError as error:
            error.partial_text = "".join(said) or error.partial_text
            if error is not mending.error:
                telemetry.record_call(provider.name, provider.model, time.monotonic() - began, error)
            if first_token is None and mending.try_another(error, last_retry=retries == model.max_retries):
                continue
            delay = _delay(model, error, retries)
            if not error.retryable or retries == model.max_retries or waited + delay > model.max_retry_wait:
                await add_offered_models(error, provider)
                raise
            logger.info("%s; trying again in %.1f s.", error, delay)
            if first_token is not None:
                yield ModelRestarted(error)
            retries, waited = retries + 1, waited + delay
            await asyncio.sleep(delay)
    mending.accepted(reply)
    timing = Timing(started_at, time.monotonic() - began, first_token)
    finish = reply.finish_reason or "stop"
    reply = evolve(reply, provider=provider.name, model=provider.model, finish_reason=finish, timing=timing)
    telemetry.record_call(provider.name, provider.model, timing.duration, reply)
    if span:
        telemetry.describe_reply(span, request.instructions, request.messages, reply)
    if request.stream:
        for delta in unsent_deltas(reply, "".join(said) if first_token is not None else None):
            yield delta
    yield ModelFinished(reply)


def unsent_deltas(reply: Message, said: str | None) -> list[TextDelta | ReasoningDelta]:
    """What a stream still lacks: all of a reply that came whole (``said`` is None), or an end that was held back."""
    if said is None:
        parts = [part for part in reply.parts if isinstance(part, Text | Reasoning) and part.text]
        return [TextDelta(part.text) if isinstance(part, Text) else ReasoningDelta(part.text) for part in parts]
    text = reply.text
    return [TextDelta(text[len(said) :])] if len(text) > len(said) and text.startswith(said) else []


def _delay(model: Model, error: ProviderError, retries: int) -> float:
    if error.retry_after is not None:
        return error.retry_after + random.uniform(0, model.retry_delay / 2)
    return min(model.retry_delay * 2.0 ** min(retries, 20), _MAX_BACKOFF) * random.uniform(0.75, 1)
