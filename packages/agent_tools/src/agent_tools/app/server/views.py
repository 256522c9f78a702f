"""Conversations, messages and calls as the JSON that the routes give."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise

from attrs import asdict

from agent_core import Context, ContextProtocol, Media, Message, Usage
from agent_core.extend import JSONObject

from ...conversations import ConversationInfo, UsageReport, Versions
from ...records.calls import Call, arguments_used, calls
from ...records.nesting import outermost
from ...records.parts import calls_in, results_in
from ...records.pending import CallState, call_state, open_calls, unfinished_calls
from ...tools.hosted import citations
from ..showing import cost_as_json, ending
from .diffs import diff_of
from .secrecy import result_text

MAX_RESULT_CHARS = 100_000
_STATUSES = {"ok": "done", "error": "failed"}


def info_view(info: ConversationInfo) -> JSONObject:
    created, updated = (datetime.fromtimestamp(at, UTC).isoformat() for at in (info.created_at, info.updated_at))
    return {"id": info.id, "title": info.title, "created": created, "updated": updated}


def listed_view(info: ConversationInfo) -> JSONObject:
    return info_view(info) | ({"snippet": info.snippet} if info.snippet else {})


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


def indexes(context: ContextProtocol) -> dict[str, int]:
    """Where each message that is shown stands in the log."""
    shown = (index for index, message in enumerate(context.messages) if message.role != "runtime")
    return {id: index for (id, _), index in zip(numbered(context), shown, strict=True)}


def versions_view(places: Sequence[Versions], context: ContextProtocol) -> list[JSONObject]:
    """Each place has the id of the current version's first message, or None if it has none."""
    ids = {index: id for id, index in indexes(context).items()} if places else {}
    return [asdict(place) | {"message": ids.get(place.index)} for place in places]


def message_views(context: ContextProtocol, running: bool, start: int = 0) -> list[JSONObject]:
    """Of the log from ``start`` on."""
    rest = Context(context.messages[start:], context.state)
    progress = {call.id: _progress(call_state(context, call), running) for *_, call in unfinished_calls(context)}
    families: defaultdict[str, list[JSONObject]] = defaultdict(list)
    started = start_times(context)
    for call in calls(rest):
        families[outermost(call.id)].append(call_view(call, progress.get(call.id, "queued"), started.get(call.id)))
    followers = [after for message, after in pairwise([*rest.messages, None]) if message and message.role != "runtime"]
    views = []
    for (id, message), after in zip(numbered(context, start), followers, strict=True):
        made = [view for call in calls_in(message) for view in families[call.id]]
        views.append(message_view(id, message, made, rejected=_is_rejected(message, after)))
    return views


def start_times(context: ContextProtocol) -> dict[str, float]:
    """Of the calls that have begun and not ended."""
    states = ((call.id, call_state(context, call)) for *_, call in unfinished_calls(context))
    return {id: state["started_at"] for id, state in states if "started_at" in state}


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


def call_view(call: Call, if_pending: str = "queued", started_at: float | None = None) -> JSONObject:
    if call.status == "pending":
        status, result = "waiting" if call.waiting_for else if_pending, None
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
        "reason": call.reason,
        "result": result,
        "details": call.details,
        "ending": ending(call),
        "attachments": _attachment_views(call.media),
        "started_at": call.timing.started_at if call.timing else started_at,
        "duration": call.timing and call.timing.duration,
        "diff": diff_of(call.name, arguments_used(call)),
    }


def media_in(message: Message) -> list[Media]:
    return [part for part in message.parts if isinstance(part, Media)]


def _attachment_views(media: Sequence[Media]) -> list[JSONObject]:
    sizes = (len((item.data or "").rstrip("=")) * 3 // 4 for item in media)
    return [{"name": m.name, "media_type": m.media_type, "size": size} for m, size in zip(media, sizes, strict=True)]
