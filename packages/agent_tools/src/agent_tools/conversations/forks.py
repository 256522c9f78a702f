"""A forked child has none of its parent's threads, and must share none of its locks and connections."""

from __future__ import annotations

import os
import threading
from typing import Any
from weakref import ref


class ForkAware:
    """Hears of each fork of its process, once it has called ``hear_of_forks``."""

    def hear_of_forks(self) -> None:
        with _forking:
            _hearing[ref(self, _hearing.pop)] = None

    def before_fork(self) -> None:
        pass

    def after_fork_in_parent(self) -> None:
        pass

    def after_fork_in_child(self) -> None:
        pass


_hearing: dict[Any, None] = {}
_told: list[ForkAware] = []
_forking = threading.Lock()


def _before() -> None:
    _forking.acquire()
    for reference in list(_hearing):
        if listener := reference():
            listener.before_fork()
            _told.append(listener)


def _after(in_child: bool) -> None:
    try:
        while _told:
            listener = _told.pop()
            if in_child:
                listener.after_fork_in_child()
            else:
                listener.after_fork_in_parent()
    finally:
        _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True))
