"""Keeping a tool's results for a while.

A result is used again only for arguments, ``deps`` and state that are known to be the same. In doubt, the tool runs.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from datetime import date
from datetime import time as time_of_day
from decimal import Decimal
from enum import Enum
from typing import Any, Generic, NamedTuple, TypeVar, cast
from weakref import WeakSet

from attrs import evolve

from agent_core import ConfigurationError
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import call_back, explains_arguments

from ..runtime import guard
from ..runtime.execution import Execution
from ..tools.tool import Tool, ToolContext, is_tool, tool

T = TypeVar("T")

_OPENED_LEVELS = 2  # Deeper lie the changing insides of clients and pools.


class _Kept(NamedTuple):
    value: Any
    remark: str | None
    is_untrusted: bool
    owner: str | None


_caches: WeakSet[Expiring[_Kept]] = WeakSet()


def forget_results(owner: str) -> None:
    """Drops those that this process has kept from the owner's turns."""
    for results in list(_caches):
        results.discard(lambda kept: kept.owner == owner)


@explains_arguments
def cached(
    function: Tool | Callable[..., Any],
    seconds: float,
    *,
    per: Callable[[Any], Hashable] | None = None,
    max_entries: int = 1024,
) -> Tool:
    """The tool, with each result used again for the same arguments and ``deps``. Errors are not kept.

    ``per`` takes the ``deps`` and says who shares results: ``lambda deps: None`` is everyone.
    """
    inner = function if is_tool(function) else tool(function)
    if not (invoke := inner.invoke) or seconds <= 0 or max_entries <= 0:
        raise ConfigurationError(f"To cache {inner.name}, it needs a handler, and positive seconds and max_entries.")
    _caches.add(results := Expiring[_Kept](seconds, max_entries))

    async def invoke_once(arguments: JSONObject, context: ToolContext) -> Any:
        sharers = await call_back(per, context.deps) if per else (context.deps, _own_state(context))
        try:
            key = _fingerprint(sharers, 0 if per else _OPENED_LEVELS), _fingerprint(arguments, _OPENED_LEVELS)
        except (TypeError, RecursionError):
            context.run.warn_once(
                f"cached {inner.name}",
                f"The results of {inner.name} are not cached, since its deps or arguments cannot be compared. "
                "Give cached() a per function that returns the user's id.",
            )
            return await invoke(arguments, context)
        execution = cast(Execution, context)
        if (kept := results.get(key)) is None:
            value = await invoke(arguments, context)
            is_untrusted = execution.calls_others and bool(guard.marked_by(context.run))
            kept = _Kept(value, execution.remark, is_untrusted, context.run.owner)
            results.put(key, kept)
        elif kept.is_untrusted:  # The calls that it made, which marked that conversation, are not made in this one.
            guard.mark(context.run, f"a kept result of {inner.name} (id {context.call_id})")
        execution.remark = kept.remark
        return kept.value

    return evolve(inner, invoke=invoke_once)


def _own_state(context: ToolContext) -> tuple[str | None, JSONObject, JSONObject]:
    """A tool can also tell its user from the owner, the variables, or a key that the program keeps in the state."""
    run, state = context.run, context.run.context.state
    return run.owner, dict(run.variables), {key: state[key] for key in state if not key.startswith(("core.", "tools."))}


def _fingerprint(value: Any, levels: int) -> Hashable:
    """Equal only for values of one type that hold the same just now. Raises TypeError if that cannot be known.

    Neither ``repr`` nor ``==`` will do: both may leave out the field that names the user, and an object may be changed
    between runs. So every attribute counts, for the first ``levels`` of objects that have an equality of their own.
    """
    kind: Any = type(value)
    if isinstance(value, date | time_of_day | Decimal):  # Equal ones may differ in their zone or their digits.
        return kind, str(value)
    if isinstance(value, Mapping):
        content: Hashable = frozenset(_fingerprint(item, levels) for item in value.items())
    elif isinstance(value, set | frozenset):
        content = frozenset(_fingerprint(item, levels) for item in value)
    elif isinstance(value, list | tuple | deque):
        content = tuple(_fingerprint(item, levels) for item in value)
    elif _is_hashable(value):
        if not levels or isinstance(value, type | Enum):
            return kind, value
        content, levels = value, levels - 1
    elif object.__getstate__(value) is None:
        raise TypeError(f"{type(value).__name__} does not show what it holds")
    else:
        content = None
    attributes = object.__getstate__(value)
    return kind, content, attributes and _fingerprint(attributes, levels)


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


class Expiring(Generic[T]):
    """Threads may share it. A new entry clears out those that have expired, and the oldest if it is full."""

    def __init__(self, seconds: float, max_entries: int) -> None:
        self._seconds, self._max_entries = seconds, max_entries
        self._entries: dict[Hashable, tuple[float, T]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        entry = self._entries.get(key)
        if entry and time.monotonic() < entry[0]:
            return entry[1]
        return None

    def take(self, key: Hashable) -> T | None:
        """Like ``get``, but only once."""
        with self._lock:
            value = self.get(key)
            self._entries.pop(key, None)
        return value

    def discard(self, is_unwanted: Callable[[T], bool]) -> None:
        with self._lock:
            self._entries = {key: entry for key, entry in self._entries.items() if not is_unwanted(entry[1])}

    def put(self, key: Hashable, value: T) -> None:
        with self._lock:
            now = time.monotonic()
            self._entries.pop(key, None)
            while self._entries:
                oldest, (expiry, _) = next(iter(self._entries.items()))
                if expiry > now and len(self._entries) < self._max_entries:
                    break
                del self._entries[oldest]
            self._entries[key] = now + self._seconds, value
