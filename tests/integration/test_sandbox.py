"""Each limit of the sandbox, with the real bubblewrap, on files and servers that the tests make."""

import fcntl
import json
import os
import pwd
import runpy
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, Sandbox, files, terminal
from tests.support.replies import call
from tests.support.waiting import until
from tests.tools.app.cli.command import Command
from tests.tools.sources.support import make_files, use

ROOT = Path(__file__).parents[2]
GIT = "git -c user.name=A -c user.email=a@example.com"


class User:
    """Has a home folder with a secret, and works in a project inside it."""

    def __init__(self, name, scratch):
        self.name, self.home = name, scratch / "home"
        self.project = self.home / "project"
        self.env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin", "LC_ALL": "C", "DEPLOY_SECRET": "made-up"}
        self.env["TMPDIR"] = str(scratch)  # A killed process leaves its private folders.
        command = [sys.executable, "-m", "tests.integration.sandbox_user", name, scratch]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=ROOT, env=self.env, text=True, **pipes)

    def move_in(self):
        shutil.rmtree(self.home, ignore_errors=True)
        self.home.mkdir()
        shutil.chown(self.home, self.name)
        self.outside("mkdir project other; echo made-up > other/secret", self.home)

    def outside(self, command, cwd=None):
        user = {"user": self.name} if os.geteuid() == 0 else {}
        options = {"cwd": cwd or self.project, "env": self.env, "text": True, **user}
        return subprocess.check_output(["sh", "-ec", command], **options)

    def begin(self, command, **limits):
        order = {"cwd": self.project, "command": command, **limits}
        print(json.dumps(order, default=str), file=self.process.stdin, flush=True)

    def __call__(self, command, **limits):
        self.begin(command, **limits)
        return json.loads(self.process.stdout.readline())


@contextmanager
def logged_in(kind):
    if os.geteuid() and kind == "root":
        pytest.skip("The tests are not run as root.")
    name = pwd.getpwuid(os.geteuid()).pw_name if os.geteuid() or kind == "root" else "nobody"
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o777)
        user = User(name, Path(scratch))
        with user.process:
            yield user


@pytest.fixture(scope="module", params=["root", "ordinary"])
def session(request):
    with logged_in(request.param) as user:
        yield user


@pytest.fixture
def user(session):
    session.move_in()
    return session


def connect(address, family="AF_INET"):
    code = f"import socket; socket.socket(socket.{family}).connect({address!r}); print('reached'.upper())"
    return f"python3 -c {shlex.quote(code)}"


def test_it_writes_only_in_its_folder_and_a_private_one(user):
    name = secrets.token_hex(8)
    assert user(f"id -un; touch made /tmp/{name}") == f"Exit status 0. Output:\n{user.name}"
    assert (user.project / "made").owner() == user.name and not Path("/tmp", name).exists()
    for place in ["../new", "~/.profile", "../other/secret", "/new"]:
        result = user(f"echo x > {place}")
        assert result.startswith("Exit status 1.") and f"write only in {user.project}" in result
    assert user.outside("ls -A ..; cat ../other/secret").split() == ["other", "project", "made-up"]


def test_it_reads_only_its_folder_and_the_systems_programs(user):
    user.outside("ln -s ../other/secret link")
    result = user("cat ~/other/secret link; env; cat /proc/*/environ; cat ../other/secret")
    assert "made-up" not in result and f"shows only {user.project}" in result
    assert user("ls -A ~") == "Exit status 0. Output:\nproject"
    assert not {"shadow", "ssh", "var", "run"} & set(user("ls / /etc").split())


def test_listed_paths_are_readable_or_writable(user):
    other = user.home / "other"
    result = user("cat ../other/secret; touch ../other/new", readable=[other])
    assert "made-up" in result and "Read-only" in result
    assert user("touch ../other/new", readable=[user.home], writable=[other]) == "Exit status 0. No output."
    assert (other / "new").exists()


def test_git_commits_but_cannot_change_what_git_runs(user):
    user.outside("git config --global user.name Ann; git config --global user.email ann@example.com")
    user.outside("git init -q; git init -q lib/inner; rm -r lib/inner/.git/hooks; touch a lint")
    user.outside("ln -s ../../lint .git/hooks/pre-push")
    look = "cat .git/config lib/inner/.git/config lint; ls .git/hooks"
    before = user.outside(look)
    assert user("git add a && git commit -qm First && git log --format=%an") == "Exit status 0. Output:\nAnn"
    changes = ["touch .git/hooks/pre-commit", "git config core.pager x", "rm .git/config", "echo x > lint"]
    changes += ["mv .git old", "mv lib old", "touch lib/inner/.git/hooks/pre-commit"]
    result = user("; ".join(f"{change} && echo CHANGED" for change in changes) + "; echo .. > .git/commondir")
    assert "CHANGED" not in result and "git's hooks or config" in result
    assert user.outside(look) == before and not (user.project / ".git/commondir").exists()


