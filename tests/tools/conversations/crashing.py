"""A run with parallel calls and an approval, and child processes that die in it."""

import asyncio
import itertools
import os
import signal
from contextlib import contextmanager
from pathlib import Path

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, ToolCall, ToolContext, agent_tool, calls, tool
from agent_tools.conversations.sql.database import Database


def make_agent(effects, pause=0.0):
    """Its replies depend only on the request, so any process can carry on. Each effect is a line in a file."""

    async def act(what: str, context: ToolContext):
        with Path(effects).open("a") as file:
            file.write(f"{what} {context.idempotency_key} {os.getpid()}\n")
        await asyncio.sleep(pause)
        return what

    def answer(request):
        topic = request.messages[0].text
        batches = [["charge", "mail", "lookup", "refund"], ["log"]]
        done = sum(message.role == "assistant" for message in request.messages)
        return [ToolCall(n, n, {"what": f"{topic}.{n}"}) for n in batches[done]] if done < 2 else "Done"

    tools = [tool(act, name=name) for name in ("charge", "mail", "log")]
    tools += [tool(act, name="lookup", idempotent=True), tool(act, name="refund", needs_approval=True)]
    return Agent(ScriptedModel(*[answer] * 2000), tools=tools)


def make_caller(effects):
    """The same work, done by a sub-agent."""

    def answer(request):
        return "Done" if len(request.messages) > 1 else ToolCall("c", "clerk", {"task": request.messages[0].text})

    return Agent(ScriptedModel(*[answer] * 2000), tools=[agent_tool(make_agent(effects), "Works.", name="clerk")])


def effects_in(path):
    return [line.split() for line in Path(path).read_text().splitlines()] if Path(path).exists() else []


def finish(chat):
    result = chat.resume() if chat.context.messages else chat.send(chat.id)
    if result.status == "paused":
        (waiting,) = [call for call in calls(result.context) if call.waiting_for]
        assert waiting.name == "refund"
        chat.approve(waiting.id)
        result = chat.resume()
    return result


def make_echo(effects):
    return Agent(lambda request: f"re {request.messages[-1].text}")


def die_at_write(url, id, effects, boundary, last_words, make=make_agent, act=finish):
    """Even boundaries are just before a commit, and odd ones just after."""
    store = Conversations(make(effects), url)
    boundaries = itertools.count()

    def pass_boundary():
        if next(boundaries) == boundary:
            if boundary % 2:
                Path(last_words).write_text(store.get(id).export())
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    def deadly(transaction):
        @contextmanager
        def with_boundaries(*arguments):
            with transaction(*arguments) as connection:
                yield connection
                pass_boundary()
            pass_boundary()

        return with_boundaries

    Database.writing, Database.claiming = deadly(Database.writing), deadly(Database.claiming)
    act(store.open(id))


def hang_in_a_call(url, id, effects):
    finish(Conversations(make_agent(effects, pause=100), url).open(id))
