"""A state machine that drives the real loop, over real HTTP, through everything that can happen to a conversation.

Two copies of each conversation advance together. One is plain and sequential. The other is streamed, cut into
arbitrary chunks, parallel, and saved and loaded before every step. They must stay equal.

The conversation passes between two agents, whose sub-agents and resumable tools pause inside. They are in world.py.
"""

import asyncio
import json
from collections import Counter
from functools import partial
from itertools import count

from attrs import evolve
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
    Budget,
    BudgetError,
    ConfigurationError,
    Context,
    GuardrailError,
    IterationLimitError,
    Message,
    ModelFinished,
    ModelRestarted,
    OutputError,
    ProviderError,
    RunFinished,
    SlidingWindow,
    Text,
    TextDelta,
    TokenWindow,
)
from agent_core.extend import charges_in, run_sync
from agent_tools import (
    CallDelta,
    CallStarted,
    CallWaiting,
    ToolCall,
    ToolResult,
    approve,
    calls,
    deny,
    set_group,
    supply,
)
from agent_tools.records.parts import calls_in
from agent_tools.testing import awkward_values, check_request, replies
from tests.support.replies import Reply, WireCall, framed
from tests.support.server import FORMATS, Raw, Server, error, stream_in
from tests.tools.runtime.world import CALLABLE, GROUP, PLANS, SECRET, WORKERS, Checks, Meter, Observer, World, team

MAX_ITERATIONS = 4
PROVIDERS = [*FORMATS, "mistral", "bedrock"]
SERVER = Server()


FAULTS = st.sampled_from([None] * 8 + ["overloaded", "cut stream", "broken arguments", "refused", "overflow"])
REPLIES = replies(CALLABLE)
STEPS = st.one_of(
    REPLIES,
    REPLIES,
    replies(CALLABLE[-4:]),  # More of the calls that lead inside, or to another agent.
    REPLIES.map(lambda reply: evolve(reply, parts=[Text(f"Card {SECRET}"), *calls_in(reply)])),
)
SCRIPTS = st.lists(st.tuples(STEPS, FAULTS), min_size=1, max_size=2)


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
        # What a cut stream reports is billed, and a cut body reports nothing. With no tokens, the two worlds agree.
        free = Reply(message.text, made, message.reasoning, message.finish_reason, (0, 0), piece)
        if not request.streamed:
            return Raw(json.dumps(free.body(request.format))[:-5], drop=True)
        from_the_ending = {"openai-chat": 3, "bedrock": 2}.get(request.format, 1)
        return stream_in(request.format, free.events(request.format)[:-from_the_ending])

    failures = {
        "overloaded": error(529, "Overloaded"),
        "cut stream": cut,
        "refused": error(400, "No."),
        "overflow": error(400, "prompt is too long"),
    }
    return [failures[fault], whole] if fault in failures else [whole]


