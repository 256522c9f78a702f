"""A provider made from a plain function."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from attrs import evolve

from .._internal.bridge import in_thread
from .._internal.callbacks import resolve
from .._internal.jsonio import json_text
from ..context.messages import Message
from ..errors import AgentError, ProviderError
from ..events import Events, ModelFinished
from ..schema import to_json_value
from .protocol import Provider, Request
from .replay import plain_messages
from .thinking import ThinkingSplitter, split_thinking


class FunctionProvider(Provider):
    """Calls ``function(request)``, sync or async, whose messages are alternating user and assistant turns.

    The function returns text, a ``Message`` or any other value, which becomes JSON. Or it yields pieces of text.
    """

    def __init__(self, function: Callable[[Request], Any], model: str | None = None) -> None:
        self.name, self.model = "function", model or getattr(function, "__name__", "model")
        self._function = function

    async def generate(self, request: Request) -> Events:
        request = evolve(request, messages=plain_messages(self, request))
        try:
            if inspect.iscoroutinefunction(self._function):
                reply = await self._function(request)
            else:
                reply = await resolve(await in_thread(self._function, request))
            if isinstance(reply, Iterator | AsyncIterator):
                pieces, splitter = [], ThinkingSplitter()
                while (piece := await _next_piece(reply)) is not None:
                    pieces.append(piece)
                    for event in splitter.feed(piece):
                        yield event
                for event in splitter.close():
                    yield event
                reply = "".join(pieces)
        except AgentError:
            raise
        except Exception as error:
            raise ProviderError(f"{self.name}:{self.model}: {type(error).__name__}: {error}") from error
        if not isinstance(reply, Message):
            text = reply if isinstance(reply, str) else json_text(to_json_value(reply))
            reply = Message("assistant", tuple(split_thinking(text)))
        yield ModelFinished(reply)


async def _next_piece(pieces: Iterator[str] | AsyncIterator[str]) -> str | None:
    return await (anext(pieces, None) if isinstance(pieces, AsyncIterator) else in_thread(next, pieces, None))
