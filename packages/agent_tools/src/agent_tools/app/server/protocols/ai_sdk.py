"""The route for the Vercel AI SDK's ``useChat``. A POST streams a turn, and a GET gives a conversation's messages.

The stored conversation is what counts. Only the end of the client's history is read: its new user messages, which make
one input, or else its answers to waiting calls. A message that was refused stays in that history, so it is left out
unless it is the last. Closing the connection stops the turn.
"""

from __future__ import annotations

from asyncio import to_thread
from bisect import bisect_left
from contextlib import aclosing
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from agent_core import Context, GuardrailError, Media, Message
from agent_core.extend import Events, JSONObject, Shape
from agent_core.extend.storage import keys_under

from ....conversations import Conversation
from ....errors import DecisionError, ToolError
from ....records.citations import Retrieved
from ...status import waiting_calls
from .. import bodies
from ..bodies import TEXT, Decision, object_schema
from ..rendering import views
from ..responses import as_json
from ..service import Visit
from .ai_sdk_messages import Chunks, stored_messages
from .clients import inline_file, last_inputs, relayed, text_in

_SENT_AT = "ai_sdk.sent_at."
"""With the client's id of a user message, the state key for the length of the log when it came."""
_REFUSED = "ai_sdk.refused."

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
    earlier, new = last_inputs([*(message for message in before if message["parts"]), last])
    if new:
        chat, new, content = await to_thread(_open, visit, given["id"], earlier, new)
        events, parts = _checked(chat, new, await _answer(visit, chat, given, new, content)), []
    else:
        chat = await to_thread(visit.store.get, given["id"], owner=visit.owner)
        decisions = await to_thread(lambda: _decisions(last, chat.context))
        events, parts = await visit.start(chat, decisions=decisions), last["parts"]
    chunks = Chunks(parts, await to_thread(lambda: Retrieved(chat.context.messages)))
    # Closing the connection is this client's only way to say "stop".
    response = relayed(visit, chat, events, chunks, stops=True, last="[DONE]")
    response.headers["x-vercel-ai-ui-message-stream"] = "v1"
    return response


def _stored(visit: Visit, id: str) -> Response:
    context = visit.store.get(id, owner=visit.owner).context
    return as_json(stored_messages(context, {position: id for id, position in _inputs(context).items()}))


def _inputs(context: Context) -> dict[str, int]:
    """The position of each user message, by an id of ours and then by any that the client gave it."""
    positions = [position for position, message in enumerate(context.messages) if message.role == "user"]
    found = {f"stored-input-{position}": position for position in positions}
    for key in keys_under(context.state, _SENT_AT):
        for position in positions[bisect_left(positions, context.state[key]) :][:1]:
            found[key.removeprefix(_SENT_AT)] = position
    return found


def _open(
    visit: Visit, id: str, earlier: list[JSONObject], new: list[JSONObject]
) -> tuple[Conversation[Any], list[JSONObject], list[str | Media]]:
    """The conversation, the messages that make one input with the last, and that input."""
    if chat := visit.find(id):
        inputs, state, last = _inputs(context := chat.context), context.state, new[-1]
        together = (each for each in new if inputs.get(each["id"]) == inputs.get(last["id"]))
        new = [each for each in together if each is last or _REFUSED + each["id"] not in state]
        try:
            return chat, new, _content(*new)
        except Exception:
            _note_refusal(chat, new)
            raise
    # A chat that began elsewhere brings its text. Its calls are left out: the server did not make them.
    content, log, state = _content(*new), list[Message](), {}
    for message in earlier:
        if message["role"] == "user":
            state[_SENT_AT + message["id"]] = len(log)
            log.append(Message.user(*_content(message)))
        elif message["role"] == "assistant" and (text := text_in(message["parts"])):
            log.append(Message.assistant(text))
    return visit.store.create(id=id, owner=visit.owner, context=Context(log, state)), new, content


def _note_refusal(chat: Conversation[Any], new: list[JSONObject]) -> None:
    if new[-1]["id"] not in _inputs(chat.context):
        chat.set_state({_REFUSED + message["id"]: True for message in new})


async def _checked(chat: Conversation[Any], new: list[JSONObject], events: Events) -> Events:
    try:
        async with aclosing(events):
            async for event in events:
                yield event
    except GuardrailError:
        await to_thread(_note_refusal, chat, new)
        raise


async def _answer(
    visit: Visit, chat: Conversation[Any], given: JSONObject, new: list[JSONObject], content: list[str | Media]
) -> Events:
    """A message that has come before is being edited, or wants another answer. Either makes a version."""
    id, context = new[-1]["id"], await to_thread(lambda: chat.context)
    log, inputs = context.messages, _inputs(context)
    position = inputs.get(id)
    if position is None and inputs and _SENT_AT + id not in context.state:
        latest = max(inputs.values())
        if given.get("trigger") == "regenerate-message" and log[latest] == Message.user(*content):
            position = latest
        elif given.get("messageId"):
            raise HTTPException(409, "The conversation has no message with that id. Load its messages again.")
    if position is None:
        await to_thread(chat.set_state, {_SENT_AT + message["id"]: len(log) for message in new})
        return await visit.start(chat, content)
    is_edited = log[position] != Message.user(*content)
    return await visit.start_again(chat, position, content if is_edited else None)


def _content(*messages: JSONObject) -> list[str | Media]:
    content = []
    for parts in (message["parts"] for message in messages):
        files = [inline_file(part.get("url", ""), part.get("filename")) for part in parts if part["type"] == "file"]
        content += bodies.content_of(text_in(parts), files)
    return content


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
