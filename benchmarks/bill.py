"""What five jobs cost against a Messages server on loopback that caches and bills by Anthropic's rules.

python benchmarks/bill.py [JOB ...]

The bill is in thousands of input tokens: a cache write costs 1.25, a read the model's share, and an output token 5.
A token is four characters, and no cache entry lapses. The model is a script, which fails if it misses what it needs,
so this measures the cost and says nothing about the quality of answers.
"""

import json
import random
import re
import sys
import threading
from hashlib import blake2b
from http.server import BaseHTTPRequestHandler, HTTPServer

from agent_core import Agent, ContextOverflowError, Model

MODELS = {"claude-haiku-4-5": (200_000, 0.1), "claude-sonnet-5-5": (1_000_000, 0.05)}
VARIANTS = {
    "default": {},
    "compaction=False": {"compaction": False},
    "neither, nor cache": {"compaction": False, "settings": {"cache": False}},
}
LOOK_BACK, MOST_MARKS, SMALLEST_CACHED = 20, 4, 1024


class Provider(HTTPServer):
    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.bill, self.cache = script, 0.0, set()

    def answer(self, body):
        window, read_price = MODELS[body["model"]]
        said = [block for message in body["messages"] for block in blocks_of(message["content"])]
        blocks = [*body.get("tools", ()), *blocks_of(body.get("system", [])), *said]
        marks = [at for at, block in enumerate(blocks) if block.pop("cache_control", None)]
        marks += [len(blocks) - 1] * ("cache_control" in body)
        texts = [json.dumps(block) for block in blocks]
        prefixes, digest, size = [], blake2b(), 0
        for text in texts:
            digest.update(text.encode())
            size += len(text)
            prefixes.append((size // 4, digest.digest()))
        tokens = prefixes[-1][0]
        if len(marks) > MOST_MARKS:
            raise AssertionError(f"The request has {len(marks)} cache marks.")
        if tokens > window:
            return 400, {"error": {"message": f"prompt is too long: {tokens} tokens > {window} maximum"}}
        marks = [mark for mark in marks if prefixes[mark][0] >= SMALLEST_CACHED]
        in_reach = {prefix for mark in marks for prefix in prefixes[max(mark + 1 - LOOK_BACK, 0) : mark + 1]}
        read = max((length for length, _ in in_reach & self.cache), default=0)
        written = max((prefixes[mark][0] for mark in marks), default=0) - read
        self.cache.update(prefixes[mark] for mark in marks)
        prompt = "".join(texts)
        content = (
            summary_of(prompt) if prompt.startswith('{"type": "text", "text": "Summarise') else self.script(prompt)
        )
        plain, output = tokens - read - written, len(json.dumps(content)) // 4
        self.bill += plain + 1.25 * written + read_price * read + 5 * output
        usage = {"input_tokens": plain, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        return 200, {"content": content, "stop_reason": "end_turn", "usage": usage | {"output_tokens": output}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, reply = self.server.answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def blocks_of(content):
    return say(content) if isinstance(content, str) else content


def say(text):
    return [{"type": "text", "text": text}]


def prose(seed, words):
    return " ".join(random.Random(seed).choices(["tide", "harbour", "ledger", "cargo", "late", "invoice"], k=words))


def summary_of(prompt):
    return say(" ".join(re.findall(r"RULE-\d+", prompt)) + " " + prose(0, 1000))


def read_file(number: int) -> str:
    """Read one file of the archive."""
    return f"<file {number}> {prose(number, random.Random(number).choice([100, 400, 1000, 1800, 2200]))}"


def review(name, steps, width=1):
    """Each step reads new files. It needs the last round and the last five files, and every tenth an old one too."""

    def job(options):
        done = calls = 0

        def script(prompt):
            nonlocal done, calls
            assert "RULE-1" in prompt
            step = done // width
            needed = [*range(max(done - max(width, 5), 0), done)]
            needed += [random.Random(step).randrange(done)] if step and step % 10 == 0 else []
            wanted = [number for number in needed if f"<file {number}>" not in prompt]
            if not wanted and step < steps:
                wanted, done = range(done, done + width), done + width
            calls += 1
            call = {"type": "tool_use", "name": "read_file"}
            return [call | {"id": f"c{calls}_{n}", "input": {"number": n}} for n in wanted] or say("Reviewed.")

        def work(model):
            agent = Agent(model, tools=[read_file], max_iterations=1000, **options)
            assert agent.run("Review the archive by RULE-1.").text == "Reviewed."

        return bill_of(name, script, work)

    return job


def tickets(options):
    """A hundred conversations of two turns, under one prompt of 10,000 tokens."""

    def work(model):
        agent = Agent(model, instructions=prose(1, 6000), **options)
        for number in range(100):
            agent.run("And then?", context=agent.run(f"Ticket {number}: {prose(number, 50)}").context)

    return bill_of("claude-sonnet-5-5", lambda prompt: say(prose(2, 40)), work)


def chat(options):
    """Three hundred turns of 1,100 tokens, without tools. Every reply needs what the first message said."""

    def script(prompt):
        assert "RULE-1" in prompt
        return say(prose(len(prompt), 400))

    def work(model):
        agent = Agent(model, **options)
        context = agent.run("Always keep to RULE-1.").context
        for number in range(300):
            context = agent.run(prose(number, 270), context=context).context

    return bill_of("claude-haiku-4-5", script, work)


def bill_of(name, script, work):
    with Provider(script) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{provider.server_port}"
        try:
            work(Model(f"anthropic:{name}", base_url=url, api_key="none", max_retries=0))
        except ContextOverflowError:
            return "overflows"
        finally:
            provider.shutdown()
    return f"{provider.bill / 1000:,.0f}"


JOBS = {
    "short": review("claude-haiku-4-5", 20),
    "long": review("claude-sonnet-5-5", 200),
    "rounds": review("claude-sonnet-5-5", 20, width=12),
    "tickets": tickets,
    "chat": chat,
}

if __name__ == "__main__":
    print(f"{'':8}", *(f"{variant:>20}" for variant in VARIANTS))
    for job in sys.argv[1:] or JOBS:
        print(f"{job:8}", *(f"{JOBS[job](options):>20}" for options in VARIANTS.values()), flush=True)
