"""A provider's reply, with its calls as ``ToolCall`` parts, whether they came through its API or as text.

A streamed reply and a plain one give the same message. Its calls may still have blank ids and wire names.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeAlias

from attrs import evolve, frozen

from agent_core import Message, ModelFinished, Part, ProviderError, Reasoning, ReasoningDelta, Request, Text, TextDelta
from agent_core.extend import Events, Provider

from ..records.parts import ToolCall, calls_in, results_in
from ..tools.arguments import excerpt
from ..tools.toolset import ToolSet, wire_name
from .native.adapters import adapter_for
from .native.definitions import definitions_for
from .refusals import rejected_call
from .text import may_hold_markup

if TYPE_CHECKING:
    from .text.parser import TextCallParser
    from .text.reader import TextCall, Thought

Scan: TypeAlias = Literal["all", "marked"] | None
"""Which calls to look for in the reply's text."""


@frozen
class SetAside(Part):
    """Marks a reply after which the model is asked again. Such a reply is paid for, and never joins the conversation.

    The mark is a part so that it stays with a reply that a hook keeps and gives again, as a cache does.
    """

    kind = "tools.set_aside"
    reason: str
    text: str = ""
    """An answer that a later round completes."""


def set_aside(reply: Message, reason: str) -> Message:
    """Only its calls are kept, so that no stream shows its text later."""
    return evolve(reply, parts=(*calls_in(reply), SetAside(reason)))


def with_calls_refused(reply: Message) -> Message:
    """For a reply that was to make no call."""
    problem = "This call was not run. Answer with what you have."
    return evolve(reply, parts=[evolve(p, problem=problem) if isinstance(p, ToolCall) else p for p in reply.parts])


def reason_of(reply: Message) -> str:
    """Why the reply is set aside. It is empty for one that stands."""
    return next((part.reason for part in reply.parts if type(part) is SetAside), "")


async def reply_to(
    request: Request, provider: Provider, toolset: ToolSet, scan: Scan, shown: Sequence[Message]
) -> Events:
    """Sends a request that is ready for the provider. ``shown`` is the conversation that it was made from."""
    if not toolset.tools:
        scan = None
    parser = _parser(toolset, scan, shown) if scan and request.stream else None
    try:
        async with aclosing(provider.generate(request)) as events:
            async for event in events:
                if parser and type(event) is TextDelta:
                    pieces = parser.feed(event.text)
                    if pieces == [event.text]:
                        yield event
                    else:
                        for delta in _deltas(pieces):
                            yield delta
                elif isinstance(event, ModelFinished):
                    if parser:
                        for delta in _deltas(parser.close()):
                            yield delta
                    reply = _with_native_calls(event.message, request, provider, toolset)
                    yield ModelFinished(_with_text_calls(reply, toolset, scan, shown) if scan else reply)
                else:
                    yield event
    except ProviderError as error:
        if "tool_use_failed" not in f"{error.code} {error}":  # A gateway quotes the code in its message.
            raise
        yield ModelFinished(rejected_call(error, toolset))


def _with_native_calls(reply: Message, request: Request, provider: Provider, toolset: ToolSet) -> Message:
    adapter = adapter_for(provider)
    if adapter is None:
        return reply
    definitions = definitions_for(toolset, provider, adapter, request.profile)
    parts = [definitions.as_meant(part) if isinstance(part, ToolCall) else part for part in adapter.lift(reply)]
    return evolve(reply, parts=parts)


def _parser(toolset: ToolSet, scan: Scan, shown: Sequence[Message]) -> TextCallParser:
    from .text.parser import TextCallParser

    if (schemas := toolset.memo.get("tools.schemas")) is None:
        named = ((name, tool) for tool in toolset.tools.values() for name in (tool.name, wire_name(tool.name)))
        schemas = toolset.memo["tools.schemas"] = {name: tool.parameters for name, tool in named}
    return TextCallParser(schemas, marked_only=scan == "marked", was_shown=partial(_holds, shown))


def _holds(messages: Sequence[Message], text: str) -> bool:
    others = [message for message in messages if message.role != "assistant"]
    return any(text in m.text or any(text in result.shown for result in results_in(m)) for m in others)


def _deltas(pieces: Iterable[str | Thought | TextCall]) -> list[TextDelta | ReasoningDelta]:
    from .text.reader import TextCall

    shown = (piece for piece in pieces if not isinstance(piece, TextCall))
    return [TextDelta(piece) if isinstance(piece, str) else ReasoningDelta(piece.text) for piece in shown]


def _with_text_calls(reply: Message, toolset: ToolSet, scan: Scan, shown: Sequence[Message]) -> Message:
    """The text is parsed afresh, so that a streamed reply and a plain one are stored alike."""
    text = reply.text
    if not text or (scan == "marked" and not may_hold_markup(text)):
        return reply
    parser = _parser(toolset, scan, shown)
    pieces = parser.feed(text) + parser.close()
    prose = "".join(piece for piece in pieces if isinstance(piece, str))
    if prose == text:
        return reply
    from .text.reader import TextCall, Thought

    thought = "".join(piece.text for piece in pieces if isinstance(piece, Thought))
    parts: list[Part] = []
    for part in reply.parts:
        if not isinstance(part, Text):
            parts.append(part)
            continue
        if thought.strip():
            parts.append(Reasoning(thought))
        if prose or part.replay:
            parts.append(evolve(part, text=prose))
        prose = thought = ""
    # Some servers report a call and also leave it in the text.
    reported = [(call.name, call.arguments) for call in calls_in(reply)]
    written = [piece for piece in pieces if isinstance(piece, TextCall)]
    parts += [_part(call) for call in written if (call.name, call.arguments) not in reported]
    return evolve(reply, parts=parts)


def _part(call: TextCall) -> ToolCall:
    problem = f"{call.problem} You wrote: {excerpt(call.raw)}" if call.problem else None
    return ToolCall("", call.name, call.arguments, problem)
