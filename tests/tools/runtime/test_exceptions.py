"""What the model learns of an exception."""

import json
import sqlite3
import subprocess
import sys
from dataclasses import dataclass

import httpx
import pytest

from agent_tools import Toolbox, ToolError, ToolGroup, agent_tool, code_mode, handoff, tool
from tests.tools.runtime.nested import playing, task
from tests.tools.sources.support import ask


def in_httpx():
    httpx.Response(404, request=httpx.Request("GET", "https://example.com/?key=hunter2")).raise_for_status()


def in_a_driver():
    sqlite3.connect(":memory:").execute("SELECT * FROM hunter2")


def in_the_standard_library():
    subprocess.run([sys.executable, "-c", "exit(1)", "hunter2"], check=True)


def raised_again():
    try:
        in_httpx()
    except httpx.HTTPError as error:
        raise error


def quoted():
    try:
        in_httpx()
    except httpx.HTTPError as error:
        raise RuntimeError(f"No weather: {error}") from error


def returned():
    try:
        in_httpx()
    except httpx.HTTPError as error:
        return error


def own():
    raise ValueError("No such order.")


def own_with_a_librarys_class():
    raise httpx.HTTPError("No such order.")


def told(function, **options):
    result = playing(ask("act"), tools=Toolbox([tool(function, name="act")], **options)).run("Go")
    return result.text, result.context.to_json()


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (in_httpx, "HTTPStatusError"),
        (in_a_driver, "OperationalError"),
        (in_the_standard_library, "CalledProcessError"),
        (raised_again, "HTTPStatusError"),
        (returned, "HTTPStatusError"),
        (quoted, "RuntimeError: No weather: HTTPStatusError"),
    ],
)
def test_a_librarys_words_reach_only_the_log(function, text, caplog):
    answer, stored = told(function)
    assert answer == text and "hunter2" not in stored and "hunter2" in caplog.text
    assert "hunter2" in told(function, show_exceptions=True)[0]


def test_the_tools_own_words_are_told():
    assert told(own)[0] == "ValueError: No such order."
    assert told(own_with_a_librarys_class)[0] == "HTTPError: No such order."
    assert told(lambda: {}["order"])[0] == "KeyError: 'order'"


def test_an_installed_tools_package_is_its_own_code():
    result = playing(ask("loads", s="{"), tools=[tool(json.loads)]).run("Go")
    assert "Expecting property name" in result.text


def test_a_librarys_words_take_no_side_door():
    @dataclass
    class City:
        name: str

        def __post_init__(self):
            in_httpx()

    class Remote(ToolGroup):
        async def list_tools(self):
            in_httpx()

    def weather(city: City) -> str:
        return "rain"

    def lazy() -> object:
        return (in_httpx() for _ in range(1))

    made = [ask("weather", city={"name": "Oslo"}), ask("remote__x"), ask("lazy"), ask("run_code", code="await act()")]
    result = playing(made, tools=[weather, lazy, Remote("remote"), code_mode([tool(in_httpx, name="act")])]).run("Go")
    assert result.text.count("HTTPStatusError") == 4 and "hunter2" not in result.context.to_json()


@pytest.mark.parametrize("inner", [None, True])
def test_hidden_exceptions_stay_hidden_in_other_agents(inner):
    def polite():
        raise ToolError("Try later.")

    tools = Toolbox([own, polite], show_exceptions=inner)
    helper = playing([ask("own"), ask("polite")], name="helper", tools=tools)
    successor = playing([], [ask("own"), ask("polite")], name="next", tools=tools)
    for step, way in (task("helper"), agent_tool(helper, "Helps.")), (ask("transfer_to_next"), handoff(successor, "")):
        result = playing(step, tools=Toolbox([way], show_exceptions=False)).run("Go")
        assert result.text == "own failed with an internal error.; Try later."
