"""The route for the Vercel AI SDK's ``useChat``. A POST streams a turn, and a GET gives a conversation's messages.

The stored conversation is what counts. Only the end of the client's history is read: its new user messages, which make
one input, or else its answers to waiting calls. Closing the connection stops the turn.
"""

from __future__ import annotations

from asyncio import to_thread, wait_for
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from agent_core import Context, Message
from agent_core.extend import Events, JSONObject, Shape

from ....conversations import Conversation
from ....errors import DecisionError, ToolError
from ....records.citations import Retrieved
from ...status import waiting_calls
from .. import bodies
from ..bodies import TEXT, Decision, object_schema
from ..rendering import views
from ..responses import as_json
from ..service import Visit, end_of_turn
from . import inputs
from .ai_sdk_messages import Chunks, stored_messages
from .clients import inline_file, relayed, text_in

_STOPPING_SECONDS = 1.0

# Only what is read here. The protocol grows, so other fields are let through.
_ID = TEXT | {"maxLength": 200}
_APPROVAL = object_schema(["id"], id=TEXT, approved={"type": "boolean"}, reason=TEXT)
_PART_TEXTS = dict.fromkeys(["type", "text", "url", "filename", "toolCallId", "state", "errorText"], TEXT)
_PART = object_schema(["type"], approval=_APPROVAL, **_PART_TEXTS)
_MESSAGE = object_schema(["id", "role", "parts"], id=_ID, role=TEXT, parts={"type": "array", "items": _PART})
_INPUT = Shape(object_schema(["id", "messages"], id=TEXT, messages={"type": "array", "items": _MESSAGE, "minItems": 1}))


async def respond(visit: Visit, request: Request) -> Response:
    if request.method != "POST":
        return await to_thread(_stored, visit, request.query_params.get("id", ""))
    given = await to_thread(_INPUT.load, await bodies.read_json(request))
    *before, last = given["messages"]
    # A turn that fails at once leaves the client an empty reply.
    earlier, new = inputs.last_inputs([*(message for message in before if message["parts"]), last])
    if known := await to_thread(visit.find, given["id"]):
        await _let_stop(known)
    if new:
        chat, new, content = await to_thread(_open, visit, known, given["id"], earlier, new)
        events, parts = await _answer(visit, chat, given, new, content), []
    else:
        chat = known or await to_thread(visit.store.get, given["id"], owner=visit.owner)
        decisions = await to_thread(lambda: _decisions(last, chat.context))
        events, parts = await visit.start(chat, decisions=decisions), last["parts"]
    chunks = Chunks(parts, await to_thread(lambda: Retrieved(chat.context.messages)))
    # Closing the connection is this client's only way to say "stop".
    response = relayed(visit, chat, events, chunks, stops=True, last="[DONE]")
    response.headers["x-vercel-ai-ui-message-stream"] = "v1"
    return response


async def _let_stop(chat: Conversation[Any]) -> None:
    """The client's ``stop()`` returns before the server has seen the connection close."""
    if await to_thread(chat.is_running):
        with suppress(TimeoutError):
            await wait_for(end_of_turn(chat), _STOPPING_SECONDS)


def _stored(visit: Visit, id: str) -> Response:
    context = visit.store.get(id, owner=visit.owner).context
    ids = {position: id for id, position in inputs.positions_by_id(context).items()}
    return as_json(stored_messages(context, ids))


def _open(
    visit: Visit, chat: Conversation[Any] | None, id: str, earlier: list[JSONObject], new: list[JSONObject]
) -> tuple[Conversation[Any], list[JSONObject], inputs.Content]:
    """The conversation, the messages that make one input with the last, and that input."""
    if chat:
        new = inputs.with_the_last(new, context := chat.context)
        try:
            return chat, new, inputs.joined(new, _read)
        except Exception:
            if new[-1]["id"] not in inputs.positions_by_id(context):
                inputs.note_failure(chat, [new[-1]["id"]])  # So that it can be edited.
            raise
    # A chat that began elsewhere brings its text. Its calls are left out: the server did not make them.
    content, log, state = inputs.joined(new, _read), list[Message](), {}
    for message in earlier:
        if message["role"] == "user":
            state[inputs.SENT_AT + message["id"]] = len(log)
            log.append(Message.user(*inputs.content_of(message, _read, is_last=False)))
        elif message["role"] == "assistant" and (text := text_in(message["parts"])):
            log.append(Message.assistant(text))
    return visit.store.create(id=id, owner=visit.owner, context=Context(log, state)), new, content


async def _answer(
    visit: Visit, chat: Conversation[Any], given: JSONObject, new: list[JSONObject], content: inputs.Content
) -> Events:
    """A message that has come before is being edited, or wants another answer. Either makes a version."""
    id, context = new[-1]["id"], await to_thread(lambda: chat.context)
    log, positions = context.messages, inputs.positions_by_id(context)
    position = positions.get(id)
    has_come = any(key + id in context.state for key in (inputs.SENT_AT, inputs.REFUSED))
    if position is None and positions and not has_come:
        latest = max(positions.values())
        if given.get("trigger") == "regenerate-message" and log[latest] == Message.user(*content):
            position = latest
        elif given.get("messageId"):
            raise HTTPException(409, "The conversation has no message with that id. Load its messages again.")
    if position is None:
        return await inputs.started(chat, new, lambda: visit.start(chat, content))
    is_edited = log[position] != Message.user(*content)
    return await visit.start_again(chat, position, content if is_edited else None)


def _read(message: JSONObject) -> tuple[str, Iterator[bodies.Attachment]]:
    files = (part for part in message["parts"] if part["type"] == "file")
    return text_in(message["parts"]), (inline_file(part.get("url", ""), part.get("filename")) for part in files)


def _decisions(message: JSONObject, context: Context) -> list[Decision]:
    """The store says which calls wait, and with what arguments. The client only answers."""
    waiting = {call.id: call.waiting_for for call in waiting_calls(context)}
    decisions = []
    for part in message["parts"]:
        id, state, approval = part.get("toolCallId", ""), part.get("state"), part.get("approval", {})
        if waiting.get(id) == "approval" and state == "approval-responded":
            decisions.append(
                Decision(id, "approve" if approval.get("approved") else "deny", reason=approval.get("reason", ""))
            )
        elif waiting.get(id) == "result" and state == "output-available":
            decisions.append(Decision(id, "supply", value=part.get("output")))
        elif waiting.get(id) == "result" and state == "output-error":
            decisions.append(Decision(id, "supply", value=ToolError(part.get("errorText", "The tool failed."))))
    if not decisions and views.status_of(context) != "unfinished":
        raise DecisionError("The request answers no call that waits, and has no new message.")
    return decisions
