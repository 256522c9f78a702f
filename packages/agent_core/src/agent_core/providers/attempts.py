"""One call to a model, with its retries."""

from __future__ import annotations

import asyncio
import logging
import random
import re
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
from .model import Model
from .protocol import Request
from .settings import merge_settings

logger = logging.getLogger("agent_core")

_MAX_BACKOFF = 8.0
_SCHEMA_REFUSAL = re.compile(r"response.?format|json.?schema|output.?config|text\.format|response.?mime", re.IGNORECASE)
_MEDIA_REFUSAL = re.compile(
    r"\b(image|vision|multi.?modal|media|mime|audio|pdf|document|file|fetch content)", re.IGNORECASE
)


def generate(model: Model, request: Request) -> Events:
    """Calls the model until it answers or the retries are spent. Ends with ``ModelFinished``."""
    provider = model.provider
    span = telemetry.start_span(
        "chat", provider.model, {"provider.name": provider.name, "request.model": provider.model}
    )
    events = _attempts(model, request, span)
    return telemetry.traced(span, events) if span else events


async def _attempts(model: Model, request: Request, span: Any) -> Events:
    provider, retries, waited = model.provider, 0, 0.0
    if model.settings:
        request = evolve(request, settings=merge_settings(model.settings, request.settings))
    if request.output_schema in model._refused_schemas:
        request = evolve(request, output_schema=None)
    while True:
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
            error.partial_text = "".join(said)
            telemetry.record_call(provider.name, provider.model, time.monotonic() - began, error)
            if first_token is None and (simpler := _without_what_was_refused(model, request, error)):
                request = simpler
                continue
            delay = _delay(model, error, retries)
            if not error.retryable or retries == model.max_retries or waited + delay > model.max_retry_wait:
                raise
            logger.info("%s; trying again in %.1f s.", error, delay)
            if first_token is not None:
                yield ModelRestarted(error)
            retries, waited = retries + 1, waited + delay
            await asyncio.sleep(delay)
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


def _without_what_was_refused(model: Model, request: Request, error: ProviderError) -> Request | None:
    reason = str(error).removeprefix(model.name)
    if request.output_schema and error.status in (400, 422) and _SCHEMA_REFUSAL.search(reason):
        model._refused_schemas.append(request.output_schema)
        return evolve(request, output_schema=None)
    if error.status not in (401, 403, 429) and _MEDIA_REFUSAL.search(reason):
        # An old attachment would fail every later turn. The user must hear about the one that they have just sent.
        current = next((message for message in reversed(request.messages) if message.role == "user"), None)
        messages = [
            m if m is current else evolve(m, parts=[p.without_media() for p in m.parts]) for m in request.messages
        ]
        if messages != list(request.messages):
            logger.warning("%s; sending the conversation without its earlier attachments.", error)
            return evolve(request, messages=messages)
    return None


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
