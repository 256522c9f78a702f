"""Follows the tutorial as a reader does: saves its files, runs its commands, and compares what they print."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.project.test_docs import ROOT

TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL)


def environment():
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "NO_PROXY": "*"}


@contextmanager
def serving(command, folder):
    """Starts the tutorial's server on a free port, and gives that port and its log."""
    arguments = [sys.executable, "-m", *command.replace("8000", "0").split()]
    with subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as child:
        try:
            address = next(line for line in child.stderr if "running on" in line)
            yield re.search(r"127\.0\.0\.1:(\d+)", address)[1], child.stderr
        finally:
            child.terminate()


@pytest.mark.skipif(not (shutil.which("bash") and shutil.which("curl")), reason="The tutorial uses bash and curl.")
def test_the_tutorial_prints_what_it_shows(tmp_path):
    (_, installation), *steps = BLOCKS
    assert "pip install" in installation
    port, printed = "8000", None
    with ExitStack() as stack:
        for language, text in steps:
            if language == "python":
                (tmp_path / re.match(r"# (\w+\.py)\n", text)[1]).write_text(text, encoding="utf-8")
            elif language == "text":
                assert printed == text
            elif text.startswith("uvicorn"):
                port, log = stack.enter_context(serving(text, tmp_path))
            else:
                command = ["bash", "-ec", text.replace(":8000", f":{port}")]
                child = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
                assert (child.returncode, child.stderr) == (0, ""), child.stdout
                printed = child.stdout
        assert "Asking the model for bea, with 1 messages" in log.readline()
    assert re.search(r"^2 passed in", printed, re.MULTILINE), printed
