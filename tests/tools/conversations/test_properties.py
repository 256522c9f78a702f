"""A state machine for stored conversations: no finished call runs again or is forgotten.

Two processes take turns at one SQLite file. Turns are stopped inside sub-agents, code and resumable tools, by each of
``FAULTS``, and between them come decisions, forks and changes of version. The agents are in jobs.py.
"""

import itertools
import json
import re
import sys
from collections import Counter
from functools import cached_property

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

pytest.importorskip("resource", reason="A full disk is made with a POSIX limit.")

from agent_tools import calls
from agent_tools.conversations import ConversationNotFoundError
from tests.tools.conversations.jobs import Site, serve
from tests.tools.conversations.support import processes

GOES_ON = ["cancel", "close", "kill", "full disk", "lost commit", "budget", "no deps", "fork"]
"""After these, resuming goes on inside each call."""
FAULTS = [None, *GOES_ON, "timeout", "guardrail", "failure"]
CONTAINERS = ("clerk", "run_code", "script")


def jobs_of(call, steps=2):
    return st.lists(st.lists(call, min_size=1, max_size=2), min_size=1, max_size=steps)


LEAVES = st.sampled_from(["act", "act", "gated"])
INNER = st.tuples(st.sampled_from(["clerk", "script"]), jobs_of(LEAVES))
OUTER = st.one_of(
    st.tuples(st.sampled_from(["clerk", "code", "script"]), jobs_of(LEAVES | INNER)),
    st.tuples(st.just("clerk"), jobs_of(st.tuples(st.just("code"), jobs_of(LEAVES)), steps=1)),
)
JOBS = jobs_of(st.one_of(OUTER, OUTER, LEAVES), steps=1).map(lambda job: json.dumps([None, job]))
NUMBERS = st.integers(0, 5)
HOW = st.fixed_dictionaries(
    {"fault": st.sampled_from(FAULTS), "at": NUMBERS, "elsewhere": st.booleans(), "streamed": st.booleans()}
)


def label_of(call):
    return re.search(r"r\d+x\d+(\.\d+)+", json.dumps(call.arguments))[0]


def outer_labels(label):
    """Those of the calls that it is inside, outermost first."""
    parts = label.split(".")
    return [".".join(parts[:length]) for length in range(2, len(parts))]


class Elsewhere:
    """A ``Site`` in a second process, which is started again when it has died."""

    def __init__(self, url, report):
        self.url, self.report, self.process = url, report, None

    def ask(self, method, *arguments):
        if self.process is None:
            self.pipe, theirs = processes.Pipe()
            self.process = processes.Process(target=serve, args=(self.url, theirs))
            self.process.start()
            theirs.close()
        self.pipe.send((method, arguments))
        try:
            while (message := self.pipe.recv())[0] != "done":
                assert message[0] != "failed", message[1]
                self.report(message)
        except EOFError:
            assert self.close() == 9

    def close(self):
        process, self.process = self.process, None
        if process is None:
            return None
        self.pipe.close()
        process.join()
        return process.exitcode


