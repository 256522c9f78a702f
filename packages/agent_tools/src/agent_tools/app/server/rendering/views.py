"""Conversations, messages, calls and groups as the JSON that the routes give.

A message's id is its role and its number within that role. A call's result is cut to ``MAX_RESULT_CHARS``, and never
holds the text of an unexpected exception.
"""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

from attrs import asdict

from agent_core import AgentError, Compacted, Context, ContextProtocol, Media, Message, Text
from agent_core.extend import JSONObject
from agent_core.extend.storage import compactions

from ....conversations import ConversationInfo, UsageReport, Versions, info
from ....conversations.queue import queued_at, queued_by_id
from ....records.calls import Call, arguments_used, call_families
from ....records.citations import Retrieved
from ....records.parts import calls_in, media_in
from ....records.pending import CallState, call_state, open_calls, unfinished_calls
from ....sources.mcp.questions import is_question
from ....sources.mcp.server import MCPServer
from ....tools.groups import ToolGroup
from ...status import cost_fields, ending, ending_in
from ..errors import result_text
from .diffs import diff_of

MAX_RESULT_CHARS = 100_000
ERROR_BEFORE = "app.error_before."
"""With a user message's id, the state key of why the turn before it failed."""
_STATUSES = {"ok": "done", "error": "failed"}
_WHOLE = (None, "stop", "filter")
"""The endings of a reply that cannot be carried on."""


def info_view(info: ConversationInfo) -> JSONObject:
    created, updated = (datetime.fromtimestamp(at, UTC).isoformat() for at in (info.created_at, info.updated_at))
    view: JSONObject = {"id": info.id, "title": info.title, "created": created, "updated": updated}
    if info.snippet:
        return view | {"snippet": info.snippet, "in_other_version": info.in_other_version}
    return view


def group_view(group: ToolGroup, deps: Any, *, may_sign_in: bool) -> JSONObject:
    view: JSONObject = {"name": group.name, "label": group.label, "description": group.description}
    view["unavailable"] = group.unavailable
    view["enabled"] = group.enabled and not group.unavailable
    if not isinstance(group, MCPServer):
        return view
    try:
        server = group.for_user(deps)
    except AgentError as error:
        return view | {"server": {"state": "failed", "reason": str(error), "tools": []}}
    status = server.status
    tools = [tool.name.removeprefix(f"{group.name}__") for tool in server.tools]
    state = "connecting" if status.state == "idle" and view["enabled"] else status.state
    can_sign_in = may_sign_in and state in ("needs_sign_in", "signing_in")
    return view | {"server": {"state": state, "reason": status.reason, "tools": tools, "can_sign_in": can_sign_in}}


def job_view(job: JSONObject) -> JSONObject:
    return job | {"ending": ending_in(job) or "done"}


def spending_view(report: UsageReport) -> JSONObject:
    view: JSONObject = {**cost_fields(report.cost, report.estimated_cost), "spent": float(report.spent)}
    for name, models in (("models", report.models), ("deleted", report.deleted)):
        view[name] = [asdict(model) | cost_fields(model.cost, model.estimated_cost) for model in models]
    return view


def status_of(context: ContextProtocol) -> str:
    """What a conversation with no run needs: a decision, to be resumed, or a new message.

    It differs from the stored status only for a reply that a filter has cut off, which cannot be carried on.
    """
    is_filtered = context.messages and context.messages[-1].finish_reason == "filter" and not open_calls(context)
    return "idle" if is_filtered else info.status_of(context)


def positions(context: ContextProtocol, start: int = 0) -> dict[str, int]:
    """Where each message that is shown stands in the log, by its id.

    Each role counts its own, so the id of a reply is known before it is stored.
    """
    counts = Counter(message.role for message in context.messages[:start])
    found = {}
    for position, message in enumerate(context.messages[start:], start):
        if message.role != "runtime":
            counts[message.role] += 1
            found[f"{message.role}-{counts[message.role]}"] = position
    return found


def ids_by_position(context: ContextProtocol) -> dict[int, str]:
    return {position: id for id, position in positions(context).items()}


def versions_view(places: Sequence[Versions], context: ContextProtocol) -> list[JSONObject]:
    """Each place has the id of the current version's first message, or None if it has none."""
    ids = ids_by_position(context) if places else {}
    return [asdict(place) | {"message": ids.get(place.index)} for place in places]


def compaction_views(context: Context) -> list[JSONObject]:
    changes = compactions(context)
    replies = [0, *accumulate(message.role == "assistant" for message in context.messages)] if changes else []
    return [compaction_view(change, f"assistant-{replies[change.position] + 1}") for change in changes]


def compaction_view(change: Compacted, reply_id: str) -> JSONObject:
    """It is shown before the first reply that was written after it."""
    return {"before": reply_id, "kind": change.kind, "text": str(change), "summary": change.summary}


