"""Markdown that is drawn while it arrives."""

from __future__ import annotations

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import Segment, SegmentLines

from ..cjk import allow_cjk
from .screen import inert

# Rich's own parser takes `List<String>` for HTML, and drops it.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).use(allow_cjk)
_PREVIEW_CHARS = 20_000


class LiveMarkdown:
    """Prints each finished block once, and redraws only the last, so a long reply scrolls like any other output."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._pending = ""
        self._next_split = 0
        self._live: Live | None = None

    def add(self, text: str) -> None:
        self._pending += text
        if self._live is None:
            self._live = Live(self, console=self._console, transient=True, refresh_per_second=10)
            self._live.start()
        if "\n" in text and len(self._pending) >= self._next_split:
            self._print_finished_blocks()

    def finish(self) -> None:
        text, self._pending, self._next_split = self._pending, "", 0
        if self._live:
            self._live.stop()
            self._live = None
        if text.strip():
            self._console.print(self._draw(text))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """The end of the unfinished block. What has scrolled off the screen could not be redrawn."""
        lines = self._draw(self._pending[-_PREVIEW_CHARS:]).lines
        yield SegmentLines(lines[-max(console.height - 2, 1) :], new_lines=True)

    def _print_finished_blocks(self) -> None:
        # A line that is still being written may yet turn out to belong to the block before it.
        whole, newline, rest = self._pending.rpartition("\n")
        lines = inert(whole + newline).split("\n")
        starts = [token.map[0] for token in _PARSER.parse("\n".join(lines)) if token.level == 0 and token.map]
        if len(starts) > 1:
            self._pending = "\n".join(lines[starts[-1] :]) + rest
            self._console.print(self._draw("\n".join(lines[: starts[-1]])), "")
        # Parsing a long block again at each of its lines would take quadratic time.
        self._next_split = len(self._pending) * 9 // 8

    def _draw(self, text: str) -> SegmentLines:
        markdown = Markdown("", hyperlinks=False)
        markdown.parsed = _PARSER.parse(inert(text))
        lines = self._console.render_lines(markdown, pad=False)
        while lines and not any(segment.text for segment in lines[0]):
            del lines[0]
        # Once more, because an entity such as `&#13;` has become a character by now.
        return SegmentLines([[Segment(inert(s.text), s.style) for s in line] for line in lines], new_lines=True)
