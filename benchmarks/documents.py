"""How well, and how fast, documents() finds passages.

    python benchmarks/documents.py quality [--embedder local:NAME] [SET...]
    python benchmarks/documents.py speed [--files 10000]

A set is a folder of ../shared/retrieval. Each of its texts becomes a file, whose name says nothing of it.
"""

import argparse
import json
import math
import random
import statistics
import tempfile
import time
from pathlib import Path

from agent_tools import documents

SETS = Path(__file__).resolve().parents[2] / "shared" / "retrieval"
BUDGET_CHARS = 4000


def records(path):
    with open(path, encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def ndcg(passages, relevant):
    """Of the first ten files."""
    files = list(dict.fromkeys(passage.path for passage in passages))[:10]
    gains = [1 / math.log2(rank + 2) for rank in range(10)]
    return sum(gain for gain, file in zip(gains, files, strict=False) if file in relevant) / sum(gains[: len(relevant)])


def evidence_found(passages, path, text, spans):
    """The share of the evidence that lies within the first 4,000 characters retrieved."""
    wanted, found, left = {at for start, end in spans for at in range(start, end)}, set(), BUDGET_CHARS
    for passage in passages:
        piece = passage.text[:left]
        left -= len(piece)
        start = text.find(piece) if piece and passage.path == path else -1
        while start >= 0:  # A text may say the same twice.
            found.update(range(start, start + len(piece)))
            start = text.find(piece, start + 1)
    return len(wanted & found) / len(wanted)


def quality(name, folder, embedder):
    texts, paths = {}, {}
    for number, record in enumerate(records(SETS / name / "corpus.jsonl")):
        paths[record["id"]], texts[record["id"]] = f"{number}.txt", record["text"]
        (folder / f"{number}.txt").write_bytes(record["text"].encode())
    shelf, scores = documents(folder, embedder=embedder), []
    for query in records(SETS / name / "queries.jsonl"):
        found, first = shelf.search(query["text"], limit=20), query["relevant"][0]
        if "spans" in query:
            scores.append(evidence_found(found, paths[first], texts[first], query["spans"]))
        else:
            scores.append(ndcg(found, {paths[id] for id in query["relevant"]}))
    print(f"{name}: {statistics.mean(scores):.3f} over {len(scores)} questions")


def speed(count, folder):
    """Files of 1 to 8 KB, cut at random from longdocs, 100 to a folder. The queries are its questions."""
    text, chance = "\n".join(record["text"] for record in records(SETS / "longdocs/corpus.jsonl")), random.Random(0)
    for number in range(count):
        file, start = folder / "files" / str(number // 100) / f"{number}.txt", chance.randrange(len(text) - 8000)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text[start : start + chance.randrange(1000, 8000)].encode())
    shelf = documents(folder / "files", index=folder / "index")
    for step in ("Indexing", "Looking for changes"):
        cpu, wall = time.process_time(), time.monotonic()
        shelf.refresh()
        print(f"{step}: {time.process_time() - cpu:.2f} s of CPU, {time.monotonic() - wall:.2f} s in all")
    times = []
    for query in chance.sample(records(SETS / "longdocs/queries.jsonl"), 200):
        cpu = time.process_time()
        shelf.search(query["text"])
        times.append((time.process_time() - cpu) * 1000)
    mean, median, high = statistics.mean(times), statistics.median(times), statistics.quantiles(times, n=20)[-1]
    print(f"A search, in ms of CPU: mean {mean:.0f}, median {median:.0f}, 95th percentile {high:.0f}")
    print(f"The index: {(folder / 'index').stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["quality", "speed"])
    parser.add_argument("sets", nargs="*", default=["longdocs", "xquad-en", "xquad-zh"])
    parser.add_argument("--embedder")
    parser.add_argument("--files", type=int, default=10_000)
    given = parser.parse_intermixed_args()
    for name in given.sets if given.measure == "quality" else [None]:
        with tempfile.TemporaryDirectory() as scratch:
            quality(name, Path(scratch), given.embedder) if name else speed(given.files, Path(scratch))