class Conversation(RuleBasedStateMachine):
    models = {}

    @initialize(
        outcomes=st.lists(awkward_values() | st.just(ValueError("boom")), min_size=1, max_size=3),
        provider=st.sampled_from(PROVIDERS),
        script=SCRIPTS,
        plans=PLANS,
        checked=st.booleans(),
    )
    def begin(self, outcomes, provider, script, plans, checked):
        plans[1] = [[name.replace("helper", "plain") for name in step] for step in plans[1]]
        self.plain, self.streamed = (World(Context(), Counter(), outcomes, plans) for _ in range(2))
        self.provider, self.compaction, self.tools, self.checked = provider, None, WORKERS, checked
        self.log, self.approved, self.numbers = (), set(), count()
        self.always_a_team = True
        self.turn(script, speaks=True, piece=3)

    def agent(self, width, observer):
        providers = (self.provider, "anthropic")  # So that most handoffs change the format too.
        for provider in providers:
            if provider not in self.models:
                self.models[provider] = SERVER.model(provider)
        hooks = [observer, Meter(), *[Checks()] * self.checked]
        options = {"compaction": self.compaction, "max_iterations": MAX_ITERATIONS, "hooks": hooks}
        return team([self.models[provider] for provider in providers], self.tools, width, **options)

    def play(self, world, script, text, piece=4, stop=None, budget=None):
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
            options = {"deps": world, "budget": budget}
            if world is self.plain:
                result = self.agent(1, observer).run(text, context=world.context, **options)
            else:
                loaded = Context.from_json(world.context.to_json())
                assert loaded == world.context and loaded.to_json() == world.context.to_json()
                result = run_sync(self.watch(self.agent(8, observer).astream(text, context=loaded, **options), stop))
            world.context = result.context
            assert result.usage + before.usage == world.context.usage
            assert result.status != "paused" or any(c.waiting_for for c in calls(result.context))
        except (ProviderError, IterationLimitError, OutputError, BudgetError, GuardrailError) as failure:
            assert not isinstance(failure, ProviderError) or failure.status == 400, failure
            assert not isinstance(failure, OutputError) or self.checked
            # A turn that has paused keeps the budget that it was given.
            assert not isinstance(failure, BudgetError) or budget or "budget" in before.state.get("core.turn", {})
            assert not isinstance(failure, GuardrailError) or world.trips or "forbidden" in text
            world.context = failure.context
        except ConfigurationError as failure:  # A call that has waited outlasts its tool.
            assert "cannot go on" in str(failure) and self.tools != WORKERS
            assert failure.context.messages == before.messages
            world.context = failure.context
        assert observer.replies <= MAX_ITERATIONS
        for request in SERVER.requests:
            check_request("anthropic" if request.format == "anthropic" else self.provider, request.raw)
        if not self.tools or not GROUP.is_on(before):
            assert (
                not {c.id for c in calls(world.context) if c.name == "grouped" and c.id in world.runs} - grouped_before
            )
        return observer.saved

    async def watch(self, stream, stop):
        tasks, said, written, asked, refused = asyncio.all_tasks(), "", set(), set(), False
        async for event in stream:
            if stop and stop(stream, event):
                stream.cancel()
            if isinstance(event, TextDelta):
                said += event.text
                assert not self.checked or SECRET not in said
            elif isinstance(event, CallDelta):
                written.add(event.call_id)
            elif isinstance(event, CallWaiting):
                asked.add(event.call.id)
            elif isinstance(event, ModelFinished | ModelRestarted):
                if isinstance(event, ModelFinished):
                    assert said == event.message.text or (refused and not said)
                    assert written == {call.id for call in calls_in(event.message)}
                said, written, refused = "", set(), self.checked and isinstance(event, ModelRestarted)
        assert isinstance(event, RunFinished)
        # gather leaves the script's own tasks behind when one raises. They need only hear that their calls have ended.
        left = asyncio.all_tasks() - tasks
        assert all(task.get_coro().__name__ == "attempt" for task in left)
        await asyncio.wait_for(asyncio.gather(*left, return_exceptions=True), 60)
        if event.result.status == "paused":
            assert {call.id for call in calls(event.result.context) if call.waiting_for} <= asked
        return event.result

    def follow(self, world):
        """After something that only one world can go through, both carry on from there."""
        other = self.plain if world is self.streamed else self.streamed
        other.context, other.runs, other.billed = world.context, world.runs.copy(), world.billed
        other.gated_runs = world.gated_runs.copy()

    def text(self, speaks):
        return f"Message {next(self.numbers)}" if speaks or not self.plain.context.messages else None

    @rule(script=SCRIPTS, speaks=st.booleans(), piece=st.integers(1, 9))
    def turn(self, script, speaks, piece):
        text = self.text(speaks)
        keeps_a_budget = text is None and "budget" in self.plain.context.state.get("core.turn", {})
        self.play(self.streamed, script, text, piece)
        if keeps_a_budget:  # As in spend_a_budget.
            self.follow(self.streamed)
        else:
            self.play(self.plain, script, text)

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

    @rule(script=SCRIPTS, speaks=st.booleans(), tokens=st.integers(1, 1100) | st.integers(1, 40), plain=st.booleans())
    def spend_a_budget(self, script, speaks, tokens, plain):
        """Parallel branches may each have a call under way when it runs out, so only one copy goes through it."""
        world = self.plain if plain else self.streamed
        known = len(charges_in(world.context))
        self.play(world, script, self.text(speaks), budget=Budget(tokens))
        spent = [charge.usage.total_tokens for charge in charges_in(world.context)[known:]]
        assert sum(spent[: -1 if plain else -8]) < tokens
        self.follow(world)

    @rule(script=SCRIPTS, speaks=st.booleans(), plain=st.booleans())
    def trip_a_guardrail(self, script, speaks, plain):
        world = self.plain if plain else self.streamed
        world.trips = True
        self.play(world, script, self.text(speaks))
        world.trips = False
        assert "Tripped" not in world.context.to_json()
        self.follow(world)

    @precondition(lambda self: self.checked)
    @rule(script=SCRIPTS, text=st.sampled_from([f"My card is {SECRET}", "Something forbidden"]))
    def say_what_is_checked(self, script, text):
        for world in (self.plain, self.streamed):
            self.play(world, script, text)
            assert not any(text.encode() in request.raw for request in SERVER.requests)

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

    @precondition(waiting)
    @rule(crash_at=st.none() | st.integers(0, 40))
    def approve_everything(self, crash_at):
        """One decision at a time rarely gets far inside."""
        for _ in range(3):
            for call in self.waiting():
                if call.waiting_for == "approval":
                    self.approved.add(call.id)
                    self.change(partial(approve, call_id=call.id))
                else:
                    self.change(partial(supply, call_id=call.id, value="Supplied"))
            if crash_at is None:
                self.turn([], speaks=False, piece=4)
            else:
                self.crash([], speaks=False, at=crash_at)
            if not self.waiting():
                break

    def change(self, function):
        for world in (self.plain, self.streamed):
            world.context = function(world.context)

    @rule(
        provider=st.sampled_from(PROVIDERS),
        compaction=st.sampled_from([None, SlidingWindow(1), SlidingWindow(2), TokenWindow(60)]),
        tools=st.sampled_from([WORKERS, WORKERS, WORKERS, WORKERS[2:], []]),
        group_on=st.booleans(),
    )
    def reconfigure(self, provider, compaction, tools, group_on):
        self.provider, self.compaction, self.tools = provider, compaction, tools
        self.always_a_team &= bool(tools)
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
        records = [call for call in calls(context) if call.parent is None]
        for (message, part), record in zip(made, records, strict=True):
            assert record.status != "pending" or message is context.messages[-1]
            if part.id in runs:
                arguments = record.edited_arguments or part.arguments
                assert record.status != "denied" and message.finish_reason == "stop" and not part.problem
                assert set(arguments) <= {"n"} and isinstance(arguments.get("n", 0), int)
                gated = part.name == "gated" or (part.name == "gated_if_even" and part.arguments.get("n", 0) % 2 == 0)
                assert part.id in self.approved or not gated

    @invariant()
    def inner_calls_wait_and_end_with_their_parents(self):
        records = calls(self.plain.context)
        by_id = {call.id: call for call in records}
        assert len(by_id) == len(records) and self.plain.gated_runs <= self.approved
        for call in records:
            if call.parent and call.status == "pending":
                assert by_id[call.parent].status == "pending"
            assert call.status != "denied" or call.id not in self.plain.runs
        assert [evolve(c, timing=None) for c in calls(Context.from_json(self.plain.context.to_json()))] == [
            evolve(c, timing=None) for c in records
        ]

    @invariant()
    def each_reply_is_by_the_agent_last_handed_to(self):
        active = "first"
        for message in self.plain.context.messages if self.always_a_team else ():
            assert message.role != "assistant" or message.agent == active
            for part in message.parts:
                if isinstance(part, ToolResult) and part.name.startswith("transfer_to_") and part.status == "ok":
                    active = part.name.removeprefix("transfer_to_")

    @invariant()
    def nothing_that_a_check_removes_is_stored(self):
        stored = self.streamed.context.to_json()
        assert not self.checked or (SECRET not in stored and "forbidden" not in stored)


def test_a_conversation_never_breaks():
    with SERVER:
        run_state_machine_as_test(Conversation, settings=settings(stateful_step_count=4))
