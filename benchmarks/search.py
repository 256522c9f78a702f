"""Times search_files on a made-up repository, with and without ripgrep, beside ripgrep itself.

python benchmarks/search.py [--files 50000]
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from unittest import mock

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, calls, files

IGNORED = ["*.log", "*.o", "*.py[cod]", "build/", "dist/", "/coverage", "docs/**/generated", "!keep.log", ".env*"]
SEARCHES = {
    "A rare text": ({"query": "needle_"}, ["--fixed-strings", "needle_"]),
    "A regular expression": ({"query": r"needle_\d+\(", "regex": True}, [r"needle_\d+\("]),
    "With a glob": ({"query": "needle_", "glob": "*.py"}, ["--fixed-strings", "--glob=*.py", "needle_"]),
}


def make_repository(root: Path, count: int) -> None:
    """Files of about 4 KB, 25 to a folder. One in 50 is binary, and one in 2,500 has what is looked for."""
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz_", k=chance.randint(2, 10))) for _ in range(5000)]
    lines = [" ".join(chance.choices(words, k=6)) + "\n" for _ in range(20_000)]
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    (root / ".gitignore").write_text("\n".join(IGNORED))
    for number in range(count):
        folder = root / f"package{number // 1000}" / f"module{number // 25}"
        folder.mkdir(parents=True, exist_ok=True)
        text = "".join(chance.choices(lines, k=100))
        if number % 50 == 49:
            (folder / f"{number}.png").write_text(f"\0{text}")
        else:
            needle = f"needle_{number}()\n" if number % 2500 == 0 else ""
            (folder / f"{number}.{['py', 'ts', 'md', 'c'][number % 4]}").write_text(text + needle)


def search(root: Path, arguments: dict) -> int:
    model = ScriptedModel(ToolCall("", "search_files", arguments), "Done.")
    return calls(Agent(model, tools=[files(root)]).run("Search").context)[0].result.count("needle_")


def search_alone(root: Path, arguments: dict) -> int:
    with mock.patch.dict(os.environ, PATH=""):
        return search(root, arguments)


def ripgrep(root: Path, arguments: list) -> int:
    return subprocess.check_output(["rg", "--no-config", "-in", *arguments, "."], cwd=root).count(b"\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    count = parser.parse_args().files
    if not shutil.which("rg"):
        raise SystemExit("This needs ripgrep.")
    print("| Search | `rg` | With ripgrep | Without |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        make_repository(root, count)
        for name, (ours, theirs) in SEARCHES.items():
            expected = ripgrep(root, theirs)
            seconds = {ripgrep: [], search: [], search_alone: []}
            for _ in range(3):  # In turn, so that a change in the machine's load meets all three.
                for way, times in seconds.items():
                    began = time.perf_counter()
                    assert way(root, theirs if way is ripgrep else ours) == expected
                    times.append(time.perf_counter() - began)
            print(f"| {name} |", *(f"{statistics.median(times):.2f} s |" for times in seconds.values()))


if __name__ == "__main__":
    main()
