"""A first extension's mistakes are named."""

import pytest

from agent_core import Agent, ConfigurationError
from agent_core.extend import Endpoint, register_provider
from agent_core.providers import model
from agent_tools import ToolGroup, handoff, register_text_format


def stock(item: str):
    return f"Two of {item}"


def hello(request):
    return "Hello"


@pytest.mark.parametrize("listed", [[stock], stock, None])
def test_a_group_that_lists_no_tool_objects_is_named(listed):
    class Shop(ToolGroup):
        async def list_tools(self):
            return listed

    with pytest.raises(ConfigurationError, match="'shop' must list Tool objects"):
        Agent(hello, tools=[Shop("shop")]).run("Hi")


def test_an_endpoint_with_no_address_says_where_to_give_one(monkeypatch):
    monkeypatch.setattr(model, "_registry", dict(model._registry))
    register_provider("nowhere", Endpoint())
    with pytest.raises(ConfigurationError, match="Pass base_url to its Model or its Endpoint"):
        Agent("nowhere:1").run("Hi")


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (lambda: Endpoint(url="http://127.0.0.1"), "'url'"),
        (lambda: register_provider("acme", "http://127.0.0.1"), "'acme' must be an Endpoint"),
        (lambda: register_text_format("", "</call>", list), "start marker"),
        (lambda: handoff(Agent(hello)), "'description'"),
    ],
)
def test_a_wrong_argument_is_a_configuration_error(mistake, named):
    with pytest.raises(ConfigurationError, match=named):
        mistake()
