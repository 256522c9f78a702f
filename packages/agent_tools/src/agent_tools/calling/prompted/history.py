"""The conversation for a model that would not see its calls and results otherwise.

``as_text`` writes them in tags, where they stand. ``exchanges_of`` groups them by question, to be told as facts.
Both change only what is sent.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial

from attrs import Factory, define

from agent_core import Media, Message, Part, Text
from agent_core.extend import JSONObject, Provider, readable_by
from agent_core.extend.plumbing import Memo

from ...records.parts import ToolCall, ToolResult, calls_in, results_in


def as_text(messages: Sequence[Message], provider: Provider) -> list[Message]:
    memo = Memo[Message](f"tools.text {provider.name}:{provider.model}")
    retold: list[Message] = []
    for message in messages:
        if calls_in(message) or results_in(message):
            message = memo.get(message, partial(_retold, provider=provider))
        if retold and retold[-1].role == message.role == "user":  # Many templates insist that the roles alternate.
            message = Message("user", (*retold.pop().parts, *message.parts))
        retold.append(message)
    return retold


def _retold(message: Message, provider: Provider) -> Message:
    parts: list[Part] = []
    for part in readable_by(provider, message).parts:
        if isinstance(part, ToolCall):
            before = parts[-1].text if parts and isinstance(parts[-1], Text) else ""
            gap = "\n" if before and not before.endswith("\n") else ""
            parts.append(Text(f"{gap}<tool_call>{as_json(written(part))}</tool_call>"))
        elif isinstance(part, ToolResult):
            shown = part.shown.replace("</tool_response>", "<\\/tool_response>")  # A result must not end its own tag.
            parts += [Text(f"<tool_response name={as_json(part.name)}>\n{shown}\n</tool_response>"), *part.media]
        else:
            parts.append(part)
    return Message("assistant" if message.role == "assistant" else "user", tuple(parts))


def written(call: ToolCall) -> JSONObject:
    return {"name": call.name, "arguments": call.arguments}


def as_json(value: object) -> str:
    """With spaces, as in the text that models were trained on."""
    return json.dumps(value, ensure_ascii=False)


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
                given = ", ".join(f"{k}={as_json(v)}" for k, v in call.arguments.items())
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
    """The same tool and values, better written. Any other failure must reach the answer."""
    return new.name == old.name and all(value in new.arguments.values() for value in old.arguments.values())
