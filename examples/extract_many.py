"""Extracts typed data from every text file in a folder. It needs only core.

    python examples/extract_many.py orders/ --model anthropic:claude-sonnet-5-5 > orders.jsonl

If it is stopped or killed, run the same command again. Replies that were paid for come from the cache.
"""

import argparse
import json
import sys
from dataclasses import asdict, dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

from agent_core import Agent, AgentError, Model, ReplyCache


@dataclass
class Order:
    number: int
    placed: date
    total: Decimal


def main() -> None:
    parser = argparse.ArgumentParser(description="Extracts an order from each text file in a folder.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="anthropic:claude-sonnet-5-5")
    parser.add_argument("--base-url")
    parser.add_argument("--cache", default="replies.jsonl")
    parser.add_argument("--concurrency", type=int, default=32)
    options = parser.parse_args()

    # The model is given no limit. It learns the provider's from the first refusals.
    model = Model(options.model, base_url=options.base_url)
    agent = Agent(model, output=Order, instructions="Copy the order's details.", hooks=[ReplyCache(options.cache)])
    paths = sorted(options.folder.glob("*.txt"))
    if not paths:
        sys.exit(f"There are no .txt files in {options.folder}.")
    failures = 0
    for path, outcome in zip(paths, agent.map(paths, concurrency=options.concurrency), strict=True):
        if isinstance(outcome, AgentError) or outcome.status != "done":
            failures += 1
            fields = {"error": str(outcome) if isinstance(outcome, AgentError) else "The reply was cut short."}
        else:
            fields = asdict(outcome.output)
        print(json.dumps({"file": path.name, **fields}, default=str))
    if failures:
        sys.exit(f"{failures} of {len(paths)} documents failed.")


if __name__ == "__main__":
    main()
