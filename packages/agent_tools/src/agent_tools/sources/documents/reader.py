"""The one reader: a file's bytes as text, in sections that each have their place.

- What a file is comes from its content. Its name only tells mail from a text that looks like it.
- A file that cannot be read raises ValueError, with the reason as a clause. A missing extra raises ToolError.
"""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from agent_core import ConfigurationError, Media, PromptError
from agent_core.extend.plumbing import require_extra

from ...errors import ToolError
from ..media_types import HEAD_BYTES, PDF, media_type_of
from ..secrets import has_secret_name, holds_private_key
from . import formats, isolation, mail, office
from .decoding import NOT_TEXT, NotTextError, decode, notice, plain_newlines
from .formats import Section
from .office_xml import spelt_out

MAX_BYTES = 100 * 2**20
MAX_UNPACKED_BYTES = 500 * 2**20
SECONDS = 60
KIND_BYTES = 2**16
"""How much of a file tells its kind."""

_MAX_MAIL_DEPTH = 5
_OUTLOOK_STREAM = "__properties_version1.0".encode("utf-16-le")
_OFFICE = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"{\\rtf")
_NOTEBOOK = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"(?:cells|metadata|nbformat)"')
_NOTEBOOK_KEY = re.compile(rb'"(?:cell_type|nbformat)"\s*:')
_HEADERS = re.compile(rb"(?:[\w-]+:.*\n(?:[ \t].*\n)*+)++")

Kind = Literal["PDF", "Office document", "notebook", "mail"]


class Document(NamedTuple):
    sections: list[Section]
    encoding: str = "utf-8"
    kind: Kind | None = None
    """None for plain text, which is one section."""

    @property
    def text(self) -> str:
        if not self.kind:
            return self.sections[0].text
        pieces = (f"[{label}]\n" * bool(label) + text for _, text, label in self.sections)
        return "".join(piece.removesuffix("\n") + "\n" for piece in pieces if piece)

    @property
    def text_with_notice(self) -> str:
        return notice(self.encoding) + self.text


def kind_of(content: bytes, name: str = "") -> Kind | None:
    head = content[:KIND_BYTES]
    if media_type_of(head[:HEAD_BYTES]) == PDF:
        return "PDF"
    if head.startswith(_OFFICE):
        return "Office document"
    if _NOTEBOOK.match(head) and _NOTEBOOK_KEY.search(head):
        return "notebook"
    if headers := _HEADERS.match(head):
        names = {line.partition(b":")[0] for line in headers[0].lower().splitlines()}
        if b"from" in names and (names & {b"mime-version", b"received"} or name.lower().endswith(".eml")):
            return "mail"
    return None


def read(content: bytes, name: str = "", seconds: float = SECONDS, *, _depth: int = 0) -> Document:
    check_size(len(content))
    kind = kind_of(content, name)
    if kind is None:
        text, encoding = decode(content)
        return Document([Section("", plain_newlines(text))], encoding)
    try:
        with _errors_as_damage(kind):
            sections = list(_sections(kind, content, seconds, _depth))
    except ValueError:
        if kind == "notebook":  # It is shown as the text that it is, so that it can be mended.
            return Document([Section("", plain_newlines(decode(content)[0]))])
        raise
    if sum(len(section.text) for section in sections) > isolation.MAX_CHARS:
        raise ValueError(isolation.TOO_MUCH_TEXT)
    return Document(sections, kind=kind)


def sheets(content: bytes) -> list[isolation.Sheet]:
    """A workbook's cells, for an "Office document"."""
    with _errors_as_damage("Office document"):
        if _office_format(content) not in ("xlsx", "ods"):
            raise ValueError("it is not a workbook")
        return isolation.sheets(spelt_out(content), SECONDS)


def attachment(content: bytes, name: str | None) -> Media | None:
    """The file as every model can be sent it, or None if it is of no kind that is known here.

    Core calls this for ``Media.from_path``, through the entry point group ``agent_core.readers``.
    """
    if media_type := media_type_of(content[:HEAD_BYTES]):
        return Media.from_bytes(content, media_type, name)
    try:
        document = read(content, name or "")
    except NotTextError:
        return None
    except (ValueError, ToolError) as error:
        raise PromptError(f"{name or 'The attachment'} cannot be read: {error}") from None
    is_ready = not document.kind and document.encoding.startswith("utf-8")
    return Media.from_bytes(content if is_ready else document.text_with_notice.encode(), "text/plain", name)


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it is larger than the limit, {MAX_BYTES:,} bytes")


def _sections(kind: Kind, content: bytes, seconds: float, depth: int) -> Iterator[Section]:
    if kind == "PDF":
        require_extra("Reading a PDF", "pdf", "pypdfium2")
        pages = isolation.pdf_pages(content, seconds)
        yield from (Section(f"page {n}", text, f"Page {n} of {len(pages)}") for n, text in enumerate(pages, 1))
    elif kind == "notebook":
        yield from formats.notebook(decode(content)[0])
    elif kind == "mail":
        require_extra("Reading mail", "documents", "html_to_markdown")
        yield from _mail(*mail.from_mime(content), seconds, depth)
    elif (format := _office_format(content)) == "msg":
        require_extra("Reading Outlook's mail", "documents", "aspose.email_foss", "html_to_markdown")
        yield from _mail(*mail.from_outlook(content), seconds, depth)
    elif format in ("xlsx", "ods"):
        yield from office.workbook(content, seconds)
    else:
        yield from office.slides(content) if format == "pptx" else office.prose(content)


def _mail(text: str, attached: list[tuple[str, bytes]], seconds: float, depth: int) -> Iterator[Section]:
    yield Section("", text)
    for name, inner in attached:
        try:
            if has_secret_name(f"/{name}") or holds_private_key(inner[:KIND_BYTES]):
                raise ValueError("it may hold secrets")
            if depth == _MAX_MAIL_DEPTH:
                raise ValueError(f"it is nested more than {_MAX_MAIL_DEPTH} deep")
            text = read(inner, name, seconds, _depth=depth + 1).text_with_notice
        except (ValueError, ToolError) as error:
            text = f"Not read: {error}."
        yield Section(f"attachment {name}", text, f"Attachment {name}")


def _office_format(content: bytes) -> str:
    """Excel's older formats count as "xlsx"."""
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if not {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                raise NotTextError(NOT_TEXT)
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"unpacked, it is larger than the limit, {MAX_UNPACKED_BYTES:,} bytes")
    require_extra("Reading an Office document", "documents", "anydoc", "python_calamine", "pptx")
    import anydoc

    if format := anydoc.format_from_bytes(content):
        return format
    if _OUTLOOK_STREAM in content:
        return "msg"
    if "EncryptedPackage".encode("utf-16-le") in content:
        raise ValueError("it needs a password")
    raise NotTextError(NOT_TEXT)


@contextmanager
def _errors_as_damage(kind: Kind) -> Iterator[None]:
    """Given a damaged file, the libraries raise errors of every class."""
    try:
        yield
    except ConfigurationError as error:
        raise ToolError(str(error)) from None  # Not a clause: a full stop would spoil the command that ends it.
    except Exception as error:
        if type(error) in (ValueError, NotTextError):
            raise
        raise ValueError(f"this {kind} is damaged, protected or too large ({error})") from None
