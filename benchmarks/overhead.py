"""The library's own cost, beside four peers and a hand-written loop. Exits with 1 if a target is missed."""

import argparse
import json
import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
from importlib.metadata import version
from operator import itemgetter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PEERS = {"pydantic_ai": "pydantic-ai-slim", "openai_agents": "openai-agents", "langchain": "langchain", "agno": "agno"}
# Each scenario's figure, how many times faster than the fastest peer we must be, and the job.
SCENARIOS = {
    "cold": ("process ms", 3, {"steps": 1}),
    "step": ("ms a call", 2, {"steps": 10, "rounds": 10, "warm": True}),
    "long": ("ms a call", 5, {"steps": 200}),
    "stream": ("µs a chunk", 5, {"words": 2000, "rounds": 3, "streamed": True, "warm": True}),
    "typed": ("ms a call", 2, {"words": 0, "tools": 0, "output": "pydantic", "rounds": 100, "warm": True}),
    "fanout": ("wall s", 2, {"steps": 2, "delay": 200, "at_once": 300, "warm": True}),
    "stored": ("ms a turn", 2.5, {"steps": 1, "rounds": 10, "warm": 20, "stored": True}),
}
WITHOUT_A_STORE = ("by_hand", "pydantic_ai")
VARIANTS = {
    "OpenAI Responses": {"options": {"format": "openai"}},
    "Anthropic": {"options": {"format": "anthropic"}},
    "Gemini": {"options": {"format": "gemini"}},
    "sync API": {"options": {"sync": True}},
    "TLS": {"route": "tls"},
    "TLS through a proxy": {"route": "proxy"},
    "own client, LeasingTransport": {"options": {"client": "leasing"}},
    "own client, httpx's transport": {"options": {"client": "httpx"}},
}
# What is multiplied by ten, its smaller size, and the rest of the job.
SCALES = {
    "steps": (200, {}),
    "tools": (100, {"steps": 10, "rounds": 10, "warm": True}),
    "at_once": (300, {"steps": 2, "delay": 200, "warm": True}),
    "argument_bytes": (1_000_000, {"steps": 1, "streamed": True}),
    "rounds": (1000, {"steps": 1, "warm": True, "leaks": True}),
}


class Bench:
    def __init__(self, ports, folder, repeats):
        plain, tls, proxy = ports
        self.repeats = repeats
        self.routes = {
            "plain": (f"http://127.0.0.1:{plain}", {}),
            "tls": (f"https://127.0.0.1:{tls}", {"SSL_CERT_FILE": f"{folder}/ca.pem"}),
            "proxy": (
                f"https://127.0.0.1:{tls}",
                {"SSL_CERT_FILE": f"{folder}/ca.pem", "https_proxy": f"http://127.0.0.1:{proxy}"},
            ),
        }
        unwanted = re.compile(r"(?i)_(api_key|base_url|proxy)$|^otel_|^pythondontwritebytecode$")
        self.environment = {name: value for name, value in os.environ.items() if not unwanted.search(name)}
        self.environment |= {
            "AGNO_TELEMETRY": "false",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "LANGSMITH_TRACING": "false",
        }

    def once(self, library, route="plain", **job):
        origin, variables = self.routes[route]
        command = [
            sys.executable,
            "-m",
            "benchmarks.loop.measure",
            json.dumps({"library": library, "origin": origin, **job}),
        ]
        child = subprocess.run(command, cwd=ROOT, env=self.environment | variables, capture_output=True, text=True)
        if child.returncode:
            sys.exit(f"{library} failed on {job}:\n{child.stderr}")
        return json.loads(child.stdout.splitlines()[-1])

    def best(self, libraries, figure, job):
        """Noise only ever adds time. The libraries take turns, so that a slow spell falls on all of them."""
        rounds = [{library: self.once(library, **job) for library in libraries} for _ in range(self.repeats)]
        return {library: min((r[library] for r in rounds), key=itemgetter(figure)) for library in libraries}


def row(*cells):
    print(
        "| "
        + " | ".join(
            f"{c:,.{0 if c >= 100 else 2 if c < 10 else 1}f}" if isinstance(c, float) else str(c) for c in cells
        )
        + " |"
    )


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def compare(bench):
    libraries, table, memory, met = ["ours", "by_hand", *PEERS], {}, {}, True
    for library in libraries:
        bench.once(library, steps=1)  # Writes the bytecode, as an install does.
    heading("Scenario", *libraries, "Times faster", "Target")
    for name, (figure, target, job) in SCENARIOS.items():
        able = [library for library in libraries if name != "stored" or library not in WITHOUT_A_STORE]
        measured = bench.best(able, figure, job)
        table[name] = {library: figures[figure] for library, figures in measured.items()}
        memory[name] = {library: round(figures["peak MB"]) for library, figures in measured.items()}
        ratio = min(table[name][peer] for peer in PEERS if peer in able) / table[name]["ours"]
        met = met and ratio >= target
        row(
            f"{name} ({figure})",
            *(table[name].get(library, "") for library in libraries),
            f"{ratio:.1f}",
            target if ratio >= target else f"{target} MISSED",
        )
    heading("Peak MB", *libraries)
    for name, peaks in memory.items():
        row(name, *(peaks.get(library, "") for library in libraries))
    print("\n" + ", ".join(f"{name} {version(name)}" for name in (*PEERS.values(), "httpx")))
    return table, met


def variants(bench):
    names = ["step", "long", "stream", "fanout"]
    heading("Variant", *(f"{name} ({SCENARIOS[name][0]})" for name in names))
    for label, changes in VARIANTS.items():
        # The sync API needs a thread for each run, so it has no fanout of its own.
        jobs = [SCENARIOS[name] for name in names if (name, label) != ("fanout", "sync API")]
        row(label, *(bench.best(["ours"], figure, job | changes)["ours"][figure] for figure, _, job in jobs))


def typed(bench):
    figure, _, job = SCENARIOS["typed"]
    kinds = ["pydantic", "dataclass", "attrs"]
    heading("Output's type", *kinds)
    row(f"typed ({figure})", *(bench.best(["ours"], figure, job | {"output": kind})["ours"][figure] for kind in kinds))


def scale(bench):
    heading("Size", "CPU s", "Wall s", "Peak MB", "Growth")
    for name, (size, job) in SCALES.items():
        for factor in (1, 10):
            figures = bench.once("ours", **job, **{name: size * factor})
            row(
                f"{name} {size * factor:,}",
                figures["cpu s"],
                figures["wall s"],
                round(figures["peak MB"]),
                figures["growth"] or "",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["compare", "variants", "typed", "scale"])
    parser.add_argument("--repeats", type=int, default=3, help="the best of this many runs counts")
    parser.add_argument("--chart", help="write the comparison to this image file")
    arguments = parser.parse_args()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192 if hard == resource.RLIM_INFINITY else min(8192, hard), hard))
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.loop.provider", f"{folder}/ca.pem"]
        with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as provider:
            bench = Bench(provider.stdout.readline().split(), folder, arguments.repeats)
            table, met = compare(bench) if arguments.only in (None, "compare") else (None, True)
            for part in (variants, typed, scale):
                if arguments.only in (None, part.__name__):
                    part(bench)
    if table and arguments.chart:  # Last, because a child's peak memory starts from its parent's.
        from loop.chart import draw

        draw(table, {name: figure for name, (figure, _, _) in SCENARIOS.items()}, arguments.chart)
    sys.exit(not met)


if __name__ == "__main__":
    main()
