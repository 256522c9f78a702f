"""The group "web": ``web_fetch``, which downloads a page and gives its text a part at a time."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import Annotated, Unpack

from attrs import evolve

from agent_core import ConfigurationError
from agent_core.extend.plumbing import explains_arguments, in_thread, require_extra

from ...errors import ToolError
from ...tools.groups import GroupOptions, ToolGroup, built_in
from ...tools.tool import Approval, tool
from ..cache import Expiring
from .download import AddressPolicy, Redirect, download
from .page_text import readable

_MAX_REDIRECTS = 10
_PAGE_CHARS = 5_000
_KEPT_SECONDS = 600
_KEPT_PAGES = 8


@explains_arguments
def web(
    allow_hosts: Iterable[str] = (),
    *,
    timeout: float = 10,
    max_bytes: int = 10 * 2**20,
    needs_approval: Approval = None,
    **options: Unpack[GroupOptions],
) -> ToolGroup:
    """The group "web". It reaches public addresses, and the names, ``name:port``s and networks in ``allow_hosts``.

    HTML becomes Markdown, and over 5,000 nested elements are refused. A fetch follows up to 10 redirects within
    ``timeout`` seconds, and a page is cut at ``max_bytes`` after decompression.
    """
    require_extra("web()", "web", "selectolax", "html_to_markdown", "webencodings")
    if timeout <= 0 or max_bytes <= 0:
        raise ConfigurationError("web() needs a positive timeout and max_bytes.")
    policy = AddressPolicy([allow_hosts] if isinstance(allow_hosts, str) else allow_hosts)
    begun = Expiring[str](_KEPT_SECONDS, _KEPT_PAGES)

    async def read(url: str, selector: str | None) -> str:
        for _ in range(_MAX_REDIRECTS + 1):
            page = await download(url, policy, max_bytes)
            found = page if isinstance(page, Redirect) else await in_thread(readable, page, selector, timeout)
            if isinstance(found, str):
                return found
            url = found.url
        raise ToolError(f"The page redirects more than {_MAX_REDIRECTS} times.")

    async def web_fetch(url: str, selector: str | None = None, start: Annotated[int, {"minimum": 0}] = 0) -> str:
        """Read a web page.

        Args:
            selector: Optional CSS selector
        """
        # Reading on uses the text that was begun, because positions would not fit a page that has changed.
        text = begun.get((url, selector)) if start else None
        if text is None:
            try:
                async with asyncio.timeout(timeout):
                    text = await read(url, selector)
            except TimeoutError:
                raise ToolError(f"Reading the page timed out after {timeout:g} s.") from None
            begun.put((url, selector), text)
        if start and start >= len(text):
            raise ToolError(f"The page ends at character {len(text)}.")
        end = start + _PAGE_CHARS
        more = f"\n[Of {len(text)} characters. Read on with start={end}.]" if end < len(text) else ""
        return text[start:end] + more

    # Not read-only, because an address can carry data out.
    fetch = tool(web_fetch, timeout=timeout + 5, needs_approval=needs_approval, idempotent=True, untrusted=True)
    return built_in("web", [evolve(fetch, fetches="url")], "web", "Read web pages.", options)
