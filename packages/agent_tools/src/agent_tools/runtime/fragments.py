"""Reports calls' arguments while the reply still streams."""

from __future__ import annotations

from collections.abc import Hashable

from agent_core import Event, ModelFinished, ModelRestarted
from agent_core.extend import JSONObject, json_text

from ..calling.native.adapters import Fragment, FragmentReader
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

    def read(self, item: JSONObject) -> list[Event]:
        """The deltas in one item of the provider's stream."""
        deltas: list[Event] = []
        for fragment in self._reader(item):
            if fragment.name:
                self._opened[fragment.key] = fragment
            if fragment.text and fragment.key in self._opened:  # Otherwise the call is the provider's own.
                name = self._toolset.real_name(self._opened[fragment.key].name)
                deltas.append(CallDelta(self._id_of(fragment.key), name, fragment.text))
        return deltas

    def _id_of(self, key: Hashable) -> str:
        if key not in self._ids:  # In the order of the reply, in which they will be admitted.
            for opened in self._opened.values():
                if opened.key not in self._ids:
                    self._ids[opened.key] = fresh_id(opened.id, self._used_ids)
        return self._ids[key]


class WholeCalls:
    """Gives one delta for each call of a reply that the stream has not shown in pieces."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    def due_before(self, event: Event) -> list[CallDelta]:
        if isinstance(event, CallDelta):
            self._shown.add(event.call_id)
        elif isinstance(event, ModelRestarted):
            self._shown.clear()
        elif isinstance(event, ModelFinished):
            unshown = [call for call in calls_in(event.message) if call.id not in self._shown]
            return [CallDelta(call.id, call.name, json_text(call.arguments)) for call in unshown]
        return []
