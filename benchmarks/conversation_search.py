"""What a search costs among many stored conversations.

    python benchmarks/conversation_search.py [--db URL] [--conversations 10000]

One owner has them all. Each has ten messages of 60 words, drawn by Zipf's law from 50,000. Figures are medians of five.
"""

from __future__ import annotations

import argparse
import random
import statistics
import time
from itertools import accumulate

from agent_core import Agent, Context, Message
from agent_core.testing import ScriptedModel
from agent_tools import Conversations

WORDS = [f"word{rank}" for rank in range(1, 50_001)]
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
SEARCHES = {
    "A rare word": "word40000",
    "Two words of middling frequency": "word300 word500",
    "A word that is in nearly every message": "word1",
    "The three commonest words": "word1 word2 word3",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", default="sqlite://")
    parser.add_argument("--conversations", type=int, default=10_000)
    options, chance = parser.parse_args(), random.Random(0)
    with Conversations(Agent(ScriptedModel()), options.db) as store:
        for _ in range(options.conversations):
            texts = (" ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=60)) for _ in range(10))
            store.create(owner="benchmark", context=Context([Message.user(text) for text in texts]))
        for name, words in SEARCHES.items():
            cpu, clock = [], []
            for _ in range(5):
                began = time.process_time(), time.perf_counter()
                page = store.search(words, owner="benchmark")
                cpu.append(time.process_time() - began[0])
                clock.append(time.perf_counter() - began[1])
            figures = f"{statistics.median(cpu) * 1000:.0f} ms of CPU, {statistics.median(clock) * 1000:.0f} ms in all"
            print(f"{name}: {len(page.items)} results, {figures}")


if __name__ == "__main__":
    main()
