"""A PDF's text.

PDFium is native code that is not safe in threads and cannot be interrupted, so each file gets a process of its own.
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from agent_core import ConfigurationError
from agent_core.extend import require_extra

from ..errors import ToolError

_READER = str(Path(__file__).with_name("pdf_reader.py"))


def pdf_text(content: bytes, seconds: float) -> str:
    """Raises ValueError, with the reason as a clause, if there is no text to be had."""
    try:
        require_extra("Reading a PDF", "pdf", "pypdfium2")
        command = [sys.executable, "-P", _READER, str(int(seconds) + 5)]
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
