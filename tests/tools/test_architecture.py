"""Imports point one way, and the tools package uses core as a third party would."""

import ast
import re
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

PACKAGES = Path(__file__).resolve().parents[2] / "packages"
CORE, TOOLS = (PACKAGES / name / "src" / name for name in ("agent_core", "agent_tools"))
PUBLIC_CORE = ("agent_core", "agent_core.extend", "agent_core.testing", "agent_core.transport")
# A module may import from its own folder and from lower layers. The top-level modules are layer 0.
LAYERS = {"adapters": 1, "textcalls": 1, "runtime": 2, "sources": 3, "testing": 3, "conversations": 4, "app": 5}


def imports(file, root):
    package = ".".join(file.relative_to(root.parent).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((module, alias.name) for alias in node.names)


def test_tools_uses_only_cores_public_names():
    used = [(f, m, name) for f in TOOLS.rglob("*.py") for m, name in imports(f, TOOLS) if m.startswith("agent_core")]
    assert len(used) > 100
    for file, module, name in used:
        assert module in PUBLIC_CORE and name in (None, *import_module(module).__all__), (file, module, name)


def test_imports_point_down():
    for file in set(TOOLS.rglob("*.py")) - {TOOLS / "__init__.py"}:
        own = file.relative_to(TOOLS).parts[0]
        for module, name in imports(file, TOOLS):
            if module.startswith("agent_tools"):
                other = f"{module}.{name}".split(".")[1]
                assert other == own or other not in LAYERS or LAYERS[other] < LAYERS.get(own, 0), (file, module)


def test_core_knows_nothing_about_tools():
    mention = re.compile(r"(?<!func)(?<!iter)(?<!http)tool|function_?call", re.IGNORECASE)
    mentioning = {file.name for file in CORE.rglob("*.py") if mention.search(file.read_text(encoding="utf-8"))}
    assert mentioning == {"agent.py", "runtime.py"}  # The keyword, and the error about it.
