import os
import signal

import pytest

from agent_core import Agent, ConfigurationError
from agent_core.testing import ScriptedModel
from agent_tools import CallProgress, terminal
from tests.tools.sources.support import ask, eventually, is_alive, use

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the commands are written for sh")


def sh(folder, command, needs_approval=False, **options):
    return use(terminal(folder, needs_approval=needs_approval, **options), "run_terminal_command", command=command)


def stream(folder, command):
    model = ScriptedModel(ask("run_terminal_command", command=command), "Done")
    return Agent(model, tools=[terminal(folder, needs_approval=False)]).stream("Go")


def test_both_outputs_and_the_status_come_back(tmp_path):
    result = sh(tmp_path, r"pwd; printf 'caf\303\251 \377\n' >&2; cat; exit 3").result
    assert result == f"Exit status 3. Output:\n{tmp_path.resolve()}\ncafé \ufffd"


def test_output_is_streamed_while_the_command_runs(tmp_path):
    seen = []
    for event in stream(tmp_path, "echo one; until [ -e go ]; do sleep 0.02; done; echo two"):
        if isinstance(event, CallProgress):
            seen.append(event.text)
            (tmp_path / "go").touch()
    assert seen == ["one\n", "two\n"]


def test_long_output_keeps_its_start_and_end(tmp_path):
    result = sh(tmp_path, "seq 1000000").result
    assert result.startswith("Exit status 0. Output:\n1\n2\n") and result.endswith("\n1000000")
    assert "characters left out" in result and len(result) < 13_000


def test_a_timeout_keeps_the_output_and_ends_even_a_stubborn_child(tmp_path):
    result = sh(tmp_path, "trap '' TERM; sleep 100 & echo $!; wait", timeout=1.5).result
    assert "timed out after 1.5 s" in result
    eventually(lambda: not is_alive(result.split()[-1]))


def test_cancelling_ends_the_process_group(tmp_path):
    events = stream(tmp_path, "sleep 100 & echo $!; wait")
    for event in events:
        if isinstance(event, CallProgress):
            child = event.text
            events.cancel()
    assert event.result.status == "cancelled"
    eventually(lambda: not is_alive(child))


def test_fault_44_shell_tool_waits_on_a_background_child(tmp_path):
    ending, child = sh(tmp_path, "sleep 100 & printf $!").result.split("\n")
    assert ending == "Exit status 0. Output:" and is_alive(child)
    os.kill(int(child), signal.SIGKILL)


def test_provider_keys_are_not_passed_on(tmp_path, monkeypatch):
    for name in ["OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "LM_API_TOKEN", "OTHER_API_KEY", "HF_TOKEN"]:
        monkeypatch.setenv(name, "made-up-key")
    monkeypatch.setenv("KEPT", "made-up-kept")
    result = sh(tmp_path, "env | grep made-up | sort", env={"ADDED": "made-up-added"}).result
    assert result == "Exit status 0. Output:\nADDED=made-up-added\nKEPT=made-up-kept"


def test_approval_is_the_default(tmp_path):
    assert use(terminal(tmp_path), "run_terminal_command", command="touch marker").status == "pending"
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        *(f"echo a{joint} touch marker" for joint in [";", " &&", " ||", " |", " &", "\n", "\r"]),
        "echo $(touch marker)",
        'echo "$(touch marker)"',
        "echo `touch marker`",
        "echo <(touch marker)",
        "echo a > marker",
        "echo 'open",
        "X=1 echo a",
        "echoes",
        "ls -l",
    ],
)
def test_the_allow_list_passes_only_one_plain_command(tmp_path, command):
    assert sh(tmp_path, command, True, allow=["echo", "ls -a"]).status == "pending"
    assert sh(tmp_path, command, False, allow=["echo", "ls -a"]).result.startswith("Not run")
    assert not os.listdir(tmp_path)


def test_an_allowed_command_needs_no_approval(tmp_path):
    assert sh(tmp_path, "echo  'a b' c", True, allow=["echo"]).result == "Exit status 0. Output:\na b c"
    assert sh(tmp_path, "true", lambda arguments: arguments["command"] != "true", allow=["echo"]).status == "ok"


@pytest.mark.parametrize("options", [{"allow": [""]}, {"allow": ["a; b"]}, {"timeout": 0}, {"cwd": "no-such-folder"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigurationError):
        terminal(**options)
