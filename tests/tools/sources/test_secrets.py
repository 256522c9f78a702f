"""Secret files and variables reach a model only when someone has said so."""

import os
import shutil

import pytest

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import ToolError, approve, calls, files, skills, terminal
from agent_tools.sources.files import text_to_be_replaced
from tests.tools.sources.support import ask, make_files, run, use

KEY = "-----BEGIN RSA PRIVATE KEY-----\nmade-up\n-----END RSA PRIVATE KEY-----\n"
CERTIFICATE = "-----BEGIN CERTIFICATE-----\npublic\n-----END CERTIFICATE-----\n"
SECRET = dict.fromkeys([".env", "api/.ENV.Local", "prod.env", ".netrc~", "id_ed25519", ".kube/config"], "A=made-up")
SECRET |= {".aws/credentials": "made-up", "both.pem": CERTIFICATE * 200 + KEY, "deploy": KEY.replace("\n", "\r\n")}
SECRET |= {".mcp.json": "made-up", "token.json": "made-up"}
SECRET |= {"gcp-41.json": '{"private_key": "-----BEGIN PRIVATE KEY-----\\nmade-up"}'}
ORDINARY = dict.fromkeys([".env.example", "id_rsa.pub", "env.py", "secrets.py", "venv/.env/activate"], "A=plain")
ORDINARY |= {"ca.pem": CERTIFICATE, "check.py": 'HEADER = "-----BEGIN PRIVATE KEY-----"\n'}
on_posix = pytest.mark.skipif(os.name == "nt", reason="it needs links, or commands written for sh")


@pytest.mark.parametrize("path", [*SECRET, *ORDINARY])
def test_only_a_secret_file_waits_for_approval(tmp_path, path):
    make_files(tmp_path, SECRET | ORDINARY)
    group, is_secret = files(tmp_path, needs_approval=False), path in SECRET
    assert (use(group, "read_file", path=path).status == "pending") == is_secret
    assert (use(group, "edit_file", path=path, old="made up", new="").status == "pending") == is_secret
    assert (use(group, "write_file", path=path, content="B=new").status == "pending") == is_secret
    assert ((tmp_path / path).read_text() == "B=new") != is_secret


def test_a_secret_file_is_created_unasked_and_replaced_once_approved_or_allowed(tmp_path):
    group = files(tmp_path, needs_approval=lambda arguments: False)
    assert use(group, "write_file", path=".env", content="A=1").status == "ok"
    agent = Agent(ScriptedModel(ask("write_file", path="new/../.env", content="A=2"), "Done"), tools=[group])
    paused = agent.run("Go").context
    assert (tmp_path / ".env").read_text() == "A=1"
    agent.run(context=approve(paused, calls(paused)[0].id))
    assert (tmp_path / ".env").read_text() == "A=2"
    use(files(tmp_path, needs_approval=False, read_secrets=True), "write_file", path=".env", content="A=3")
    assert (tmp_path / ".env").read_text() == "A=3"


def test_a_secret_file_is_read_once_approved_or_allowed(tmp_path):
    make_files(tmp_path, SECRET)
    agent = Agent(ScriptedModel(ask("read_file", path=".env"), "Done"), tools=[files(tmp_path, read_only=True)])
    paused = agent.run("Go").context
    assert calls(agent.run(context=approve(paused, calls(paused)[0].id)).context)[0].result == "A=made-up"
    allowed = files(tmp_path, read_secrets=True)
    assert use(allowed, "read_file", path=".env").result == "A=made-up"
    assert ".env:1: A=made-up" in use(allowed, "search_files", query="made").result


@on_posix
def test_no_other_name_gives_a_secret_file_away(tmp_path):
    make_files(tmp_path, {".npmrc": "made-up", "settings/live": "made-up", "sub/a": ""})
    make_files(tmp_path, {".git/config": "url = https://ann:made-up@git.test/a"})
    (tmp_path / "sub/link").symlink_to("../.npmrc")
    (tmp_path / ".env").symlink_to("settings/live")
    (tmp_path / "hard").hardlink_to(tmp_path / ".npmrc")
    for path in ["sub/link", "sub/../.npmrc", str(tmp_path / ".env"), ".env/", "settings/live", "hard", ".git/config"]:
        assert use(files(tmp_path), "read_file", path=path).status == "pending"
        assert "made-up" not in use(files(tmp_path), "search_files", query="made", path=path).result
    assert "made-up" not in use(files(tmp_path), "search_files", query="made").result


