"""Launchers, and what a sandbox refuses and tells the model. The real one is in the integration tests."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from agent_core import ConfigurationError
from agent_tools import Sandbox, terminal
from agent_tools.sources.terminal.job import on_this_machine
from agent_tools.sources.terminal.sandbox import Hints
from tests.tools.sources.support import use

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox is for Linux")


def test_a_launcher_runs_the_command_and_cleans_up_after_a_timeout(tmp_path):
    seen = []

    @contextmanager
    def elsewhere(command, cwd, env):
        yield ["env", "PLACE=elsewhere", "sh", "-c", command]
        seen.append((cwd, env["ADDED"], "PATH" in env))

    group = terminal(tmp_path, 60, False, env={"ADDED": "1"}, sandbox=elsewhere)
    assert use(group, "run_terminal_command", command="echo $PLACE").result == "Exit status 0. Output:\nelsewhere"
    assert "timed out" in use(group, "run_terminal_command", command="sleep 100", timeout=0.1).result
    assert seen == [(tmp_path, "1", False)] * 2


def test_without_a_working_bubblewrap_it_refuses_with_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bwrap").write_text("#!/bin/sh\necho No permissions to create a namespace >&2; exit 1")
    os.chmod(tmp_path / "bin/bwrap", 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(ConfigurationError, match="No permissions.*user namespaces"):
        terminal(tmp_path / "project", sandbox=Sandbox())
    # One that a command could have written is not used.
    with pytest.raises(ConfigurationError, match="apt install bubblewrap"):
        terminal(tmp_path, sandbox=Sandbox())
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(ConfigurationError, match="needs Linux"):
        terminal(tmp_path, sandbox=Sandbox())


def test_mistaken_sandboxes_are_refused(tmp_path):
    assert Sandbox(readable=str(tmp_path)).readable == (tmp_path,)
    with pytest.raises(ConfigurationError, match="does not exist"):
        Sandbox(writable=[tmp_path / "none"])
    for mistake in [True, False, Sandbox]:
        with pytest.raises(ConfigurationError, match="must be a Sandbox"):
            terminal(tmp_path, sandbox=mistake)
    for network in ["no", "false", ["example.com"]]:
        with pytest.raises(ConfigurationError, match="True or False"):
            Sandbox(network=network)


@pytest.mark.parametrize(
    ("output", "blames_network"),
    [
        ("ModuleNotFoundError: No module named 'yaml'", False),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'a.txt'", False),
        ("kill: (7) - No such process", False),
        ("getaddrinfo ENOTFOUND example.com", True),
    ],
)
def test_the_network_is_blamed_only_for_its_own_errors(output, blames_network):
    assert ("no network" in Hints(Sandbox(), Path("/project")).explain(output, failed=True)) == blames_network


@pytest.mark.skipif(not shutil.which("pwsh"), reason="PowerShell is not installed.")
def test_powershell_is_set_to_write_utf8(tmp_path, monkeypatch):
    command = "[Console]::OutputEncoding.WebName; 'café' > a; Get-Content a; exit 3"
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "which", {"pwsh": shutil.which("pwsh")}.get)
        patch.setattr(sys, "platform", "win32")
        launch = on_this_machine(command, tmp_path, {})
    # In this locale, PowerShell would otherwise write Latin-1.
    env = {"LC_ALL": "en_US.ISO-8859-1", "POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    with launch as argv:
        done = subprocess.run(argv, cwd=tmp_path, env=os.environ | env, capture_output=True)
    assert (done.stdout.decode().split(), done.returncode) == (["utf-8", "café"], 3)
    assert (tmp_path / "a").read_text("utf-8").strip() == "café"
