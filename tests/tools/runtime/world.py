"""The agents, tools and hooks that the state machine's conversations run with."""

import asyncio
import json
from collections import Counter
from contextvars import ContextVar

from attrs import define, field
from hypothesis import strategies as st

from agent_core import Agent, Context, GuardrailError, Hook, Message, Retry, Text, Usage
from agent_tools import Tool, Toolbox, ToolCall, ToolContext, ToolError, ToolGroup, ToolHook, agent_tool, handoff, tool
from tests.tools.runtime.nested import Always

SECRET = "4242-4242"
SUB_AGENT_USAGE = Usage(7, 3)
# A sub-agent knows its calls by ids of its own. This is what its callers put before them.
ID_PREFIX = ContextVar("id_prefix", default="")


@define
class World:
    """One copy of the conversation, and what really happened in it."""

    context: Context
    runs: Counter
    outcomes: list
    plans: list
    billed: Usage = field(factory=Usage)
    gated_runs: set = field(factory=set)
    hang: bool = False
    trips: bool = False


async def act(context: ToolContext, n: int = 0):
    world = context.deps
    world.runs[ID_PREFIX.get() + context.call_id] += 1
    for _ in range(len(world.runs) * 3 % 5 + n % 3):  # So that parallel calls end out of order.
        await asyncio.sleep(0)
    if world.hang and n % 2 == 0:
        await asyncio.Event().wait()
    outcome = world.outcomes[n % len(world.outcomes)]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


async def act_if_approved(context: ToolContext, n: int = 0):
    context.deps.gated_runs.add(ID_PREFIX.get() + context.call_id)
    return await act(context, n)


async def script(context: ToolContext, n: int = 0):
    async def attempt(name):
        try:
            return await context.call(name, {"n": n})
        except ToolError as error:
            return str(error)

    return [await attempt("plain"), *await asyncio.gather(*map(attempt, ("gated_if_even", "plain", "gated")))]


class Meter(ToolHook):
    """On every agent."""

    inherited = False

    async def after_model_call(self, run, reply):
        run.deps.billed += reply.usage

    async def wrap_tool_call(self, run, call, call_next):
        if run.deps.trips and call.name == "plain":
            raise GuardrailError("Tripped")
        if call.name != "helper":
            return await call_next(call)
        token = ID_PREFIX.set(f"{ID_PREFIX.get()}{call.id}~")
        try:
            return await call_next(call)
        finally:
            ID_PREFIX.reset(token)


class Observer(Hook):
    """On the agent that is run, and so on those that it hands off to."""

    def __init__(self):
        self.saved = []
        self.replies = 0

    async def after_model_call(self, run, reply):
        self.replies += 1

    async def on_checkpoint(self, run):
        self.saved.append((run.context, run.deps.runs.copy(), run.deps.billed))


class Checks(Hook):
    holds_text = True

    async def check_input(self, run, message):
        if "forbidden" in message.text:
            raise GuardrailError("Forbidden")
        return Message.user(message.text.replace(SECRET, "*"))

    async def check_output(self, run, output):
        if not output.strip():
            raise Retry("Say something.")
        return output.replace(SECRET, "*")


WORKERS = [
    tool(act, name="plain"),
    tool(act, name="shed.open", alone=True),
    tool(act_if_approved, name="gated", needs_approval=True),
    tool(act, name="gated_if_even", needs_approval=lambda arguments: arguments["n"] % 2 == 0),
    Tool.from_schema("ask_caller", "", {"type": "object"}),
    tool(script, resumable=True),
]
GROUP = ToolGroup("group", [tool(act, name="grouped")])
_PLANNED = st.sampled_from(["gated", "plain", "helper", "gated_if_even", "ask_caller", "script"])
PLANS = st.lists(st.lists(st.lists(_PLANNED, min_size=1, max_size=2), max_size=2), min_size=2, max_size=2)
"""For the sub-agent at each of two depths, the names of the calls in each of its replies."""


def follow_plan(request):
    plan = json.loads(request.instructions)
    step = sum(message.role == "assistant" for message in request.messages)
    if step == len(plan):
        parts = [Text(" ".join(map(str, request.messages[-1].parts)))]
    else:
        parts = [
            ToolCall("", name, {"task": "Go"} if name == "helper" else {"n": step + position})
            for position, name in enumerate(plan[step])
        ]
    return Message("assistant", parts, usage=SUB_AGENT_USAGE)


def helper(width, depth=0):
    """A sub-agent whose replies follow from its own conversation, in whatever order the branches run."""
    tools = [*WORKERS, helper(width, 1)] if depth == 0 else WORKERS
    agent = Agent(
        Always(follow_plan),
        name="helper",
        instructions=lambda run: json.dumps(run.deps.plans[depth]),
        tools=Toolbox(tools, max_parallel=width),
        hooks=[Meter()],
    )
    return agent_tool(agent, "Helps.")


HELPERS = {width: helper(width) for width in (1, 8)}
CALLABLE = [GROUP, *WORKERS, HELPERS[1], *(handoff(Agent, "", name=name) for name in ("first", "second"))]
"""What a generated reply may call."""


def team(models, workers, width, **options):
    """Two agents that hand off to each other, or without ``workers`` one that has no tools."""

    def toolbox(transfer):
        tools = [*workers, GROUP, HELPERS[width], transfer]
        return Toolbox(tools, calling="native", max_parallel=width, max_result_chars=300)

    if not workers:
        return Agent(models[0], name="first", **options)
    back = handoff(lambda: first, "", name="first")
    second = Agent(models[1], name="second", tools=toolbox(back), compaction=options["compaction"])
    first = Agent(models[0], name="first", tools=toolbox(handoff(second, "")), **options)
    return first