@on_posix
@pytest.mark.parametrize("call", [ask("read_file", path="a"), ask("write_file", path="a", content="")])
def test_a_path_that_becomes_secret_after_the_call_was_let_through_is_refused(tmp_path, call):
    make_files(tmp_path, {".env": "made-up"})
    reply = [ask("run_terminal_command", command="ln -s .env a"), call]
    groups = [terminal(tmp_path, needs_approval=False), files(tmp_path, needs_approval=False)]
    _, made = calls(run(groups, reply).context)
    assert made.status == "error" and "may hold secrets" in made.result
    assert (tmp_path / ".env").read_text() == "made-up"


@pytest.mark.parametrize("program", ["alone", "rg"])
def test_a_search_names_secret_files_whether_or_not_they_match(tmp_path, monkeypatch, program):
    if program == "alone":
        monkeypatch.setenv("PATH", "")
    elif not shutil.which("rg"):
        pytest.skip("ripgrep is not installed.")
    make_files(tmp_path, {".env": "A=made-up", "deploy": KEY, "app.py": "made = 1", "ca.pem": CERTIFICATE})
    note = "[Not searched, as they may hold secrets: .env, deploy. read_file asks the user first.]"
    assert use(files(tmp_path), "search_files", query="made").result == f"app.py:1: made = 1\n{note}"
    assert use(files(tmp_path), "search_files", query="other").result == f"No line contains 'other'.\n{note}"


def test_a_write_is_not_compared_with_a_secret_file(tmp_path):
    make_files(tmp_path, SECRET)
    (writer,) = [tool for tool in files(tmp_path).tools if tool.name == "write_file"]
    with pytest.raises(ToolError, match="may hold secrets"):
        text_to_be_replaced(writer, ".env", 1000)


def test_a_skills_secret_file_waits_too(tmp_path):
    make_files(tmp_path, {"ship/SKILL.md": "---\ndescription: Ships.\n---\nGo", "ship/.env": "made-up"})
    assert use(skills(tmp_path), "read_skill_file", name="ship", path=".env").status == "pending"


@on_posix
@pytest.mark.parametrize("needs_approval", [True, False])
def test_an_allowed_command_waits_if_it_leads_to_a_secret_file(tmp_path, needs_approval):
    make_files(tmp_path, {".env": "made-up", "keys/deploy": KEY, "src/a.py": "plain"})
    (tmp_path / "link").symlink_to(".env")
    group = terminal(tmp_path, needs_approval=needs_approval, allow=["cat", "grep", "ls", "git show", "wc .env"])
    waiting = ["cat .env", "cat '.e'nv", "cat .e*", "cat */*", "cat .[^a]nv", "cat link", "git show HEAD:.env"]
    waiting += ["grep -f.env src/a.py", "grep -r made", "grep -r made .", "grep -r src", "grep -r a keys"]
    for command in waiting:
        assert use(group, "run_terminal_command", command=command).status == "pending", command
    for command in ["cat src/*", "grep -rn plain src", "ls", "ls keys", "wc .env"]:
        assert use(group, "run_terminal_command", command=command).status == "ok", command


@on_posix
def test_a_command_gets_secret_variables_only_on_purpose(tmp_path, monkeypatch):
    names = "AWS_SECRET_ACCESS_KEY GITHUB_TOKEN PGPASSWORD db_pass MYSQL_PWD STRIPE_KEY SENTRY_DSN npm__authToken"
    names += " OPENAI_API_KEY ANTHROPIC_AUTH_TOKEN LM_API_TOKEN OTHER_API_KEY HF_TOKEN"
    secret = dict.fromkeys(names.split(), "made-up") | {"DATABASE_URL": "postgresql://ann:made-up@db.test/shop"}
    secret |= {"CACHE": "redis://:made-up@db.test", "REMOTE": "https://made-up@git.test", "DB": "Uid=a;Pwd=made-up"}
    kept = dict.fromkeys(["TOKENIZERS_PARALLELISM", "GIT_AUTHOR_NAME", "SSH_AUTH_SOCK", "KEYBOARD"], "made-up")
    kept |= {"API": "https://made-up.test:8443/v1", "ORIGIN": "ssh://git@made-up.test/a"}
    for name, value in (secret | kept).items():
        monkeypatch.setenv(name, value)
    group = terminal(tmp_path, needs_approval=False, env={"GITHUB_TOKEN": os.environ["GITHUB_TOKEN"]})
    result = use(group, "run_terminal_command", command="env | grep made-up | cut -d= -f1").result
    assert set(result.split("\n")[1:]) == {*kept, "GITHUB_TOKEN"}
