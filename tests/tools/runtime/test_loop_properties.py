"""A state machine that drives the real loop, over real HTTP, through everything that can happen to a conversation.

Two copies of each conversation advance together. One is plain and sequential. The other is streamed, cut into
arbitrary chunks, parallel, and saved and loaded before every step. They must stay equal.
"""

import asyncio
import json
from collections import Counter
from itertools import count

from attrs import define, evolve, field
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from agent_core import (
    Agent,
    Context,
    Hook,
    IterationLimitError,
    Message,
    ModelFinished,
    ModelRestarted,
    ProviderError,
    RunFinished,
    SlidingWindow,
    TextDelta,
    TokenWindow,
    Usage,
)
from agent_core.extend import run_sync
from agent_tools import (
    CallStarted,
    Tool,
    Toolbox,
    ToolCall,
    ToolContext,
    ToolGroup,
    ToolResult,
    approve,
    calls,
    deny,
    set_group,
    supply,
    tool,
)
from agent_tools.testing import awkward_values, check_request, replies
from tests.support.replies import Reply, WireCall, framed
from tests.support.server import FORMATS, Raw, Server, error, stream_in

MAX_ITERATIONS = 4
PROVIDERS = [*FORMATS, "mistral", "bedrock"]
SERVER = Server()


@define
class World:
    """One copy of the conversation, and what really happened in it."""

    context: Context
    runs: Counter
    outcomes: list
    billed: Usage = field(factory=Usage)
    hang: bool = False


async def act(context: ToolContext, n: int = 0):
    world = context.deps
    world.runs[context.call_id] += 1
    for _ in range(len(world.runs) * 3 % 5 + n % 3):  # So that parallel calls end out of order.
        await asyncio.sleep(0)
    if world.hang and n % 2 == 0:
        await asyncio.Event().wait()
    outcome = world.outcomes[n % len(world.outcomes)]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


TOOLS = [
    tool(act, name="plain"),
    tool(act, name="shed.open", alone=True),
    tool(act, name="gated", needs_approval=True),
    tool(act, name="gated_if_even", needs_approval=lambda arguments: arguments["n"] % 2 == 0),
    Tool.from_schema("ask_caller", "", {"type": "object"}),
    ToolGroup("group", [tool(act, name="grouped")]),
]
FAULTS = st.sampled_from([None] * 8 + ["overloaded", "cut stream", "broken arguments", "refused", "overflow"])
SCRIPTS = st.lists(st.tuples(replies(TOOLS), FAULTS), min_size=1, max_size=2)


def on_the_wire(message, fault, piece):
    made = [WireCall(p.name, p.arguments, p.id) for p in message.parts if isinstance(p, ToolCall)]
    if made and fault == "broken arguments":
        made[-1].arguments = '{"n": 1, "unfinished'
    usage = (message.usage.input_tokens, message.usage.output_tokens)
    reply = Reply(message.text, made, message.reasoning, message.finish_reason, usage, piece)

    def whole(request):
        if not request.streamed:
            return reply
        data, headers = framed(request.format, reply.events(request.format))
        size = piece * 37
        return Raw((data[i : i + size] for i in range(0, len(data), size)), headers=headers)

    def cut(request):
        if not request.streamed:
            return Raw(json.dumps(reply.body(request.format))[:-5], drop=True)
        from_the_ending = {"openai-chat": 3, "bedrock": 2}.get(request.format, 1)
        return stream_in(request.format, reply.events(request.format)[:-from_the_ending])

    failures = {
        "overloaded": error(529, "Overloaded"),
        "cut stream": cut,
        "refused": error(400, "No."),
        "overflow": error(400, "prompt is too long"),
    }
    return [failures[fault], whole] if fault in failures else [whole]


class Observer(Hook):
    def __init__(self):
        self.saved = []
        self.replies = 0

    def after_model_call(self, run, reply):
        run.deps.billed += reply.usage
        self.replies += 1

    def on_checkpoint(self, run):
        self.saved.append((run.context, run.deps.runs.copy(), run.deps.billed))


