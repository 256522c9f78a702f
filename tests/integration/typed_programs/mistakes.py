"""Each line that is marked as wrong is reported, and no other."""

from dataclasses import dataclass
from typing import Any, assert_type

from agent_core import Agent, Context, Run, RunFinished
from agent_tools import Toolbx  # wrong


@dataclass
class Invoice:
    total: int


class Shop:
    name = "Acme"


def greet(run: Run[Shop]) -> str:
    print(run.deps.nmae)  # wrong
    return run.deps.name


print(Toolbx)
reader = Agent("openai:m", output=Invoice)
context: Context = reader.run("Hi").context
context = reader.stream("Hi").context
print(reader.run("Hi").context.mesages)  # wrong
assert_type(reader.run("Hi").output, Invoice)
assert_type(Agent("openai:m", output={"type": "object"}).run("Hi").output, Any)

for event in reader.stream("Hi"):
    if isinstance(event, RunFinished):
        print(event.result.output.total)
        print(event.result.output.totl)  # wrong


async def read() -> None:
    async with reader.astream("Hi") as events:
        async for event in events:
            match event:
                case RunFinished(result=result):
                    print(result.output.totl)  # wrong
    await clerk.arun("Hi", deps="Acme")  # wrong


clerk = Agent[str, Shop]("openai:m", instructions=greet)
clerk.run("Hi", deps=Shop())
clerk.run("Hi", deps=42)  # wrong
clerk.copy(name="other").stream("Hi", deps=42)  # wrong
declared: Agent[Invoice, Shop] = Agent("openai:m", output=Invoice)
declared.run("Hi", deps=42)  # wrong
Agent("openai:m", instructions=lambda run: run.deps["name"]).run("Hi", deps={"name": "Ada"})
