"""Installs the packages as users do, outside the checkout. It needs git and a package index."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import httpx
import pytest

from tests.support.replies import call

ROOT = Path(__file__).parents[2]
MODULE_OF_EXTRA = {
    "web": "selectolax",
    "mcp": "mcp",
    "chat": "starlette",
    "postgres": "psycopg",
    "temporal": "temporalio",
}

NEEDS_TOOLS = """
from agent_core import Agent, MissingRuntimeError
try:
    Agent("ollama:m", tools=[lambda: 1])
    print("it runs")
except MissingRuntimeError as error:
    print(error)
"""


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

    def python(self, code):
        return self.run("python", "-c", code).strip()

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
                    page = browser.get(process.stdout.readline().strip()).raise_for_status()
                    assets = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', page.text)
                    assert {Path(asset).suffix for asset in assets} == {".js", ".css"}
                    for path in (*assets, "/api/conversations"):
                        browser.get(page.url.join(path)).raise_for_status()
            finally:
                process.terminate()


def model(server):
    return ["--model", "llamacpp:m", "--base-url", server.url]


@pytest.fixture
def env(tmp_path):
    return Environment(tmp_path)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree as a repository of its own, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("clone")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--no-verify", "-m", "Test"]):
        run("git", *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def git_url(clone):
    return f"git+file://localhost{clone}"  # pip 23 wants a host.


@pytest.fixture(scope="module")
def dist(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, clone / "scripts" / "release.py", folder)
    return folder


def install_wheels(env, dist, extra):
    (core,), (tools,) = dist.glob("agent_core-*.whl"), dist.glob("agent_core_tools-*.whl")
    env.uv(f"{core}[{extra}]", tools)


def test_core_alone_passes_its_tests_and_says_how_to_add_tools(env, clone, server):
    env.uv(clone / "packages" / "agent_core")
    assert (
        env.python("from importlib.util import find_spec as f; print(f('agent_tools'), f('pydantic'))") == "None None"
    )
    env.python(
        "import agent_core as a, agent_core.testing as t; assert a.Agent(t.ScriptedModel('a')).run('b').text == 'a'"
    )
    env.uv(*tomllib.loads((clone / "hatch.toml").read_text(encoding="utf-8"))["envs"]["core"]["dependencies"])
    env.run("pytest", "-q", "-p", "no:cacheprovider", "tests/core", cwd=clone)
    env.follow(env.python(NEEDS_TOOLS))
    assert env.python(NEEDS_TOOLS) == "it runs"
    env.check_main_job(server)


def test_core_from_git_says_how_to_add_tools(env, git_url, server):
    env.pip("install", f"agent-core @ {git_url}#subdirectory=packages/agent_core")
    env.follow(env.python(NEEDS_TOOLS))
    env.check_main_job(server)


def test_the_script_of_the_root_project_from_git_says_how_to_add_tools(env, git_url, server):
    env.pip("install", git_url)
    message = env.run("agent-core", "run", "Hi", status=1)
    assert len(message.splitlines()) == 1
    env.follow(message)
    env.check_main_job(server)


def test_core_with_tools_from_a_path(env, clone, server):
    env.uv(f"{clone}/packages/agent_core[tools]")
    env.check_main_job(server)
    for arguments, extra in [(["run", "Hi", "--tools", "web"], "web"), (["serve"], "chat")]:
        assert f"agent-core[{extra}] @" in env.run("agent-core", *arguments, *model(server), status=1)
    assert "agent-core[local] @" in env.run("agent-core", "run", "Hi", status=1)
    assert "read_file" in env.run("agent-core", "tools")
    del env.variables["AGENT_CORE_DB"]  # Unless a store is asked for, the terminal chat does without.
    assert "/help" in env.run("agent-core", "chat", *model(server))


def test_core_with_tools_from_git(env, git_url, server):
    env.uv(f"agent-core[tools] @ {git_url}#subdirectory=packages/agent_core")
    env.check_main_job(server)


def test_the_root_project_from_git_serves_the_page(env, git_url, server):
    env.uv(f"agent-core-workspace[chat] @ {git_url}")
    env.check_main_job(server)
    env.check_page(server)


def test_a_release_holds_no_path_of_this_machine(dist, clone):
    contents = {}
    for path in dist.glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            contents[path.name] = {name: wheel.read(name) for name in wheel.namelist()}
    for path in dist.glob("*.tar.gz"):
        with tarfile.open(path) as sdist:
            contents[path.name] = {m.name: sdist.extractfile(m).read() for m in sdist if m.isfile()}
    assert len(contents) == 4
    for files in contents.values():
        assert {"py.typed", "LICENSE"} <= {Path(name).name for name in files}
        for name, content in files.items():
            assert not name.endswith(".pyc")
            assert not [text for text in (f"{clone}/", f"{ROOT}/", "@ file:", "{root:") if text.encode() in content], (
                name
            )


@pytest.mark.parametrize("extra", MODULE_OF_EXTRA)
def test_each_extra_works_alone_from_the_wheels(env, dist, server, extra):
    install_wheels(env, dist, extra)
    env.python(f"import {MODULE_OF_EXTRA[extra]}")
    if extra == "web":
        server.pages["/page"] = {"height": 330}
        server.script(call("web_fetch", url=f"{server.url}/page"), "Done.")
        env.run("agent-core", "run", "Read it", "--tools", "web", "--allow-host", "127.0.0.1", *model(server))
        assert "330" in server.bodies[-1]["messages"][-1]["content"]
    elif extra == "mcp":
        code = "from mcp.server import MCPServer; s = MCPServer('s'); s.tool('ping')(lambda: 'pong'); s.run()"
        config = {"mcpServers": {"mine": {"command": str(env.bin / "python"), "args": ["-c", code]}}}
        (env.folder / "mcp.json").write_text(json.dumps(config))
        server.script(call("mine__ping"), "Done.")
        env.run("agent-core", "run", "Ping", "--mcp", "mcp.json", *model(server))
        assert "pong" in server.bodies[-1]["messages"][-1]["content"]
    elif extra == "chat":
        env.check_main_job(server)
        env.check_page(server)
    else:
        env.python(STORES_A_TURN)


STORES_A_TURN = """
from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import Conversations
with Conversations(Agent(ScriptedModel("Hello")), "sqlite:///a.db") as store:
    store.open("a").send("Hi")
    assert store.get("a").context.messages[-1].text == "Hello"
"""
