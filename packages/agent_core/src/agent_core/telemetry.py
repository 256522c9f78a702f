"""OpenTelemetry spans and metrics, under the GenAI conventions' names. Nothing is built unless an SDK is set up."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, aclosing, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

from ._internal.jsonio import JSONObject, json_text
from .context.messages import Message
from .events import Events

if TYPE_CHECKING:
    from opentelemetry.metrics import Histogram
    from opentelemetry.trace import Span

__all__ = ["annotate", "captures_content", "current", "end_span", "start_span"]

_SCOPE = "agent_core"
_held: ContextVar[tuple[str, ...]] = ContextVar("agent_core.held", default=())
# Where the conventions' name for a provider is not ours.
_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "openai-chat": "openai",
    "vertex": "gcp.vertex_ai",
}
# The conventions' buckets. An SDK's own are made for milliseconds, and would put most calls in the first.
_SECONDS_BUCKETS = [0.01 * 2**power for power in range(14)]
_TOKEN_BUCKETS = [4**power for power in range(14)]


def start_span(operation: str, subject: str, attributes: Mapping[str, Any]) -> Span | None:
    """A span named ``{operation} {subject}``, or None if nothing would record it. Keys get the ``gen_ai.`` prefix."""
    # Whoever sets up an SDK imports the API or names the SDK in the environment. Others need not pay for the import.
    if "opentelemetry.trace" not in sys.modules and not _is_set("OTEL_PYTHON_TRACER_PROVIDER"):
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    return provider.get_tracer(_SCOPE).start_span(
        f"{operation} {subject}",
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes=_named({"operation.name": operation, **attributes}),
    )


def annotate(span: Span, attributes: Mapping[str, Any]) -> None:
    """Sets attributes of a span."""
    span.set_attributes(_named(attributes))


def end_span(span: Span, error_type: str | None = None) -> None:
    """Only an error's type is recorded, because its text may quote content."""
    if error_type:
        from opentelemetry.trace import StatusCode

        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR)
    span.end()


def current(span: Span | None) -> AbstractContextManager[Any]:
    """Makes the span the parent of those started inside the block."""
    if span is None:
        return nullcontext()
    from opentelemetry.trace import use_span

    return use_span(span, record_exception=False, set_status_on_exception=False)


async def traced(span: Span, events: Events) -> Events:
    """Ends the span with the events. It is current only while they are made, never in the consumer's code."""
    error_type = None
    try:
        async with aclosing(events):
            while True:
                with current(span):
                    event = await anext(events, None)
                if event is None:
                    return
                yield event
    except Exception as error:
        error_type = type(error).__name__
        raise
    finally:
        end_span(span, error_type)


def captures_content() -> bool:
    """Whether the environment asks for the text of messages in spans."""
    setting = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return setting.lower() in ("true", "span_only", "span_and_event")


async def holding(messages: tuple[str, ...], events: Events) -> Events:
    """Keeps the "input" or "output" messages out of the span of the model call that makes these events."""
    async with aclosing(events):
        while True:
            token = _held.set(messages)
            try:
                event = await anext(events, None)
            finally:
                _held.reset(token)
            if event is None:
                return
            yield event


def describe_reply(span: Span, instructions: str, messages: Sequence[Message], reply: Message) -> None:
    usage = reply.usage
    attributes = {
        "response.id": reply.response_id or reply.request_id,
        "response.model": reply.served_model,
        "response.finish_reasons": [reply.native_finish_reason or reply.finish_reason or "stop"],
        "usage.input_tokens": usage and usage.input_tokens,
        "usage.output_tokens": usage and usage.output_tokens,
        "usage.cache_read.input_tokens": usage and usage.cached_tokens,
        "usage.cache_write.input_tokens": usage and usage.cache_write_tokens,
        "usage.reasoning.output_tokens": usage and usage.reasoning_tokens,
    }
    if captures_content():
        if instructions:
            attributes["system_instructions"] = json_text([{"type": "text", "content": instructions}])
        if "input" not in _held.get():
            attributes["input.messages"] = json_text([_captured(message) for message in messages if message.parts])
        if "output" not in _held.get():
            attributes["output.messages"] = json_text([_captured_reply(reply)])
    annotate(span, attributes)


def describe_passed(reply: Message) -> None:
    """Puts a reply that was held, as the hooks have passed it, on the agent's span."""
    if captures_content() and "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace import get_current_span

        annotate(get_current_span(), {"output.messages": json_text([_captured_reply(reply)])})


def record_call(provider: str, model: str, seconds: float, outcome: Message | Exception) -> None:
    if "opentelemetry.metrics" not in sys.modules and not _is_set("OTEL_PYTHON_METER_PROVIDER"):
        return
    duration, tokens = _histograms()
    attributes = _named({"operation.name": "chat", "provider.name": provider, "request.model": model})
    if isinstance(outcome, Exception):
        duration.record(seconds, attributes | {"error.type": type(outcome).__name__})
        return
    duration.record(seconds, attributes)
    if usage := outcome.usage:
        for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            if count is not None:
                tokens.record(count, attributes | {"gen_ai.token.type": kind})


@cache
def _is_set(variable: str) -> bool:
    return variable in os.environ


@cache
def _histograms() -> tuple[Histogram, Histogram]:
    from opentelemetry.metrics import get_meter

    meter = get_meter(_SCOPE)
    return (
        meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            "Duration of a model call",
            explicit_bucket_boundaries_advisory=_SECONDS_BUCKETS,
        ),
        meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Tokens of a model call",
            explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
        ),
    )


def _named(attributes: Mapping[str, Any]) -> dict[str, Any]:
    named = {f"gen_ai.{key}": value for key, value in attributes.items() if value is not None}
    if (provider := attributes.get("provider.name")) in _PROVIDER_NAMES:
        named["gen_ai.provider.name"] = _PROVIDER_NAMES[provider]
    return named


def _captured(message: Message) -> JSONObject:
    role = "assistant" if message.role == "assistant" else "user"
    role = next((part.traced_role for part in message.parts if part.traced_role), role)
    return {"role": role, "parts": [traced for part in message.parts if (traced := part.traced())]}


def _captured_reply(reply: Message) -> JSONObject:
    """With its ending under the conventions' name, where they have one."""
    ending: str = reply.finish_reason or "stop"
    if ending == "filter":
        ending = "content_filter"
    elif ending == "stop":
        ending = next((part.traced_ending for part in reply.parts if part.traced_ending), ending)
    return _captured(reply) | {"finish_reason": ending}
