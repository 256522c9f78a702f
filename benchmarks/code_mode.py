"""A job over 200 records, done with plain calls and with code: the model calls and the tokens that are sent.

python benchmarks/code_mode.py                       # a scripted model
python benchmarks/code_mode.py --model local:HuggingFaceTB/SmolLM3-3B --show
"""

import argparse
import json
import random
import time
from typing import Literal, TypedDict

from agent_core import Agent, AgentError, Hook, Model, Text
from agent_core.extend import charges_in
from agent_core.testing import ScriptedModel
from agent_tools import Toolbox, ToolCall, calls, code_mode

QUESTION = "What is the sum of total_cents over all the orders whose status is late? Answer with the number."
CODE = """\
import asyncio
orders = await asyncio.gather(*[get_order(id) for id in await list_orders()])
sum(order["total_cents"] for order in orders if order["status"] == "late")"""
CALLS_A_REPLY = {"one-by-one": 1, "by-20": 20, "all-at-once": 10**6}


class Order(TypedDict):
    id: int
    customer: str
    city: str
    status: Literal["paid", "open", "late"]
    items: list[str]
    total_cents: int


def make_orders(count):
    draw = random.Random(0)
    return {
        id: Order(
            id=id,
            customer=f"customer{draw.randrange(1000)}@example.com",
            city=draw.choice(["Lyon", "Porto", "Leeds", "Graz"]),
            status=draw.choice(["paid", "open", "late"]),
            items=draw.sample(["desk", "lamp", "chair", "shelf", "rug"], 2),
            total_cents=draw.randrange(1000, 90000),
        )
        for id in range(1001, 1001 + count)
    }


def tools_for(orders):
    async def list_orders() -> list[int]:
        """The ids of all the orders."""
        return list(orders)

    async def get_order(id: int) -> Order:
        """One order."""
        return orders[id]

    return [list_orders, get_order]


def script(way, ids):
    """Its answer comes from the results that it was sent, so a wrong one shows."""
    if way == "code":
        return ScriptedModel(ToolCall("", "run_code", {"code": CODE}), lambda r: r.messages[-1].parts[0].text)

    def answer(request):
        values = [getattr(part, "value", None) for message in request.messages for part in message.parts]
        return Text(str(sum(v["total_cents"] for v in values if isinstance(v, dict) and v["status"] == "late")))

    size = CALLS_A_REPLY[way]
    replies = [[ToolCall("", "get_order", {"id": id}) for id in ids[i : i + size]] for i in range(0, len(ids), size)]
    return ScriptedModel(ToolCall("", "list_orders"), *replies, answer)


class Sent(Hook):
    """A scripted model has no tokenizer, so this takes four characters for a token, the tools' definitions included."""

    tokens = 0

    def __init__(self, tools):
        self.definitions = sum(len(t.name + t.description + json.dumps(t.parameters)) for t in tools)

    async def wrap_model_call(self, run, request, call_next):
        self.tokens += (self.definitions + sum(message.size for message in request.messages)) // 4
        return await call_next(request)


def measure(way, orders, model, show):
    toolbox = Toolbox([code_mode(tools_for(orders))] if way == "code" else tools_for(orders))
    sent = Sent(toolbox.tools or toolbox.groups[0].tools)
    steps = 6 if model and way == "code" else len(orders) + 2
    agent = Agent(model or script(way, list(orders)), tools=toolbox, hooks=[sent], max_iterations=steps)
    began = time.perf_counter()
    try:
        result = agent.run(QUESTION)
        context, answer = result.context, result.text
    except AgentError as error:
        context, answer = error.context, f"{type(error).__name__}: {error}"
    seconds = time.perf_counter() - began
    if show:
        print(*(f"{message.role}: {part}" for message in context.messages for part in message.parts), sep="\n")
    tokens = (context.usage.input_tokens or 0) if model else sent.tokens
    expected = sum(order["total_cents"] for order in orders.values() if order["status"] == "late")
    verdict = "right" if str(expected) in answer.replace(",", "") else f"wrong: {answer[:200]!r}"
    print(f"| {way} | {len(charges_in(context))} | {len(calls(context))} | {tokens:,} | {seconds:.2f} | {verdict} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="A real model in place of the script. It chooses its own way to make calls.")
    parser.add_argument("--base-url")
    parser.add_argument("--records", type=int, default=200)
    parser.add_argument("--ways", nargs="+", choices=["code", *CALLS_A_REPLY])
    parser.add_argument("--show", action="store_true", help="Print each conversation.")
    options = parser.parse_args()
    model = options.model and Model(options.model, base_url=options.base_url)
    print("| Way | Model calls | Tool calls | Tokens sent | Seconds | Answer |\n|---|---|---|---|---|---|")
    for way in options.ways or (["code"] if model else [*CALLS_A_REPLY, "code"]):
        measure(way, make_orders(options.records), model, options.show)


if __name__ == "__main__":
    main()