class Conversation(RuleBasedStateMachine):
    models = {}

    @initialize(
        outcomes=st.lists(awkward_values() | st.just(ValueError("boom")), min_size=1, max_size=3),
        provider=st.sampled_from(PROVIDERS),
        script=SCRIPTS,
    )
    def begin(self, outcomes, provider, script):
        self.plain, self.streamed = (World(Context(), Counter(), outcomes) for _ in range(2))
        self.provider, self.compaction, self.tools = provider, None, TOOLS
        self.log, self.approved, self.numbers = (), set(), count()
        self.turn(script, speaks=True, piece=3)

    def agent(self, width, observer):
        if self.provider not in self.models:
            self.models[self.provider] = SERVER.model(self.provider)
        toolbox = (
            Toolbox(self.tools, calling="native", max_parallel=width, max_result_chars=300) if self.tools else None
        )
        options = {"compaction": self.compaction, "max_iterations": MAX_ITERATIONS, "hooks": [observer]}
        return Agent(self.models[self.provider], tools=toolbox, **options)

    def play(self, world, script, text, piece=4, stop=None):
        """Runs one turn in one world, checks its requests, and returns its checkpoints."""
        SERVER.replies.clear()
        SERVER.requests.clear()
        SERVER.default = "Done."
        if not self.tools:
            script = [(evolve(m, parts=[p for p in m.parts if not isinstance(p, ToolCall)]), f) for m, f in script]
        SERVER.script(*(step for message, fault in script for step in on_the_wire(message, fault, piece)))
        observer, before = Observer(), world.context
        grouped_before = {c.id for c in calls(before) if c.id in world.runs}
        try:
            if world is self.plain:
                result = self.agent(1, observer).run(text, context=world.context, deps=world)
            else:
                loaded = Context.from_json(world.context.to_json())
                assert loaded == world.context and loaded.to_json() == world.context.to_json()
                result = run_sync(self.watch(self.agent(8, observer).astream(text, context=loaded, deps=world), stop))
            world.context = result.context
            assert result.usage + before.usage == world.context.usage
            assert result.status != "paused" or any(c.waiting_for for c in calls(result.context))
        except (ProviderError, IterationLimitError) as failure:
            assert isinstance(failure, IterationLimitError) or failure.status == 400, failure
            world.context = failure.context
        assert observer.replies <= MAX_ITERATIONS
        for request in SERVER.requests:
            check_request(self.provider, request.raw)
        if not self.tools or not TOOLS[-1].is_on(before):
            assert (
                not {c.id for c in calls(world.context) if c.name == "grouped" and c.id in world.runs} - grouped_before
            )
        return observer.saved

    async def watch(self, stream, stop):
        tasks, said = asyncio.all_tasks(), ""
        async for event in stream:
            if stop and stop(stream, event):
                stream.cancel()
            if isinstance(event, TextDelta):
                said += event.text
            elif isinstance(event, ModelFinished | ModelRestarted):
                assert isinstance(event, ModelRestarted) or said == event.message.text
                said = ""
        assert isinstance(event, RunFinished)
        assert asyncio.all_tasks() <= tasks
        return event.result

    def follow(self, world):
        """After something that only one world can go through, both carry on from there."""
        other = self.plain if world is self.streamed else self.streamed
        other.context, other.runs, other.billed = world.context, world.runs.copy(), world.billed

    def text(self, speaks):
        return f"Message {next(self.numbers)}" if speaks or not self.plain.context.messages else None

    @rule(script=SCRIPTS, speaks=st.booleans(), piece=st.integers(1, 9))
    def turn(self, script, speaks, piece):
        text = self.text(speaks)
        self.play(self.plain, script, text)
        self.play(self.streamed, script, text, piece)

    @rule(script=SCRIPTS, speaks=st.booleans(), after=st.integers(0, 12), steers=st.booleans())
    def cancel_or_steer(self, script, speaks, after, steers):
        seen, steered = count(), []

        def stop(stream, event):
            due = next(seen) == after
            if steers and due and stream.steer(text := self.text(True)):
                steered.append(text)
            return not steers and (due or isinstance(event, CallStarted))

        self.streamed.hang = not steers
        self.play(self.streamed, script, self.text(speaks), stop=stop)
        self.streamed.hang = False
        assert set(steered) <= {message.text for message in self.streamed.context.messages}
        # A reply that arrived as the run was cancelled is billed but never stored.
        self.streamed.billed = self.streamed.billed if steers else self.streamed.context.usage
        self.follow(self.streamed)

    @rule(script=SCRIPTS, speaks=st.booleans(), at=st.integers(0, 12))
    def crash(self, script, speaks, at):
        """Only what one checkpoint saved survives, while the effects up to the next one have happened."""
        saved = self.play(self.plain, script, self.text(speaks))
        in_flight = [n for n, (context, _, _) in enumerate(saved) if "'started': True" in str(context.state)]
        at = in_flight[at % len(in_flight)] if in_flight and at < 8 else at % len(saved)
        self.plain.context, _, self.plain.billed = saved[at]
        self.plain.runs = saved[min(at + 1, len(saved) - 1)][1]
        self.follow(self.plain)
        if at % 3:
            self.turn([], speaks=False, piece=4)

    @rule()
    def add_a_message_by_hand(self):
        """No loop is running to close the open calls, so only the repair at send time can."""
        message = Message.user(self.text(True))
        self.change(lambda context: context.append(message))
        self.turn([], speaks=False, piece=4)

    def waiting(self):
        return [call for call in calls(self.plain.context) if call.waiting_for]

    @precondition(waiting)
    @rule(data=st.data(), decision=st.sampled_from(["approve", "approve", "edit", "deny", "supply"]))
    def decide(self, data, decision):
        call = data.draw(st.sampled_from(self.waiting()))
        if decision in ("approve", "edit") and call.waiting_for == "approval":
            edit = data.draw(st.sampled_from([{"n": 2}, {"n": "many"}])) if decision == "edit" else None
            self.approved.add(call.id)
            self.change(lambda context: approve(context, call.id, edit))
        elif decision == "deny":
            self.change(lambda context: deny(context, call.id, "No"))
        else:
            self.change(lambda context: supply(context, call.id, self.plain.outcomes[0]))
        if data.draw(st.booleans()):
            self.turn([], speaks=False, piece=4)

    def change(self, function):
        for world in (self.plain, self.streamed):
            world.context = function(world.context)

    @rule(
        provider=st.sampled_from(PROVIDERS),
        compaction=st.sampled_from([None, SlidingWindow(1), SlidingWindow(2), TokenWindow(60)]),
        tools=st.sampled_from([TOOLS, TOOLS, TOOLS, TOOLS[2:], []]),
        group_on=st.booleans(),
    )
    def reconfigure(self, provider, compaction, tools, group_on):
        self.provider, self.compaction, self.tools = provider, compaction, tools
        self.change(lambda context: set_group(context, "group", group_on))

    @invariant()
    def the_worlds_agree(self):
        assert self.plain.context.messages == self.streamed.context.messages
        assert [evolve(c, timing=None) for c in calls(self.plain.context)] == [
            evolve(c, timing=None) for c in calls(self.streamed.context)
        ]
        assert self.plain.runs == self.streamed.runs

    @invariant()
    def the_log_only_grows(self):
        assert self.plain.context.messages[: len(self.log)] == self.log
        self.log = self.plain.context.messages

    @invariant()
    def usage_adds_up(self):
        for world in (self.plain, self.streamed):
            assert world.context.usage == world.billed

    @invariant()
    def each_call_has_one_result_and_runs_at_most_once(self):
        context, runs = self.plain.context, self.plain.runs
        made = [(m, p) for m in context.messages for p in m.parts if isinstance(p, ToolCall)]
        results = Counter(p.call_id for m in context.messages for p in m.parts if isinstance(p, ToolResult))
        assert len({part.id for _, part in made}) == len(made)
        assert list(results) == [part.id for _, part in made if part.id in results]
        assert set(results.values()) <= {1} and set(runs.values()) <= {1}
        for (message, part), record in zip(made, calls(context), strict=True):
            assert record.status != "pending" or message is context.messages[-1]
            if part.id in runs:
                arguments = record.edited_arguments or part.arguments
                assert record.status != "denied" and message.finish_reason == "stop" and not part.problem
                assert set(arguments) <= {"n"} and isinstance(arguments.get("n", 0), int)
                gated = part.name == "gated" or (part.name == "gated_if_even" and part.arguments.get("n", 0) % 2 == 0)
                assert part.id in self.approved or not gated


def test_a_conversation_never_breaks():
    with SERVER:
        run_state_machine_as_test(Conversation, settings=settings(stateful_step_count=4))
