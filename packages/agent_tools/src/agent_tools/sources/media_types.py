"""What a file is, by its first bytes. A provider refuses an image of the wrong type, in every later request too."""

from __future__ import annotations

import re

PDF = "application/pdf"
HEAD_BYTES = 16
MAX_IMAGE_BYTES = 5 * 2**20  # More would be refused by Anthropic, in this and every later request.
SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a(?![ -~\t\r\n]{7})",  # A text may begin so too.
    "image/webp": rb"RIFF....WEBP",
    PDF: rb"(?:\s|\xef\xbb\xbf)*%PDF-",  # Scripts that serve one often print a blank line first.
}


def media_type_of(content: bytes) -> str | None:
    return next((kind for kind, start in SIGNATURES.items() if re.match(start, content, re.DOTALL)), None)
