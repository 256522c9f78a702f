"""What an editor or ``help`` shows for the public names."""

import asyncio
import doctest
import inspect
import pydoc
import re
from importlib import import_module

import pytest

import agent_core
from agent_core import Agent, Budget, Context, Hook, Model, Prompt
from agent_core.testing import ScriptedModel, override
from agent_tools import Conversations, Toolbox, tool
from tests.project.test_public_api import MODULES

WITH_PARAMETERS = [Agent, Agent.run, Model, Context, Prompt, Budget, tool, Toolbox, Conversations]
WITH_EXAMPLES = [*WITH_PARAMETERS, Agent.arun, Agent.stream, Agent.astream, Hook]


def documentable(thing):
    """The classes, functions, methods and properties that are public through it."""
    if inspect.ismodule(thing):
        for name in thing.__all__:
            yield from documentable(getattr(thing, name))
    elif inspect.isfunction(thing):
        yield thing
    elif isinstance(thing, property):
        yield thing.fget
    elif inspect.isclass(thing) and thing.__module__.startswith("agent_"):
        yield thing
        for base in thing.__mro__:
            for name, member in vars(base).items():
                if base.__module__.startswith("agent_") and not name.startswith("_") and not inspect.isclass(member):
                    yield from documentable(getattr(member, "__func__", member))


PUBLIC = list(dict.fromkeys(thing for module in MODULES for thing in documentable(import_module(module))))


def name_of(thing):
    return thing.__qualname__


def has_summary(thing):
    summary = inspect.cleandoc(thing.__doc__ or "").split("\n\n")[0]
    return "\n" not in summary and summary.rstrip('"').endswith(".")


def test_everything_public_has_a_summary_line():
    assert len(PUBLIC) > 250
    assert [name_of(thing) for thing in PUBLIC if not has_summary(thing)] == []


@pytest.mark.parametrize("thing", WITH_PARAMETERS, ids=name_of)
def test_the_main_names_describe_each_parameter(thing):
    described = re.findall(r"^    (\w+):", inspect.getdoc(thing).partition("Args:")[2], re.MULTILINE)
    assert set(inspect.signature(thing).parameters) - {"self", "options", *described} == set()


@pytest.mark.parametrize(
    "thing", dict.fromkeys(WITH_EXAMPLES + [each for each in PUBLIC if ">>>" in (each.__doc__ or "")]), ids=name_of
)
def test_the_example_gives_what_it_shows(thing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {name_of(each): each for each in PUBLIC} | vars(agent_core) | {"asyncio": asyncio}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(thing), names, name_of(thing), None, None)
    with override(ScriptedModel("Paris.", "Paris.")):
        failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_help_shows_the_options_themselves():
    assert "**options" not in pydoc.render_doc(Agent)
    assert inspect.signature(Agent).parameters["max_iterations"].default == 20
    assert "deps" in inspect.signature(Agent(ScriptedModel()).run).parameters
