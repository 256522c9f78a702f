"""The Vercel AI SDK's own client, which refuses a malformed chunk, against the server."""

import base64
import json
import subprocess
from pathlib import Path

import pytest

from agent_core import Agent, Media, Model, ProviderError, Reasoning, Summary
from agent_tools import Conversations, Tool, agent_tool, chat_app, planning, tool
from tests.support.waiting import until
from tests.tools.app.server.support import DEADLINE, PNG, TOKEN, Client, Gate, PacedModel, call, listening, running_app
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
        steps = ("send", {"text": "Pens"}), ["load"], ("decide", {"approved": approved}), ["load"]
        asked, asked_when_loaded, answered, loaded = converse(client, *steps)
    assert [parts(asked_when_loaded), parts(loaded)] == [parts(asked), parts(answered)]
    before = [("reasoning", "Pens."), ("text", "One moment."), ("tool-broken", "output-error")]
    assert parts(asked) == [*before, ("tool-order", "approval-requested")]
    assert parts(answered) == [*before, ("tool-order", outcome), ("text", "Done.")]
    assert len(answered["messages"]) == 2 and "hunter2" not in json.dumps(answered)


def test_a_call_inside_a_subagent_is_approved_and_the_browser_gives_a_result(tmp_path):
    clerk = Agent(PacedModel(call("order", quantity=2), "Ordered."), name="clerk", tools=[order])
    tools = [agent_tool(clerk, "Orders."), Tool.from_schema("locate", "Where the user is.", {"type": "object"})]
    with running_app(tmp_path, PacedModel(call("clerk", task="Pens"), call("locate"), "Done."), tools) as client:
        seen = converse(
            client, ("send", {"text": "Pens"}), ["load"], ("decide", {"approved": True}), ("supply", "Oslo")
        )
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
    assert parts(seen[3]) == [("text", "Again")]


def test_stopping_ends_the_turn_and_keeps_its_text(tmp_path):
    with running_app(tmp_path, PacedModel(["So far", Gate(), "never"])) as client:
        converse(client, ("stop", "Go"))
        chat = client.store.get("chat")
        until(lambda: not chat.is_running())
        assert texts(chat.context) == ["Go", "So far"]


def test_a_conversation_from_elsewhere_is_loaded_and_edited(tmp_path):
    with running_app(tmp_path, PacedModel("One", "Two", "Again", "Anew")) as client:
        chat = client.store.open("chat")
        chat.send(["a", Media.from_bytes(PNG, "image/png")])
        chat.send("b")
        loaded, again, _ = converse(client, ["load"], ["regenerate"], ("edit", "c"))
        assert texts(chat.context) == ["c", "Anew"]
    assert [message["role"] for message in loaded["messages"]] == ["user", "assistant"] * 2
    assert loaded["messages"][0]["parts"][1]["url"] == f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    assert (len(again["messages"]), parts(again)) == (4, [("text", "Again")])


def test_the_plan_and_a_summary_reach_the_client_and_are_there_after_loading(tmp_path):
    plans = [call("update_plan", steps=[{"text": "Read", "status": status}]) for status in ("pending", "done")]
    replies = iter([*plans, "word " * 3000, "Short.", "Last."])
    model = PacedModel(default=lambda request: next(replies) if request.purpose == "reply" else "They talked.")
    store = Conversations(Agent(model, tools=[planning()], compaction=Summary(2000)), tmp_path / "chats.db")
    with listening(chat_app(store, token=TOKEN), store) as url, Client(url) as client:
        *_, live, loaded = converse(client, *(("send", {"text": text}) for text in "abc"), ["load"])
    for moment in (live, loaded):
        data = [part["data"] for message in moment["messages"] for part in message["parts"] if "data" in part]
        assert data[0] == {"steps": [{"text": "Read", "status": "done"}]}
        assert (data[-1]["kind"], "They talked." in data[-1]["summary"]) == ("summary", True)
