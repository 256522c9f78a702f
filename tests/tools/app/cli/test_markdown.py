import io

import pytest
from rich.console import Console

from agent_tools.app.cli.markdown import LiveMarkdown

DOCUMENT = """# Title

Some *words* about List<String>, and [a link](https://example.com/a).

1. one

2. two
   - inner

```python
a = 1

b = 2
```

| k | v |
|---|---|
| x | 1 |

The end.
"""


def drawn(*pieces, finish=True):
    console = Console(file=io.StringIO(), width=70)
    markdown = LiveMarkdown(console)
    for piece in pieces:
        markdown.add(piece)
    early = console.file.getvalue()
    markdown.finish()
    text = console.file.getvalue() if finish else early
    return [line.rstrip() for line in text.split("\n") if line.strip()]


@pytest.mark.parametrize("size", [1, 7])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_reply_in_pieces_looks_like_the_whole(size, newline):
    text = DOCUMENT.replace("\n", newline)
    assert drawn(*(text[i : i + size] for i in range(0, len(text), size))) == drawn(DOCUMENT)


def test_finished_blocks_are_printed_before_the_reply_ends():
    assert drawn("First.\n\n", "Second.\n", finish=False) == ["First."]


def test_angle_brackets_and_the_addresses_of_links_are_shown():
    assert "Some words about List<String>, and a link (https://example.com/a)." in drawn(DOCUMENT)


def test_entities_do_not_become_control_characters():
    assert drawn("a&#x202e;b\x1b[2J") == ["a\\u202eb\\x1b[2J"]


def test_emphasis_needs_no_space_beside_chinese():
    assert "注意：这是重点。" in drawn("**注意：**这是重点。")
