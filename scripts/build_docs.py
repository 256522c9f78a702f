"""Builds the manual and the API reference into site/. It fails on any warning, and if a public name is missing."""

import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def build():
    """Returns the lines that are not progress. Strict mode alone lets the warnings about docstrings pass."""
    command = [sys.executable, "-m", "zensical", "build", "--clean", "--strict"]
    child = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if child.returncode:
        sys.exit(child.stdout)
    return [line for line in child.stdout.splitlines() if not re.search("Build (started|finished)|No issues", line)]


def missing_names():
    """One entry is enough for what two modules export."""
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.md"))
    html = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("site/api/*.html"))
    modules = [import_module(name) for name in re.findall(r"^::: (\S+)", pages, re.MULTILINE)]
    public = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    shown = {id(thing) for path, thing in public.items() if f'id="{path}"' in html}
    return [f"{path} is not in the reference. Has it a docstring?" for path in public if id(public[path]) not in shown]


if __name__ == "__main__":
    if problems := [*build(), *missing_names()]:
        sys.exit("\n".join(problems))
    print(f"Open {ROOT / 'site' / 'index.html'}")
