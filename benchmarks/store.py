"""What one stored turn costs, early and late in a conversation.

    python benchmarks/store.py [--db URL] [--turns 100 1000]

A turn is a 1 kB message, one tool call with a 1 kB result, and a 1 kB answer, from a model that takes no time.
The last 50 turns before each mark are timed, beside the same turns with no store. Then one more is counted.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import sqlalchemy as sa

from agent_core import Agent, Context, Message, ModelFinished, Request, Text
from agent_core.extend import Events, Provider
from agent_tools import Conversations, ToolCall

KILOBYTE = "word " * 200
SAMPLE = 50


class Instant(Provider):
    name = model = "instant"
    format = "neutral"
    numbers = count()

    async def generate(self, request: Request) -> Events:
        asked = request.messages[-1].role == "user"
        part = ToolCall("", "look_up", {"number": next(self.numbers)}) if asked else Text(KILOBYTE)
        yield ModelFinished(Message("assistant", (part,)))


async def look_up(number: int) -> str:
    return KILOBYTE


class Traffic:
    """Counts a turn's statements, and the characters of their text and values, but for BEGIN and PRAGMA."""

    def __init__(self) -> None:
        self.statements = self.sent = 0

    def of(self, action: Callable[[], object]) -> str:
        """Never while timing, since a listener makes each statement dearer."""
        sa.event.listen(sa.Engine, "before_cursor_execute", self._count)
        action()
        sa.event.remove(sa.Engine, "before_cursor_execute", self._count)
        return f"{self.statements} | {self.sent / 1000:.1f}"

    def _count(self, connection: object, cursor: object, statement: str, values: object, *_: object) -> None:
        if statement.startswith(("BEGIN", "PRAGMA")) or "watcher" in threading.current_thread().name:
            return
        self.statements += 1
        self.sent += len(statement) + len(str(values))


def timed(action: Callable[[], object]) -> tuple[float, float]:
    """Milliseconds on the clock, and of this process's CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    action()
    return 1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - cpu)


def medians(samples: list[tuple[float, float]]) -> str:
    wall, cpu = map(statistics.median, zip(*samples[-SAMPLE:], strict=True))
    return f"{wall:.1f} ({cpu:.1f})"


def measure(url: str | Path, marks: list[int]) -> None:
    agent = Agent(Instant(), tools=[look_up])
    print("| Turns | Stored turn, ms (CPU) | No store, ms (CPU) | Statements | kB sent | First load, ms (CPU) |")
    print("|---|---|---|---|---|---|")
    with Conversations(agent, url) as store:
        chat, stored = store.create(owner="benchmark"), []
        try:
            for turn in range(1, max(marks) + 1):
                stored.append(timed(lambda: chat.send(KILOBYTE)))
                if turn in marks:
                    sent = Traffic().of(lambda: chat.send(KILOBYTE))
                    plain, load = without_store(agent, chat.context), first_load(agent, url, chat.id)
                    print(f"| {turn:,} | {medians(stored)} | {plain} | {sent} | {load} |", flush=True)
        finally:
            chat.delete()


def without_store(agent: Agent[str], context: Context) -> str:
    def turn() -> None:
        nonlocal context
        context = agent.run(KILOBYTE, context=context).context

    return medians([timed(turn) for _ in range(SAMPLE)])


def first_load(agent: Agent[str], url: str | Path, id: str) -> str:
    def once() -> tuple[float, float]:
        with Conversations(agent, url) as store:
            chat = store.get(id, owner="benchmark")
            return timed(lambda: chat.context)

    return medians([once() for _ in range(3)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--db", help="by default a temporary SQLite file")
    parser.add_argument("--turns", type=int, nargs="+", default=[100, 1000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(arguments.db or Path(folder, "benchmark.db"), arguments.turns)