class StoredConversation(RuleBasedStateMachine):
    ids = map(str, itertools.count())

    def __init__(self, here, elsewhere, effects):
        super().__init__()
        self.here, self.elsewhere, self.effects = here, elsewhere, effects
        effects.clear()
        self.id = here.store.create(id=next(self.ids)).id
        self.finished = set()
        """The labels whose result must be on record."""
        self.may_be_closed = set()
        """The labels of the first model's calls that need not go on."""

    @property
    def chat(self):
        return self.here.store.get(self.id)

    @cached_property
    def context(self):
        """As it was stored after the last change."""
        return self.chat.context

    def records(self):
        return {label_of(call): call for call in calls(self.context)}

    def unfinished(self):
        return {label for label, call in self.records().items() if call.status == "pending"}

    def do(self, elsewhere, method, *arguments):
        vars(self).pop("context", None)
        if elsewhere:
            self.elsewhere.ask(method, self.id, *arguments)
        else:
            getattr(self.here, method)(self.id, *arguments)

    def turn(self, method, *arguments, fault=None, at=0, elsewhere=False, streamed=False):
        known, before, elsewhere = len(self.effects), self.records(), elsewhere or fault == "kill"
        self.do(elsewhere, "turn", method, arguments, fault, at, streamed)
        if fault in ("full disk", "lost commit"):
            self.do(elsewhere, "do", "set_state", {})  # The step that failed is saved before any other change.
        assert "hung" not in [what for what, _, _ in self.effects], f"A call outlived the {fault}."
        after = self.records()
        ended = {label for what, label, _ in self.effects[known:] if what == "ended"}
        if fault == "kill":  # A process may die between an effect and the commit of its result.
            ended &= {label for label, call in after.items() if call.status == "ok"}
        self.finished |= ended
        pending = {label for label, call in before.items() if call.status == "pending"}
        if method == "send":
            self.may_be_closed |= pending
        if fault not in (None, *GOES_ON):
            self.may_be_closed |= pending | (after.keys() - before.keys())
        if fault == "fork":
            self.try_the_fork()

    def try_the_fork(self):
        """The original has gone on meanwhile, and nobody decides anything in the fork."""
        try:
            fork = self.here.store.get(f"{self.id}-fork")
        except ConversationNotFoundError:
            return
        self.here.turn(fork.id, "resume", (), None, 0, False)
        fork.delete()

    @initialize(job=JOBS, how=HOW)
    def begin(self, job, how):
        self.send(job, how)

    @rule(job=JOBS, how=HOW)
    def send(self, job, how):
        self.turn("send", job, **how)

    @rule(decisions=st.lists(st.sampled_from(["approve", "approve", "deny", None]), min_size=1, max_size=2), how=HOW)
    def decide_and_resume(self, decisions, how):
        self.decide(decisions, how["streamed"])
        self.resume(how)

    @rule(elsewhere=st.booleans())
    def approve_and_forget_the_deps(self, elsewhere):
        self.decide(["approve"])
        self.resume({"fault": "no deps", "elsewhere": elsewhere})

    @rule(decision=st.sampled_from(["approve", "deny"]), elsewhere=st.booleans())
    def decide_only(self, decision, elsewhere):
        self.decide([decision, None], elsewhere)

    def decide(self, decisions, elsewhere=False):
        waiting = [call for call in calls(self.context) if call.waiting_for]
        for call, decision in zip(waiting, itertools.cycle(decisions)):
            if decision:
                self.do(elsewhere, "do", decision, call.id)

    def resume(self, how):
        if self.context.messages:
            self.turn("resume", **how)

    @rule(job=st.none() | JOBS, which=NUMBERS, how=HOW)
    def edit_or_regenerate(self, job, which, how):
        inputs = [n for n, message in enumerate(self.context.messages) if message.role == "user"]
        if inputs and job:
            self.turn("edit", inputs[which % len(inputs)], job, **how)
        elif inputs:
            self.turn("regenerate", **how)

    @rule(which=NUMBERS, how=HOW)
    def switch_version(self, which, how):
        """To a version that is set aside, or else back from a new one."""
        if not self.chat.versions:
            self.edit_or_regenerate(None, 0, {})
        for place in self.chat.versions[which % 2 - 1 :][:1]:
            self.do(how["elsewhere"], "do", "switch_version", place.index, (place.current + 1) % place.count)
            self.no_call_runs_again_or_is_forgotten()
            self.resume(how)

    @rule(stays=st.booleans())
    def fork(self, stays):
        if not self.context.messages:
            return
        if stays:
            self.chat.fork(id=f"{self.id}-fork")
            self.try_the_fork()
        else:
            self.may_be_closed |= self.unfinished()
            self.id = self.chat.fork(id=next(self.ids)).id
            del self.context

    @invariant()
    def no_call_runs_again_or_is_forgotten(self):
        began = [(label, key) for what, label, key in self.effects if what == "began"]
        for seen in zip(*began, strict=True):
            assert not [each for each, times in Counter(seen).items() if times > 1], "A call or a key came twice."
        records = self.records()
        for label, _ in began:
            path = [records.get(each) for each in (*outer_labels(label), label)]
            if path[0] is None:  # It is another version's, or a fork's.
                continue
            shown = [call for call in path if call]
            if path[-1] is None:
                assert (shown[-1].name, shown[-1].status) == ("clerk", "ok"), f"{label} is forgotten."
                continue
            assert path[-1].status != "denied"
            if label in self.finished:
                assert (path[-1].status, path[-1].result) == ("ok", label), f"The result of {label} is forgotten."
            for outer in shown[:-1]:
                assert outer.status in ("ok", "pending") or label in outer.result, f"The model is not told of {label}."

    @invariant()
    def a_call_that_was_only_stopped_can_go_on(self):
        for label, call in self.records().items():
            if call.name in CONTAINERS and [*outer_labels(label), label][0] not in self.may_be_closed:
                assert call.status in ("ok", "pending"), f"{label} was closed: {call.result}"

    def teardown(self):
        """Whatever has happened, approving and resuming brings the turn to its end."""
        if sys.exception() is None and self.context.messages:
            for _ in range(20):
                if self.context.messages[-1].text != "Done.":
                    self.decide(["approve"])
                    self.turn("resume")
            assert self.context.messages[-1].text == "Done."
            self.no_call_runs_again_or_is_forgotten()
            self.a_call_that_was_only_stopped_can_go_on()
            exported = self.chat.export("markdown")
            assert all(label in exported for label in self.finished & self.records().keys())


def test_no_finished_call_runs_again_or_is_forgotten(url):
    effects = []
    here, elsewhere = Site(url, effects.append), Elsewhere(url, effects.append)
    examples = 30 if settings.default.derandomize else settings.default.max_examples
    try:
        run_state_machine_as_test(
            lambda: StoredConversation(here, elsewhere, effects),
            # Threads decide the order of parallel calls, so a failure does not repeat well enough to be shrunk.
            settings=settings(max_examples=examples, stateful_step_count=3, phases=[Phase.generate]),
        )
    finally:
        elsewhere.close()
        here.store.close()
