"""Keeps what is derived from a message on that message, so that it is worked out once."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from .messages import Message

T = TypeVar("T")


class Memo(Generic[T]):
    """One kind of derived value. Memos with the same ``name`` share their values.

    A value must not refer to its own message, or the message would outlive its conversation.
    """

    def __init__(self, name: str) -> None:
        self._key = sys.intern(name)

    def get(self, message: Message, derive: Callable[[Message], T]) -> T:
        """The message's value, from ``derive`` if it has none yet."""
        values = message.memo
        if self._key not in values:
            values[self._key] = derive(message)
        value: T = values[self._key]
        return value

    def each(self, messages: Sequence[Message], derive: Callable[[Message], T]) -> list[T]:
        """The value of each message. A long history is read at every step, and this saves a call for each."""
        key = self._key
        return [m.memo[key] if key in m.memo else self.get(m, derive) for m in messages]
