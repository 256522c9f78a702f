"""Installs the packages as users do: from a path, from git and as a release."""

import tarfile
import tomllib
import zipfile
from pathlib import Path

from tests.integration.installing.support import ROOT, model

# Core stays light: whatever it needs beyond these belongs in an extra.
CORE_ALONE = {
    *("agent-core", "attrs", "cattrs", "opentelemetry-api", "regex", "typing-extensions"),
    *("httpx", "anyio", "certifi", "h11", "httpcore", "idna", "sniffio"),
    *("jinja2", "markupsafe"),
    *("jsonschema", "jsonschema-specifications", "referencing", "rpds-py"),
}

NEEDS_TOOLS = """
from agent_core import Agent, MissingRuntimeError
try:
    Agent("ollama:m", tools=[lambda: 1])
    print("it runs")
except MissingRuntimeError as error:
    print(error)
"""


def test_core_alone_passes_its_tests_and_says_how_to_add_tools(env, clone, server):
    env.uv(clone / "packages" / "agent_core")
    installed = env.python("import importlib.metadata as m; print(*(d.name.lower() for d in m.distributions()))")
    assert set(installed.replace("_", "-").split()) <= CORE_ALONE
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
