"""Writes a request's body in a wire format.

Each message is encoded once for a model, and the history comes last, so a longer history only extends the bytes.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress, pairwise
from typing import NamedTuple

from attrs import evolve

from .._internal.jsonio import encode_body, json_bytes, merge
from ..context.memo import Fold, Memo
from ..context.messages import Message
from ..errors import OptionTypeError
from .auth.access import Access
from .protocol import Provider, Request
from .replay import bound, sendable_parts, with_reasoning_field, without_stale


class Body(NamedTuple):
    content: bytes
    request: Request
    history: Sequence[bytes]

    def mark(self, reply: Message) -> Message:
        """The reply, with a record of what its reasoning followed."""
        return bound(reply, self.request, self.history)


class _Encoded(NamedTuple):
    items: tuple[bytes, ...]
    is_smooth: bool
    """No message is empty, and the endpoint takes each pair of neighbours."""


class BodyEncoder:
    def __init__(self, provider: Provider, access: Access) -> None:
        self._provider, self._wire, self._host_fields = provider, access.wire, access.extra_body
        vendor = access.vendor
        self._quirks = vendor if vendor and vendor.format == provider.format else access.endpoint
        name = f"{provider.name}:{provider.model} {provider.format} {access.base.host}"
        self._memo = Memo[bytes](f"core.encoded {name}")
        self._whole = Fold(f"core.encoded_history {name}", _Encoded((), is_smooth=True))

    def encode(self, request: Request) -> Body:
        if request.instructions and not request.profile.takes("instructions"):
            request = evolve(request, messages=[Message.user(request.instructions), *request.messages], instructions="")
        if not request.profile.takes("missing_reasoning") and self._provider.format == "openai-chat":
            request = evolve(request, messages=[with_reasoning_field(self._provider, m) for m in request.messages])
        fields = self._wire.fields(request, self._provider.model, self._quirks)
        for extra in (self._host_fields, request.extra_body, request.settings.get("extra_body")):
            if extra:
                fields = merge(fields, extra)
        leading = [json_bytes(item) for item in fields.pop(self._wire.HISTORY, ())]
        messages, history = self._history(request)
        arranged = self._wire.arrange(messages, request, self._provider.model)
        sent = history if arranged is messages else self._memo.each(arranged, self._encode)
        try:
            content = encode_body(fields, self._wire.HISTORY, [*leading, *filter(None, sent)])
        except (TypeError, ValueError) as error:
            raise OptionTypeError(f"The settings, with their extra_body, must be JSON data: {error}.") from error
        return Body(content, request, history)

    def _history(self, request: Request) -> tuple[Sequence[Message], Sequence[bytes]]:
        messages = request.messages
        encoded, is_smooth = self._whole.of(messages, self._extend)
        if not is_smooth:
            profile = request.profile
            separate = profile.family == "mistral" or not profile.takes("user_after_result")
            messages = self._smoothed(compress(messages, encoded), separate or self._quirks.needs_reply_after_runtime)
        if request.profile.binds_reasoning:
            messages = without_stale(messages, request, lambda m: self._memo.get(m, self._encode))
        if messages is not request.messages:
            return messages, self._memo.each(messages, self._encode)
        return messages, encoded

    def _extend(self, earlier: _Encoded, messages: Sequence[Message], start: int) -> _Encoded:
        added = self._memo.each(messages[start:], self._encode)
        neighbours = pairwise([message.role for message in messages[max(start - 1, 0) :]])
        is_smooth = earlier.is_smooth and all(added) and self._wire.JOINED_ROLES.isdisjoint(neighbours)
        return _Encoded(earlier.items + tuple(added), is_smooth)

    def _smoothed(self, messages: Iterable[Message], reply_after_runtime: bool) -> list[Message]:
        """Joins or separates the neighbours that the endpoint would refuse."""
        smoothed: list[Message] = []
        for message in messages:
            roles = (smoothed[-1].role if smoothed else "", message.role)
            if roles not in self._wire.JOINED_ROLES:
                smoothed.append(message)
            elif roles[0] == "runtime" and reply_after_runtime:
                smoothed += [Message.assistant("Noted."), message]
            else:
                parts = sendable_parts(self._provider, smoothed[-1]) + sendable_parts(self._provider, message)
                smoothed[-1] = Message(message.role, parts)
        return smoothed

    def _encode(self, message: Message) -> bytes:
        items = self._wire.encode(message.role, sendable_parts(self._provider, message), self._quirks)
        return json_bytes(items)[1:-1]
