"""A PDF's text.

PDFium is native code that is not safe in threads and cannot be interrupted, so each file gets a process of its own.
That process runs this file as a program, so its top imports only the standard library.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys

_MAX_CHARS = 20_000_000


def pdf_text(content: bytes, seconds: float) -> str:
    """Raises ValueError, with the reason as a clause, if there is no text to be had."""
    from agent_core import ConfigurationError
    from agent_core.extend import require_extra

    from ..errors import ToolError

    try:
        require_extra("Reading a PDF", "pdf", "pypdfium2")
        command = [sys.executable, "-P", __file__, str(int(seconds) + 5)]
        # An application may have found its libraries by a path that it set itself.
        env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
        reader = subprocess.run(command, input=content, capture_output=True, env=env, timeout=seconds)
    except ConfigurationError as error:
        raise ToolError(str(error)) from None  # Not a clause: a full stop would spoil the command that ends it.
    except subprocess.TimeoutExpired:
        raise ValueError(f"reading it takes more than {seconds:g} s") from None
    if reader.returncode:
        reason = reader.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(reason or "the PDF reader crashed on it")
    return reader.stdout.decode()


def _print_text(seconds: int) -> None:
    """Of the PDF on standard input."""
    if sys.platform != "win32":
        signal.alarm(seconds)  # In case whoever started it is killed.
    import pypdfium2

    pages: list[str] = []
    size = 0
    try:
        for page in pypdfium2.PdfDocument(sys.stdin.buffer.read()):
            # PDFium writes U+FFFE for a hyphen at the end of a line.
            text = page.get_textpage().get_text_range().replace("\ufffe", "-\n")
            page.close()
            pages.append("\n".join(text.strip().splitlines()))
            size += len(text)
            if size > _MAX_CHARS:
                sys.exit(f"it has more text than the limit, {_MAX_CHARS:,} characters")
    except pypdfium2.PdfiumError as error:
        sys.exit("it needs a password" if "password" in str(error).lower() else "it is damaged, or is not a PDF")
    if not any(pages):
        sys.exit("it has no text. Its pages may be scans, which need OCR")
    shown = "".join(f"[Page {number} of {len(pages)}]\n{text}\n" for number, text in enumerate(pages, 1))
    sys.stdout.buffer.write(shown.encode(errors="replace"))


if __name__ == "__main__":
    _print_text(int(sys.argv[1]))
