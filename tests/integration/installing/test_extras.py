"""Each extra, alone in an empty environment, does a small part of its job.

EXTRAS=all also installs each from git and by the command that its error gives, and tries `local`, which is large.
"""

import json
import os
import tomllib

import pytest

from tests.integration.installing.support import ROOT, model
from tests.integration.store_servers import postgres_server, temporal_server
from tests.support.replies import call
from tests.support.server import Raw
from tests.tools.sources.documents.support import xlsx
from tests.tools.sources.support import pdf_of

RUNS_CODE = """
import sys
from agent_core import Agent, Model
from agent_tools import code_mode, tool
Agent(Model("llamacpp:m", base_url=sys.argv[1]), tools=[code_mode([tool(lambda: 21, name="half")])]).run("Go")
"""

STORES_A_TURN = """
import sys, threading
from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import Conversations
url, temporal = sys.argv[1:]
with Conversations(Agent(ScriptedModel("Hello")), url, temporal=temporal or None) as store:
    if temporal:
        threading.Thread(target=store.work, daemon=True).start()
    store.open("a").send("Hi")
    print(store.get("a").context.messages[-1].text)
"""


def result_of(env, server, wanted, *options):
    """What the model is told when it makes a call under the agent-core command."""
    server.script(wanted, "Done.")
    env.run("agent-core", "run", "Go", *options, *model(server))
    return server.bodies[-1]["messages"][-1]["content"]


def use_tools(env, server):
    env.check_main_job(server)
    (env.folder / "api.yaml").write_text("openapi: 3.1.0\npaths: {/tide: {get: {operationId: tide}}}")
    server.pages["/tide"] = Raw({"high": 4711})
    assert "4711" in result_of(env, server, call("tide"), "--openapi", "api.yaml", "--openapi-url", server.url)


def use_web(env, server):
    server.pages["/page"] = Raw("<h1>Tides</h1>", headers={"content-type": "text/html"})
    fetch = call("web_fetch", url=f"{server.url}/page")
    assert "# Tides" in result_of(env, server, fetch, "--tools", "web", "--allow-host", "127.0.0.1")


def use_code(env, server):
    server.script(call("run_code", code="2 * await half()"), "Done.")
    env.python(RUNS_CODE, server.url)
    assert server.bodies[-1]["messages"][-1]["content"] == "42"


def use_pdf(env, server):
    (env.folder / "a.pdf").write_bytes(pdf_of("Tides"))
    result = result_of(env, server, call("read_file", path="a.pdf"))
    assert "[Page 1 of 1]\nTides" in result, result


def use_documents(env, server):
    (env.folder / "shelf").mkdir(exist_ok=True)
    (env.folder / "shelf" / "a.xlsx").write_bytes(xlsx(Tides=[["High", 4]]))
    result = result_of(env, server, call("search_documents", query="high"), "--documents", "shelf")
    assert "| High | 4 |" in result, result


def use_mcp(env, server):
    code = "from mcp.server import MCPServer; s = MCPServer('s'); s.tool('ping')(lambda: 'pong'); s.run()"
    config = {"mcpServers": {"mine": {"command": str(env.bin / "python"), "args": ["-c", code]}}}
    (env.folder / "mcp.json").write_text(json.dumps(config))
    assert "pong" in result_of(env, server, call("mine__ping"), "--mcp", "mcp.json", "--yes")


def use_chat(env, server):
    assert "Remembered" in result_of(env, server, call("remember", fact="Sails."), "--memory")
    assert env.python(STORES_A_TURN, "sqlite:///a.db", "") == "Hello"
    env.check_page(server)


def use_postgres(env, server):
    with postgres_server() as postgres:
        assert env.python(STORES_A_TURN, postgres.url, "") == "Hello"


def use_temporal(env, server):
    with postgres_server() as postgres, temporal_server() as address:
        assert env.python(STORES_A_TURN, postgres.url, address) == "Hello"


def ask(env, model, run="run('Hi').text"):
    return env.python(f"from agent_core import Agent, Budget, Model; print(Agent(Model({model})).{run})")


