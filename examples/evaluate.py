"""Scores an agent with pydantic-evals, which needs only a function from an input to an output.

    pip install pydantic-evals
    python examples/evaluate.py --model anthropic:claude-sonnet-5-5

Replies are cached, so scoring again after a change to an evaluator is free. To try other instructions on saved
conversations, add --saved chat.json. RecordedCalls then answers the calls, so no mail is sent again.
"""

import argparse
import sys
from pathlib import Path
from typing import Literal

from pydantic_evals import Case, Dataset, increment_eval_metric
from pydantic_evals.evaluators import EqualsExpected

from agent_core import Agent, Context, ReplyCache
from agent_tools import calls
from agent_tools.testing import RecordedCalls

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


def mail_team(team: Team) -> str:
    """Tells a team that it has an urgent ticket."""
    print(f"A mail has gone to {team}.")  # Yours would send it.
    return "Sent."


def try_on(saved: Context, agent: Agent[Team]) -> None:
    """Asks a saved conversation's first question again, and shows what the agent does with it now."""
    result = agent.copy(hooks=[*agent.hooks, RecordedCalls(saved)]).run(context=Context(saved.messages[:1]))
    print(f"Before: {saved.messages[-1].text!r}. Now: {result.text!r}.")
    for call in calls(result.context):
        print(f"  {call.name}({call.arguments}): {call.result}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Scores an agent that routes tickets.")
    parser.add_argument("--model", default="anthropic:claude-sonnet-5-5")
    parser.add_argument("--instructions", default="Choose the ticket's team. Mail it if the ticket is urgent.")
    parser.add_argument("--saved", type=Path, nargs="+", default=[], help="Files of chat.context.to_json().")
    options = parser.parse_args()
    hooks = [ReplyCache("replies.jsonl")]
    agent = Agent(options.model, output=Team, instructions=options.instructions, tools=[mail_team], hooks=hooks)
    for path in options.saved:
        try_on(Context.from_json(path.read_bytes()), agent)
    scored = agent.copy(tools=[])  # These tickets are made up, so nobody is to hear of them.

    async def route(ticket: str) -> Team:
        result = await scored.arun(ticket)
        increment_eval_metric("tokens", result.usage.total_tokens or 0)
        return result.output

    report = TICKETS.evaluate_sync(route, progress=False)
    report.print(include_output=True, include_durations=False)
    passed = sum(all(check.value for check in case.assertions.values()) for case in report.cases)
    if passed < len(TICKETS.cases):
        sys.exit(f"Only {passed} of {len(TICKETS.cases)} cases passed.")


if __name__ == "__main__":
    main()
