"""An empty environment outside the checkout, as a user has. Installing needs git and a package index."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.replies import call

ROOT = Path(__file__).parents[3]


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout if status == 0 else done.stderr


class Environment:
    """An empty virtual environment, and a folder to work in."""

    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv" / "bin"
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self.variables |= {"AGENT_CORE_DB": str(folder / "chats.db")}
        run(sys.executable, "-m", "uv", "venv", "--python", sys.executable, self.bin.parent)

    def uv(self, *requirements):
        run(sys.executable, "-m", "uv", "pip", "install", "--python", self.bin / "python", *requirements)

    def pip(self, *arguments):
        run(sys.executable, "-m", "pip", "--python", self.bin / "python", *arguments, "--no-compile", cwd=self.folder)

    def run(self, program, *arguments, **options):
        return run(self.bin / program, *arguments, **{"cwd": self.folder, "env": self.variables, **options})

    def python(self, code, *arguments):
        return self.run("python", "-c", code, *arguments).strip()

    def follow(self, message):
        """Runs the install command that an error gives."""
        self.pip(*shlex.split(re.search(r"Install it with: pip (.*)", message)[1]))

    def check_main_job(self, server):
        (self.folder / "notes.txt").write_text("The code is 4711.")
        server.script(call("read_file", path="notes.txt"), "It is 4711.")
        assert self.run("agent-core", "run", "What is the code?", *model(server)) == "It is 4711.\n"
        assert "The code is 4711." in server.bodies[-1]["messages"][-1]["content"]

    def check_page(self, server):
        command = [self.bin / "agent-core", "serve", "--port", "0", *model(server)]
        with subprocess.Popen(
            command, cwd=self.folder, env=self.variables, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                with httpx.Client(follow_redirects=True, timeout=60, trust_env=False) as browser:
                    address = httpx.URL(process.stdout.readline().strip())
                    page = browser.get(address).raise_for_status()
                    assets = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', page.text)
                    assert {Path(asset).suffix for asset in assets} == {".js", ".css"}
                    for path in assets:
                        browser.get(page.url.join(path)).raise_for_status()
                    key = {"authorization": f"Bearer {address.params['token']}"}
                    browser.get(page.url.join("/api/conversations"), headers=key).raise_for_status()
            finally:
                process.terminate()


def model(server):
    return ["--model", "llamacpp:m", "--base-url", server.url]
