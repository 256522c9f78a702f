"""A stored job that goes wrong, for the inspector: a summary loses a rule, and the model then breaks it."""

import json
import os
import re
from contextlib import suppress

from agent_core import Agent, AgentError, Hook, Prices, Summary
from agent_tools import Conversations, ToolError, agent_tool, tool
from tests.support.replies import Reply, call
from tests.support.server import Raw, error

RULE = "Never post to account 4417."
HOSTILE = "<img src=x onerror=alert(1)>\x1b[31m"


def seed(server, url, invoices):
    last_request = {}

    def reply(request):
        text = request.raw.decode()
        if "tools" not in request.body:
            return Reply("The user wants all invoices posted. They have been posted in order, so far.")
        if "look_up" in text:
            return Reply(f"Known. {RULE}") if "tool_result" in text else call("look_up", supplier="Acme")
        if "Refund" in text or "Hello" in text:
            return call("refund", order=7, note=HOSTILE) if "Refund" in text else Reply("Hello.")
        done = max(map(int, re.findall(r"Invoice (\d+):", text)), default=0)
        if done == 2 and RULE not in text:
            return call("auditor", task="Check the supplier of invoice 2.")
        if "is frozen" in text:
            return None
        return call("post", invoice=done + 1, account=4417 if done == invoices and RULE not in text else 1200)

    def with_a_cache(request):
        if (answer := reply(request)) is None:
            return error(400, "Your credit balance is too low.")
        prompt = json.dumps([request.body.get(name) for name in ("tools", "system", "messages")])
        prompt = re.sub(r', "cache_control": {.*?}', "", prompt)
        cached = len(os.path.commonprefix([prompt, last_request.get(prompt[:60], "")])) // 4  # noqa: RUF071
        last_request[prompt[:60]] = prompt
        usage = {"input_tokens": len(prompt) // 4 - cached, "cache_read_input_tokens": cached, "output_tokens": 40}
        return Raw(answer.body("anthropic") | {"usage": usage})

    def post(invoice: int, account: int):
        if account == 4417:
            raise ToolError("Account 4417 is frozen.")
        return f"Invoice {invoice}: posted to {account}.\n" + "Line: 1 pallet of paper, 120.00 EUR.\n" * 12

    class Clock(Hook):
        def on_checkpoint(self, run):
            if run.iteration == invoices // 3:
                run.instructions = "You keep the books. It is Tuesday."

    server.default = with_a_cache
    model = server.model("anthropic", prices=Prices(3, 15, cached=0.3))
    auditor = Agent(model, name="auditor", tools=[tool(lambda supplier: "Known since 2019.", name="look_up")])
    refund = tool(lambda order, note: "Refunded.", name="refund", needs_approval=True)
    agent = Agent(
        model,
        name="clerk",
        instructions="You keep the books. It is Monday.",
        tools=[post, refund, agent_tool(auditor, "Checks suppliers.")],
        hooks=[Clock()],
        compaction=Summary(invoices * 100),
        max_iterations=invoices + 9,
    )
    with Conversations(agent, url, record=True) as store:
        store.open("greeting", owner="ann").send("Hello")
        store.open("ticket", owner="bob").send(f"Refund order 7. {HOSTILE}")
        with suppress(AgentError):
            store.open("books", owner="ann").send("Post this month's invoices.")
