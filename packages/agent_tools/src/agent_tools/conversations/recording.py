"""What is recorded of a model call, beside its charge.

A request's body is left out whenever it may hold text that a check has withheld, or has yet to see. The keys that a
request's settings may carry, such as a hosted MCP server's, are hidden. A provider's own key is never in a body.
"""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from agent_core import Run
from agent_core.extend import Charge
from agent_core.extend.storage import ModelCall

from ..hooks import ToolHook
from ..records.exceptions import safe_text
from ..runtime.agents import SaveInCaller

MAX_ERROR_CHARS = 2000

_KEY_FIELD = re.compile(r"headers|.*(authorization|api.?key|secret|password|token)", re.IGNORECASE)
# What is under these is the conversation, which is stored anyway, or a schema.
_CONTENT_FIELDS = ("messages", "input", "contents", "properties")


class Record(NamedTuple):
    charge: Charge | None
    columns: dict[str, Any]
    """Of its row in ``agent_usage``."""
    body: bytes | None


class Recorder:
    """For one turn."""

    def __init__(self, *, keeps_bodies: bool) -> None:
        self._keeps_bodies = keeps_bodies
        self._drafted: WeakKeyDictionary[Run, tuple[int, str]] = WeakKeyDictionary()
        """The iteration in which each run last got text that its checks must pass, and what that was for."""

    def record(self, run: Run, call: ModelCall) -> Record:
        lineage = list(run.lineage())
        columns = {"at": call.timing.started_at, "duration": call.timing.duration, "depth": len(lineage) - 1}
        about = {"name": call.model, "agent": run.agent.name, "purpose": call.request.purpose}
        error = call.error and safe_text(call.error)[:MAX_ERROR_CHARS]
        body = None
        if self._keeps_bodies:
            # A summary's batches each hold the one before, and only the last is checked.
            has_draft = self._drafted.get(run) in ((run.iteration, "reply"), (run.iteration, call.request.purpose))
            if not (has_draft or run.withheld or any(map(_may_be_a_judge, lineage))):
                body = call.body or _as_given(call)
            if run.holds_text and call.charge and not has_draft:
                self._drafted[run] = run.iteration, call.request.purpose
        return Record(call.charge, {**columns, **about, "error": error}, body)


def _may_be_a_judge(run: Run) -> bool:
    """An agent that a hook runs is shown what that hook may then withhold."""
    if run.parent is None or any(isinstance(hook, SaveInCaller) for hook in run.hooks):
        return False
    return run.parent.in_hooks or any(isinstance(hook, ToolHook) for hook in run.parent.hooks)


def _as_given(call: ModelCall) -> bytes:
    """For a model that is sent no JSON, such as a function."""
    messages = [{"role": m.role, "parts": [part.traced() for part in m.parts]} for m in call.request.messages]
    return json.dumps({"instructions": call.request.instructions, "messages": messages}).encode()


def without_keys(value: Any, is_key: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            name: item if name in _CONTENT_FIELDS else without_keys(item, is_key or bool(_KEY_FIELD.fullmatch(name)))
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [without_keys(item, is_key) for item in value]
    return "[hidden]" if is_key and isinstance(value, str) else value
