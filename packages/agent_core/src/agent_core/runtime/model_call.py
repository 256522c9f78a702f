"""Calls the model once, with compaction, hooks, fallbacks and the budget, and stores the reply."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial

from .._internal.callbacks import revised
from ..context.messages import CHARS_PER_TOKEN, Message
from ..context.parts import Text
from ..errors import ContextOverflowError, ProviderError
from ..events import Emit, Events, ModelFinished, ModelRestarted, TextDelta, relay
from ..providers.attempts import generate, unsent_deltas
from ..providers.protocol import Request, RequestExtension
from . import compaction
from .hooks import Hook
from .run import Run

logger = logging.getLogger("agent_core")

# A server that counts under a third of what was sent has probably trimmed it.
_SHORTFALL = 3
_SHORTFALL_FROM_TOKENS = 3000


async def call_model(run: Run, extension: RequestExtension | None = None) -> Events:
    """Appends one reply to ``run.context``."""
    agent = run.agent
    if agent.budget:
        agent.budget.check(run, more_needed=True)
    await run.checkpoint()
    said: list[str] = []
    try:
        for last_try in (False, True):
            request = await _build_request(run, extension)
            try:
                events = relay(partial(_through_hooks, run, request)) if agent.hooks else _with_fallbacks(run, request)
                async with aclosing(events):
                    async for event in events:
                        if type(event) is TextDelta:
                            said.append(event.text)
                        elif isinstance(event, ModelRestarted):
                            said.clear()
                        elif isinstance(event, ModelFinished):
                            reply = event.message
                            continue
                        yield event
                break
            except ContextOverflowError as error:
                if last_try or not await compaction.after_overflow(run, error):
                    raise
                if said:
                    said.clear()
                    yield ModelRestarted(error)
    except (asyncio.CancelledError, GeneratorExit):
        if text := "".join(said):
            run.append(Message("assistant", (Text(text),), finish_reason="cancelled"))
        raise
    reply = extension.accept(reply) if extension else reply
    _store(run, request, reply)
    await run.checkpoint()
    yield ModelFinished(reply)


async def _build_request(run: Run, extension: RequestExtension | None) -> Request:
    hooks, output = run.agent.hooks, run.agent.typed_output
    messages = await compaction.visible_messages(run)
    request = Request(
        await extension.prepare(messages) if extension else messages,
        run.instructions,
        run.settings,
        output.schema if output else None,
        run.streaming,
        extension=extension,
        on_body=partial(_show_body, run) if hooks else None,
    )
    for hook in hooks:
        request = await revised(request, hook.after_render(run, request))
    return request


def _show_body(run: Run, body: bytes) -> None:
    for hook in run.agent.hooks:
        hook.before_send(run, body)


def _with_fallbacks(run: Run, request: Request) -> Events:
    return _each_model(run, request) if run.agent.fallbacks else generate(run.model, request)


async def _each_model(run: Run, request: Request) -> Events:
    models = [run.model, *run.agent.fallbacks]
    for model in models:
        streamed = False
        try:
            async with aclosing(generate(model, request)) as events:
                async for event in events:
                    streamed = not isinstance(event, ModelRestarted)
                    yield event
            return
        except ProviderError as error:
            if model is models[-1]:
                raise
            logger.warning("%s; falling back to the next model.", error)
            if streamed:
                yield ModelRestarted(error)


async def _through_hooks(run: Run, request: Request, emit: Emit) -> None:
    calls = 0

    async def innermost(request: Request) -> Message:
        nonlocal calls
        if calls and request.stream:
            emit(ModelRestarted(ProviderError("A hook called the model again.")))
        calls += 1
        async with aclosing(_with_fallbacks(run, request)) as events:
            async for event in events:
                if isinstance(event, ModelFinished):
                    reply = event.message
                else:
                    emit(event)
        return reply

    call: Callable[[Request], Awaitable[Message]] = innermost
    for hook in reversed(run.agent.hooks):
        call = partial(_wrapped, hook, run, call)
    reply = await call(request)
    for hook in run.agent.hooks:
        reply = await revised(reply, hook.after_model_call(run, reply))
    if request.stream and not calls:
        for delta in unsent_deltas(reply, None):
            emit(delta)
    emit(ModelFinished(reply))


def _wrapped(
    hook: Hook, run: Run, inner: Callable[[Request], Awaitable[Message]], request: Request
) -> Awaitable[Message]:
    return hook.wrap_model_call(run, request, inner)


def _store(run: Run, request: Request, reply: Message) -> None:
    run.iteration += 1
    run.append(reply)
    estimate = (len(request.instructions) + sum([m.size for m in request.messages])) // CHARS_PER_TOKEN
    counted = reply.usage.input_tokens if reply.usage else None
    if counted is None:
        run._unreported_tokens += estimate + reply.size // CHARS_PER_TOKEN
    elif counted and estimate > _SHORTFALL_FROM_TOKENS and counted * _SHORTFALL < estimate:
        run.warn_once(
            "shortfall",
            f"{reply.provider}:{reply.model} counted {counted:,} input tokens of about {estimate:,} sent. "
            "The server may have truncated the conversation: enlarge its context window, or set compaction.",
        )
    if run.agent.budget:
        run.agent.budget.check(run, more_needed=False)


async def plain_loop(run: Run) -> Events:
    """Core's own loop. It repeats only to mend typed output or to take a queued message."""
    while (finished := run.settle()) is None:
        async with aclosing(call_model(run)) as events:
            async for event in events:
                yield event
    yield finished
