"""The Vercel AI SDK's own client, which refuses a malformed chunk, against the server."""

import base64
import json
import subprocess
from pathlib import Path

import pytest

from agent_core import Agent, Model, ProviderError, Reasoning
from agent_tools import Tool, agent_tool, tool
from tests.support.waiting import until
from tests.tools.app.server.support import DEADLINE, PNG, TOKEN, Gate, PacedModel, call, running_app
from tests.tools.conversations.support import texts


@tool(needs_approval=True)
def order(quantity: int):
    return {"ordered": quantity}


def broken():
    raise RuntimeError("the password is hunter2")


def converse(client, *steps):
    given = json.dumps({"url": f"{client.url}/api/ai-sdk", "token": TOKEN, "steps": steps})
    command = ["node", "ai_sdk_client.mjs", given]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=DEADLINE)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def parts(moment):
    shown = (part for part in moment["messages"][-1]["parts"] if part["type"] != "step-start")
    return [(part["type"], part.get("text") or part.get("output") or part.get("state")) for part in shown]


@pytest.mark.parametrize(("approved", "outcome"), [(True, {"ordered": 5}), (False, "output-denied")])
def test_a_call_is_decided(tmp_path, approved, outcome):
    model = PacedModel([Reasoning("Pens."), "One ", "moment.", call("broken"), call("order", quantity=5)], "Done.")
    with running_app(tmp_path, model, [order, broken]) as client:
        asked, answered = converse(client, ("send", {"text": "Pens"}), ("decide", {"approved": approved}))
    before = [("reasoning", "Pens."), ("text", "One moment."), ("tool-broken", "output-error")]
    assert parts(asked) == [*before, ("tool-order", "approval-requested")]
    assert parts(answered) == [*before, ("tool-order", outcome), ("text", "Done.")]
    assert len(answered["messages"]) == 2 and "hunter2" not in json.dumps(answered)


def test_a_call_inside_a_subagent_is_approved_and_the_browser_gives_a_result(tmp_path):
    clerk = Agent(PacedModel(call("order", quantity=2), "Ordered."), name="clerk", tools=[order])
    tools = [agent_tool(clerk, "Orders."), Tool.from_schema("locate", "Where the user is.", {"type": "object"})]
    with running_app(tmp_path, PacedModel(call("clerk", task="Pens"), call("locate"), "Done."), tools) as client:
        seen = converse(client, ("send", {"text": "Pens"}), ("decide", {"approved": True}), ("supply", "Oslo"))
        assert "Oslo" in client.store.get("chat").export()
    results = [("tool-clerk", "Ordered."), ("tool-order", {"ordered": 2}), ("tool-locate", "Oslo")]
    assert parts(seen[-1]) == [*results, ("text", "Done.")]


def test_an_error_another_answer_and_an_edit(tmp_path):
    restarted = ["Wrong", ProviderError("Overloaded", retryable=True)]
    model = PacedModel("One", ProviderError("No luck."), "Two", restarted, "Again", "Anew")
    file = {"type": "file", "mediaType": "image/png", "url": f"data:image/png;base64,{base64.b64encode(PNG).decode()}"}
    steps = [("send", {"text": "a", "files": [file]}), ("send", {"text": "b"}), ["regenerate"], ["regenerate"]]
    with running_app(tmp_path, Model(model, retry_delay=0)) as client:
        seen = converse(client, *steps, ("edit", "c"))
        chat = client.store.get("chat")
        assert texts(chat.context) == ["c", "Anew"]
        chat.switch_version(0, 0)
        assert texts(chat.context) == ["a", "One", "b", "Again"]
        assert chat.context.messages[0].parts[1].media_type == "image/png"
    assert "No luck." in seen[1]["error"]
    assert parts(seen[3]) == [("text", "Wrong"), ("data-void", None), ("text", "Again")]


def test_stopping_ends_the_turn_and_keeps_its_text(tmp_path):
    with running_app(tmp_path, PacedModel(["So far", Gate(), "never"])) as client:
        converse(client, ("stop", "Go"))
        chat = client.store.get("chat")
        until(lambda: not chat.is_running())
        assert texts(chat.context) == ["Go", "So far"]
