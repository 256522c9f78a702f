"""The one way to a model: replies, summaries and extra rounds all go through ``ask``.

From the outside in, a request passes the hooks, the budgets, the choice among the model and its fallbacks, any reply
cache, and one model's retries. Each call that a provider bills is entered in the ledger. Nothing is stored here.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import TypeAlias

from attrs import evolve

from .. import telemetry
from .._internal.jsonio import JSONObject, parse_json
from ..context.costs import charges_of
from ..context.messages import Charge, Message
from ..errors import ConfigurationError, ContextOverflowError, ProviderError
from ..events import Emit, Events, ModelFinished, ModelRestarted, relay
from ..providers.model import Model
from ..providers.overrides import overriding_model
from ..providers.protocol import Request
from ..providers.retries import Attempts, unsent_deltas
from ..providers.truncation import check_whole
from .cache import NotRecordedError, ReplyCache, cached
from .costs import charge_for
from .hooks import Hook, call_hooks, defines, returned_by, revised_by
from .run import ModelCall, Run

logger = logging.getLogger("agent_core")

_CALL_METHODS = ("after_render", "wrap_model_call", "before_send", "after_model_call")
_CallNext: TypeAlias = Callable[[Request], Awaitable[Message]]


def ask(run: Run, request: Request, model: Model | None = None) -> Events:
    """Asks the model, or else the run's model and its fallbacks. Ends with ``ModelFinished``, and stores nothing."""
    if any(map(_touches_calls, run.hooks)):
        return relay(_HookedCall(run, model, request).perform)
    return _each_model(run, request, model)


def _touches_calls(hook: Hook) -> bool:
    """Whether the hook has a stage around model calls. Without one, a call needs no task and no queue."""
    return any(defines(hook, name) for name in _CALL_METHODS)


def restart(reason: str) -> ModelRestarted:
    """The event that makes the streamed text void, where no call has failed."""
    return ModelRestarted(ProviderError(reason))


def models_for(run: Run, chosen: Model | None) -> Sequence[Model]:
    """The models to try, in order."""
    only: Model | None = overriding_model() or chosen
    if only:
        return [only]
    return [run.model, *run.agent.fallbacks]


def _each_model(run: Run, request: Request, chosen: Model | None) -> Events:
    run.check_budgets()
    models = models_for(run, chosen)
    caches = [hook for hook in reversed(run.hooks) if isinstance(hook, ReplyCache)]
    if len(models) == 1 and not caches:  # Each generator that it passes costs every streamed piece some time.
        return _one_model(run, request, models[0], has_fallback=False)
    return _first_to_answer(run, request, models, caches)


async def _first_to_answer(run: Run, request: Request, models: Sequence[Model], caches: Sequence[ReplyCache]) -> Events:
    """If all fail, the error is the last one's. But the first one's overflow comes before that, as it can be mended.

    A fallback that cannot take the request, such as for want of a key, is passed over.
    """
    miss: NotRecordedError | None = None
    failure: ProviderError | None = None
    overflow: ContextOverflowError | None = None
    for place, model in enumerate(models, 1):
        if failure:  # It may have been billed.
            run.check_budgets()
        events = _one_model(run, request, model, has_fallback=place < len(models))
        for cache in caches:
            events = cached(cache, run, request, model, models[0], events)
        try:
            async with aclosing(events):
                async for event in events:
                    yield event
            return
        except NotRecordedError as error:  # A fallback may have answered when the file was recorded.
            miss = miss or error
        except ProviderError as error:
            if place == 1 and isinstance(error, ContextOverflowError):
                overflow = error
            if place == len(models):
                raise overflow or error  # noqa: B904
            failure = error
            logger.warning("%s; falling back to the next model.", error)
        except ConfigurationError as error:
            if not failure:
                raise
            logger.warning("The fallback %s cannot be used: %s", model.name, error)
            failure.add_note(f"The fallback {model.name} cannot be used: {error}")
            if place == len(models):
                raise overflow or failure from None
    assert miss
    raise miss