def test_it_has_no_network_unless_allowed(user):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = user(connect(server.getsockname()))
        assert "REACHED" not in result and "has no network" in result
        assert "REACHED" in user(connect(server.getsockname()), network=True)


@pytest.mark.parametrize("network", [False, True])
def test_it_reaches_no_unix_socket(user, network):
    for address in [str(user.home / "other/s"), str(user.project / "s"), f"\0agent-core-test-{secrets.token_hex(8)}"]:
        with socket.create_server(address, family=socket.AF_UNIX):
            if not address.startswith("\0"):
                os.chmod(address, 0o777)
            assert "REACHED" in user.outside(connect(address, "AF_UNIX"))
            result = user(connect(address, "AF_UNIX"), network=network)
            assert "REACHED" not in result and "sandbox" in result


def test_it_sees_no_other_process(user):
    result = user(f"ls -d /proc/[0-9]* | wc -l; kill -0 {user.process.pid}")
    assert int(result.splitlines()[1]) < 6 and "hides other processes" in result


def test_the_projects_virtual_environment_runs_its_tests(user):
    user.outside(
        "mkdir -p ~/python/bin ~/python/lib; cp -L /usr/bin/python3 ~/python/bin; cd ~/python/lib;"
        "ln -s /usr/lib/python3.* .; ~/python/bin/python3 -m venv --without-pip ~/project/.venv"
    )
    test = "import multiprocessing, unittest\nclass T(unittest.TestCase):\n def test(self): multiprocessing.Manager()"
    (user.project / "test_it.py").write_text(test)
    result = user(".venv/bin/python -m unittest")
    assert result.startswith("Exit status 0.") and "Ran 1 test" in result


def test_a_virtual_environment_cannot_name_just_any_folder_as_its_python(user):
    user.outside("mkdir env ~/other/bin; cp ~/other/secret ~/other/bin; echo home = ~/other/bin > env/pyvenv.cfg")
    assert "made-up" not in user("cat ~/other/bin/secret")


def is_locked(file):
    with file.open("a") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.mark.parametrize("kind", ["root", "ordinary"])
def test_it_dies_with_its_parent(kind):
    with logged_in(kind) as user:
        user.move_in()
        user.begin("trap '' TERM; setsid flock lock sh -c 'touch begun; sleep 100' & sleep 100")
        until((user.project / "begun").exists)
        assert is_locked(user.project / "lock")
        user.process.kill()
        until(lambda: not is_locked(user.project / "lock"))


def test_the_private_folder_lasts_between_commands_and_a_timeout_keeps_the_output(tmp_path):
    group = terminal(tmp_path, 60, False, sandbox=Sandbox())
    use(group, "run_terminal_command", command="echo kept > /tmp/note")
    result = use(group, "run_terminal_command", command="cat /tmp/note; sleep 100", timeout=2).result
    assert "timed out" in result and result.endswith("Output:\nkept")


def test_file_tools_beside_it_cannot_change_what_git_runs(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (tmp_path / "link").symlink_to(".git/hooks")
    group, sandboxed = files(tmp_path, False), terminal(tmp_path, sandbox=Sandbox())
    for path in [".git/hooks/pre-commit", "link/pre-commit", ".git/config", ".git/commondir"]:
        assert "sandbox" in use(group, "write_file", path=path, content="x").result
    assert "sandbox" in use(group, "edit_file", path=".git/config", old="[core]", new="[x]").result
    assert "[core]" in use(group, "read_file", path=".git/config").result
    assert use(group, "write_file", path=".gitignore", content="x").status == "ok"
    sandboxed.close()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("read_file", {}),
        ("search_files", {"query": "made"}),
        ("write_file", {"content": "x"}),
        ("edit_file", {"old": "made", "new": "x"}),
    ],
)
def test_a_folder_that_becomes_a_link_during_a_call_is_not_followed(tmp_path, monkeypatch, name, arguments):
    make_files(tmp_path, {"project/inner/file": "plain", "other/file": "made-up"})
    project = tmp_path / "project"
    sandboxed = terminal(project, sandbox=Sandbox())

    def swap_after_the_check(place):
        (project / "inner").rename(project / "old")
        (project / "inner").symlink_to(tmp_path / "other")

    monkeypatch.setattr("agent_tools.sources.files.folder.is_store_file", swap_after_the_check)
    assert "was moved" in use(files(project, False), name, path="inner/file", **arguments).result
    assert (tmp_path / "other/file").read_text() == "made-up"
    sandboxed.close()


def test_a_store_in_the_folder_is_hidden_and_our_own_environment_is_read_only(tmp_path, monkeypatch):
    (tmp_path / ".venv").mkdir()
    monkeypatch.setattr(sys, "prefix", str(tmp_path / ".venv"))
    group = terminal(tmp_path, 60, False, sandbox=Sandbox())
    with Conversations(Agent(ScriptedModel("Noted")), tmp_path / "chats.db") as store:
        store.open("a").send("made-up")
        result = use(
            group, "run_terminal_command", command="grep -al made-up chats*; rm chats.db; touch .venv/a"
        ).result
        assert "chats.db-wal\n" not in result and "busy" in result and "Read-only" in result
        assert (tmp_path / "chats.db").exists()


