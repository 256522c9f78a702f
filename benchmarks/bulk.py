"""Measures bulk work: a burst against a rate limit, memory over many inputs, and a job that is killed halfway.

python -m benchmarks.bulk burst|memory|killed
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from agent_core import Agent, Model
from tests.support.limits import bucket, limited
from tests.support.replies import Reply
from tests.support.server import Server

EXAMPLE = Path(__file__).parents[1] / "examples" / "extract_many.py"
RATE = 50
REPLY_SECONDS = 0.05


def burst():
    for told in ("nothing", "retry-after", "per_minute"):
        yield {"told": told, **asyncio.run(_burst(1000, told))}


async def _burst(runs, told):
    """The server shares the runs' event loop. One with a thread for each connection could not take them at once."""
    seconds_to_wait, began, refused = bucket(RATE, RATE), time.monotonic(), 0

    async def serve(reader, writer):
        nonlocal refused
        with closing(writer), suppress(asyncio.IncompleteReadError, asyncio.CancelledError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                if seconds_to_wait(time.monotonic() - began):
                    refused += 1
                    status, body = "429 Too Many Requests", '{"error": {"message": "Slow down"}}'
                    status += "\r\nretry-after: 1" if told == "retry-after" else ""
                else:
                    await asyncio.sleep(REPLY_SECONDS)
                    status, body = "200 OK", json.dumps(Reply("Hi").body("openai-chat"))
                headers = f"content-type: application/json\r\ncontent-length: {len(body)}"
                writer.write(f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}".encode())

    with closing(await asyncio.start_server(serve, "127.0.0.1", 0, backlog=runs)) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        per_minute = RATE * 60 if told == "per_minute" else None
        agent = Agent(Model("openai-chat:m", base_url=url, api_key="test-key", per_minute=per_minute))
        outcomes = await asyncio.gather(*(agent.arun("Go") for _ in range(runs)), return_exceptions=True)
        lost = sum(isinstance(outcome, Exception) for outcome in outcomes)
        return {"lost": lost, "refused": refused, "seconds": time.monotonic() - began}


def memory():
    return asyncio.run(_memory(100_000))


async def _memory(inputs):
    import resource  # Windows lacks it, and the tests import this module.

    async def echo(request):
        return request.messages[-1].text

    count, figures = 0, []
    async for _ in Agent(echo).amap(f"{number} {'x' * 1000}" for number in range(inputs)):
        count += 1
        if count in (inputs // 100, inputs // 10, inputs):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            figures.append({"inputs": count, "peak_mb": peak, "cpu_seconds": time.process_time()})
    return figures


def order(number):
    return {"number": number, "placed": f"2026-03-{number % 28 + 1:02}", "total": f"{number}.50"}


def killed(documents=5000, rate=10, concurrency=32):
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
