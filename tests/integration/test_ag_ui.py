"""The official AG-UI client, which checks the form and the order of every event, against the server."""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from agent_core import Agent, Model, ProviderError, Reasoning
from agent_tools import Conversations, ToolContext, agent_tool
from tests.integration.store_servers import temporal_server
from tests.integration.test_temporal import working
from tests.tools.app.server.support import DEADLINE, TOKEN, PacedModel, call, order, running_app

CLIENT = """
import { HttpAgent } from "@ag-ui/client";

const { url, token, answer } = JSON.parse(process.argv[1]);
const agent = new HttpAgent({ url, headers: { Authorization: `Bearer ${token}` }, threadId: "thread" });
const outcomes = [];
agent.subscribe({ onRunFinishedEvent: ({ event }) => void outcomes.push(event.outcome) });
agent.addMessage({ id: "mine", role: "user", content: "Order pens" });
await agent.runAgent();
await agent.runAgent({ resume: outcomes[0].interrupts.map(({ id }) => ({ interruptId: id, ...answer })) });
console.log(JSON.stringify({ outcomes, messages: agent.messages }));
"""


APPROVAL = {"status": "resolved", "payload": {"approved": True}}


def converse(folder, model, answer, tools=(order,), script=CLIENT, **store_options):
    with running_app(folder, Model(model, retry_delay=0), tools, store_options=store_options) as client:
        given = json.dumps({"url": f"{client.url}/api/ag-ui", "token": TOKEN, "answer": answer})
        command = ["node", "--input-type=module", "--eval", script, given]
        done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=DEADLINE)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        (APPROVAL, "ordered 50"),
        ({"status": "resolved", "payload": {"approved": True, "editedArgs": {"quantity": 5}}}, "ordered 5"),
        ({"status": "cancelled"}, "The user denied this call, so it was not run."),
    ],
)
def test_a_run_with_an_approval_completes(tmp_path, answer, result):
    model = PacedModel([Reasoning("They want pens."), "One ", "moment.", call("order", quantity=50)], ["All ", "done."])
    seen = converse(tmp_path, model, answer)
    assert [outcome["type"] for outcome in seen["outcomes"]] == ["interrupt", "success"]
    assert [(message["role"], message["content"]) for message in seen["messages"]] == [
        ("user", "Order pens"),
        ("reasoning", "They want pens."),
        ("assistant", "One moment."),
        ("tool", result),
        ("assistant", "All done."),
    ]
    (made,) = seen["messages"][2]["toolCalls"]
    assert made["id"] == seen["outcomes"][0]["interrupts"][0]["toolCallId"] == seen["messages"][3]["toolCallId"]
    assert made["function"] == {"name": "order", "arguments": '{"quantity":50}'}


def test_a_call_inside_a_subagent_is_approved(tmp_path):
    clerk = Agent(PacedModel(call("order", quantity=2), "Ordered."), name="clerk", tools=[order])
    seen = converse(tmp_path, PacedModel(call("clerk", task="Pens"), "Done."), APPROVAL, [agent_tool(clerk, "Orders.")])
    _, inner = seen["messages"][1]["toolCalls"]
    assert inner["id"] == seen["outcomes"][0]["interrupts"][0]["toolCallId"]
    assert inner["function"] == {"name": "order", "arguments": '{"quantity":2}'}
    assert [message["content"] for message in seen["messages"][2:]] == ["ordered 2", "Ordered.", "Done."]


def test_the_client_drops_the_text_of_a_restarted_model_call(tmp_path):
    model = PacedModel([call("order", quantity=1)], ["Wrong", ProviderError("Overloaded", retryable=True)], "Right")
    seen = converse(tmp_path, model, APPROVAL)
    assert [message.get("content") for message in seen["messages"]] == ["Order pens", None, "ordered 1", "Right"]


def test_the_same_run_completes_on_a_temporal_worker(tmp_path):
    on_worker, on_server = PacedModel([call("order", quantity=2)], ["All ", "done."]), PacedModel()
    agent = Agent(on_worker, tools=[order])
    with (
        temporal_server() as address,
        Conversations(agent, tmp_path / "chats.db", temporal=address) as store,
        working(store),
    ):
        seen = converse(tmp_path, on_server, APPROVAL, temporal=address)
    assert [message.get("content") for message in seen["messages"]] == ["Order pens", None, "ordered 2", "All done."]
    assert (len(on_worker.requests), on_server.requests) == (2, [])


CLIENT_WITH_TOOLS = """
import { HttpAgent } from "@ag-ui/client";

const { url, token } = JSON.parse(process.argv[1]);
const headers = { Authorization: `Bearer ${token}` };
const agent = new HttpAgent({ url, headers, threadId: "thread", initialState: { basket: ["ink"] } });
const parameters = { type: "object", properties: { colour: { type: "string" } } };
const tools = [{ name: "paint", description: "Paints the page.", parameters }];
const own = { tools, context: [{ description: "Page", value: "/pens" }] };
agent.addMessage({ id: "mine", role: "user", content: "Pens, in red" });
await agent.runAgent(own);
const { id } = agent.messages.flatMap(({ toolCalls = [] }) => toolCalls).find((made) => made.function.name === "paint");
agent.addMessage({ id: "result", role: "tool", toolCallId: id, content: "painted" });
await agent.runAgent(own);
console.log(JSON.stringify({ state: agent.state, messages: agent.messages }));
"""


def add_to_basket(item: str, context: ToolContext):
    basket = context.run.context.state["ag_ui.state"]["basket"]
    context.run.set_state({"ag_ui.state": {"basket": [*basket, item]}})
    return "added"


@pytest.mark.parametrize("on_temporal", [False, True])
def test_the_client_brings_its_tools_context_and_state(tmp_path, on_temporal):
    model = PacedModel([call("add_to_basket", item="pens"), call("paint", colour="red")], "Done.")
    with ExitStack() as stack:
        options = {"temporal": stack.enter_context(temporal_server())} if on_temporal else {}
        if on_temporal:
            store = Conversations(Agent(model, tools=[add_to_basket]), tmp_path / "chats.db", **options)
            stack.enter_context(working(stack.enter_context(store)))
        seen = converse(tmp_path, model, None, [add_to_basket], CLIENT_WITH_TOOLS, **options)
    assert seen["state"] == {"basket": ["ink", "pens"]}
    assert [message.get("content") for message in seen["messages"]] == [
        "Pens, in red",
        None,
        "added",
        "painted",
        "Done.",
    ]
    assert sorted(model.offered(0)) == ["add_to_basket", "paint"]
    assert "/pens" in model.requests[0].instructions and "ink" in model.requests[0].instructions
    assert "painted" in repr(model.requests[1].messages)
