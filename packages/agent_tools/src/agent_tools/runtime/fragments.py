"""Reports calls' arguments while the reply still streams."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import aclosing

from agent_core import Event, ModelFinished, ModelRestarted
from agent_core.extend import Events, JSONObject, json_text

from ..calling.native.common import Fragment, FragmentReader
from ..events import CallDelta
from ..records.parts import calls_in
from ..tools.toolset import ToolSet
from .intake import fresh_id


class CallDeltas:
    """For one attempt at a reply. The calls get the ids and names that they will be stored under."""

    def __init__(self, reader: FragmentReader, toolset: ToolSet, used_ids: set[str]) -> None:
        self._reader, self._toolset, self._used_ids = reader, toolset, set(used_ids)
        self._opened: dict[Hashable, Fragment] = {}
        self._ids: dict[Hashable, str] = {}

    def read(self, item: JSONObject) -> Iterator[Event]:
        """The deltas in one item of the provider's stream."""
        for fragment in self._reader(item):
            if fragment.name:
                self._opened[fragment.key] = fragment
            if fragment.text and fragment.key in self._opened:  # Otherwise the call is the provider's own.
                name = self._toolset.real_name(self._opened[fragment.key].name)
                yield CallDelta(self._id_of(fragment.key), name, fragment.text)

    def _id_of(self, key: Hashable) -> str:
        if key not in self._ids:  # In the order of the reply, in which they will be admitted.
            for opened in self._opened.values():
                if opened.key not in self._ids:
                    self._ids[opened.key] = fresh_id(opened.id, self._used_ids)
        return self._ids[key]


async def with_whole_calls(events: Events) -> Events:
    """Adds one delta for each call of the reply that the stream has not shown in pieces."""
    shown: set[str] = set()
    async with aclosing(events):
        async for event in events:
            if isinstance(event, CallDelta):
                shown.add(event.call_id)
            elif isinstance(event, ModelRestarted):
                shown.clear()
            elif isinstance(event, ModelFinished):
                for call in calls_in(event.message):
                    if call.id not in shown:
                        yield CallDelta(call.id, call.name, json_text(call.arguments))
            yield event
