"""Measures bulk work: a burst against a rate limit, memory over many inputs, and a job that is killed halfway.

python -m benchmarks.bulk burst|memory|killed
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from agent_core import Agent, AgentError
from tests.support.limits import bucket, limited
from tests.support.server import Server

EXAMPLE = Path(__file__).parents[1] / "examples" / "extract_many.py"
RATE = 50
REPLY_SECONDS = 0.05


def burst(runs=1000):
    def answer(_):
        time.sleep(REPLY_SECONDS)
        return "Hi"

    for told in ("nothing", "retry-after", "per_minute"):
        with Server(limited(bucket(RATE, RATE), answer, retry_after=told == "retry-after")) as server:
            model = server.model(retry_delay=0.5, per_minute=RATE * 60 if told == "per_minute" else None)
            began = time.monotonic()
            lost = sum(isinstance(outcome, AgentError) for outcome in Agent(model).map(["Go"] * runs, concurrency=runs))
            seconds = time.monotonic() - began
            yield {"told": told, "lost": lost, "seconds": seconds, "refused": len(server.requests) - runs + lost}


def memory(inputs=100_000):
    async def echo(request):
        return request.messages[-1].text

    for count, _ in enumerate(Agent(echo).map(f"{number} {'x' * 1000}" for number in range(inputs)), 1):
        if count in (inputs // 100, inputs // 10, inputs):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            yield {"inputs": count, "peak_mb": peak, "cpu_seconds": time.process_time()}


def order(number):
    return {"number": number, "placed": f"2026-03-{number % 28 + 1:02}", "total": f"{number}.50"}


def killed(documents=5000, rate=RATE, concurrency=32):
    """Runs the example, kills it once half of the documents are paid for, and runs it again."""
    paid, halfway = [], threading.Event()

    def answer(request):
        number = int(re.search(r"Order (\d+)", request.raw.decode())[1])
        paid.append(number)
        if len(paid) >= documents // 2:
            halfway.set()
        time.sleep(REPLY_SECONDS)
        return json.dumps(order(number))

    with tempfile.TemporaryDirectory() as folder, Server(limited(bucket(rate, rate / 5), answer)) as server:
        for number in range(documents):
            text = "Order {number} of {placed} comes to {total}.".format(**order(number))
            Path(folder, f"{number:06}.txt").write_text(text)
        command = [sys.executable, EXAMPLE, ".", "--model", "openai-chat:m", "--base-url", f"{server.url}/v1"]
        command += ["--concurrency", str(concurrency)]
        options = {"cwd": folder, "env": os.environ | {"OPENAI_API_KEY": "test-key"}}
        began = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as first:
            while first.poll() is None and not halfway.wait(0.2):
                pass
            first.kill()
        paid_at_kill = len(paid)
        lines = subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout.splitlines()
        yield {
            "right": sum(json.loads(line) == {"file": f"{at:06}.txt", **order(at)} for at, line in enumerate(lines)),
            "paid_at_kill": paid_at_kill,
            "paid_twice": sum(times - 1 for times in Counter(paid).values()),
            "refused": len(server.requests) - len(paid),
            "seconds": time.monotonic() - began,
        }


if __name__ == "__main__":
    scenarios = {"burst": burst, "memory": memory, "killed": killed}
    parser = argparse.ArgumentParser(description="Measures bulk work.")
    parser.add_argument("scenario", choices=scenarios)
    for figures in scenarios[parser.parse_args().scenario]():
        print(json.dumps(figures), flush=True)
