"""The hook that answers from the file."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

from attrs import evolve

from ..._internal.blame import explains_arguments
from ..._internal.jsonio import JSONObject
from ...context.messages import Message, Usage
from ...context.stored_form import dump_message, load_message
from ...errors import ConfigurationError, GuardrailError
from ...providers.protocol import Request
from ..gateway import models_for
from ..hooks import Hook
from ..run import Run
from .description import describe, difference, key_of
from .file import ReplyFile


@explains_arguments
class ReplyCache(Hook):
    """Answers a request that was answered before from a file, at no cost. It also serves the agent's sub-agents.

    Args:
        path: A JSON Lines file, which is made if it is missing. Processes may share it.
        replay_only: If true, any other request raises an ``AgentError``, and nothing is sent.

    Example:
        >>> agent = Agent("anthropic:claude-sonnet-5-5", hooks=[ReplyCache("replies.jsonl")])
    """

    inherited = True

    def __init__(self, path: str | os.PathLike[str], *, replay_only: bool = False) -> None:
        self._file = ReplyFile(Path(path).expanduser().absolute())
        self._replay_only = replay_only
        self._in_flight: dict[str, tuple[Run, Future[None]]] = {}

    async def wrap_model_call(
        self, run: Run, request: Request, call_next: Callable[[Request], Awaitable[Message]]
    ) -> Message:
        """Gives the kept reply, or else calls the model and keeps its reply."""
        summariser = getattr(run.agent.compaction, "model", None) if request.purpose == "summary" else None
        description = describe(request, models_for(run, summariser)[0])
        key = key_of(description)
        sender, ended = self._in_flight.get(key, (run, None))
        if ended and sender is not run:
            await asyncio.wrap_future(ended)
        try:
            if record := self._file.find(key):
                return _free_reply(run, record)
            if self._replay_only:
                raise self._miss(description)
        except OSError as error:
            raise ConfigurationError(f"The reply cache {self._file.path} cannot be read: {error.strerror}.") from error
        with self._sending(key, run, request):
            reply = await call_next(request)
            try:
                # An equal request was answered meanwhile. Going on from another reply would make a miss in replay.
                if record := self._file.find(key):
                    return _free_reply(run, record)
                self._file.add(key, description, dump_message(reply))
            except OSError as error:  # The reply is paid for, so it is not thrown away.
                run.warn_once("cache", f"The reply cache {self._file.path} cannot be written: {error.strerror}.")
        return reply

    @contextmanager
    def _sending(self, key: str, run: Run, request: Request) -> Iterator[None]:
        """Meanwhile, other runs with the same request wait for this reply, and so do not pay for one of their own."""
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()  # So that a waiter which is cancelled does not cancel it for the others.
        if not request.stream:  # A stream may stand still for as long as its reader likes.
            self._in_flight[key] = (run, ended)
        try:
            yield
        finally:
            self._in_flight.pop(key, None)
            ended.set_result(None)

    def _miss(self, description: JSONObject) -> GuardrailError:
        """Of a kind that ends the whole run, so that a sub-agent's miss is not passed to its caller's model."""
        changes = difference(description, (record["request"] for record in self._file.records()))
        nearest = f"It differs from the nearest one like this:\n{changes}" if changes else "The file holds none."
        return GuardrailError(
            f"{self._file.path} has no reply to this request. Record it by running once without replay_only. {nearest}"
        )

    def __deepcopy__(self, _: Any) -> Self:
        return self


def _free_reply(run: Run, record: JSONObject) -> Message:
    run.usage += Usage(0, 0)  # With no call at all, the run's counts would read as unknown.
    return evolve(load_message(record["reply"]), usage=Usage(0, 0), cost=Decimal(0), charges=None)
