"""One measurement, in a process of its own. It takes its job as JSON and prints its figures as JSON."""

import asyncio
import gc
import json
import os
import resource
import sys
import tempfile
import threading
import time

from . import agents, invoices, stored


def make_tools(count, made_calls):
    def numbered(number):
        async def find(key: str, limit: int = 5) -> str:
            """Find a record.

            Args:
                key: What the record is filed under.
                limit: How many rows to give at most.
            """
            made_calls[0] += 1
            return key[:1000].ljust(1000, "-")

        find.__name__ = find.__qualname__ = f"find_{number}"
        return find

    return [numbered(number) for number in range(count)]


def holdings():
    """What would grow in a leak."""
    gc.collect()
    return {
        "objects": len(gc.get_objects()),
        "descriptors": len(os.listdir("/dev/fd")),
        "threads": threading.active_count(),
        "tasks": len(asyncio.all_tasks()),
    }


async def measure(library, origin, steps=0, words=1, delay=0, argument_bytes=0, tools=10, **job):
    streamed, rounds, at_once, made_calls = job.get("streamed", False), job.get("rounds", 1), job.get("at_once", 1), [0]
    url = f"{origin}/{steps}/{words}/{delay}/{argument_bytes}/v1"
    output = invoices.invoice_type(job["output"]) if "output" in job else None
    if job.get("stored"):
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        ask = getattr(stored, library)(url, make_tools(tools, made_calls), f"{folder.name}/chats.db")
    else:
        ask = getattr(agents, library)(url, make_tools(tools, made_calls), output, **job.get("options", {}))
    for _ in range(job.get("warm", 0)):
        await ask(streamed)
        made_calls[0] = 0
    before = job.get("leaks") and holdings()
    cpu, wall = time.process_time(), time.perf_counter()
    for _ in range(rounds):
        for answer in await asyncio.gather(*(ask(streamed) for _ in range(at_once))):
            if output:
                assert isinstance(answer, output) and len(answer.lines) == invoices.LINES, "wrong invoice"
            else:
                assert answer.split() == ["w"] * words, f"wrong answer: {answer[:80]!r}"
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    assert made_calls[0] == steps * rounds * at_once, f"{made_calls[0]} calls were made"
    return {
        "process ms": 1e3 * time.process_time(),
        "ms a call": 1e3 * cpu / (rounds * at_once * (steps + 1)),
        "ms a turn": 1e3 * cpu / rounds,
        "µs a chunk": 1e6 * cpu / (rounds * (words or 1)),
        "cpu s": cpu,
        "wall s": wall,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
        "growth": before and {name: count - before[name] for name, count in holdings().items()},
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(measure(**json.loads(sys.argv[1])))), flush=True)
    os._exit(0)  # A peer's database thread would keep the process alive.
