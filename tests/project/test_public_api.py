"""The names, signatures, flags and routes that later releases must keep.

After adding to them, record the additions with: python -m tests.project.test_public_api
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
MODULES = [
    "agent_core",
    "agent_core.extend",
    "agent_core.testing",
    "agent_core.transport",
    "agent_tools",
    "agent_tools.conversations",
    "agent_tools.processors",
    "agent_tools.testing",
]


def parameters(path, function):
    """One line each, so that a new optional parameter changes no old line."""
    listed = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    for position, p in enumerate(listed):
        place = {p.KEYWORD_ONLY: "keyword", p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, position)
        plain = p.default is None or isinstance(p.default, str | int | float)
        default = "" if p.default is p.empty else f" = {p.default!r}" if plain else " = ..."
        yield f"{path}({place}: {p.name}{default})"
        if options := re.fullmatch(r"Unpack\[(\w+)\]", str(p.annotation)):
            yield from (f"{path}(keyword: {name})" for name in function.__globals__[options[1]].__annotations__)


def members(path, thing):
    yield path
    if inspect.isfunction(thing):
        yield from parameters(path, thing)
    elif inspect.ismodule(thing):
        for name in thing.__all__:
            yield from members(f"{path}.{name}", getattr(thing, name))
    elif is_typeddict(thing):
        yield from (f"{path}[{name}]" for name in thing.__annotations__)
    elif inspect.isclass(thing) and thing.__module__.startswith("agent_"):
        ours = [base for base in reversed(thing.__mro__) if base.__module__.startswith("agent_")]
        yield from (f"{path} is a {base.__name__}" for base in ours[:-1] if not base.__name__.startswith("_"))
        if attrs.has(thing):
            yield from (f"{path}.{field.name}" for field in attrs.fields(thing) if not field.name.startswith("_"))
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
            yield from (f"route {method} {prefix}{route.path}" for method in route.methods - {"HEAD"})


def surface(folder):
    lines = {line for name in MODULES for line in members(name, import_module(name))}
    for name, command in cli.commands.items():
        lines |= {f"command {name} {flag}" for p in command.params for flag in (*p.opts, *p.secondary_opts)}
    with Conversations(Agent(ScriptedModel()), f"sqlite:///{folder}/chats.db") as conversations:
        app = chat_app(conversations, token="a-token-for-this-test")
        while not hasattr(app, "routes"):
            app = app.app
        return lines | set(routes(app.routes))


def test_the_public_surface_is_what_was_promised(tmp_path):
    pinned, current = set(PINNED.read_text(encoding="utf-8").splitlines()), surface(tmp_path)
    # A parameter that was required may have been given a default.
    kept = current | {re.sub(r" = .*\)$", ")", line) for line in current}
    assert sorted(pinned - kept) == [], "These were promised, and are gone or changed."
    assert sorted(current - pinned) == [], "These are new. If they are meant to be public, record them."


def test_the_reference_covers_every_public_module():
    """Building the site checks that each of their names is in it."""
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.md"))
    assert sorted(re.findall(r"^::: (\S+)", pages, re.MULTILINE)) == sorted(MODULES)


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as scratch:
        recorded = set(PINNED.read_text(encoding="utf-8").splitlines()) | surface(scratch)
    PINNED.write_text("\n".join(sorted(recorded)) + "\n", encoding="utf-8")
