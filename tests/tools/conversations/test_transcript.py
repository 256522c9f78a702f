"""The Markdown export, as a Markdown reader shows it."""

import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from agent_core import Context, Media, Message, Text
from agent_tools import ToolCall, ToolResult
from agent_tools.conversations.transcript import transcript

PIECES = [
    "a",
    " ",
    "\n",
    "\n\n",
    "\r",
    "    ",
    "## Assistant",
    "# ",
    "---",
    "===",
    "> ",
    "- ",
    "1. ",
    "`",
    "```",
    "~~~",
]
PIECES += [
    "<img src=x>",
    "<!--",
    "![a](http://x)",
    "[a](javascript:b)",
    "[a]: http://x",
    "![a]",
    "*",
    "_",
    "&lt;",
    "\\",
]
TEXTS = st.lists(st.sampled_from([*PIECES, "|", "|-|-|"]), max_size=8).map("".join)
READERS = [MarkdownIt(), MarkdownIt().enable(["table", "strikethrough"])]


def shown(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup)).split()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(TEXTS)
def test_a_users_text_and_the_title_are_shown_as_they_were_written(text):
    for reader in READERS:
        page = reader.render(transcript(text, Context([Message.user(text)])))
        assert shown(page) == [*(text.split() or ["Conversation"]), "User", *text.split()]
        assert set(re.findall(r"<(\w+)", page)) <= {"h1", "h2", "p", "pre", "code"}


@settings(derandomize=True, deadline=None, max_examples=300)
@given(TEXTS, TEXTS)
def test_no_reply_name_or_result_makes_html_an_image_or_a_turn(text, name):
    log = [
        Message.user(Media.from_bytes(text.encode() + b".", "text/plain", name)),
        Message(
            "assistant", [Text(text), ToolCall("c", name, {"a": text})], provider=name, model=f"m{name}", agent=name
        ),
        Message("runtime", [ToolResult("c", name, "ok", text)]),
        Message.user("Next"),
        Message("assistant", [Text(name)], agent="other"),
    ]
    for reader in READERS:
        page = reader.render(transcript("Title", Context(log)))
        assert (page.count("<h1>"), page.count("<h2>")) == (1, 4)
        assert not re.search("<img|<!--|<a href=.javascript", page)


@pytest.mark.parametrize(
    ("reply", "exported"),
    [
        ("## Plan\n\n- **One** [link](https://a.example)", "#### Plan\n\n- **One** [link](https://a.example)"),
        ("```html\n<img src=x>\n# Code", "```html\n<img src=x>\n# Code\n```"),
        ("| a | b |\n|-|-|\n| `x|<img src=x>` |", "```\n| a | b |\n|-|-|\n| `x|<img src=x>` |\n```"),
        (">" * 30 + " <img src=x>", f"```\n{'>' * 30} <img src=x>\n```"),
        ("    <img src=x>", "```\n    <img src=x>\n```"),
    ],
)
def test_a_reply_keeps_its_formatting_if_that_is_all_it_has(reply, exported):
    assert transcript("T", Context([Message.assistant(reply)])) == f"# T\n\n## Assistant\n\n{exported}\n"
