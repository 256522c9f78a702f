"""Caches for what is derived from one message (``Memo``) or from a whole history (``Fold``).

Values are kept on the messages themselves, so they are freed with the conversation, and are never stored.
"""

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
        """The value of each message."""
        key = self._key
        return [message.memo[key] if key in message.memo else self.get(message, derive) for message in messages]


class Fold(Generic[T]):
    """One kind of value that is derived from a whole history, so that a step reads only what the history has gained.

    It is kept on the last message, and so must not refer to that one. Folds with the same ``name`` share their values.
    It may serve for any history of equal messages, so it must not depend on a field that equality ignores.
    """

    def __init__(self, name: str, empty: T) -> None:
        self._key, self._empty = sys.intern(name), empty

    def of(self, messages: Sequence[Message], extend: Callable[[T, Sequence[Message], int], T]) -> T:
        """``extend(value, messages, start)`` makes the value of all the messages from that of ``messages[:start]``."""
        value, start = self._empty, 0
        for position in range(len(messages) - 1, -1, -1):
            memo = messages[position].memo
            if kept := memo.get(self._key):
                before, earlier = kept
                if before == tuple(messages[:position]):  # It is quick, since they are mostly the same objects.
                    value, start = earlier, position + 1
                if start < len(messages):
                    memo.pop(self._key, None)
                break
        if start < len(messages):
            value = extend(value, messages, start)
            messages[-1].memo[self._key] = (tuple(messages[:-1]), value)
        return value
