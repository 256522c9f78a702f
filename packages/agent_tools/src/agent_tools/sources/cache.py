"""Keeping a tool's results for a while."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, cast

from attrs import evolve

from agent_core import ConfigurationError
from agent_core.extend import JSONObject, explains_arguments, to_json_value

from ..runtime import guard
from ..runtime.execution import Execution
from ..tools.tool import Tool, ToolContext, tool

T = TypeVar("T")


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
    inner = function if isinstance(function, Tool) else tool(function)
    if not (invoke := inner.invoke) or seconds <= 0 or max_entries <= 0:
        raise ConfigurationError(f"To cache {inner.name}, it needs a handler, and positive seconds and max_entries.")
    results = Expiring[tuple[Any, str | None]](seconds, max_entries)

    async def invoke_once(arguments: JSONObject, context: ToolContext) -> Any:
        key = (per or _identity)(context.deps), json.dumps(to_json_value(arguments), sort_keys=True)
        if (kept := results.get(key)) is None:
            value = await invoke(arguments, context)
            kept = value, guard.marked_by(context.run) if cast(Execution, context).calls_others else None
            results.put(key, kept)
        elif kept[1]:  # The calls that it made, which marked that conversation, are not made in this one.
            guard.mark(context.run, f"a kept result of {inner.name} (id {context.call_id})")
        return kept[0]

    return evolve(inner, invoke=invoke_once)


def _identity(deps: Any) -> Hashable:
    """An unhashable value, such as a dict or a dataclass, is told from others by what it holds."""
    try:
        hash(deps)
    except TypeError:
        return repr(deps)
    return cast(Hashable, deps)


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
