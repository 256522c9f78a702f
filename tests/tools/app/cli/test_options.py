import sys

import pytest

from agent_core import ConfigurationError, Context, Model
from agent_tools import Toolbox
from agent_tools.app.cli.options import Options, load_agent, sibling_model


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


def chosen(**options):
    agent, origin = Options(**options).make_agent(switchable=False)
    return agent.model.name, origin


def test_the_model_is_the_flag_else_the_variable_else_a_key_else_the_embedded_one(monkeypatch):
    monkeypatch.setattr("agent_core._internal.extras.find_spec", lambda _: True)
    monkeypatch.setenv("ANTHROPIC_API_KEY", " ")
    assert chosen()[0] == "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
    monkeypatch.setenv("GEMINI_API_KEY", "k")
    assert chosen() == ("gemini:gemini-3.5-flash-lite", "GEMINI_API_KEY is set")
    monkeypatch.setenv("AGENT_MODEL", "ollama:a")
    assert chosen() == ("ollama:a", "AGENT_MODEL")
    assert chosen(model="ollama:b") == ("ollama:b", "--model")


def test_without_any_model_the_error_gives_each_way_to_one(monkeypatch):
    monkeypatch.setattr("agent_core._internal.extras.find_spec", lambda _: None)
    with pytest.raises(ConfigurationError, match=r"--model.*ANTHROPIC_API_KEY.*\[local\]"):
        chosen()


def test_an_address_alone_is_not_sent_a_key_that_happens_to_be_set(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "k")
    with pytest.raises(ConfigurationError, match="needs a model"):
        chosen(base_url="http://127.0.0.1:1")


def test_an_address_and_key_pass_only_to_models_of_the_same_provider():
    model = Model("openai-chat:a", base_url="http://127.0.0.1:1/v1", api_key="k")
    same, other = sibling_model(model, "openai-chat:b"), sibling_model(model, "anthropic:c")
    assert (same.name, same.base_url, same.api_key) == ("openai-chat:b", model.base_url, "k")
    assert (other.name, other.base_url, other.api_key) == ("anthropic:c", None, None)


def test_tool_names_may_be_spaced_repeated_and_in_any_case():
    groups = Options(tools=["Files, terminal,", "files"]).groups(switchable=False)
    assert [group.name for group in groups] == ["files", "terminal"]


def test_a_chat_starts_with_web_and_terminal_switched_off():
    switches = {group.name: group.is_on(Context()) for group in Options().groups(switchable=True)}
    assert switches == {"files": True, "web": False, "terminal": False}


def test_adding_tools_keeps_an_own_agents_model_and_loop_options(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_MODEL", "ollama:other")
    (tmp_path / "cli_factory.py").write_text(
        "from agent_core import Agent\nfrom agent_tools import Toolbox\n"
        "def make(): return Agent('ollama:mine', tools=Toolbox([], calling='text', timeout=7))"
    )
    agent, _ = Options(agent="cli_factory:make", tools=["files"]).make_agent(switchable=True)
    toolbox = Toolbox.of(agent.tools)
    assert (agent.model.name, toolbox.calling, toolbox.timeout) == ("ollama:mine", "text", 7)
    assert [group.name for group in toolbox.groups] == ["files"]


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("json", "module:name"),
        ("nowhere:a", "No module named"),
        ("json:a", "no attribute"),
        ("math:pi", "not an Agent"),
    ],
)
def test_a_wrong_agent_reference_names_its_cause(reference, words):
    with pytest.raises(ConfigurationError, match=words):
        load_agent(reference)