async def _one_model(run: Run, request: Request, model: Model, *, has_fallback: bool) -> Events:
    # These take the attempts as an argument, or the two would form a cycle that keeps the conversation alive.
    def enter(attempts: Attempts, billed: Message) -> None:
        run.charge(charge := charge_for(model, request, billed))
        report(attempts, charge, None)

    def report(attempts: Attempts, charge: Charge | None, error: ProviderError | None) -> None:
        if run.keeper:
            run.keeper.note_call(run, ModelCall(model.name, request, attempts.body, attempts.lap(), charge, error))

    attempts, reply = Attempts(model, request, enter, run.check_budgets), None
    try:
        async with aclosing(_out_of_spans(run, attempts.events())) as events:
            async for event in events:
                if type(event) is ModelFinished:
                    reply = event.message
                else:
                    yield event
        assert reply
        if not attempts.is_billed:
            enter(attempts, reply)
        if model.prices:
            reply = evolve(reply, cost=charge_for(model, request, reply).cost)
        run.check_budgets(more_needed=False)
        check_whole(model, request, reply, len(attempts.body))
    except (asyncio.CancelledError, GeneratorExit):
        # The provider bills what it has read and written, though it never says how much.
        if attempts.is_under_way and not attempts.is_billed:
            enter(attempts, attempts.written)
        raise
    except ProviderError as error:
        error.model = model.name
        if reply is None:
            report(attempts, None, error)
        if has_fallback and attempts.is_shown:
            yield ModelRestarted(error)
        raise
    yield ModelFinished(reply)


def _out_of_spans(run: Run, events: Events) -> Events:
    """Keeps held text out of the call's span. It is in the reply, and in the request once a reply was withheld."""
    if run.holds_text and telemetry.captures_content():
        return telemetry.holding(("input", "output") if run.withheld else ("output",), events)
    return events


class _HookedCall:
    """A call through the hooks, which may change it, answer it themselves, or call the model many times."""

    def __init__(self, run: Run, model: Model | None, request: Request) -> None:
        self._run, self._model, self._request = run, model, request
        self._calls = 0
        self._streamed: Message | None = None
        """The reply whose text the stream shows, if it shows one whole and nothing else."""
        self._emit: Emit

    async def perform(self, emit: Emit) -> None:
        run, self._emit = self._run, emit
        request = await revised_by(run.hooks, "after_render", run, self._request)
        reply = await wrapped_by_hooks(run, self._innermost)(request)
        if not self._calls and reply.timing is None:  # The hook made it. One that it has kept is paid for already.
            for charge in charges_of(reply):
                run.charge(charge)
        reply = await revised_by(run.hooks, "after_model_call", run, reply)
        if self._request.stream and (self._streamed is None or self._streamed.text != reply.text):
            if self._calls:
                emit(restart("A hook replaced the reply."))
            for delta in unsent_deltas(reply, None):
                emit(delta)
        emit(ModelFinished(reply))

    async def _innermost(self, request: Request) -> Message:
        if self._calls and self._request.stream:
            self._emit(restart("A hook called the model again."))
        self._calls += 1
        number, self._streamed = self._calls, None
        # Only here, since a hook may have made the request afresh.
        request = evolve(request, on_body=partial(_before_send, self._run, request.on_body))
        async with aclosing(_each_model(self._run, request, self._model)) as events:
            async for event in events:
                if isinstance(event, ModelFinished):
                    reply = event.message
                elif number == self._calls:  # Of calls that run side by side, only the latest is streamed.
                    self._emit(event)
        if number == self._calls and request.stream:
            self._streamed = reply
        return reply


async def _before_send(run: Run, on_body: Callable[[bytes], Awaitable[None]] | None, body: bytes) -> None:
    if on_body:
        await on_body(body)
    await call_hooks(run.hooks, "before_send", run, body)


def wrapped_by_hooks(run: Run, call: _CallNext) -> _CallNext:
    """The call inside each hook's ``wrap_model_call``, with the first hook outermost."""
    for hook in reversed(run.hooks):
        if defines(hook, "wrap_model_call"):
            call = partial(_wrapped, hook, run, call)
    return call


async def _wrapped(hook: Hook, run: Run, inner: _CallNext, request: Request) -> Message:
    return returned_by(hook, "wrap_model_call", await hook.wrap_model_call(run, request, inner))


def first_body(run_with: Callable[[Sequence[Hook]], object], hooks: Sequence[Hook]) -> JSONObject:
    """The body of the first request of a run, which is stopped just before it would be sent."""
    try:
        run_with([_NoSummary(), *(hook for hook in hooks if not isinstance(hook, ReplyCache)), _Stop()])
    except _Previewed as previewed:
        body: JSONObject = parse_json(previewed.args[0].decode())
        return body
    raise ConfigurationError("No request would be made: the turn is over, or a hook answered. Give an input.")


class _Previewed(BaseException):
    """Not an Exception, so that no hook or retry takes it for a failure."""


class _NoSummary(Hook):
    async def wrap_model_call(
        self, run: Run, request: Request, call_next: Callable[[Request], Awaitable[Message]]
    ) -> Message:
        if request.purpose == "summary":
            return Message.assistant("[A model would write the summary here.]")
        return await call_next(request)


class _Stop(Hook):
    async def before_run(self, run: Run) -> None:
        run.is_preview = True

    async def before_send(self, run: Run, body: bytes) -> None:
        raise _Previewed(body)
