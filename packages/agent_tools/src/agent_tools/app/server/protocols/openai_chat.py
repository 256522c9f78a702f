"""The routes for OpenAI's clients, to which the agent looks like a model that only writes text.

Its tools run here, and the client's are not offered to it. Every error has OpenAI's shape.
"""

from __future__ import annotations

import asyncio
import re
import time
import uuid
from asyncio import to_thread
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, cast

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from agent_core import Model, Settings
from agent_core.extend import JSONObject, Shape, ValidationError
from agent_core.extend.plumbing import json_text

from ....conversations.turns import EXTRA_INSTRUCTIONS
from ...model_choice import CHOSEN_MODEL
from .. import bodies
from ..bodies import TEXT, object_schema
from ..errors import error_text, http_status
from ..responses import as_json, batched, event_stream, openai_error
from ..service import Visit
from .clients import extra_instructions, inline_file, text_in
from .openai_history import Asked, Said, digest, place
from .openai_reply import Pieces, answer, chore

NO_TOOLS = "no-tools"
"""The model for a client's own chores, such as a title. The agent would act on the messages that those quote."""

_OPEN_WEBUI_CHORE = re.compile(r"\s*### Task:\n.*</chat_history>", re.DOTALL)
_PREFACE = "The user's application adds these instructions. Where they differ from those above, those above hold."
_SETTINGS = {name: name for name in ("temperature", "top_p", "seed", "stop", "max_tokens")} | {
    "max_completion_tokens": "max_tokens",
    "reasoning_effort": "reasoning",
}


def _optional(*types: str, **rules: Any) -> JSONObject:
    return {"type": [*types, "null"], **rules}


# Only what is read here. The protocol grows, so other fields are let through.
_FILE = object_schema(["file_data"], file_data=TEXT, filename=TEXT)
_PART = object_schema(["type"], type=TEXT, text=TEXT, image_url=object_schema(["url"], url=TEXT), file=_FILE)
_ROLE = {"enum": ["system", "developer", "user", "assistant", "tool", "function"]}
_MESSAGE = object_schema(["role"], role=_ROLE, content=_optional("string", "array", items=_PART))
_INPUT = Shape(
    object_schema(
        ["messages"],
        messages={"type": "array", "items": _MESSAGE},
        model=TEXT,
        stream=_optional("boolean"),
        stream_options=_optional("object"),
        response_format=_optional("object"),
        n={"enum": [1, None]},
        tool_choice={"enum": ["auto", "none", None]},
        temperature=_optional("number"),
        top_p=_optional("number"),
        seed=_optional("integer"),
        stop=_optional("string", "array", items=TEXT),
        max_tokens=_optional("integer", minimum=1),
        max_completion_tokens=_optional("integer", minimum=1),
        reasoning_effort={"enum": ["none", "minimal", "low", "medium", "high", "xhigh", None]},
    )
)


async def models(visit: Visit, request: Request) -> Response:
    listed = [{"id": name, "object": "model", "created": 0, "owned_by": "agent-core"} for name in visit.service.models]
    if "model" not in request.path_params:
        return as_json({"object": "list", "data": listed})
    return as_json(listed[0] | {"id": _model(visit, request.path_params["model"]).name})


async def respond(visit: Visit, request: Request) -> Response:
    given = await to_thread(_INPUT.load, await bodies.read_json(request))
    agent, streams = visit.store.agent, bool(given.get("stream"))
    said = await to_thread(_said, given["messages"])
    model = _model(visit, given.get("model"))
    settings = _settings(given, (model.settings | agent.settings).get("max_tokens"))
    system = (text_in(_parts(each)) for each in given["messages"] if each["role"] in ("system", "developer"))
    instructions = extra_instructions(_PREFACE, system, "system messages")
    if given.get("model") == NO_TOOLS or (len(said) == 1 and _OPEN_WEBUI_CHORE.match(said[0].text)):
        pieces = chore(visit, said, model, settings, instructions)
    elif (given.get("response_format") or {}).get("type", "text") != "text" and not agent.typed_output:
        raise ValidationError("response_format needs an agent with an output type, and this one writes text.")
    else:
        state = {CHOSEN_MODEL: model.name, EXTRA_INSTRUCTIONS: instructions}
        where = await to_thread(lambda: place(visit, _asked(request, given, said), state))
        pieces = answer(visit, where, settings, _page(visit, request), streams)
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model.name}
    if not streams:
        return await _whole(visit, request, head, pieces)
    with_usage = bool((given.get("stream_options") or {}).get("include_usage"))
    return event_stream(batched(_chunks(head, pieces, with_usage), visit.service.tasks), last="[DONE]")


