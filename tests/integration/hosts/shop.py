"""One agent, as a web app, a Celery task and a module for other hosts. Its model is at SHOP_URL."""

import asyncio
import json
import os
import time
from pathlib import Path

from agent_core import Agent, Model
from agent_tools import tool

FOLDER = Path(os.environ["SHOP_FOLDER"])


@tool
def charge(seconds: float = 0) -> str:
    """Charges the card."""
    with (FOLDER / "charges").open("a") as charges:
        charges.write(".")
    time.sleep(seconds)
    return "charged"


agent = Agent(
    Model("openai-chat:m", base_url=os.environ["SHOP_URL"], api_key="test-key"), tools=[charge], max_iterations=500
)


async def asgi(scope, receive, send):
    if scope["path"] == "/sync":
        text = (await asyncio.to_thread(agent.run, "Buy")).text
    elif scope["path"] == "/stream":
        text = [event async for event in agent.astream("Buy")][-1].result.text
    else:
        text = (await agent.arun("Buy")).text
    await send({"type": "http.response.start", "status": 200})
    loop = type(asyncio.get_running_loop()).__module__
    await send({"type": "http.response.body", "body": json.dumps({"text": text, "loop": loop}).encode()})


def warmed_up():
    """A run before the fork leaves the workers a loop and a connection that are not theirs."""
    agent.run("Buy")
    return wsgi


def wsgi(environ, start_response):
    text = agent.run("Buy").text
    start_response("200 OK", [])
    return [json.dumps({"text": text, "pid": os.getpid()}).encode()]
