"""Puts together a reply that a provider gives in several responses, as Gemini does with long ones.

Each response is billed on its own. The reply stays cut short if the budget is spent, or a response gets no further.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import aclosing

from attrs import evolve

from .._internal.jsonio import JSONObject
from ..context.messages import Message
from ..context.parts import Native, Part
from ..events import Events, ModelFinished
from .protocol import Request

MAX_CONTINUATIONS = 100


async def continued(send: Callable[[Request], Events], request: Request, field: str) -> Events:
    """An unfinished response ends with a native part that has ``field``, which is sent with the same request again."""
    parts: list[Part] = []
    asked_for: list[JSONObject] = [{}]
    may_go_on = True

    def on_billed(billed: Message) -> bool:
        nonlocal may_go_on
        may_go_on = request.on_billed(billed) if request.on_billed else True
        return may_go_on

    while True:
        sent = evolve(request, extra_body={**request.extra_body, **asked_for[-1]}, on_billed=on_billed)
        async with aclosing(send(sent)) as events:
            async for event in events:
                if type(event) is ModelFinished:
                    reply = event.message
                else:
                    yield event
        parts += reply.parts
        last = parts[-1] if parts else None
        if not isinstance(last, Native) or field not in last.data:
            break
        parts.pop()
        if not may_go_on or last.data in asked_for or len(asked_for) > MAX_CONTINUATIONS:
            break
        asked_for.append(last.data)
    yield ModelFinished(evolve(reply, parts=parts))
