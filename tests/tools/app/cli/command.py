import os
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-c", "from agent_tools.app.cli import main; main()"]
DEADLINE = 120


def offered(body):
    return [tool["function"]["name"] for tool in body.get("tools", []) if tool["function"]["name"] != "read_result"]


class Command:
    """Runs ``agent-core`` in a folder of its own, with the scripted server as its model."""

    def __init__(self, folder: Path, server):
        self.folder = folder / "work"
        self.folder.mkdir()
        self.model = ["--model", "openai-chat:m", "--base-url", f"{server.url}/v1"]
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("AGENT_")}
        self.env |= {"AGENT_CORE_DB": str(folder / "chats.db"), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.env |= {"OPENAI_API_KEY": "test-key", "PYTHONUTF8": "1"}
        self._processes, self._terminals = [], []

    def __call__(self, *arguments, stdin=b"", env=None):
        process = self.start(*arguments, env=env)
        out, err = process.communicate(stdin, DEADLINE)
        return subprocess.CompletedProcess(arguments, process.returncode, out.decode(), err.decode())

    def run(self, *arguments, **options):
        return self("run", *self.model, *arguments, **options)

    def start(self, *arguments, env=None):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen([*COMMAND, *arguments], cwd=self.folder, env=self.env | (env or {}), **pipes)
        self._processes.append(process)
        return process

    def terminal(self, name, *arguments, shell='exec "$@"'):
        pexpect = pytest.importorskip("pexpect", reason="Windows has no pseudo-terminals.")
        line = ["-c", shell, "sh", *COMMAND, name, *self.model, *arguments]
        child = pexpect.spawn("sh", line, cwd=self.folder, env=self.env, encoding="utf-8", timeout=DEADLINE)
        child.delaybeforesend = None
        self._terminals.append(child)
        return child

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            with process:
                process.kill()
        for child in self._terminals:
            child.close(force=True)
