"""The names, parameters, flags and routes that the manual shows, which later releases must keep.

Before a release, record what the manual has gained with: python -m tests.project.test_public_api
"""

import inspect
import re
from importlib import import_module
from pathlib import Path

import attrs
from typing_extensions import is_typeddict

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, chat_app
from agent_tools.app.cli.commands import cli

ROOT = Path(__file__).resolve().parents[2]
PINNED = ROOT / "tests" / "fixtures" / "public_api.txt"
MANUAL = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.name != "architecture.md")]
MODULES = [
    "agent_core",
    "agent_core.extend",
    "agent_core.extend.plumbing",
    "agent_core.extend.storage",
    "agent_core.testing",
    "agent_core.transport",
    "agent_tools",
    "agent_tools.conversations",
    "agent_tools.processors",
    "agent_tools.testing",
]


def code_words(page):
    """The names, flags and parts of routes that a page writes as code."""
    code = re.findall(r"```.*?```|`[^`]+`", page.read_text(encoding="utf-8"), re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code))) | set(re.findall(r"-[\w-]+", " ".join(code)))


def parameters(path, function):
    """One line each, so that a new optional parameter changes no old line."""
    listed = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    for position, p in enumerate(listed):
        if options := re.fullmatch(r"Unpack\[(\w+)\]", str(p.annotation)):
            names = inspect.unwrap(function).__globals__[options[1]].__annotations__
            yield from ((f"{path}(keyword: {name})", name) for name in names)
        elif p.kind is p.KEYWORD_ONLY:
            yield f"{path}(keyword: {p.name})", p.name
        elif p.kind is p.POSITIONAL_OR_KEYWORD:
            yield f"{path}({position}: {p.name})", p.name


def members(path, thing):
    """Each line about a public name, with the word that a page has to use to show it."""
    yield path, path.rpartition(".")[2]
    if inspect.isfunction(thing):
        yield from parameters(path, thing)
    elif is_typeddict(thing):
        yield from ((f"{path}[{name}]", name) for name in thing.__annotations__)
    elif inspect.isclass(thing) and thing.__module__.startswith("agent_"):
        ours = [base for base in reversed(thing.__mro__) if base.__module__.startswith("agent_")]
        yield from ((f"{path} is a {base.__name__}", base.__name__) for base in ours[:-1])
        if attrs.has(thing):
            yield from ((f"{path}.{field.name}", field.name) for field in attrs.fields(thing))
        for name, member in {name: member for base in ours for name, member in vars(base).items()}.items():
            member = getattr(member, "__func__", member)
            if name == "__init__" and member.__name__ == name:
                yield from parameters(path, member)
            elif not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
                yield from members(f"{path}.{name}", member)


def routes(listed, prefix=""):
    for route in listed:
        if hasattr(route, "routes"):
            yield from routes(route.routes, prefix + route.path)
        else:
            yield from ((method, prefix + route.path) for method in route.methods - {"HEAD"})


def surface(folder):
    """Each line, with the words that one page has to use to show it."""
    lines = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            for line, word in members(f"{module.__name__}.{name}", getattr(module, name)):
                lines[line] = {word, *re.findall(r"\w+", line.removeprefix(module.__name__).partition("(")[0])}
                lines[line] -= {"is", "a"}
    for name, command in cli.commands.items():
        flags = [flag for option in command.params for flag in (*option.opts, *option.secondary_opts)]
        lines |= {f"command {name} {flag}": {name, flag} for flag in flags}
    with Conversations(Agent(ScriptedModel()), f"sqlite:///{folder}/chats.db") as conversations:
        app = chat_app(conversations, token="a-token-for-this-test")
        while not hasattr(app, "routes"):
            app = app.app
        for method, path in routes(app.routes):
            lines[f"route {method} {path}"] = {method, *re.findall(r"\w+", re.sub(r"\{.*?\}", "", path))}
    return lines


def test_what_the_manual_has_shown_is_still_there(tmp_path):
    pinned = PINNED.read_text(encoding="utf-8").splitlines()
    assert len(pinned) > 500
    assert sorted(set(pinned) - surface(tmp_path).keys()) == [], "Restore these, or give the changelog an upgrade step."


def test_each_name_for_extensions_is_in_a_guide():
    shown = set().union(*map(code_words, MANUAL))
    assert sorted(set(import_module("agent_core.extend").__all__) - shown) == []


def test_the_reference_covers_every_public_module():
    """Building the site checks that each of their names is in it."""
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.md"))
    assert sorted(re.findall(r"^::: (\S+)", pages, re.MULTILINE)) == sorted(MODULES)


if __name__ == "__main__":
    import tempfile

    pages = list(map(code_words, MANUAL))
    with tempfile.TemporaryDirectory() as scratch:
        shown = {line for line, words in surface(scratch).items() if any(words <= page for page in pages)}
    recorded = set(PINNED.read_text(encoding="utf-8").splitlines()) | shown
    PINNED.write_text("\n".join(sorted(recorded)) + "\n", encoding="utf-8")
