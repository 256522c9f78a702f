"""The agents of the stored state machine, and a process that runs their turns while something goes wrong.

A job is a list of steps, and a step is a list of calls that are made together. A call is "act", "gated", or a pair of
"clerk", "code" or "script" and a job of its own. The first model labels each call anew, and a call inside it adds its
place to that label, so a label that acts twice is a repeat, in whichever conversation, version or process.
"""

import asyncio
import itertools
import json
import os
import resource
import threading
from contextlib import suppress
from functools import partial
from unittest import mock

from agent_core import (
    Agent,
    Budget,
    BudgetError,
    ConfigurationError,
    GuardrailError,
    Message,
    ModelFinished,
    Text,
    Usage,
)
from agent_core.extend import Provider
from agent_tools import Conversations, ToolCall, ToolContext, ToolError, agent_tool, code_mode, tool
from agent_tools.conversations import StoreError
from agent_tools.conversations.sql import saving
from agent_tools.runtime.clock import running_clocks

ENDINGS = {
    "full disk": StoreError,
    "lost commit": StoreError,
    "budget": BudgetError,
    "guardrail": GuardrailError,
    "no deps": ConfigurationError,
}
"""The error with which a fault may end a turn."""

_numbers = itertools.count()


def call_for(label, call):
    """The name and arguments. No call's arguments hold the label of one inside it."""
    if isinstance(call, str):
        return call, {"label": label}
    kind, job = call
    if kind == "clerk":
        return "clerk", {"task": json.dumps([label, job])}
    if kind == "script":
        return "script", {"label": label, "job": job}
    lines = [f"label = {label!r}"]
    for step in planned("@", job):
        made = (f"{name}(**{arguments!r})".replace("@", "' + label + '") for name, arguments in step)
        lines.append(f"await asyncio.gather({', '.join(made)}, return_exceptions=True)")
    return "run_code", {"code": "\n".join(lines)}


def planned(label, job):
    return [[call_for(f"{label}.{n}{m}", call) for m, call in enumerate(step)] for n, step in enumerate(job)]


class Model(Provider):
    """Does the job in the latest user message."""

    name, model, format = "mock", "jobs", "neutral"

    def __init__(self, site):
        self.site = site

    async def generate(self, request):
        start = max(n for n, message in enumerate(request.messages) if message.role == "user")
        label, job = json.loads(request.messages[start].text)
        if label:
            await self.site.pass_point()
        steps = planned(label or f"r{os.getpid()}x{next(_numbers)}", job)
        done = sum(message.role == "assistant" for message in request.messages[start:])
        parts = [ToolCall("", *call) for call in steps[done]] if done < len(steps) else [Text("Done.")]
        yield ModelFinished(Message("assistant", parts, usage=Usage(1, 0)))


async def script(label: str, job: list, context: ToolContext):
    async def attempt(name, arguments):
        with suppress(ToolError):
            await context.call(name, arguments)

    for step in planned(label, job):
        await asyncio.gather(*itertools.starmap(attempt, step))


class Site:
    """One process's store. Each effect is sent to ``report`` as it begins and as it ends."""

    def __init__(self, url, report):
        self.url, self.report = url, report
        self.agent = self.make_agent(depth=2)
        self.store = Conversations(self.agent, url)

    def make_agent(self, depth):
        async def act(label: str, context: ToolContext[str]):
            self.report(("began", label, context.idempotency_key))
            await self.pass_point()
            self.report(("ended", label, None))
            return label

        tools = [tool(act), tool(act, name="gated", needs_approval=True), tool(script, resumable=True)]
        if depth:
            tools.append(agent_tool(self.make_agent(depth - 1), "Works.", name="clerk"))
        return Agent(Model(self), tools=[*tools, code_mode(tools)])

    def do(self, id, method, *arguments):
        getattr(self.store.get(id), method)(*arguments)

    def turn(self, id, method, arguments, fault, at, streamed):
        """Runs a turn, with the fault at its effect or sub-agent's reply of this number."""
        self.chat, self.fault, self.points, self.undo = self.store.get(id), fault, itertools.count(-at), []
        budget = Budget(at + 1 if fault == "budget" else 10**6)  # Otherwise an earlier one would hold for the turn.
        options = {"deps": None if fault == "no deps" else "ann", "budget": budget}
        try:
            with suppress(ENDINGS.get(fault, ())):
                if streamed and method in ("send", "resume"):
                    list(self.chat.stream(*arguments, **options))
                else:
                    getattr(self.chat, method)(*arguments, **options)
        finally:
            for undo in self.undo:
                undo()

    async def pass_point(self):
        if next(self.points) == 0 and self.fault:
            await self.go_wrong()
        await asyncio.sleep(0)

    async def go_wrong(self):
        match self.fault:
            case "kill":
                os._exit(9)
            case "cancel":
                await asyncio.to_thread(self.chat.cancel)
            case "close":
                closing = threading.Thread(target=self.store.close)
                closing.start()
                self.undo += [closing.join, self.reopen]
                await self.await_cancellation()
            case "timeout":
                clock = running_clocks()[0]
                clock._end_at(0)
                await asyncio.sleep(0)
                if clock.expired:  # Otherwise its tool has paused, and only lets this call finish.
                    await self.await_cancellation()
            case "fork":
                await asyncio.to_thread(self.chat.fork, id=f"{self.chat.id}-fork")
            case "guardrail":
                raise GuardrailError("Tripped.")
            case "failure":
                raise ToolError("Failed.")
            case "full disk":
                limits = resource.getrlimit(resource.RLIMIT_FSIZE)
                self.undo.append(partial(resource.setrlimit, resource.RLIMIT_FSIZE, limits))
                resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
            case "lost commit":
                patch = mock.patch.object(saving, "save", _unconfirmed(saving.save))
                self.undo.append(patch.stop)
                patch.start()

    async def await_cancellation(self):
        await asyncio.sleep(60)
        self.report(("hung", self.fault, None))

    def reopen(self):
        self.store = Conversations(self.agent, self.url)


def _unconfirmed(save):
    def save_and_fail(*arguments):
        outcome = save(*arguments)
        if saving.save is save_and_fail:  # A step that is owed keeps this function after the fault is over.
            raise StoreError("The connection was lost after the commit.")
        return outcome

    return save_and_fail


def serve(url, pipe):
    """The second process."""
    site = Site(url, pipe.send)
    with suppress(EOFError):
        while True:
            method, arguments = pipe.recv()
            try:
                getattr(site, method)(*arguments)
            except Exception as error:
                pipe.send(("failed", repr(error), None))
            else:
                pipe.send(("done", None, None))
    site.store.close()
