"""What the tests of each database, and of Temporal, share."""

import asyncio
import multiprocessing
import threading
from contextlib import ExitStack

import pytest

from agent_core import Agent, Message, Text, Usage
from agent_core.testing import ScriptedModel
from agent_tools import Conversations

# A fork server starts each child without importing everything again.
processes = multiprocessing.get_context(multiprocessing.get_all_start_methods()[-1])
if processes.get_start_method() == "forkserver":
    libraries = [
        "pytest",
        "cattrs",
        "jsonschema",
        "psycopg",
        "agent_tools.conversations.worker",
        "agent_tools.runtime.loop",
    ]
    children = ["tests.tools.conversations.crashing", "tests.tools.conversations.jobs"]
    processes.set_forkserver_preload([*libraries, "pydantic_monty", "docstring_parser", *children])


@pytest.fixture
def opened(url):
    """Opens the database afresh, as another process would, for an agent or for a script of replies."""
    with ExitStack() as stack:

        def open_store(*replies, agent=None, record=False, worker=None, **options):
            """``worker`` has the options of the one that Temporal needs."""
            agent = agent or Agent(ScriptedModel(*replies), **options)
            return stack.enter_context(Conversations(agent, url, record=record))

        yield open_store


class Gate:
    """A tool that lasts until the test opens it."""

    def __init__(self):
        self.entered, self.open = threading.Event(), threading.Event()

    async def wait(self):
        self.entered.set()
        while not self.open.is_set():
            await asyncio.sleep(0.01)
        return "through"


def texts(context):
    return [message.text for message in context.messages if message.text]


def reply(text, input_tokens, output_tokens):
    return Message("assistant", [Text(text)], usage=Usage(input_tokens, output_tokens))
