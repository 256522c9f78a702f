"""The wire formats: one module each, with no I/O."""

from __future__ import annotations

from importlib import import_module
from typing import Protocol, cast

from ..._internal.jsonio import JSONObject
from ...context.messages import Message, Role
from ...context.parts import Part
from ...errors import ConfigurationError
from ...events import Event
from ..endpoints import Endpoint
from ..protocol import Request

_MODULES = {"openai": "responses", "openai-chat": "chat", "anthropic": "anthropic", "gemini": "gemini"}


class StreamDecoder(Protocol):
    """Rebuilds the body that a plain request would have got, so that both are read by the same code."""

    def feed(self, item: JSONObject, events: list[Event]) -> bool:
        """Adds the item's deltas to ``events``. True if the item ends the stream."""

    def saw_terminator(self) -> None:
        """The server sent ``[DONE]``."""

    def body(self) -> JSONObject:
        """Raises ProviderError if the stream was cut."""


class WireFormat(Protocol):
    HISTORY: str
    HEADERS: dict[str, str]
    JOINED_ROLES: set[tuple[str, str]]
    """Neighbours with these roles are sent as one message."""

    def StreamDecoder(self) -> StreamDecoder: ...

    def path(self, model: str, stream: bool) -> tuple[str, dict[str, str]]: ...

    def fields(self, request: Request, model: str, endpoint: Endpoint) -> JSONObject:
        """The body without the conversation. Items under ``HISTORY`` go before it."""

    def encode(self, role: Role, parts: list[Part], endpoint: Endpoint) -> list[JSONObject]: ...

    def decode(self, body: JSONObject) -> Message: ...


def load(name: str) -> WireFormat:
    if name not in _MODULES:
        raise ConfigurationError(f"There is no wire format {name!r}. Use one of: {', '.join(_MODULES)}.")
    return cast(WireFormat, import_module(f".{_MODULES[name]}", __name__))
