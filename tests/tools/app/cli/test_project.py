"""The command line reads the project's AGENTS.md and skills."""

import pytest
from attrs import evolve

from agent_tools.app.cli.options import Options
from agent_tools.app.cli.project import Project
from tests.support.replies import call
from tests.tools.sources.support import make_files

SKILL = "---\nname: tides\ndescription: Tide tables.\n---\nAsk the harbour."


def test_instructions_and_skills_reach_the_model_and_the_user_is_told(cli, server):
    make_files(cli.folder, {"AGENTS.md": "\ufeffUse {{ tabs }}.\r\n", ".agents/skills/tides/SKILL.md": SKILL})
    make_files(cli.folder, {".claude/skills/bad/SKILL.md": "No front matter"})
    server.script(call("load_skill", name="tides"), "Done.")
    said = cli.run("When?").stderr
    assert "Instructions: AGENTS.md" in said and "Skills: tides" in said and said.count("is left out") == 1
    assert server.bodies[0]["messages"][0]["content"].endswith("from AGENTS.md:\n\nUse {{ tabs }}.")
    assert "harbour" not in str(server.bodies[0]) and "Ask the harbour." in str(server.bodies[1])


def test_the_project_reaches_up_to_the_top_of_the_repository(tmp_path, monkeypatch):
    texts = {"AGENTS.md": "Outside", "repo/.git/HEAD": "", "repo/AGENTS.md": "Top", "repo/app/agents.md": "Near"}
    make_files(tmp_path, texts | {"repo/.claude/skills/tides/SKILL.md": SKILL})
    monkeypatch.chdir(tmp_path / "repo/app")
    project = Project.here(with_skills=True)
    assert [text.split()[-1] for text in project.instructions] == ["Top", "Near"]
    assert project.used == ["Instructions: ../AGENTS.md", "Instructions: agents.md", "Skills: tides"]


@pytest.mark.parametrize("cause", ["outside", "neither text"])
def test_instructions_that_cannot_be_used_are_left_out_with_the_cause(tmp_path, monkeypatch, cause):
    make_files(tmp_path, {"private": "Secret", "repo/wide": b"\0\1\2"})
    (tmp_path / "repo/AGENTS.md").symlink_to("../private" if cause == "outside" else "wide")
    monkeypatch.chdir(tmp_path / "repo")
    project = Project.here(with_skills=True)
    assert not project.instructions and cause in project.problems[0]


def test_options_leave_the_project_or_its_skills_out(tmp_path, monkeypatch):
    make_files(tmp_path, {"AGENTS.md": "Use tabs.", ".agents/skills/tides/SKILL.md": SKILL})
    monkeypatch.chdir(tmp_path)
    options = Options(model="openai-chat:m", instructions="Be brief.")

    def sent(**changes):
        request = str(evolve(options, **changes).make_agent(switchable=False)[0].preview("Hi"))
        return [words for words in ("Be brief.", "Use tabs.", "Tide tables.") if words in request]

    assert sent(tools=["files"]) == ["Be brief.", "Use tabs.", "Tide tables."]
    assert sent(tools=["none"]) == ["Be brief.", "Use tabs."]
    assert sent(no_project=True) == ["Be brief."]
