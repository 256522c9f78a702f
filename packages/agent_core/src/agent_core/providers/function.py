"""A provider made from a plain function, and the fingerprint by which a reply cache tells two functions apart.

A sync function runs off the event loop. An exception that is not an ``AgentError`` becomes a ``ProviderError``.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from attrs import evolve

from .._internal.bridge import in_thread, resolve
from .._internal.jsonio import json_text
from ..context.messages import Message
from ..context.parts import Part
from ..errors import AgentError, ProviderError
from ..events import Events, ModelFinished
from ..schema import to_json_value
from .protocol import Provider, Request
from .replay import plain_messages
from .thinking import ThinkingSplitter, split_thinking

_END: Any = object()


class FunctionProvider(Provider):
    """Calls ``function(request)``, sync or async, whose messages are alternating user and assistant turns.

    The function returns text, a ``Message``, its parts or any other value, which becomes JSON. Or it yields text.
    """

    def __init__(self, function: Callable[[Request], Any], model: str | None = None) -> None:
        self.name, self.model = "function", model or getattr(function, "__name__", "model")
        self._function = function

    def identity(self) -> Any:
        return fingerprint(self._function)

    async def generate(self, request: Request) -> Events:
        request = evolve(request, messages=plain_messages(self, request))
        try:
            if inspect.iscoroutinefunction(self._function):
                reply = await self._function(request)
            else:
                reply = await resolve(await in_thread(self._function, request))
            if isinstance(reply, Iterator | AsyncIterator):
                pieces, splitter = [], ThinkingSplitter()
                while (piece := await _next_piece(reply)) is not _END:
                    if piece is not None:  # As the content of an SDK's chunk may be.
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
        parts = reply if isinstance(reply, list | tuple) else [reply]
        if parts and all(isinstance(part, Part) for part in parts):
            reply = Message("assistant", parts)
        if not isinstance(reply, Message):
            text = reply if isinstance(reply, str) else json_text(to_json_value(reply))
            reply = Message("assistant", tuple(split_thinking(text)))
        yield ModelFinished(reply)


async def _next_piece(pieces: Iterator[str] | AsyncIterator[str]) -> Any:
    return await (anext(pieces, _END) if isinstance(pieces, AsyncIterator) else in_thread(next, pieces, _END))


def fingerprint(value: Any, depth: int = 4) -> Any:
    """What a function is, the same in every process: its code, and the texts, numbers and functions it was made with.

    What may change from call to call, such as a list or a counter, is left out.
    """
    if isinstance(value, str | int | float | None):
        return repr(value)
    held: list[Any]
    if isinstance(value, FunctionType):
        code, reassigned = _read_code(value.__code__)
        held = [code, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                held += [] if name in reassigned else [cell.cell_contents]
    elif isinstance(value, partial):
        held = [value.func, *value.args, *value.keywords.items()]
    elif isinstance(value, MethodType):
        held = [value.__func__, value.__self__]
    elif isinstance(value, tuple):
        held = list(value)
    else:
        held = [text for text in getattr(value, "__dict__", {}).values() if isinstance(text, str)]
    return [type(value).__qualname__, *(fingerprint(item, depth - 1) for item in held if depth)]


@lru_cache(maxsize=128)
def _read_code(code: CodeType) -> tuple[str, set[str]]:
    """Its source, which unlike its bytecode is the same under every Python, and the outer variables that it sets."""
    steps = list(dis.get_instructions(code))
    reassigned = {step.argval for step in steps if step.opname == "STORE_DEREF"}
    with suppress(OSError):
        if code.co_name != "<lambda>":  # Two may share a line.
            return inspect.getsource(code), reassigned
    shown = [_read_code(s.argval)[0] if isinstance(s.argval, CodeType) else f"{s.opname} {s.argrepr}" for s in steps]
    return "\n".join(shown), reassigned
