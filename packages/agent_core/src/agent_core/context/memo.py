"""Keeps what is derived from a message on that message, so that it is worked out once."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from operator import attrgetter, itemgetter
from typing import Generic, TypeVar

from .messages import Message

T = TypeVar("T")

_values_of = attrgetter("memo")


class Memo(Generic[T]):
    """One kind of derived value. Memos with the same ``name`` share their values.

    A value must not refer to its own message, or the message would outlive its conversation.
    """

    def __init__(self, name: str) -> None:
        self._key = sys.intern(name)
        self._read = itemgetter(self._key)

    def get(self, message: Message, derive: Callable[[Message], T]) -> T:
        """The message's value, from ``derive`` if it has none yet."""
        values = message.memo
        if self._key not in values:
            values[self._key] = derive(message)
        value: T = values[self._key]
        return value

    def each(self, messages: Sequence[Message], derive: Callable[[Message], T]) -> list[T]:
        """The value of each message. A long history is read at every step, and this saves a call for each."""
        for message in reversed(messages):  # New messages come last.
            if self._key in message.memo:
                break
            self.get(message, derive)
        try:
            return list(map(self._read, map(_values_of, messages)))
        except KeyError:
            return [self.get(message, derive) for message in messages]
