"""The user messages that wait for a run's next model call."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable

from ..context.messages import Message


class Inbox(deque[Message]):
    """Those at the front may have been admitted, which means that the hooks' ``check_input`` has passed them."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        super().__init__(messages)
        self.closed = False
        self._admitted = 0
        self._lock = threading.Lock()

    def receive(self, message: Message) -> bool:
        """Queues a message, from any thread. False if the run has ended."""
        with self._lock:
            if not self.closed:
                self.append(message)
            return not self.closed

    def close(self) -> None:
        with self._lock:
            self.closed = True

    def admit(self, message: Message) -> None:
        """Queues a message that the checks have passed, ahead of those that they have not seen."""
        self.insert(self._admitted, message)
        self._admitted += 1

    def take_admitted(self) -> Message | None:
        if not self._admitted or not self:
            return None
        self._admitted -= 1
        return self.popleft()

    def take_unchecked(self) -> Message | None:
        if len(self) <= self._admitted:
            return None
        message = self[self._admitted]
        del self[self._admitted]
        return message
