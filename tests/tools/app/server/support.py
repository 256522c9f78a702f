"""The chat app on a loopback port, and a model whose stream a test can hold."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager

import httpx
import uvicorn

from agent_core import Agent, Message, ModelFinished, Reasoning, ReasoningDelta, Text, TextDelta, Usage
from agent_core.extend import Provider
from agent_tools import Conversations, ToolCall, tool
from agent_tools.app.server import chat_app
from tests.support.waiting import until

TOKEN = "test-token"
DEADLINE = 90
PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de"
    "0000000c49444154789c63f8cfc0000003010100c9fe92ef0000000049454e44ae426082"
)


def add(a: int, b: int):
    return a + b


def broken():
    raise RuntimeError("no luck")


@tool(needs_approval=True)
def order(quantity: int):
    return f"ordered {quantity}"


def call(name, /, **arguments):
    return ToolCall("", name, arguments)


class Gate(threading.Event):
    async def passed(self):
        while not self.is_set():
            await asyncio.sleep(0.01)


class PacedModel(Provider):
    """A reply is a list of text pieces, parts, gates to wait at and errors to raise, or a function that makes one."""

    name, format = "paced", "neutral"

    def __init__(self, *replies, model="one", default=None):
        self.model, self.replies, self.default, self.requests = model, list(replies), default, []

    async def generate(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0) if self.replies else self.default
        reply = reply(request) if callable(reply) else reply
        text, parts = "", []
        for step in reply if isinstance(reply, list) else [reply]:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, Gate):
                await step.passed()
            elif isinstance(step, str):
                text += step
                yield TextDelta(step)
            else:
                parts.append(step)
                if isinstance(step, Reasoning):
                    yield ReasoningDelta(step.text)
        yield ModelFinished(Message("assistant", (*([Text(text)] if text else []), *parts), usage=Usage(100, 20)))

    def offered(self, index=-1):
        return [
            tool["name"] for tool in self.requests[index].extra_body.get("tools", []) if tool["name"] != "read_result"
        ]


@contextmanager
def listening(app, store):
    """Serves an ASGI app from a thread, and gives its address."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, ws="none"))

    async def run():
        await server.serve([listener])
        await store.aclose()

    thread = threading.Thread(target=asyncio.run, args=(run(),), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join(DEADLINE)


class Client(httpx.Client):
    def __init__(self, url, headers=None):
        headers = {"authorization": f"Bearer {TOKEN}"} if headers is None else headers
        super().__init__(base_url=url, headers=headers, timeout=DEADLINE, trust_env=False, verify=False)
        self.url = url

    def new(self, **settings):
        return "/api/conversations/" + self.post("/api/conversations", json=settings).raise_for_status().json()["id"]

    def settled(self, path):
        return until(lambda: (view := self.get(path).json())["status"] != "running" and view)

    def say(self, path, text, **more):
        self.post(f"{path}/messages", json={"text": text, **more}).raise_for_status()
        return self.settled(path)

    def run(self, text=None, thread="t", **more):
        messages = [{"id": "m", "role": "user", "content": text}] if text else []
        body = {"threadId": thread, "runId": "r", "messages": messages, **more}
        return list(events_in(self.post("/api/ag-ui", json=body).raise_for_status().text.split("\n")))


def events_in(lines):
    return (json.loads(line[6:]) for line in lines if line.startswith("data: "))


def text_of(events):
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


@contextmanager
def running_app(folder, model, tools=(), hooks=(), store_options=None, **options):
    store = Conversations(Agent(model, tools=tools, hooks=hooks), folder / "chats.db", **(store_options or {}))
    app = chat_app(store, **(options if "authenticate" in options else {"token": TOKEN, **options}))
    with listening(app, store) as url, Client(url) as client:
        client.store = store
        yield client