def _model(visit: Visit, name: str | None) -> Model:
    """With only one on offer, a client may call it anything."""
    offered = visit.service.models
    if name not in (None, NO_TOOLS, *offered) and len(offered) > 1:
        raise HTTPException(404, f"The model {str(name)[:100]!r} is not offered. Choose from: {', '.join(offered)}.")
    return offered.get(name or "", visit.store.agent.model)


def _settings(given: JSONObject, token_limit: int | None) -> Settings:
    settings = {ours: given[theirs] for theirs, ours in _SETTINGS.items() if given.get(theirs) not in (None, "", [])}
    if isinstance(settings.get("stop"), str):
        settings["stop"] = [settings["stop"]]
    if "max_tokens" in settings and token_limit:
        settings["max_tokens"] = min(settings["max_tokens"], token_limit)
    return cast(Settings, settings)


def _parts(message: JSONObject) -> list[JSONObject]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _file(part: JSONObject) -> bodies.Attachment:
    match part:
        case {"type": "image_url", "image_url": image}:
            return inline_file(image["url"])
        case {"type": "file", "file": {"file_data": data} as file}:
            return inline_file(data if data.startswith("data:") else f"data:;base64,{data}", file.get("filename"))
    raise ValidationError(f"a part of the type {part['type'][:50]!r} cannot be read. Send text, image_url or file.")


def _said(messages: Sequence[JSONObject]) -> list[Said]:
    said = []
    for message in messages:
        text, files = text_in(_parts(message)), [part for part in _parts(message) if part["type"] != "text"]
        if message["role"] == "user" and (text.strip() or files or message is messages[-1]):
            said.append(Said("user", bodies.content_of(text, [_file(part) for part in files])))
        elif message["role"] == "assistant" and text.strip():
            said.append(Said("assistant", [text]))
    if not said or messages[-1]["role"] in ("tool", "function"):
        raise ValidationError("the messages must end with one of the user's. Tools run on the server.")
    return said


def _asked(request: Request, given: JSONObject, said: Sequence[Said]) -> Asked:
    sender = json_text([given.get("user"), request.headers.get("x-openwebui-chat-id")])
    key = request.headers.get("idempotency-key")
    body = {name: value for name, value in sorted(given.items()) if not name.startswith("stream")}
    is_retry = bool(key) or request.headers.get("x-stainless-retry-count", "0") != "0"  # OpenAI's clients count.
    return Asked(said, sender, digest([sender, key, body]), is_retry)


def _page(visit: Visit, request: Request) -> str:
    """It never has the token, since clients keep replies and send them to models."""
    own = request.url.replace(path=request.scope.get("root_path", ""), query="")
    return (visit.service.address or str(own)).rstrip("/")


def _failure(error: Exception) -> tuple[JSONObject, int]:
    status = http_status(error)
    if isinstance(error, HTTPException):
        return openai_error(status, error.detail), status
    return openai_error(status, error_text(error), type(error).__name__), status


async def _chunks(head: JSONObject, pieces: Pieces, with_usage: bool) -> AsyncGenerator[JSONObject, None]:
    head = head | {"object": "chat.completion.chunk"} | ({"usage": None} if with_usage else {})

    def chunk(delta: JSONObject, finish_reason: str | None = None) -> JSONObject:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield chunk({"role": "assistant", "content": ""})
    try:
        async with aclosing(pieces):
            async for piece in pieces:
                if isinstance(piece, dict):
                    yield chunk({}, piece["finish_reason"])
                    if with_usage:
                        yield head | {"choices": [], "usage": piece["usage"]}
                elif piece:
                    yield chunk({"content": piece})
    except Exception as error:
        yield _failure(error)[0]


async def _whole(visit: Visit, request: Request, head: JSONObject, pieces: Pieces) -> Response:
    async def gather() -> list[Any]:
        return [piece async for piece in pieces]

    async def leave() -> None:
        await request.receive()  # The body has been read, so this can only be the disconnection.

    work, leaving = asyncio.create_task(gather()), asyncio.create_task(leave())
    visit.service.tasks.add(leaving)
    try:
        await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        visit.service.tasks.discard(leaving)
        leaving.cancel()
        work.cancel()
    await asyncio.wait([work])
    if work.cancelled():
        raise HTTPException(503, "The server is stopping. Send the request again.")
    try:
        *texts, ending = work.result()
    except Exception as error:
        body, status = _failure(error)
        # The model has had its retries, and each of the client's would cost as many again.
        return as_json(body, status, {"x-should-retry": "false"} if status not in (409, 503) else None)
    message = {"role": "assistant", "content": "".join(texts), "refusal": None}
    choice = {"index": 0, "message": message, "finish_reason": ending["finish_reason"], "logprobs": None}
    return as_json(head | {"object": "chat.completion", "choices": [choice], "usage": ending["usage"]})
