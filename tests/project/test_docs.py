"""Runs every Python example in the manual, and follows every link."""

import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agent_tools.app.cli.options import DEFAULT_MODELS

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("packages/*/README.md")])


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def name(page):
    return page.relative_to(ROOT).as_posix()


# The integration tests run the pages that need a server or a model, and the tutorial has a test of its own.
RUNNABLE = [page for page in PAGES if examples(page) and "<!-- needs: integration -->" not in page.read_text("utf-8")]
RUNNABLE.remove(ROOT / "docs" / "tutorial.md")


@pytest.mark.parametrize("page", RUNNABLE, ids=name)
def test_examples_run(page, server, tmp_path):
    server.default = "OK"
    (tmp_path / "page.py").write_text("\n".join(examples(page)), encoding="utf-8")
    addresses = {
        "OPENAI_BASE_URL": f"{server.url}/v1",
        "ANTHROPIC_BASE_URL": server.url,
        "GOOGLE_GEMINI_BASE_URL": server.url,
    }
    child = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=os.environ | addresses, capture_output=True, text=True
    )
    assert child.returncode == 0, child.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if target.parent.name == "api" and anchor:
            assert pkgutil.resolve_name(anchor)
        elif anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_files_that_a_page_names_exist(page):
    """The site holds only docs/, so a page names other files, and does not link to them."""
    text = page.read_text(encoding="utf-8")
    assert "](../" not in text
    named = re.findall(r"\b(?:benchmarks|examples|tests/(?:core|integration|project|tools))/[\w/.]*\w", text)
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_navigation_has_every_page():
    listed = re.findall(r'"([\w/-]+\.md)"', (ROOT / "zensical.toml").read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md"))


def test_the_manual_gives_the_default_models():
    page = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    assert [name for provider, name in DEFAULT_MODELS.items() if f"`{provider}:{name}`" not in page] == []
