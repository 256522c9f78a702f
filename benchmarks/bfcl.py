"""Score a model on the Berkeley Function Calling Leaderboard's single-turn sets.

    python -m benchmarks.bfcl --model local:HuggingFaceTB/SmolLM2-1.7B-Instruct --size 40

`--way default` offers the functions as tools. `--way card` is the baseline for SmolLM2: the prompt in its model
card, and `json.loads` on what it writes between the tags.
"""

import argparse
import json
import re
from collections import Counter
from functools import cache
from pathlib import Path

from agent_core import Agent, IterationLimitError, Model
from agent_tools import Tool, calls

from .bfcl_data import FOLDER, SETS, Call, Question, is_right, sample

CARD = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@cache
def card_template() -> str:
    from huggingface_hub import hf_hub_download

    card = Path(hf_hub_download(CARD, "README.md")).read_text(encoding="utf-8")
    match = re.search(r'system_prompt = Template\("""(.*?)"""\)', card, re.DOTALL)
    if not match:
        raise SystemExit(f"The model card of {CARD} no longer holds its prompt for function calling.")
    return match[1]


def card_prompt(question: Question) -> str:
    tools = [{"type": "function", "function": function} for function in question.functions]
    return card_template().replace("{{ tools }}", json.dumps(tools))


def card_calls(reply: str) -> list[Call]:
    match = re.search(r"<tool_call>(.*?)</tool_call>", reply, re.DOTALL)
    try:
        return [(call["name"], dict(call["arguments"])) for call in json.loads(match[1])] if match else []
    except (ValueError, TypeError, KeyError):
        return []  # As in BFCL, a reply that cannot be decoded holds no call.


def ask_with_card(model: Model, question: Question) -> list[Call]:
    return card_calls(Agent(model, instructions=card_prompt(question)).run(question.text).text)


def ask_by_default(model: Model, question: Question) -> list[Call]:
    """The calls that the agent would run. The tools have no handlers, so the run pauses at its first valid calls.

    Where no call is expected, even an invalid one counts against the model.
    """
    tools = [Tool.from_schema(f["name"], f["description"], f["parameters"]) for f in question.functions]
    try:
        context = Agent(model, tools=tools, max_iterations=2).run(question.text).context
    except IterationLimitError as error:
        context = error.context
    made = [call for call in calls(context) if call.status == "pending" or not question.answer]
    return [(call.name, dict(call.arguments)) for call in made]


WAYS = {"default": ask_by_default, "card": ask_with_card}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=f"local:{CARD}")
    parser.add_argument("--base-url")
    parser.add_argument("--way", choices=WAYS, default="default")
    parser.add_argument("--size", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-tokens", type=int, default=512)
    parser.add_argument("--data", type=Path, default=FOLDER, help="the folder of BFCL's .jsonl files")
    parser.add_argument("--log", type=Path, help="a file of the calls made; a stopped run carries on from it")
    options = parser.parse_args(argv)
    if not options.data.is_dir():
        parser.error(f"BFCL's data is not at {options.data}. Pass --data.")

    model = Model(options.model, base_url=options.base_url, settings={"max_tokens": options.max_tokens})
    rows = map(json.loads, options.log.read_text().splitlines()) if options.log and options.log.exists() else ()
    logged = {row["id"]: row["calls"] for row in rows if (row["model"], row["way"]) == (options.model, options.way)}
    asked, right = Counter[str](), Counter[str]()
    for question in sample(options.size, options.seed, options.data):
        made = logged.get(question.id)
        if made is None:
            made = WAYS[options.way](model, question)
            if options.log:
                with options.log.open("a") as log:
                    row = {"id": question.id, "model": options.model, "way": options.way, "calls": made}
                    print(json.dumps(row), file=log)
        verdict = is_right(question, made)
        asked[question.set] += 1
        right[question.set] += verdict
        print(f"{'right' if verdict else 'WRONG'}  {question.id}", flush=True)
    for name in SETS:
        print(f"{name:<18} {right[name]:>4} of {asked[name]}")
    print(f"{'all':<18} {right.total():>4} of {asked.total()}")


if __name__ == "__main__":
    main()
