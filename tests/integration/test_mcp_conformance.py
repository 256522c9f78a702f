"""The MCP conformance suite's client scenarios. Needs `npm install` here, and Node 22 somewhere on the path.

One scenario of each kind runs by default, and all with MCP_CONFORMANCE=all.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SAMPLE = [
    "initialize",
    "tools_call",
    "elicitation-sep1034-client-defaults",
    "auth/metadata-default",
    "auth/scope-step-up",
    "auth/client-credentials-basic",
]
# Its metadata names another issuer than the one it is served for, which the SDK refuses, as RFC 8414 demands.
FAILING = ["auth/2025-03-26-oauth-metadata-backcompat"]


@cache
def suite():
    for node in filter(None, (shutil.which("node", path=folder) for folder in os.get_exec_path())):
        if int(subprocess.check_output([node, "--print", "parseInt(process.versions.node)"])) >= 22:
            return [node, "--require", HERE / "loopback_only.cjs", HERE / "node_modules" / ".bin" / "conformance"]
    pytest.fail("The conformance suite needs Node 22 or later.")


def scenarios():
    if os.environ.get("MCP_CONFORMANCE") != "all":
        return SAMPLE
    return re.findall(r"^  - (\S+)", subprocess.check_output([*suite(), "list", "--client"], text=True), re.MULTILINE)


@pytest.mark.parametrize("scenario", scenarios())
def test_conformance(scenario, tmp_path):
    client = shlex.join([sys.executable, str(HERE / "mcp_conformance_client.py")])
    command = [*suite(), "client", "--command", client, "--scenario", scenario, "--timeout", "120000"]
    env = os.environ | {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}  # Where the tokens go.
    done = subprocess.run(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    passed = done.returncode == 0 and re.search(r"Passed: ([1-9]\d*)/\1, 0 failed, 0 warnings", done.stdout)
    assert bool(passed) == (scenario not in FAILING), done.stdout
