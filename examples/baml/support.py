"""A BAML function as an agent's model. BAML writes the prompt and types the reply; the agent runs the tool.

    pip install "baml-py==0.226.*" pydantic
    cd examples/baml
    baml-cli generate
    export OPENAI_BASE_URL=https://api.openai.com/v1 OPENAI_API_KEY=...
    python support.py "Where is order 1042?"

It needs the tools extra.
"""

import csv
import sys
from pathlib import Path
from typing import Any

from baml_client.async_client import b
from baml_client.types import Answer, Turn

from agent_core import Agent, AgentError, Request
from agent_tools import ToolError


def look_up_order(number: int) -> dict[str, str]:
    """Gives an order's item and status."""
    with Path(__file__).with_name("orders.csv").open(encoding="utf-8-sig", newline="") as file:
        for order in csv.DictReader(file):
            if order["number"] == str(number):
                return order
    raise ToolError(f"There is no order {number}.")


async def baml(request: Request) -> str | dict[str, Any]:
    step = await b.NextStep([Turn(role=message.role, text=message.text) for message in request.messages])
    if isinstance(step, Answer):
        return step.text
    # A reply of this shape is a call. It is validated, run and recorded like any other.
    return {"name": step.action, "arguments": step.model_dump(exclude={"action"})}


agent = Agent(baml, tools=[look_up_order])

if __name__ == "__main__":
    try:
        print(agent.run(" ".join(sys.argv[1:])).text)
    except AgentError as error:
        sys.exit(f"Error: {error}")
