"""One call to one model: its attempts, and the waits between them.

Each attempt takes its turn at the model's limiter. A failure is followed by a mended request if it is a refusal, by the
same request if it may pass, and otherwise by the error. A stream that has shown part of a failed attempt is told so.
An attempt that has written or reported usage is entered in the ledger at once, and may spend the budget for the next.
"""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from attrs import evolve

from .. import telemetry
from ..context.messages import Message, Timing
from ..context.parts import Reasoning, Text
from ..errors import BudgetError, ProviderError
from ..events import Emit, Events, ModelFinished, ModelRestarted, ReasoningDelta, TextDelta, Written, relay
from .errors import add_offered_models, cut_short
from .model import Model, is_from_factory, limiter_for
from .overrides import check_allowed, prohibitions
from .profiles.mending import Mending, OtherKeyError
from .protocol import Provider, Request
from .settings import merge_settings
from .stop_words import until_stop_word

logger = logging.getLogger("agent_core")

_MAX_BACKOFF = 8.0
_MAX_REQUEUES = 25


class Attempts:
    """Calls the model until it answers or the retries are spent."""

    def __init__(
        self,
        model: Model,
        request: Request,
        enter: Callable[[Attempts, Message], None],
        check_budgets: Callable[[], None],
    ) -> None:
        if model.settings:
            request = evolve(request, settings=merge_settings(model.settings, request.settings))
        self._enter, self._check_budgets = enter, check_budgets
        self._said: list[str] = []
        self._written_aside: list[str] = []
        self.is_billed = False
        """Whether the provider has had the latest attempt entered in the ledger."""
        self.is_under_way = False
        """Whether an attempt has been sent and has not failed, as opposed to waiting for its turn or for a retry."""
        self.is_shown = False
        """Whether the stream shows anything of the latest attempt."""
        self._model, self._is_stream, self._stop = model, request.stream, request.settings.get("stop")
        self._span: Any = None
        self._mending, self._limiter = Mending(model, request), limiter_for(model)
        self._retries = self._requeues = 0
        self._waited = 0.0
        self._started_at = time.time()

    @property
    def body(self) -> bytes:
        """Of the latest attempt. It is empty if the provider does not show it."""
        return self._mending.body

    @property
    def written(self) -> Message:
        """What has come of the latest attempt, by which its usage is estimated if the provider never says."""
        return Message("assistant", (Reasoning("".join(self._written_aside)), Text("".join(self._said))))

    def lap(self) -> Timing:
        """Since the latest attempt began, or since the last lap within it."""
        started_at, self._started_at = self._started_at, time.time()
        return Timing(started_at, max(self._started_at - started_at, 0))

    def events(self) -> Events:
        """Ends with ``ModelFinished``."""
        name, model = self._model.provider.name, self._model.provider.model
        self._span = telemetry.start_span("chat", model, {"provider.name": name, "request.model": model})
        # A reader that stops for a while, perhaps to run the same model, must not keep a place from others.
        events = relay(self._read_ahead) if self._is_stream and self._model.max_concurrent else self._events()
        return telemetry.traced(self._span, events) if self._span else events

    async def _read_ahead(self, emit: Emit) -> None:
        async for event in self._events():
            emit(event)

    async def _events(self) -> Events:
        while True:
            request = self._mending.request(self._on_billed)
            provider = self._model.provider
            if request.profile.format:
                provider = provider.in_format(request.profile.format)
            ticket = await self._limiter.enter()
            started_at, began, first_token = time.time(), time.monotonic(), None
            self._started_at = started_at
            said = self._said = []
            self._written_aside = []
            self.is_billed, self.is_under_way = False, True
            reply = None
            try:
                async with aclosing(self._send(request, provider)) as events:
                    async for event in events:
                        self._limiter.note_progress()
                        if isinstance(event, ModelFinished):
                            reply = event.message
                            continue
                        if type(event) is TextDelta:
                            said.append(event.text)
                        elif isinstance(event, Written):
                            self._written_aside.append(event.text)
                        if request.stream:
                            if first_token is None:
                                first_token, self.is_shown = time.monotonic() - began, True
                            yield event
                if reply is None:
                    raise cut_short()
                break
            except OtherKeyError:
                self.is_under_way = False
                continue
            except ProviderError as error:
                failure, self.is_under_way = error, False
                failure.partial_text = "".join(said) or error.partial_text
                if (said or self._written_aside) and not self.is_billed:  # Most formats give the usage last.
                    self._on_billed(self.written)
                if error is not self._mending.error:
                    telemetry.record_call(provider.name, provider.model, time.monotonic() - began, error)
                delay = self._delay_after(error, ticket, has_streamed=first_token is not None)
            finally:
                self._limiter.leave(ticket, answered=reply is not None)
            if delay is None:
                await add_offered_models(failure, provider)
                raise failure
            if first_token is not None:
                self.is_shown = False
                yield ModelRestarted(failure)
            if self.is_billed:
                self._check_budgets()
            if delay:
                await asyncio.sleep(delay)
        reply = self._completed(reply, request, Timing(started_at, time.monotonic() - began, first_token))
        if request.stream:
            for delta in unsent_deltas(reply, "".join(said) if first_token is not None else None):
                self._said, self.is_shown = [reply.text], True
                yield delta
        yield ModelFinished(reply)

    def _on_billed(self, billed: Message) -> bool:
        self.is_billed = True
        self._enter(self, billed if billed.parts else evolve(billed, parts=self.written.parts))
        try:
            if billed.finish_reason == "length":
                self._check_budgets()
        except BudgetError:
            return False
        return True

    def _send(self, request: Request, provider: Provider) -> Events:
        if prohibitions and is_from_factory(self._model):  # Ours ask for themselves, at the last moment.
            check_allowed(self._model.name)
        events = request.extension.apply(request, provider) if request.extension else provider.generate(request)
        return until_stop_word(events, self._stop) if self._stop else events

    def _delay_after(self, error: ProviderError, ticket: object, *, has_streamed: bool) -> float | None:
        """Seconds until the next attempt, or None if there is to be none."""
        model, is_last = self._model, self._retries >= self._model.max_retries
        if not has_streamed and self._mending.try_another(error, last_retry=is_last):
            return 0
        if not error.retryable:
            return None
        if error.status == 429 and (error.retry_after or 0) <= model.max_retry_wait:
            pause = model.retry_delay if error.retry_after is None else error.retry_after
            is_crowded = self._limiter.refused(ticket, pause, recent=model.max_retry_wait)
            # Where other runs use up the limit, the refusal is not this one's failure, and spends none of its retries.
            if is_crowded and model.max_retries and self._requeues < _MAX_REQUEUES:
                logger.info("%s; going back in the queue.", error)
                self._requeues += 1
                return retry_delay(model, error, self._requeues - 1)
        delay = retry_delay(model, error, self._retries)
        if is_last or self._waited + delay > model.max_retry_wait:
            return None
        logger.info("%s; trying again in %.1f s.", error, delay)
        self._retries, self._waited = self._retries + 1, self._waited + delay
        return delay

    def _completed(self, reply: Message, request: Request, timing: Timing) -> Message:
        name, model = self._model.provider.name, self._model.provider.model
        self._mending.accepted(reply)
        reply = evolve(reply, provider=name, model=model, finish_reason=reply.finish_reason or "stop", timing=timing)
        telemetry.record_call(name, model, timing.duration, reply)
        if self._span:
            telemetry.describe_reply(self._span, request.instructions, request.messages, reply)
        return reply


def unsent_deltas(reply: Message, said: str | None) -> list[TextDelta | ReasoningDelta]:
    """What a stream still lacks: all of a reply that came whole (``said`` is None), or an end that was held back."""
    if said is None:
        parts = [part for part in reply.parts if isinstance(part, Text | Reasoning) and part.text]
        return [TextDelta(part.text) if isinstance(part, Text) else ReasoningDelta(part.text) for part in parts]
    text = reply.text
    if len(text) > len(said) and text.startswith(said):
        return [TextDelta(text[len(said) :])]
    return []


def retry_delay(model: Model, error: ProviderError, retries: int) -> float:
    if error.retry_after is not None:
        return error.retry_after + random.uniform(0, model.retry_delay / 2)
    return min(model.retry_delay * 2.0 ** min(retries, 20), _MAX_BACKOFF) * random.uniform(0.75, 1)
