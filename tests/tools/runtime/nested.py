"""Agents whose replies follow from their conversation alone, so that they can go on in any process."""

from collections import Counter

from agent_core import Agent, Context, Hook, Message, Text, Usage
from agent_core.testing import ScriptedModel
from agent_tools import ToolResult, calls, tool
from tests.tools.sources.support import ask


class Always(ScriptedModel):
    def __init__(self, reply):
        super().__init__()
        self.reply = reply

    def generate(self, request):
        self.requests.append(request)
        return ScriptedModel(self.reply).generate(request)


def playing(*steps, **options):
    """An agent that makes each step's calls in turn, and then answers with the results that it was last sent."""

    def reply(request):
        turn = sum(message.role == "assistant" for message in request.messages)
        if turn < len(steps):
            parts = steps[turn] if isinstance(steps[turn], list) else [steps[turn]]
        else:
            parts = [Text("; ".join(p.text for p in request.messages[-1].parts if isinstance(p, ToolResult)) or "Hi")]
        return Message("assistant", parts, usage=Usage(10, 0))

    return Agent(Always(reply), **options)


def task(name):
    return ask(name, task="Do it")


class Shop:
    """Tools that count how often they really ran."""

    def __init__(self):
        self.ran = Counter()

        async def look(order: int) -> str:
            self.ran["look", order] += 1
            return f"order {order}"

        async def refund(order: int) -> str:
            self.ran["refund", order] += 1
            return f"refunded {order}"

        self.look, self.refund = tool(look), tool(refund, needs_approval=True)
        self.tools = [self.look, self.refund]


class Saves(Hook):
    def __init__(self, shop):
        self.shop, self.points = shop, []

    async def on_checkpoint(self, run):
        self.points.append((run.context, self.shop.ran.copy()))


def reloaded(context):
    return Context.from_json(context.to_json())


def waiting(context):
    return [call for call in calls(context) if call.waiting_for]


def outline(context):
    return [(call.name, call.status) for call in calls(context)]
