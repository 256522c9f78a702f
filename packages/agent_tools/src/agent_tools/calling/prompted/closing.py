"""The closing turn: the conversation retold with results as plain facts, and no sign that tools can be called.

A model that sees call markup in its history writes more of it. Without any, all it can do is answer.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import aclosing
from decimal import Decimal

from attrs import Factory, define, evolve

from agent_core import Media, Message, ModelFinished, Request, Text, Usage
from agent_core.extend import Events, Provider

from ...records.parts import ToolCall, ToolResult, calls_in, results_in
from ...tools.toolset import ToolSet
from ..lifting import lifted

_PROMPT = "Information that was just looked up:\n{facts}\n\nUsing this information, answer briefly: {question}"


@define
class Exchange:
    """What was asked, the calls made for it, and the answer if there is one yet."""

    question: str = ""
    from_user: bool = False
    media: list[Media] = Factory(list)
    calls: list[tuple[ToolCall, ToolResult]] = Factory(list)
    mended: set[str] = Factory(set)
    """The ids of failed calls that a later round put right. They would only distract."""
    rounds: int = 0
    answer: str = ""

    def facts(self, limit: int | None = None) -> str:
        lines = []
        for call, result in self.calls:
            if call.id not in self.mended:
                given = ", ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in call.arguments.items())
                lines.append(f"{call.name}({given}) returned: {result.shown[:limit]}")
        return "\n".join(lines)

    def add_results(self, calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> None:
        asked = {call.id: call for call in calls}
        worked = [asked[result.call_id] for result in results if result.status == "ok"]
        failed = [call for call, result in self.calls if result.status == "error"]
        self.mended |= {old.id for old in failed for new in worked if _replaces(new, old)}
        for result in results:
            self.calls.append((asked[result.call_id], result))
            self.media += result.media

    def add_question(self, message: Message) -> None:
        said = [part.text for part in message.parts if isinstance(part, Text)]
        self.question = "\n\n".join(filter(None, [self.question, *said]))
        self.media += [part for part in message.parts if isinstance(part, Media)]
        self.from_user |= message.role == "user"

    def findings(self, limit: int | None = None) -> str:
        """What the calls that worked returned, with no sign of the calls."""
        return "\n".join(f"Known so far: {result.shown[:limit]}" for _, result in self.calls if result.status == "ok")


def exchanges_of(messages: Sequence[Message]) -> list[Exchange]:
    exchanges = [Exchange()]
    asked: Sequence[ToolCall] = ()
    for message in messages:
        exchange = exchanges[-1]
        if calls_in(message):
            asked = calls_in(message)
            exchange.rounds += 1
            exchange.answer = ""
        elif message.role == "assistant":
            exchange.answer += message.text
        elif results_in(message):
            exchange.add_results(asked, results_in(message))
        else:
            if exchange.answer or exchange.calls:
                exchanges.append(Exchange())
            exchanges[-1].add_question(message)
    return exchanges


def _replaces(new: ToolCall, old: ToolCall) -> bool:
    """The same tool with better values, or a better tool for the same value."""
    return new.name == old.name or any(value in new.arguments.values() for value in old.arguments.values())


async def closing_turn(request: Request, provider: Provider, toolset: ToolSet, set_aside: Sequence[Message]) -> Events:
    """``set_aside`` are the earlier replies of this same attempt."""
    messages: list[Message] = []
    for exchange in exchanges_of(request.messages):
        text = exchange.question
        if exchange.calls:
            text = _PROMPT.format(facts=exchange.facts(), question=text)
        unanswered = messages.pop().parts if messages and messages[-1].role == "user" else ()
        messages.append(Message.user(*unanswered, *exchange.media, text))
        if exchange.answer:
            messages.append(Message.assistant(exchange.answer))
    async with aclosing(lifted(evolve(request, messages=messages), provider, toolset, "marked")) as events:
        async for event in events:
            yield finished(event.message, set_aside) if isinstance(event, ModelFinished) else event


def finished(reply: Message, set_aside: Sequence[Message]) -> ModelFinished:
    """Replies that are not kept were still paid for."""
    usages = [message.usage for message in (reply, *set_aside) if message.usage]
    costs = [message.cost for message in (reply, *set_aside) if message.cost is not None]
    cost = sum(costs, Decimal(0)) if len(costs) > len(set_aside) else None
    return ModelFinished(evolve(reply, usage=sum(usages, Usage()), cost=cost) if usages else reply)
