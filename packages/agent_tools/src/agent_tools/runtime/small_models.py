"""Text calling for models that were trained to turn one question into calls, and never shown a result.

Given results as further messages, such a model repeats its call for ever. So each step asks the question afresh,
with the results so far above it. The model writes its whole plan again, now with the values that it lacked. Calls
that are new are run; when none is, the closing turn gets the answer.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import aclosing
from pathlib import PureWindowsPath
from typing import Any

from attrs import evolve

from agent_core import Message, ModelFinished, Reasoning, Request, Settings
from agent_core.extend import Events, JSONObject, Provider

from ..offer import Offer
from ..parts import READ_RESULT, ToolCall, calls_in
from .closing import Turn, closing_turn, turns_of
from .lifting import lifted
from .text_calling import as_json, definition, paragraphs, written

_MAX_ROUNDS = 4
_RECALLED_TURNS = 3
# Enough of a result or an answer to hold a value for the next call. The closing turn sees all of it.
_RECALLED_CHARS = 600

_PROMPT = """\
You can call functions. To use them, reply with a list of calls in this form and nothing else:
<tool_call>[{{"name": "function_name", "arguments": {{"parameter": "value"}}}}]</tool_call>
Make one call for each thing that is asked. If no function fits the request, reply with <tool_call>[]</tool_call>.

The functions:
<tools>{tools}</tools>"""
# These models answer even "Hello" with a call, so they are given one that means no call.
_CHAT: JSONObject = {
    "name": "chat",
    "description": "Reply to a greeting, thanks, small talk, a writing task or a question about what was said earlier.",
    "parameters": {"type": "object", "properties": {}},
}
# What they were trained to write when no function fits. It is not meant for a user.
_DECLINES = re.compile(r"\b(provided|given|available) (tools|functions)\b|\blacks the parameters\b", re.IGNORECASE)
_SIZE = re.compile(r"(?<![a-z\d.])(?:(\d+(?:\.\d+)?)b|\d{3}m)(?![a-z])")


def is_small(provider: Provider, report: JSONObject) -> bool:
    """SmolLM2, or a model whose name gives a size of two billion parameters or less."""
    names = f"{provider.model} {PureWindowsPath(str(report.get('model_path', ''))).name}".lower()
    if size := _SIZE.search(names):
        return float(size[1] or 0) <= 2
    return "smollm2" in names or "named SmolLM, trained" in str(report.get("chat_template"))


async def generate(request: Request, provider: Provider, offer: Offer, choice: str) -> Events:
    request = evolve(request, settings=Settings(temperature=0) | request.settings)
    *earlier, turn = turns_of(request.messages)
    plan = None
    denied = any(result.status == "denied" for _, result in turn.calls)
    if offer.tools and choice != "none" and turn.from_user and turn.rounds < _MAX_ROUNDS and not denied:
        planning = _planning(request, offer, choice, earlier[-_RECALLED_TURNS:], turn)
        async with aclosing(lifted(planning, provider, offer, "all")) as events:
            plan = [event.message async for event in events if isinstance(event, ModelFinished)][-1]
        known = "\n".join(text for each in (*earlier, turn) for text in (each.question, each.facts(), each.answer))
        if calls := _worth_running(calls_in(plan), offer, turn, known.casefold()):
            thoughts = [part for part in plan.parts if isinstance(part, Reasoning)]
            yield ModelFinished(evolve(plan, parts=(*thoughts, *calls)))
            return
        if not calls_in(plan) and plan.text.strip() and not _DECLINES.search(plan.text):
            yield ModelFinished(plan)
            return
    async with aclosing(closing_turn(request, provider, offer, plan)) as events:
        async for event in events:
            yield event


def _planning(request: Request, offer: Offer, choice: str, earlier: list[Turn], turn: Turn) -> Request:
    tools = [definition(tool) for name, tool in offer.tools.items() if choice not in offer.tools or name == choice]
    tools = [tool for tool in tools if tool["name"] != READ_RESULT]  # One page already fills their attention.
    if choice == "auto" and _CHAT["name"] not in offer.tools:
        tools.append(_CHAT)
    # Every reply in this history is a list of calls. After a reply in prose, they would stop calling.
    messages: list[Message] = []
    recalled = ""
    for past in earlier:
        made = [written(call) for call, result in past.calls if result.status == "ok"]
        messages.append(Message.user(paragraphs(recalled, past.question) or "..."))
        messages.append(Message.assistant(f"<tool_call>{as_json(made)}</tool_call>"))
        recalled = past.answer and f"(You answered: {past.answer[:_RECALLED_CHARS]})"
    messages.append(Message.user(*turn.media, paragraphs(recalled, turn.facts(_RECALLED_CHARS), turn.question)))
    instructions = paragraphs(request.instructions, _PROMPT.format(tools=as_json(tools)))
    return evolve(request, messages=messages, instructions=instructions, output_schema=None)


def _worth_running(plan: tuple[ToolCall, ...], offer: Offer, turn: Turn, known: str) -> list[ToolCall]:
    answered = {call.name for call, result in turn.calls if result.status == "ok"}
    calls: list[ToolCall] = []
    for call in plan:
        if (call.name == _CHAT["name"] and call.name not in offer.tools) or _was_made(call, turn):
            continue
        # Values from nowhere are placeholders for what an earlier call of the plan will return, so the call waits
        # for the next round. For a tool that has already answered, they are only a variation on a repeat.
        invented = call.arguments and not any(value in known for value in _values(call.arguments))
        if not (invented and (call.name in answered or (calls and call.name != calls[0].name))):
            calls.append(call)
    return calls


def _was_made(call: ToolCall, turn: Turn) -> bool:
    """The same call, give or take case, types and, once it has worked, arguments added or left out."""
    new = _plain(call)
    return any(
        new == old or (result.status == "ok" and new and old and (new < old or new > old))
        for old, result in ((_plain(made), result) for made, result in turn.calls if made.name == call.name)
    )


def _plain(call: ToolCall) -> set[tuple[str, str]]:
    return {(name, str(value).casefold()) for name, value in call.arguments.items()}


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    else:
        yield str(value).casefold().removesuffix(".0")
