"""How long ``openapi()`` takes to load each description in ../shared/openapi. No request is sent.

Each is loaded in a process of its own, so the time includes the imports that loading needs.
"""

from __future__ import annotations

import json
import subprocess
import sys
import time
from pathlib import Path

import agent_tools

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "openapi"


def measure(path: Path) -> str:
    wall, cpu = time.perf_counter(), time.process_time()
    tools = agent_tools.openapi(path, "http://127.0.0.1:9").tools
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    largest = max(len(json.dumps(tool.parameters)) for tool in tools)
    return (
        f"{path.stem:32}{len(tools):5} tools {cpu:5.2f} s of CPU {wall:5.2f} s, largest schema {largest:,} characters"
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(measure(Path(sys.argv[1])))
    else:
        for file in sorted(FOLDER.glob("*.gz")):
            subprocess.run([sys.executable, __file__, file], check=True)
