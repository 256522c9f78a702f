"""What a wire format is, and the registry of them.

Each format is one module, with no I/O, imported on first use. A stream is rebuilt into the body of a plain response, so
that one ``decode`` reads both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Protocol, runtime_checkable

from ..._internal.jsonio import JSONObject
from ...context.messages import Message, Role
from ...context.parts import Part
from ...errors import ConfigurationError
from ...events import Event
from ..endpoints import Endpoint
from ..protocol import Request
from .common import Billed
from .framing import EventFramer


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


class WireFormat:
    """Writes requests and reads replies. A format is a module or any object with these members.

    Those from ``Framer`` on may be left out.

    Attributes:
        HISTORY: The body's field for the conversation.
        HEADERS: Sent with every request.
        JOINED_ROLES: Neighbours with these roles are sent as one message.
        StreamDecoder: Makes the decoder of one streamed reply.
        Framer: Makes the framer of one streamed reply. By default a stream is server-sent events.
        CONTINUATION: The field that asks for the rest of a reply that comes in several responses. ``decode`` ends an
            unfinished reply with a native part that holds it.
    """

    HISTORY: str
    HEADERS: dict[str, str]
    JOINED_ROLES: set[tuple[str, str]]
    StreamDecoder: Callable[[], StreamDecoder]

    def path(self, model: str, stream: bool) -> tuple[str, dict[str, str]]:
        """The request's path under the base URL, and its query parameters."""
        raise NotImplementedError

    def fields(self, request: Request, model: str, endpoint: Endpoint) -> JSONObject:
        """The body without the conversation. Items under ``HISTORY`` go before it."""
        raise NotImplementedError

    def encode(self, role: Role, parts: list[Part], endpoint: Endpoint) -> list[JSONObject]:
        """One message, as items of the list under ``HISTORY``."""
        raise NotImplementedError

    def decode(self, body: JSONObject) -> Message:
        """The reply in a response's body."""
        raise NotImplementedError

    Framer: Callable[[], Framer] = EventFramer
    CONTINUATION: str | None = None

    def arrange(self, messages: Sequence[Message], request: Request, model: str) -> Sequence[Message]:
        """The messages to send, for rules that span the conversation."""
        return messages

    def billed(self, body: JSONObject) -> Billed:
        """What a body says of usage and cost, so that a response which failed counts too."""
        return {}

    def may_be_long(self, request: Request) -> bool:
        """Whether the reply may take longer than a connection can stay silent, and so must be streamed."""
        return False


@runtime_checkable
class Metered(Protocol):
    """A stream decoder that learns of usage before the stream's end."""

    def so_far(self) -> JSONObject:
        """A body for ``WireFormat.billed``, without any count that is out of date."""


@runtime_checkable
class Terminated(Protocol):
    """A stream decoder that needs to know of ``[DONE]``."""

    def saw_terminator(self) -> None:
        """Is called when the server sends it."""


# A string names a module here, which is imported on first use.
_formats: dict[str, object] = {
    "openai": "responses",
    "openai-chat": "chat",
    "anthropic": "anthropic",
    "gemini": "gemini",
    "bedrock": "converse",
}
_REQUIRED = ("HISTORY", "HEADERS", "JOINED_ROLES", "StreamDecoder", "path", "fields", "encode", "decode")
_OPTIONAL = ("Framer", "CONTINUATION", "arrange", "billed", "may_be_long")


def register_wire_format(name: str, format: object) -> None:
    """Makes ``Endpoint(format=name)`` work. The format is a module or an instance: see ``WireFormat``."""
    if missing := [member for member in _REQUIRED if not hasattr(format, member)]:
        raise ConfigurationError(f"The wire format {name!r} lacks {', '.join(missing)}. See WireFormat.")
    _formats[name] = format


def load(name: str) -> WireFormat:
    if name not in _formats:
        known = ", ".join(_formats)
        raise ConfigurationError(f"There is no wire format {name!r}. Use one of {known}, or register_wire_format.")
    found, wire = _formats[name], WireFormat()
    source = import_module(f".{found}", __name__) if isinstance(found, str) else found
    vars(wire).update({member: getattr(source, member) for member in _REQUIRED + _OPTIONAL if hasattr(source, member)})
    return wire