def test_the_command_line_runs_sandboxed_commands_unasked(tmp_path, server):
    (tmp_path / "listed").write_text("shared")
    server.script(call("run_terminal_command", command="cat ../listed > inside; touch ../outside"), "Done.")
    with Command(tmp_path, server) as cli:
        done = cli.run("Go", "--sandbox", "--sandbox-read", "../listed", env={"HOME": str(cli.folder)})
    assert done.returncode == 0 and "whole home folder" in done.stderr
    assert (cli.folder / "inside").read_text() == "shared" and not (tmp_path / "outside").exists()
    assert "The sandbox may be the cause" in str(server.bodies[-1]["messages"][-1])


def test_the_coding_example_fixes_a_failing_test(tmp_path, server, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("sums.py").write_text("def add(a, b):\n    return a - b\n")
    Path("test_sums.py").write_text("from sums import add\n\n\ndef test_add():\n    assert add(40, 2) == 42\n")
    subprocess.run(f"git init -q && git add . && {GIT} commit -qm Begin", shell=True, check=True)
    test = call("run_terminal_command", command=f"{sys.executable} -B -m pytest -q")
    edit = call("edit_file", path="sums.py", old="a - b", new="a + b")
    server.script(test, edit, test, call("run_terminal_command", command=f"{GIT} commit -qam Add"), "It adds now.")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test-key")
    monkeypatch.setattr(sys, "argv", ["example", "Make the failing test pass", "--sandbox"])
    runpy.run_path(str(ROOT / "examples/coding_assistant.py"), run_name="__main__")
    assert "It runs in a sandbox" in str(server.bodies[0]["tools"])
    assert "1 failed" in str(server.bodies[1]["messages"][-1]) and "1 passed" in str(server.bodies[3]["messages"][-1])
    assert "+    return a + b" in subprocess.check_output(["git", "show"], text=True)
    assert capsys.readouterr().out.endswith("It adds now.\n")


def test_secret_files_are_hidden_unless_they_are_listed_or_in_git(user):
    user.outside("mkdir api; echo made-up | tee .env api/id_rsa > api/live; ln -s api/live prod.env")
    user.outside(f"echo fixture > test.key; git init -q; git add test.key; {GIT} commit -qm First")
    result = user("cat test.key; mv api node_modules; ln .env copy; grep -r made- .; cat .env prod.env")
    assert "made-up" not in result and "fixture" in result and "secret files" in result
    assert "made-up" not in user("cat node_modules/* copy")
    assert "made-up" in user("cat .env", readable=[user.project / ".env"])


def test_git_works_in_a_linked_worktree_but_cannot_change_what_git_runs(user):
    main, data = user.home / "other", user.home / "other/.git/worktrees/project"
    user.outside(f"git init -q; {GIT} commit -qm First --allow-empty; git config extensions.worktreeConfig true", main)
    user.outside("git worktree add -q -b rivers ../project; git worktree add -q ../third", main)
    work = f"touch a; git add a; {GIT} commit -qm Second; git tag b; git tag -d b > /dev/null; git status -sb"
    assert user(f"set -e; {work}") == "Exit status 0. Output:\n## rivers"
    assert user.outside("git log -1 --format=%s rivers", main) == "Second\n"
    files = [data / name for name in ["commondir", "gitdir", "config.worktree", "../third/HEAD", "../../HEAD"]]
    files += [main / ".git/config", main / ".git/hooks/pre-commit", main / ".git/config.worktree", ".git"]
    result = user(f"cat {main}/secret; " + "; ".join(f"echo x >> {file} && echo CHANGED" for file in files))
    assert "CHANGED" not in result and "made-up" not in result


def test_a_pointer_that_a_command_wrote_opens_no_repository(user):
    main = user.home / "other"
    user.outside(f"git init -q; git add .; {GIT} commit -qm made-up; git worktree add -q ../third", main)
    forged = f"mkdir -p worktrees/x; echo $PWD/.git > worktrees/x/gitdir; echo {main}/.git > worktrees/x/commondir"
    for target in [main / ".git/worktrees/third", main / ".git", "worktrees/x"]:
        user.outside("rm -f .git")
        assert user(f"{forged}; echo gitdir: {target} > .git") == "Exit status 0. No output."
        assert "made-up" not in user(f"git log; cat {main}/.git/COMMIT_EDITMSG")


def test_a_bare_repository_does_not_show_the_worktrees_inside_it(user):
    user.outside(f"git init -q; git add .; {GIT} commit -qm First; git clone -q --bare . ../bare", user.home / "other")
    user.outside("git worktree add -q one; git worktree add -q two; echo private > two/new", user.home / "bare")
    result = user("git status -sb; cat ../two/new", cwd=user.home / "bare/one")
    assert "## one" in result and "private\n" not in f"{result}\n"
