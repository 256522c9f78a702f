"""Conversations, messages and calls as the JSON that the routes give."""

from __future__ import annotations

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise

from attrs import asdict

from agent_core import Context, ContextProtocol, Media, Message, Usage
from agent_core.extend import JSONObject

from ...conversations import ConversationInfo, UsageReport
from ...records.calls import Call, arguments_used, calls
from ...records.nesting import outermost
from ...records.parts import as_text, calls_in, results_in
from ...records.pending import CallState, call_state, open_calls, unfinished_calls
from ...tools.groups import ToolGroup
from ...tools.hosted import citations
from ..showing import cost_as_json, ending

MAX_RESULT_CHARS = 100_000
_MAX_COMPARED_LINES = 2000  # Beyond this, difflib's quadratic worst case takes seconds.
_STATUSES = {"ok": "done", "error": "failed"}


def info_view(info: ConversationInfo) -> JSONObject:
    created, updated = (datetime.fromtimestamp(at, UTC).isoformat() for at in (info.created_at, info.updated_at))
    return {"id": info.id, "title": info.title, "created": created, "updated": updated}


def group_view(group: ToolGroup) -> JSONObject:
    about = {name: getattr(group, name) for name in ("name", "label", "description", "unavailable")}
    return about | {"enabled": group.enabled and not group.unavailable}


def usage_view(usage: Usage) -> JSONObject:
    return asdict(usage)


def spending_view(report: UsageReport) -> JSONObject:
    view: JSONObject = {"cost": cost_as_json(report.cost), "spent": cost_as_json(report.spent)}
    for name, models in (("models", report.models), ("deleted", report.deleted)):
        view[name] = [asdict(model) | {"cost": cost_as_json(model.cost)} for model in models]
    return view


def status_of(context: ContextProtocol) -> str:
    """What a conversation with no run needs: a decision, to be resumed, or a new message."""
    if not context.messages:
        return "idle"
    last = context.messages[-1]
    if open_calls(context):
        waits = any("waiting_for" in call_state(context, call) for *_, call in unfinished_calls(context))
        return "waiting" if waits else "unfinished"
    answered = last.role == "assistant" and last.finish_reason in (None, "stop", "filter")
    return "idle" if answered or any(result.final for result in results_in(last)) else "unfinished"


def waiting_calls(context: ContextProtocol) -> list[Call]:
    """Only the last message's can wait, so the rest of the log is not read."""
    return [call for call in calls(Context(context.messages[-1:], context.state)) if call.waiting_for]


def numbered(context: ContextProtocol, start: int = 0) -> Iterator[tuple[str, Message]]:
    """The messages that are shown. Each role counts its own, so the id of a reply is known before it is stored."""
    counts = Counter(message.role for message in context.messages[:start])
    for message in context.messages[start:]:
        if message.role != "runtime":
            counts[message.role] += 1
            yield f"{message.role}-{counts[message.role]}", message


def message_views(context: ContextProtocol, running: bool, start: int = 0) -> list[JSONObject]:
    """Of the log from ``start`` on."""
    rest = Context(context.messages[start:], context.state)
    progress = {call.id: _progress(call_state(context, call), running) for *_, call in unfinished_calls(context)}
    families: defaultdict[str, list[JSONObject]] = defaultdict(list)
    for call in calls(rest):
        families[outermost(call.id)].append(call_view(call, progress.get(call.id, "queued")))
    followers = [after for message, after in pairwise([*rest.messages, None]) if message and message.role != "runtime"]
    views = []
    for (id, message), after in zip(numbered(context, start), followers, strict=True):
        made = [view for call in calls_in(message) for view in families[call.id]]
        views.append(message_view(id, message, made, rejected=_is_rejected(message, after)))
    return views


def _progress(state: CallState, running: bool) -> str:
    if state.get("suspended"):
        return "waiting"
    if not state.get("started"):
        return "queued"
    return "running" if running else "interrupted"


def _is_rejected(reply: Message, after: Message | None) -> bool:
    """The library answers a whole reply with no calls only to ask for another."""
    if after is None or after.role != "runtime" or calls_in(reply):
        return False
    return reply.finish_reason in (None, "stop", "filter")


def message_view(id: str, message: Message, call_views: list[JSONObject], *, rejected: bool) -> JSONObject:
    view: JSONObject = {"id": id, "role": message.role, "text": message.text}
    if message.role == "user":
        return view | {"attachments": _attachment_views(media_in(message))}
    return view | {
        "reasoning": message.reasoning,
        "calls": call_views,
        "sources": [asdict(source) for source in citations(message) if source.url.startswith(("https://", "http://"))],
        "model": message.model and f"{message.provider}:{message.model}",
        "finish_reason": message.finish_reason,
        "agent": message.agent,
        "rejected": rejected,
    }


def call_view(call: Call, if_pending: str = "queued") -> JSONObject:
    if call.status == "pending":
        status, result = "waiting" if call.waiting_for else if_pending, None
    else:
        status, result = _STATUSES.get(call.status, call.status), as_text(call.result)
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
        "reason": call.reason,
        "result": result,
        "details": call.details,
        "ending": ending(call),
        "attachments": _attachment_views(call.media),
        "started_at": call.timing and call.timing.started_at,
        "duration": call.timing and call.timing.duration,
        "diff": _diff(call.name, arguments_used(call)),
    }


def media_in(message: Message) -> list[Media]:
    return [part for part in message.parts if isinstance(part, Media)]


def _attachment_views(media: Sequence[Media]) -> list[JSONObject]:
    sizes = (len((item.data or "").rstrip("=")) * 3 // 4 for item in media)
    return [{"name": m.name, "media_type": m.media_type, "size": size} for m, size in zip(media, sizes, strict=True)]


def _diff(name: str, arguments: JSONObject) -> JSONObject | None:
    """``covers`` names the arguments that the lines stand for."""
    old, new, content = (arguments.get(key) for key in ("old", "new", "content"))
    if name == "write_file" and isinstance(content, str):
        lines = [f"+{line}" for line in _lines(content.removesuffix("\n"))]
        return {"label": "New content, in place of any that the file has", "covers": ["content"], "lines": lines}
    if name != "edit_file" or not isinstance(old, str) or not isinstance(new, str):
        return None
    if old.endswith("\n") and new.endswith("\n"):
        old, new = old[:-1], new[:-1]
    before, after = _lines(old), _lines(new)
    if max(len(before), len(after)) > _MAX_COMPARED_LINES:
        lines = [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    else:
        lines = list(difflib.unified_diff(before, after, lineterm=""))[3:]  # Without the file names and first range.
    return {"label": "Changes", "covers": ["old", "new"], "lines": lines} if lines else None


def _lines(text: str) -> list[str]:
    return [line.removesuffix("\r") for line in text.split("\n")] if text else []
