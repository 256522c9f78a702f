import pytest

from agent_core import Agent, ConfigurationError
from agent_tools import skills
from tests.tools.sources.support import ask, make_files, run, use

SKILL = "---\nname: tides\ndescription: Use for tide tables.\nmetadata:\n  version: 1\n---\nRead ports.md.\n---\nEnd\n"


def first_request(group):
    return str(Agent("openai-chat:m", tools=[group]).preview("Hi"))


def test_only_names_and_descriptions_are_sent_until_a_skill_is_loaded(tmp_path):
    make_files(tmp_path, {"sea/tides/SKILL.md": SKILL, "sea/tides/data/ports.md": "Brest", "secret": "hidden"})
    group = skills(tmp_path)
    assert "tides: Use for tide tables." in first_request(group) and "ports" not in first_request(group)
    loaded = use(group, "load_skill", name="Tides").result
    assert loaded.startswith("Read ports.md.\n---\nEnd\n\n[") and loaded.endswith(": data/ports.md]")
    assert use(group, "read_skill_file", name="tides", path="data/ports.md").result == "Brest"
    assert "outside" in use(group, "read_skill_file", name="tides", path="../../secret").result
    assert use(group, "load_skill", name="../..").result.endswith("There are: tides.")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("SKILL.md", "\ufeff" + SKILL.replace("\n", "\r\n")),
        ("SKILL.md", SKILL.replace(": ", ":\xa0")),
        ("skill.md", "\n\n" + SKILL.replace("---\n", "--- \n", 2)),
        ("SKILL.md", SKILL.replace("name: tides\n", "").replace("description", "Description")),
        ("SKILL.md", SKILL.replace("Use for tide tables.", '"Use for tide tables."')),
        ("SKILL.md", SKILL.replace("Use for tide", ">\n  Use for\n  tide")),
        ("SKILL.md", SKILL.replace("Use for tide", "Use for\n    tide")),
    ],
)
def test_a_skill_is_the_same_however_it_was_saved(tmp_path, file, text):
    make_files(tmp_path, {f"saved/tides/{file}": text, "clean/tides/SKILL.md": SKILL})
    saved, clean = skills(tmp_path / "saved"), skills(tmp_path / "clean/tides")
    assert first_request(saved) == first_request(clean)
    assert use(saved, "load_skill", name="tides").result == "Read ports.md.\n---\nEnd"


def test_a_description_is_prose(tmp_path):
    make_files(tmp_path, {"a/SKILL.md": SKILL.replace("Use for", "[new] Use when: issue #12 needs")})
    assert "tides: [new] Use when: issue #12 needs tide tables." in first_request(skills(tmp_path))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Just words", "between two lines of ---"),
        ("---\nname: broken\n---\n", "needs a description"),
        ("---\ndescription: 'open\n---\n", "not YAML"),
        (b"\0\1\2", "neither text"),
        (SKILL, "has its name"),
        (SKILL + "x" * 2**20, "larger than"),
    ],
    ids=range(6),
)
def test_a_broken_skill_is_left_out_with_its_cause(tmp_path, caplog, text, cause):
    make_files(tmp_path, {"a/SKILL.md": SKILL, "broken/SKILL.md": text})
    assert skills(tmp_path).description == "Instructions for tides."
    assert cause in caplog.text and "broken" in caplog.text


def test_no_tool_is_offered_without_a_skill_for_the_model(tmp_path):
    make_files(tmp_path, {"a/SKILL.md": SKILL.replace("metadata:", "disable-model-invocation: true\nmetadata:")})
    assert "load_skill" not in first_request(skills(tmp_path))
    with pytest.raises(ConfigurationError, match="needs a folder"):
        skills(tmp_path / "none")


def test_a_long_skill_is_sent_whole(tmp_path):
    make_files(tmp_path, {"tides/SKILL.md": SKILL + "A rule.\n" * 3000 + "Never push."})
    context = run([skills(tmp_path)], ask("load_skill", name="tides")).context
    assert context.messages[2].parts[0].shown.endswith("Never push.")
