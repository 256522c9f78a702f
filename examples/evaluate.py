"""Scores an agent with pydantic-evals, which needs only a function from an input to an output.

    pip install pydantic-evals
    python examples/evaluate.py --model anthropic:claude-sonnet-5-5

Replies are cached, so scoring again after a change to an evaluator is free.
"""

import argparse
import sys
from typing import Literal

from pydantic_evals import Case, Dataset, increment_eval_metric
from pydantic_evals.evaluators import EqualsExpected

from agent_core import Agent, ReplyCache

Team = Literal["billing", "delivery", "returns"]

TICKETS = Dataset(
    name="tickets",
    cases=[
        Case(name="charged twice", inputs="My card was charged twice.", expected_output="billing"),
        Case(name="late parcel", inputs="The parcel is a week late.", expected_output="delivery"),
        Case(name="wrong size", inputs="These shoes are too small.", expected_output="returns"),
    ],
    evaluators=[EqualsExpected()],
)


def main() -> None:
    parser = argparse.ArgumentParser(description="Scores an agent that routes tickets.")
    parser.add_argument("--model", default="anthropic:claude-sonnet-5-5")
    model = parser.parse_args().model
    agent = Agent(model, output=Team, instructions="Choose the ticket's team.", hooks=[ReplyCache("replies.jsonl")])

    async def route(ticket: str) -> Team:
        result = await agent.arun(ticket)
        increment_eval_metric("tokens", result.usage.total_tokens or 0)
        return result.output

    report = TICKETS.evaluate_sync(route, progress=False)
    report.print(include_output=True, include_durations=False)
    passed = sum(all(check.value for check in case.assertions.values()) for case in report.cases)
    if passed < len(TICKETS.cases):
        sys.exit(f"Only {passed} of {len(TICKETS.cases)} cases passed.")


if __name__ == "__main__":
    main()
