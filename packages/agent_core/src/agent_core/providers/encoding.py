"""Writes a request's body. Each message is encoded once, and remembers its bytes."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from itertools import compress, pairwise

from .._internal.jsonio import encode_body, json_bytes, merge
from ..context.messages import Message
from . import address
from .access import Access
from .protocol import Provider, Request
from .replay import sendable_parts


class BodyEncoder:
    def __init__(self, provider: Provider, access: Access) -> None:
        self._provider, self._wire, self._host_fields = provider, access.wire, access.extra_body
        vendor = address.vendor_at(access.base)
        self._quirks = vendor if vendor and vendor.format == provider.format else access.endpoint
        self._arrange = getattr(access.wire, "arrange", None)
        self._memo_key = sys.intern(
            f"core.encoded {provider.name}:{provider.model} {provider.format} {access.base.host}"
        )

    def encode(self, request: Request) -> bytes:
        fields = self._wire.fields(request, self._provider.model, self._quirks)
        for extra in (self._host_fields, request.extra_body, request.settings.get("extra_body")):
            if extra:
                fields = merge(fields, extra)
        history = [json_bytes(item) for item in fields.pop(self._wire.HISTORY, ())]
        key, messages = self._memo_key, request.messages
        encoded = [message.memo.get(key) or self._encoded(message) for message in messages]
        if not all(encoded) or not self._wire.JOINED_ROLES.isdisjoint(pairwise([m.role for m in messages])):
            messages = self._smoothed(compress(messages, encoded))
        if self._arrange:
            messages = self._arrange(messages, request, self._provider.model)
        if messages is not request.messages:
            encoded = [self._encoded(message) for message in messages]
        return encode_body(fields, self._wire.HISTORY, history + encoded)

    def _smoothed(self, messages: Iterable[Message]) -> list[Message]:
        """Joins or separates the neighbours that the endpoint would refuse."""
        smoothed: list[Message] = []
        for message in messages:
            roles = (smoothed[-1].role if smoothed else "", message.role)
            if roles not in self._wire.JOINED_ROLES:
                smoothed.append(message)
            elif roles[0] == "runtime" and self._quirks.needs_reply_after_runtime:
                smoothed += [Message.assistant("Noted."), message]
            else:
                parts = sendable_parts(self._provider, smoothed[-1]) + sendable_parts(self._provider, message)
                smoothed[-1] = Message(message.role, parts)
        return smoothed

    def _encoded(self, message: Message) -> bytes:
        encoded: bytes | None = message.memo.get(self._memo_key)
        if encoded is None:
            items = self._wire.encode(message.role, sendable_parts(self._provider, message), self._quirks)
            encoded = message.memo[self._memo_key] = json_bytes(items)[1:-1]
        return encoded
