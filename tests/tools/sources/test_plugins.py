import subprocess
import sys
from pathlib import Path

import pytest

from agent_core import ConfigurationError
from agent_tools import Tool, plugins, tool
from tests.tools.sources.support import use

OTHER = """
from agent_tools import ToolContext
def weekday(): return 'mine'
async def today(context: ToolContext): return await context.call("weekday")
async def clock(context: ToolContext): return await context.call("clock")
ODD, TOOLS = 3, [weekday, today, clock]
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The example, built and installed for real. Beside it is a package with two broken entry points."""
    site = tmp_path_factory.mktemp("site")
    example = Path(__file__).parents[3] / "examples" / "plugin"
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", site], cwd=example, check=True)
    install = ["pip", "install", "--no-index", "--no-deps", "--disable-pip-version-check", "--target", site]
    subprocess.run([sys.executable, "-m", *install, *site.glob("*.whl")], check=True)
    (about := site / "other_tools-2.dist-info").mkdir()
    (about / "METADATA").write_text("Name: Other-Tools\nVersion: 2\n")
    entries = "[agent_tools.tools]\ngood = other:TOOLS\nodd = other:ODD\nmissing = not_there:x\n"
    (about / "entry_points.txt").write_text(entries)
    (site / "other.py").write_text(OTHER)
    return site


@pytest.fixture(autouse=True)
def on_path(installed, monkeypatch):
    monkeypatch.syspath_prepend(installed)


def names(groups):
    return [tool.name for group in groups for tool in group.tools]


def test_tools_are_namespaced_and_broken_plugins_only_warn(caplog):
    groups = plugins()
    assert use(groups, "handy__weekday", day="2024-02-29").result == "Thursday"
    assert use(groups, "other_tools__weekday").result == "mine"
    assert {group.name: group.source for group in groups}["handy.dates"] == "plugin handy 1.0.0"
    assert "other_tools.missing is left out" in caplog.text and "other_tools.odd is left out" in caplog.text


def test_selection_by_package_group_and_category_imports_only_what_it_must(caplog):
    assert len(names(plugins("Handy"))) == 3
    assert names(plugins("handy.words")) == ["handy__common_words"]
    assert not caplog.text
    assert names(plugins(category="Time")) == ["handy__days_between", "handy__weekday"]


def test_selection_by_tool_leaves_the_plugins_own_group_alone():
    assert (
        names(plugins("days_between", enabled=False))
        == names(plugins("handy__days_between"))
        == ["handy__days_between"]
    )
    assert len(names(plugins("dates"))) == 2 and plugins("dates")[0].enabled
    with pytest.raises(ConfigurationError, match="'nope'.*handy.dates"):
        plugins("nope")


def test_a_flat_definition_has_its_defaults_and_checks():
    group = plugins("words")
    assert use(group, "handy__common_words", text="A a b", count=1).result == {"a": 2}
    assert "'text' is a required" in use(group, "handy__common_words").result
    assert "is not one of" in use(group, "handy__common_words", text="a", case="upper").result


@pytest.mark.parametrize("name", ["type", "properties", "required", "description"])
def test_a_flat_parameter_may_be_named_like_a_keyword(name):
    made = Tool.from_schema("t", "", {name: {"type": "string", "required": True}})
    assert made.parameters == {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}


def test_a_json_schema_without_a_type_is_not_taken_for_flat():
    schema = {"properties": {"type": {"type": "string"}}}
    assert Tool.from_schema("t", "", schema).parameters == schema


def test_a_plugins_tool_calls_another_by_its_own_name_for_it():
    def weekday():
        return "the host's"

    assert use([weekday, *plugins("other_tools")], "other_tools__today").result == "mine"
    assert use([tool(weekday, name="clock"), *plugins("other_tools")], "other_tools__clock").result == "the host's"
