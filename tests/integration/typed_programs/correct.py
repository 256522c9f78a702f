# pyright: strict
"""Correct uses of the API, of which none is reported."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, assert_type

from agent_core import (
    Agent,
    AgentError,
    AsyncStream,
    ContextProtocol,
    Event,
    Hook,
    Message,
    Result,
    Run,
    RunFinished,
    Stream,
    TextDelta,
)
from agent_tools import CallStarted, Conversations, Tool, ToolContext, approve, calls, tool


@dataclass
class Invoice:
    total: int


class Shop:
    def sell(self) -> None: ...


class Mine:
    messages: Sequence[Message] = ()
    state: Mapping[str, Any]

    def append(self, *messages: Message) -> Self:
        return self

    def with_state(self, changes: Mapping[str, Any]) -> Self:
        return self


class Watch(Hook):
    def after_run(self, run: Run, result: Result[Any]) -> None:
        print(run.deps.anything, run.context.to_json())


@tool
def stock(item: str, context: ToolContext[Shop]) -> int:
    return 1


def saved(result: Result[Invoice]) -> str:
    return result.context.to_json()


def context_of(result: Result[Any]) -> ContextProtocol:
    return result.context


def show(event: Event) -> None:
    if isinstance(event, TextDelta):
        print(event.text)


plain: Agent = Agent("openai:m", tools=Shop(), hooks=[Watch()])
reader: Agent[Invoice] = Agent("openai:m", output=Invoice, tools=[stock, Shop()])
assert_type(Agent("openai:m"), Agent[str])
assert_type(reader.run("Hi", deps=42), Result[Invoice])
assert_type(Conversations(Agent("openai:m")).open("a").send("Hi").output, str)
assert_type(Agent("openai:m", output={"type": "object"}), Agent[Any])
tools: list[Tool] = [stock]

result = reader.run("Hi")
result = reader.run("Hi", context=result.context)
result = reader.run("Hi", context=Mine())
result = reader.run(context=approve(result.context, calls(result.context)[0].id))
context = AgentError().context or result.context

bare: Stream = reader.stream("Hi")
bare_async: AsyncStream = reader.astream("Hi")
iterator: Iterator[Event] = reader.stream("Hi")
async_iterator: AsyncIterator[Event] = reader.astream("Hi")
streams: list[Stream[Any]] = [reader.stream("Hi"), plain.stream("Hi")]
events: list[Event] = list(reader.stream("Hi"))
for event in reader.stream("Hi"):
    if isinstance(event, CallStarted):
        print(event.call.name)
    else:
        show(event)
for event in Conversations(plain).open("a").stream("Hi"):
    show(event)
show(RunFinished[Invoice](result))
