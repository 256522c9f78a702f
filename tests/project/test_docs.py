"""Runs every Python example in the manual, compares what it prints, and follows every link.

An example's output stands in a text block directly after it, where "..." matches anything. Named models are served on
loopback. They give the replies that a page lists, as in ``<!-- replies: [["tool", {"x": 1}], "Done."] -->``, then "OK".
"""

import json
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agent_tools.app.cli.options import DEFAULT_MODELS
from tests.support.replies import call

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("packages/*/README.md")])
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
END_OF_EXAMPLE = "\x1e"


def examples(page):
    return [code for code, _ in EXAMPLE.findall(page.read_text(encoding="utf-8"))]


def name(page):
    return page.relative_to(ROOT).as_posix()


def replies(markdown):
    listed = [each for text in re.findall(r"<!-- replies: (.*?) -->", markdown) for each in json.loads(text)]
    return [each if isinstance(each, str) else call(each[0], **each[1]) for each in listed]


def check_examples(markdown, folder, variables=None):
    """Runs a page's examples as one program, and compares what each prints with what the page shows."""
    found = EXAMPLE.findall(markdown)
    for code, shown in found:
        assert shown or not re.search(r"^\s*print\(", code, re.MULTILINE), f"Show what this prints:\n{code}"
    program = f"\nprint(end={END_OF_EXAMPLE!r})\n".join(code for code, _ in found)
    (folder / "page.py").write_text(program, encoding="utf-8")
    environment = os.environ | {"PYTHONUTF8": "1"} | (variables or {})
    child = subprocess.run(
        [sys.executable, "page.py"], cwd=folder, env=environment, capture_output=True, encoding="utf-8"
    )
    assert child.returncode == 0, child.stderr
    for (code, shown), printed in zip(found, child.stdout.split(END_OF_EXAMPLE), strict=True):
        pattern = ".*".join(map(re.escape, shown.rstrip().split("...")))
        assert re.fullmatch(pattern, printed.rstrip(), re.DOTALL), f"This prints {printed!r}:\n{code}"


# The integration tests run the pages that need a server or a model, and the tutorial has a test of its own.
RUNNABLE = [page for page in PAGES if examples(page) and "<!-- needs: integration -->" not in page.read_text("utf-8")]
RUNNABLE.remove(ROOT / "docs" / "tutorial.md")


@pytest.mark.parametrize("page", RUNNABLE, ids=name)
def test_examples_print_what_the_page_shows(page, server, tmp_path):
    markdown = page.read_text(encoding="utf-8")
    server.script(*replies(markdown)).default = "OK"
    addresses = {
        "OPENAI_BASE_URL": f"{server.url}/v1",
        "ANTHROPIC_BASE_URL": server.url,
        "GOOGLE_GEMINI_BASE_URL": server.url,
    }
    check_examples(markdown, tmp_path, addresses)


@pytest.mark.parametrize(
    ("markdown", "fault"),
    [
        ("```python\nprint(1)\n```\n\n```text\n2\n```\n", "This prints '1"),
        ("```python\nfor each in []:\n    print(each)\n```\n", "Show what this prints"),
        ("```python\nimport sys\nsys.stdout.write('1')\n```\n", "This prints '1"),
    ],
)
def test_output_that_is_wrong_or_not_shown_is_found(markdown, fault, tmp_path):
    with pytest.raises(AssertionError, match=fault):
        check_examples(markdown, tmp_path)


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
