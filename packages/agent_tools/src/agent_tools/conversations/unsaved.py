"""The last steps of turns that ended because the database failed. They may hold the result of a finished call."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress

from agent_core import ContextError

from .errors import ConversationBusyError, ConversationNotFoundError, StoreError
from .forks import ForkAware
from .watcher import Standing, Watcher


class Unsaved(ForkAware):
    """Each is saved as soon as the database takes it, and before this process changes its conversation again."""

    def __init__(self, watcher: Watcher[Standing]) -> None:
        self._watcher = watcher
        self.after_fork_in_child()
        self.hear_of_forks()

    def after_fork_in_child(self) -> None:
        self._steps: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {}
        self._saving = threading.Lock()

    def __contains__(self, key: str) -> bool:
        return key in self._steps

    def keep(self, key: str, save: Callable[[], object]) -> None:
        self._steps[key] = save, self._watcher.subscribe(key, lambda _: self._try(key))

    def save(self, key: str) -> None:
        """Raises StoreError if the conversation has such a step, and the database still does not take it."""
        if key not in self._steps:
            return
        with self._saving:
            if key in self._steps:
                save, unsubscribe = self._steps[key]
                with suppress(ConversationBusyError, ConversationNotFoundError, ContextError):  # It is too late.
                    save()
                unsubscribe()
                del self._steps[key]

    def _try(self, key: str) -> None:
        with suppress(StoreError):
            self.save(key)

    def close(self) -> None:
        """Tries once more, and then no more by itself."""
        for key, (_, unsubscribe) in self._steps.copy().items():
            unsubscribe()
            self._try(key)
