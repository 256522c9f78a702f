"""Imports point one way, and the tools package uses core as a third party would."""

import ast
import graphlib
import re
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGES = Path(__file__).resolve().parents[2] / "packages"
CORE, TOOLS = (PACKAGES / name / "src" / name for name in ("agent_core", "agent_tools"))
PUBLIC_CORE = re.compile(r"agent_core(\.extend(\.storage|\.plumbing)?|\.testing|\.transport)?")

# From the top down. A module imports only from its own entry and from later ones.
LAYERS = {
    CORE: "extend testing agent runtime providers prompt telemetry events context schema transport _internal errors",
    TOOLS: "app conversations testing sources runtime calling hooks events processors records tools errors",
}
# Public attributes whose type is defined above them. These imports are for type checkers alone.
TYPES_FROM_ABOVE = {
    ("agent_core.runtime.run", "agent_core.agent"),  # run.agent
    ("agent_core.runtime.costs", "agent_core.runtime.run"),  # A budget checks the run that has it.
    ("agent_core.runtime.hooks", "agent_core.runtime.run"),  # Each stage takes the run that has the hooks.
    ("agent_core.runtime.checks", "agent_core.runtime.run"),  # Likewise.
    ("agent_core.runtime.registry", "agent_core.agent"),  # Runtime.bind(agent)
    ("agent_core.errors", "agent_core.context.context"),  # error.context
}
# The words about tools that a file of core may use. Anywhere else there are none.
TOOL_WORDS = {
    "agent.py": {"tools"},  # The keyword that a runtime reads.
    "_internal/extras.py": {"tools"},  # The extra that brings that runtime.
    # The endings that are normal, and the blocks that the server itself runs.
    "providers/wire/anthropic.py": {"tool_use", "server_tool_use", "mcp_tool_use", "tool_use_id"},
    # What is billed for those that the server runs, and the name of a kind of thinking.
    "providers/wire/gemini.py": {"toolUsePromptTokenCount"},
    "providers/profiles/profile.py": {"between_tools"},
    "providers/wire/chat.py": {"tool_calls", "tool_call", "tool_use", "function_call", "executed_tools"},
    # Converse has a rule for the turn that holds results, and streams these two blocks in pieces.
    "providers/wire/converse.py": {"tool_use", "toolUse", "toolResult"},
}


def modules_of(root):
    files = {file: file.relative_to(root.parent).with_suffix("").parts for file in root.rglob("*.py")}
    return {".".join(parts).removesuffix(".__init__"): file for file, parts in files.items()}


def imports(file, root):
    """Each module and name that a file imports, lazy and type-only ones too."""
    package = ".".join(file.relative_to(root.parent).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((module, alias.name) for alias in node.names)


def inner_imports(root):
    modules = modules_of(root)
    for importer, file in modules.items():
        for module, name in imports(file, root):
            imported = f"{module}.{name}" if f"{module}.{name}" in modules else module
            is_export_list = root.name in (importer, imported)
            if imported in modules and not is_export_list and (importer, imported) not in TYPES_FROM_ABOVE:
                yield importer, imported


def test_tools_uses_only_cores_public_names():
    used = [(f, m, name) for f in TOOLS.rglob("*.py") for m, name in imports(f, TOOLS) if m.startswith("agent_core")]
    assert len(used) > 100
    for file, module, name in used:
        assert PUBLIC_CORE.fullmatch(module) and name in (None, *import_module(module).__all__), (file, module, name)


@pytest.mark.parametrize("root", LAYERS, ids=lambda root: root.name)
def test_imports_point_down(root):
    def depth(module):
        return LAYERS[root].split().index(module.split(".")[1])

    assert [
        (importer, imported) for importer, imported in inner_imports(root) if depth(imported) < depth(importer)
    ] == []


@pytest.mark.parametrize("root", LAYERS, ids=lambda root: root.name)
def test_no_modules_form_a_cycle(root):
    sorter = graphlib.TopologicalSorter()
    for importer, imported in inner_imports(root):
        sorter.add(importer, imported)
    assert len(list(sorter.static_order())) > 30


@pytest.mark.parametrize("root", LAYERS, ids=lambda root: root.name)
def test_the_top_level_is_a_table_of_contents(root):
    assert len(list(root.glob("*.py"))) <= 8


def test_core_knows_nothing_about_tools():
    mention = re.compile(r"\w*(?:tool|function_?call)\w*", re.IGNORECASE)
    for file in CORE.rglob("*.py"):
        words = set(mention.findall(file.read_text(encoding="utf-8"))) - {"functools", "itertools"}
        assert words == TOOL_WORDS.get(file.relative_to(CORE).as_posix(), set()), file
