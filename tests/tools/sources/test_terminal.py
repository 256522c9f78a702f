import os
import re
import shutil
import signal

import pytest

from agent_core import Agent, ConfigurationError, Context
from agent_core.testing import ScriptedModel
from agent_tools import CallProgress, calls, terminal
from tests.support.waiting import until
from tests.tools.sources.support import ask, is_alive, run, use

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
    until(lambda: not is_alive(result.split()[-1]))


def test_cancelling_ends_the_process_group(tmp_path):
    events = stream(tmp_path, "sleep 100 & echo $!; wait")
    for event in events:
        if isinstance(event, CallProgress):
            child = event.text
            events.cancel()
    assert event.result.status == "cancelled"
    until(lambda: not is_alive(child))


def test_a_command_does_not_wait_for_its_background_child(tmp_path):
    ending, child = sh(tmp_path, "sleep 100 & printf $!").result.split("\n")
    assert ending == "Exit status 0. Output:" and is_alive(child)
    os.kill(int(child), signal.SIGKILL)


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


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_no_command_waits_for_an_editor_a_pager_or_a_password(tmp_path, monkeypatch):
    for name in ["EDITOR", "GIT_EDITOR", "PAGER", "GIT_ASKPASS", "SSH_ASKPASS"]:
        monkeypatch.setenv(name, "touch asked; :")
    git = "git -c user.name=A -c user.email=a@example.com -c credential.helper= -c core.editor='touch asked'"
    script = rf"""git init -q; {git} commit --allow-empty; echo text | $PAGER; read answer < /dev/tty
        printf 'protocol=https\nhost=git.test\n' | {git} credential fill"""
    result = sh(tmp_path, script, env={"LC_ALL": "C"}).result
    assert "empty commit message" in result and "terminal prompts disabled" in result and "/dev/tty: No such" in result
    assert not (tmp_path / "asked").exists()


def test_the_model_can_ask_for_more_time_up_to_the_limit(tmp_path):
    group = terminal(tmp_path, 0.1, False, max_timeout=60)
    assert "timeout of up to 60." in use(group, "run_terminal_command", command="sleep 9").result
    assert use(group, "run_terminal_command", command="sleep 0.3", timeout=50).result == "Exit status 0. No output."
    group = terminal(tmp_path, 30, False, max_timeout=0.2)
    assert "timed out after 0.2 s" in use(group, "run_terminal_command", command="sleep 9", timeout=50).result


def start_job(group, command):
    result = use(group, "run_terminal_command", command=command, background=True).result
    return re.match(r"Started the job (\w+)\. Still running", result)[1], result


def test_a_background_job_is_read_in_later_runs_and_each_line_once(tmp_path):
    group = terminal(tmp_path, 0.1, False)
    assert "Unknown tool" in use(group, "read_terminal_job", job="1").result
    job, first = start_job(group, "echo one; until [ -e go ]; do sleep 0.02; done; echo two; exit 4")
    assert "no job '1'" in use(group, "read_terminal_job", job="1").result
    (tmp_path / "go").touch()
    last = use(group, "read_terminal_job", job=job, wait=60).result
    assert last.startswith("Exit status 4.") and re.findall("one|two", first + last) == ["one", "two"]


def test_a_background_job_is_stopped_by_the_model_or_by_closing_the_group(tmp_path):
    group = terminal(tmp_path, needs_approval=False)
    job, _ = start_job(group, "trap 'echo goodbye; exit' TERM; echo $$ > a; sleep 100 & wait")
    start_job(group, "echo $$ > b; sleep 100")
    first, second = (until(lambda file=tmp_path / name: file.exists() and file.read_text()) for name in "ab")
    assert use(group, "stop_terminal_job", job=job).result == "The command was stopped. Output:\ngoodbye"
    assert not is_alive(first) and is_alive(second)
    group.close()
    assert not is_alive(second)


def test_a_background_job_includes_what_it_started_with_an_ampersand(tmp_path):
    group = terminal(tmp_path, needs_approval=False)
    job, _ = start_job(group, "(until [ -e go ]; do sleep 0.02; done; echo late; touch said; sleep 100) &")
    assert use(group, "read_terminal_job", job=job, wait=1).details["outcome"] == "running"
    (tmp_path / "go").touch()
    until((tmp_path / "said").exists)
    assert use(group, "stop_terminal_job", job=job).result == "The command was stopped. Output:\nlate"


@pytest.mark.skipif(not shutil.which("vim"), reason="Vim is not installed.")
def test_vim_does_not_wait_for_keys_but_takes_those_that_are_piped(tmp_path):
    call = sh(tmp_path, r"printf 'ihi\033:wq\n' | vim a; vim --not-a-term a")
    assert call.details["outcome"] == "failed" and (tmp_path / "a").read_text() == "hi\n"


def test_a_command_gets_default_signals_and_no_descriptors_of_ours(tmp_path):
    assert sh(tmp_path, "yes | head -1").result == "Exit status 0. Output:\ny"
    assert sh(tmp_path, "kill 0").result == "Exit status -15. No output."
    assert sh(tmp_path, "exec ls /dev/fd").result.split()[4:] == ["0", "1", "2", "3"]


def test_a_command_that_cannot_start_says_why(tmp_path):
    assert "null character" in sh(tmp_path, "echo \0").result
    (tmp_path / "gone").mkdir()
    group = terminal(tmp_path / "gone", needs_approval=False)
    (tmp_path / "gone").rmdir()
    assert "could not be started" in use(group, "run_terminal_command", command="true").result


@pytest.mark.parametrize(
    ("command", "timeout", "outcome", "status"),
    [("true", 60, "succeeded", 0), ("exit 3", 60, "failed", 3), ("sleep 100", 0.2, "timed_out", -15)],
)
def test_programs_can_tell_how_a_command_ended(tmp_path, command, timeout, outcome, status):
    call = sh(tmp_path, command, timeout=timeout)
    assert (call.status, call.details) == ("error" if status else "ok", {"outcome": outcome, "exit_status": status})


def test_a_stopped_command_keeps_its_output_for_the_model(tmp_path):
    events = stream(tmp_path, "echo compiled $((6 * 7)); sleep 100")
    for event in events:
        if isinstance(event, CallProgress):
            events.cancel()
    context = Context.from_json(event.result.context.to_json())
    assert (calls(context)[0].status, calls(context)[0].details["outcome"]) == ("interrupted", "stopped")
    assert "compiled 42" in str(Agent("openai-chat:m", tools=[terminal(tmp_path)]).preview("And?", context=context))


def test_an_approval_rule_beside_an_allow_list_gets_the_deps(tmp_path):
    group = terminal(tmp_path, needs_approval=lambda arguments, deps: deps != "admin", allow=["echo"])
    for deps, status in {"admin": "ok", "guest": "pending"}.items():
        assert calls(run([group], ask("run_terminal_command", command="true"), deps=deps).context)[0].status == status


def test_a_command_that_is_too_long_is_told_the_limit(tmp_path):
    assert sh(tmp_path, f": {'é' * 64_000}").status == "ok"
    assert "may have 130,000 bytes" in sh(tmp_path, f": {'é' * 66_000}").result
