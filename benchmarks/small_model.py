"""Ask an agent with four tools and default settings twenty questions, and check its final answers.

python -m benchmarks.small_model
python -m benchmarks.small_model --model llamacpp:smollm2 --base-url http://127.0.0.1:8080
"""

import argparse
import re
import time

from agent_core import Agent, AgentError, Model
from agent_tools import calls, tool

from .questions import campus, shop

SETS = {"campus": campus, "shop": shop}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--base-url")
    parser.add_argument("--set", choices=SETS, default="campus", help="campus is held out, and shop is for tuning")
    options = parser.parse_args(argv)

    lookups = [tool(each, read_only=True) for each in SETS[options.set].TOOLS]
    agent = Agent(Model(options.model, base_url=options.base_url), tools=lookups)
    questions, right = SETS[options.set].QUESTIONS, 0
    for question in questions:
        began = time.monotonic()
        try:
            result = agent.run(question.text)
        except AgentError as error:
            print(f"WRONG  {question.text}\n       {error}", flush=True)
            continue
        verdict = all(re.search(pattern, result.text, re.IGNORECASE) for pattern in question.expected)
        right += verdict
        print(
            f"{'right' if verdict else 'WRONG'}  {question.text}  ({question.kind}, {time.monotonic() - began:.0f} s)"
        )
        for call in calls(result.context):
            print(f"       {call.name} {call.arguments}: {call.status}")
        print(f"       {result.text!r}", flush=True)
    print(f"{right} of {len(questions)}")


if __name__ == "__main__":
    main()
