"""What a wire format is, and the registry of them.

Each format is one module, with no I/O, imported on first use. A stream is rebuilt into the body of a plain response, so
that one ``decode`` reads both.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, cast, runtime_checkable

from ..._internal.jsonio import JSONObject
from ...context.messages import Message, Role
from ...context.parts import Part
from ...errors import ConfigurationError
from ...events import Event
from ..endpoints import Endpoint
from ..protocol import Request


class Framer(Protocol):
    """Cuts a stream's bytes into JSON objects, as text."""

    media_type: str
    """A response is such a stream if its content type holds this."""

    def feed(self, chunk: bytes) -> list[str]:
        """The objects that this chunk completes."""

    def close(self) -> list[str]:
        """Any that are left when the body ends."""


class StreamDecoder(Protocol):
    """Rebuilds the body that a plain request would have got, so that both are read by the same code."""

    def feed(self, item: JSONObject, events: list[Event]) -> bool:
        """Adds the item's deltas to ``events``. True if the item ends the stream."""

    def body(self) -> JSONObject:
        """Raises ProviderError if the stream was cut."""


class WireFormat(Protocol):
    """A module, or any object, that writes requests and reads replies.

    It may also have the members of ``Framing``, ``Arranging``, ``Billing``, ``Lengthy`` and ``Continuing``.

    Attributes:
        HISTORY: The body's field for the conversation.
        HEADERS: Sent with every request.
        JOINED_ROLES: Neighbours with these roles are sent as one message.
    """

    HISTORY: str
    HEADERS: dict[str, str]
    JOINED_ROLES: set[tuple[str, str]]

    def StreamDecoder(self) -> StreamDecoder:
        """A new decoder for one streamed reply."""

    def path(self, model: str, stream: bool) -> tuple[str, dict[str, str]]:
        """The request's path under the base URL, and its query parameters."""

    def fields(self, request: Request, model: str, endpoint: Endpoint) -> JSONObject:
        """The body without the conversation. Items under ``HISTORY`` go before it."""

    def encode(self, role: Role, parts: list[Part], endpoint: Endpoint) -> list[JSONObject]:
        """One message, as items of the list under ``HISTORY``."""

    def decode(self, body: JSONObject) -> Message:
        """The reply in a response's body."""


@runtime_checkable
class Framing(Protocol):
    """A wire format whose streams are not server-sent events."""

    def Framer(self) -> Framer:
        """A new framer for one streamed reply."""


@runtime_checkable
class Arranging(Protocol):
    """A wire format with rules that span the conversation."""

    def arrange(self, messages: Sequence[Message], request: Request, model: str) -> Sequence[Message]:
        """The messages to send."""


@runtime_checkable
class Billing(Protocol):
    """A wire format whose failed responses may report usage."""

    def billed(self, body: JSONObject) -> Message:
        """A reply with no parts, that has what the body says of usage and cost."""


@runtime_checkable
class Lengthy(Protocol):
    """A wire format whose long replies must be streamed, also for a caller who wants them whole."""

    def may_be_long(self, request: Request) -> bool:
        """Whether the reply may take longer than a connection can stay silent."""


@runtime_checkable
class Continuing(Protocol):
    """A wire format that gives a long reply in several responses."""

    CONTINUATION: str
    """The field that asks for the rest. ``decode`` ends an unfinished reply with a native part that holds it."""


@runtime_checkable
class Metered(Protocol):
    """A stream decoder that learns of usage before the stream's end."""

    def so_far(self) -> JSONObject:
        """A body for ``Billing.billed``, without any count that is out of date."""


@runtime_checkable
class Terminated(Protocol):
    """A stream decoder that needs to know of ``[DONE]``."""

    def saw_terminator(self) -> None:
        """Is called when the server sends it."""


# A string names a module here, which is imported on first use.
_formats: dict[str, WireFormat | str] = {
    "openai": "responses",
    "openai-chat": "chat",
    "anthropic": "anthropic",
    "gemini": "gemini",
    "bedrock": "converse",
}
_MEMBERS = ("HISTORY", "HEADERS", "JOINED_ROLES", "StreamDecoder", "path", "fields", "encode", "decode")


def register_wire_format(name: str, format: WireFormat) -> None:
    """Makes ``Endpoint(format=name)`` work. The format is a module or an instance: see ``WireFormat``."""
    if missing := [member for member in _MEMBERS if not hasattr(format, member)]:
        raise ConfigurationError(f"The wire format {name!r} lacks {', '.join(missing)}. See WireFormat.")
    _formats[name] = format


def load(name: str) -> WireFormat:
    if name not in _formats:
        known = ", ".join(_formats)
        raise ConfigurationError(f"There is no wire format {name!r}. Use one of {known}, or register_wire_format.")
    found = _formats[name]
    if isinstance(found, str):
        return cast(WireFormat, import_module(f".{found}", __name__))
    return found