def message_views(context: ContextProtocol, running: bool, start: int = 0) -> list[JSONObject]:
    """Of the log from ``start`` on."""
    families = call_families(Context(context.messages[start:], context.state))
    states = {call.id: call_state(context, call) for *_, call in unfinished_calls(context)}
    log, views = context.messages, []
    retrieved, seen = Retrieved(), 0
    for id, position in positions(context, start).items():
        if log[position].role == "user":
            is_unanswered = position and not info.is_answer(log[position - 1])
            error = context.state.get(ERROR_BEFORE + id) if is_unanswered else None
            views.append({"id": id, "role": "user", **input_view(log[position]), "earlier_error": error})
            continue
        retrieved.see(log[seen:position])
        seen = position
        made = (call for part in calls_in(log[position]) for call in families[part.id])
        shown = [_stored_call_view(call, states.get(call.id, CallState()), running) for call in made]
        views.append(reply_view(id, log[position], shown, retrieved, rejected=is_rejected(log, position)))
    return views


def start_times(context: ContextProtocol) -> dict[str, float]:
    """Of the calls that have begun and not ended."""
    states = ((call.id, call_state(context, call)) for *_, call in unfinished_calls(context))
    return {id: state["started_at"] for id, state in states if "started_at" in state}


def _stored_call_view(call: Call, state: CallState, running: bool) -> JSONObject:
    view = call_view(call, _progress(state, running), state.get("started_at"))
    return view | {"parameters": state["parameters"]} if "parameters" in state else view


def _progress(state: CallState, running: bool) -> str:
    if state.get("suspended"):
        return "waiting"
    if not state.get("started"):
        return "queued"
    return "running" if running else "interrupted"


def is_rejected(log: Sequence[Message], position: int) -> bool:
    """The library answers a whole reply with no calls only to ask for another."""
    is_answered = position + 1 < len(log) and log[position + 1].role == "runtime"
    return is_answered and not calls_in(log[position]) and log[position].finish_reason in _WHOLE


def input_view(message: Message) -> JSONObject:
    """Its texts stand apart, as they do for a model. They may have been several messages of a client's."""
    text = "\n\n".join(part.text for part in message.parts if isinstance(part, Text))
    return {"text": text, "attachments": [_attachment_view(item) for item in media_in(message)]}


def reply_view(
    id: str, message: Message, call_views: list[JSONObject], retrieved: Retrieved, *, rejected: bool
) -> JSONObject:
    return {
        "id": id,
        "role": message.role,
        "text": message.text,
        "reasoning": message.reasoning,
        "calls": call_views,
        "sources": source_views(message, retrieved),
        "invented_sources": retrieved.invented_by(message),
        "model": message.model and f"{message.provider}:{message.model}",
        "finish_reason": message.finish_reason,
        "agent": message.agent,
        "rejected": rejected,
    }


def queue_view(context: Context) -> list[JSONObject]:
    return [{"id": id, **input_view(queued_at(context, name).shown)} for id, name in queued_by_id(context).items()]


def source_views(reply: Message, retrieved: Retrieved) -> list[JSONObject]:
    shown = (each for each in retrieved.cited_by(reply) if each.path or each.url.startswith(("https://", "http://")))
    return [asdict(each) if each.path else {"url": each.url, "title": each.title} for each in shown]


def call_view(call: Call, if_pending: str = "queued", started_at: float | None = None) -> JSONObject:
    if call.status == "pending":
        status, result = "waiting" if call.waiting_for or call.signal or call.wakes_at else if_pending, None
    else:
        status, result = _STATUSES.get(call.status, call.status), result_text(call)
        if len(result) > MAX_RESULT_CHARS:
            result = f"{result[:MAX_RESULT_CHARS]}\n[Cut at {MAX_RESULT_CHARS:,} characters. The export has it all.]"
    return {
        "id": call.id,
        "parent": call.parent,
        "name": call.name,
        "arguments": call.arguments,
        "edited_arguments": call.edited_arguments,
        "status": status,
        "waiting_for": call.waiting_for,
        "is_question": is_question(call),
        "signal": call.signal,
        "wakes_at": call.wakes_at,
        "reason": call.reason,
        "result": result,
        "details": call.details,
        "ending": ending(call),
        "attachments": [_attachment_view(item) for item in call.media],
        "started_at": call.timing.started_at if call.timing else started_at,
        "duration": call.timing and call.timing.duration,
        "diff": diff_of(call.name, arguments_used(call)),
    }


def _attachment_view(media: Media) -> JSONObject:
    data = media.data or ""
    size = len(data.rstrip("=")) * 3 // 4
    return {"name": media.name, "media_type": media.media_type, "size": size, "checksum": zlib.crc32(data.encode())}