def use_bedrock(env, server):
    server.default = "Hello"
    env.variables["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] = server.url
    assert ask(env, "'bedrock:m'") == "Hello"
    assert server.requests[-1].headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=dummy/")


def use_vertex(env, server):
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    account = {"type": "service_account", "project_id": "own", "client_email": "dummy@example.com"}
    account |= {"private_key": key.decode(), "token_uri": f"{server.url}/token"}
    (env.folder / "account.json").write_text(json.dumps(account))
    env.variables["GOOGLE_APPLICATION_CREDENTIALS"] = "account.json"
    server.script(Raw({"access_token": "made-up", "expires_in": 3600}), "Hello")
    env.variables["GOOGLE_VERTEX_BASE_URL"] = server.url
    assert ask(env, "'vertex:gemini-x'") == "Hello"
    assert server.requests[-1].headers["authorization"] == "Bearer made-up"


def use_prices(env, server):
    server.default = "Hello"
    listed = f"'openai:gpt-4o', base_url='{server.url}/v1', api_key='dummy'"
    assert float(ask(env, listed, "run('Hi', budget=Budget(cost=1)).cost")) > 0


def use_local(env, server):
    smallest = "'local:HuggingFaceTB/SmolLM2-135M-Instruct', settings={'max_tokens': 24}"
    assert "Paris" in ask(env, smallest, "run('What is the capital of France?').text")


def extras_of(project):
    return tomllib.loads((ROOT / project / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]


USES = {
    "tools": use_tools,
    "web": use_web,
    "code": use_code,
    "pdf": use_pdf,
    "documents": use_documents,
    "mcp": use_mcp,
    "chat": use_chat,
    "postgres": use_postgres,
    "temporal": use_temporal,
    "bedrock": use_bedrock,
    "vertex": use_vertex,
    "prices": use_prices,
    "local": use_local,
}
THOROUGH = os.environ.get("EXTRAS") == "all"
EXTRAS = [extra for extra in USES if THOROUGH or extra != "local"]


def needs_tools(extra):
    return extra == "tools" or extra in extras_of("packages/agent_tools")


def test_core_and_the_root_offer_the_extras_that_are_tried_here():
    assert set(extras_of("packages/agent_core")) == set(USES) <= set(extras_of("."))
    assert set(extras_of("packages/agent_tools")) - set(USES) == {"testing"}


@pytest.mark.parametrize("extra", EXTRAS)
def test_from_the_wheels(env, dist, server, extra):
    (core,), (tools,) = dist.glob("agent_core-*.whl"), dist.glob("agent_core_tools-*.whl")
    if needs_tools(extra):
        env.uv(f"{core}[{extra}]", tools)
    else:
        env.uv(f"{core}[{extra}]")
    USES[extra](env, server)


def test_the_strategies_from_the_wheels(env, dist):
    (core,), (tools,) = dist.glob("agent_core-*.whl"), dist.glob("agent_core_tools-*.whl")
    env.uv(core, f"{tools}[testing]")
    env.python("from agent_tools.testing import awkward_values; awkward_values().example()")


@pytest.mark.parametrize("extra", EXTRAS if THOROUGH else ["tools"])
def test_from_git(env, git_url, server, extra):
    env.uv(f"agent-core[{extra}] @ {git_url}#subdirectory=packages/agent_core")
    USES[extra](env, server)


@pytest.mark.parametrize("extra", [extra for extra in EXTRAS if extra != "tools"] if THOROUGH else ["pdf"])
def test_by_the_command_that_its_error_gives(env, clone, server, extra):
    env.uv(f"{clone}/packages/agent_core[tools]" if needs_tools(extra) else clone / "packages" / "agent_core")
    with pytest.raises(AssertionError, match=rf"Install it with: .*agent-core\[{extra}\] @") as failure:
        USES[extra](env, server)
    server.replies.clear()
    env.follow(str(failure.value))
    USES[extra](env, server)
