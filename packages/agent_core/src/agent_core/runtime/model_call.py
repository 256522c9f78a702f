"""One step of a loop: it gets a reply from the model, has it checked, and stores it.

A step adds one reply to the log and ends with ``ModelFinished``, or it raises. If it is stopped, it keeps the text
that was shown. A reader who drops the text before each ``ModelRestarted`` is left with exactly the stored text.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import aclosing

from attrs import evolve

from .. import telemetry
from ..context.messages import Message
from ..context.parts import Text
from ..errors import ContextOverflowError, ProviderError
from ..events import Event, Events, ModelFinished, ModelRestarted, OutputDelta, TextDelta
from ..prompt.output import Output
from ..prompt.partial_output import PartialOutput
from ..providers.protocol import Request, RequestExtension
from ..providers.retries import unsent_deltas
from .checks import Verdict, check_inbox, checked_reply
from .gateway import ask, restart
from .run import Run
from .window import Window


def call_model(run: Run, extension: RequestExtension | None = None) -> Events:
    """Appends one reply to ``run.context``."""
    if run.streaming and run.agent.typed_output:
        return _with_partial_output(_step(run, extension), run.agent.typed_output)
    return _step(run, extension)


async def plain_loop(run: Run) -> Events:
    """Core's own loop. It repeats only to mend the output or to take a queued message."""
    while (finished := run.settle()) is None:
        async with aclosing(call_model(run)) as events:
            async for event in events:
                yield event
    yield finished


async def _step(run: Run, extension: RequestExtension | None) -> Events:
    run.in_hooks = True
    if run.inbox:
        await check_inbox(run)
    run.check_budgets()
    await run.checkpoint()
    window, holding = Window(run, extension), run.holds_text
    said: list[str] = []
    charged = len(run.ledger.spent.charges)
    given: Message | None = None
    try:
        await window.fit()
        while given is None:
            shown = False
            if window.events:
                await run.checkpoint()  # A summary is paid for.
            while window.events:
                yield window.events.pop(0)
            try:
                async with aclosing(ask(run, await _request(run, window, extension))) as events:
                    async for event in events:
                        if type(event) is TextDelta and not holding:
                            said.append(event.text)
                        elif isinstance(event, ModelFinished):
                            answered = event.message
                            continue
                        elif holding:
                            continue
                        elif isinstance(event, ModelRestarted):
                            said.clear()
                        shown = type(event) is not ModelRestarted
                        yield event
            except ProviderError as error:
                if holding:
                    error.partial_text = ""
                if not isinstance(error, ContextOverflowError) or not await window.shrink(error):
                    raise
                void = ModelRestarted(error)
            else:
                if given := extension.accept(answered) if extension else answered:
                    break
                void = restart("The reply was set aside, and the model is asked again.")
            said.clear()
            if shown:
                yield void
        reply, verdict = await checked_reply(run, given)
    except (asyncio.CancelledError, GeneratorExit):
        if text := "".join(said):
            run.append(_stopped_reply(run, text, charged))
        raise
    reply = evolve(reply, agent=run.agent.name)
    run.add_reply(reply, verdict)
    if holding:
        telemetry.describe_passed(reply)
    await run.checkpoint()
    run.in_hooks = False
    if run.streaming:
        for event in _corrections(given, reply, verdict, holding):
            yield event
    yield ModelFinished(reply)


def _stopped_reply(run: Run, text: str, charged_before: int) -> Message:
    """The cut call has just been charged, and that tells which model wrote it: it may have been a fallback."""
    reply = Message("assistant", (Text(text),), finish_reason="cancelled", agent=run.agent.name)
    for charge in run.ledger.spent.charges[charged_before:][-1:]:
        provider, _, model = charge.model.partition(":")
        return evolve(reply, provider=provider, model=model, charges=())
    return reply


async def _request(run: Run, window: Window, extension: RequestExtension | None) -> Request:
    output = run.agent.typed_output
    return Request(
        await extension.prepare(window.messages) if extension else window.messages,
        run.instructions,
        run.settings,
        output.schema if output else None,
        run.streaming,
        extension=extension,
        cache_points=window.cache_points,
    )


def _corrections(given: Message, reply: Message, verdict: Verdict | None, holding: bool) -> Iterator[Event]:
    """The events that make the streamed text match the checked reply. Nothing was streamed if text was held."""
    if verdict and not verdict.accepted:
        yield restart("The output was not accepted.")
    elif holding:
        yield from unsent_deltas(reply, None)
    elif reply.text != given.text:
        yield restart("A check replaced the reply.")
        yield from unsent_deltas(reply, None)


async def _with_partial_output(events: Events, output: Output) -> Events:
    partial = PartialOutput(output)
    async with aclosing(events):
        async for event in events:
            if isinstance(event, ModelRestarted):
                partial = PartialOutput(output)
            yield event
            if type(event) is TextDelta and partial.feed(event.text):
                yield OutputDelta(partial.data)
