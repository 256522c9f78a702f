"""The folder that a model may use, and reading one of its files.

Every path goes through ``Folder.at``, which resolves its links, refuses it if it then lies outside, and turns each
failure into a ToolError for the model.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from agent_core import Media

from ...errors import ToolError
from ...records.parts import ToolCall
from ...records.pending import call_state, parent_of
from ...tools.tool import ToolContext
from ..documents.decoding import NOT_TEXT, decode, plain_newlines
from ..media_types import HEAD_BYTES, MAX_IMAGE_BYTES, PDF, media_type_of
from ..secrets import SecretFiles
from ..store_files import is_store_file
from . import textfile

_PAGE_CHARS = 15_000
_CHARS_FOR_CODE = 10_000_000


class Reading(NamedTuple):
    content: str | Media
    file: Path
    version: str
    next_line: int | None = None
    """The first after those that were read, if there is one."""


class Folder:
    def __init__(self, root: str | os.PathLike[str], *, keeps_secrets: bool = True) -> None:
        self.root = Path(os.path.realpath(os.path.expanduser(root)))
        self._keeps_secrets = keeps_secrets

    def secrets(self) -> SecretFiles | None:
        return SecretFiles(self.root) if self._keeps_secrets else None

    def is_secret(self, path: str) -> bool:
        """False for a path outside the folder, which no approval opens."""
        secrets, given = self.secrets(), self.root / path
        with suppress(ValueError):  # No file has such a name.
            return secrets is not None and Path(os.path.realpath(given)).is_relative_to(self.root) and given in secrets
        return False

    def check_approved(self, file: Path, path: str, context: ToolContext) -> None:
        """A command may have made the path a secret file, or a link to one, after the call was let through."""
        is_approved = call_state(context.run.context, ToolCall(context.call_id, "")).get("approved")
        if not is_approved and self.is_secret(str(file)):
            raise ToolError(f"{path} may hold secrets. Call again, and the user will be asked.")

    @contextmanager
    def at(self, path: str) -> Iterator[Path]:
        """The real place of a path. Failures there are put in the model's words, without the root's own path."""
        try:
            place = Path(os.path.realpath(self.root / path))
            if not place.is_relative_to(self.root):
                raise ToolError(f"{path} is outside the folder that you may use. Give a path inside it.")
            if is_store_file(place):
                raise ToolError(f"{path} belongs to a database that is in use, so you may not open it.")
            yield place
        except FileNotFoundError:
            raise ToolError(f"{path} does not exist. List the files to see what does.") from None
        except (FileExistsError, NotADirectoryError):
            raise ToolError(f"{path}: a part of the path is a file, not a folder.") from None
        except UnicodeDecodeError:
            raise ToolError(f"{path}: {NOT_TEXT}.") from None
        except (OSError, ValueError) as error:
            raise ToolError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None

    def whole_text(self, path: str, max_bytes: int) -> str:
        """For text that is passed on unasked, so a secret file is refused."""
        if self.is_secret(path):
            raise ToolError(f"{path} may hold secrets.")
        with self.at(path) as file:
            if file.stat().st_size > max_bytes:
                raise ToolError(f"{path} is larger than the limit, {max_bytes:,} bytes.")
            return plain_newlines(decode(textfile.content_of(file))[0])

    def read(self, path: str, context: ToolContext, start_line: int, end_line: int | None = None) -> Reading:
        with self.at(path) as file:
            self.check_approved(file, path, context)
            version = textfile.version(file)  # First, so that a change during the read counts as unseen.
            kind = media_type_of(textfile.content_of(file, HEAD_BYTES))
            if kind in (None, PDF):
                blocks, notice = textfile.opened(file)
                lines = (line for block in blocks for line in io.StringIO(block))
                text, next_line = _page(lines, path, start_line, end_line, is_for_code=bool(parent_of(context.call_id)))
                return Reading(notice + text, file, version, next_line)
            if file.stat().st_size > MAX_IMAGE_BYTES:
                raise ToolError(f"{path} is larger than the limit for {kind}, {MAX_IMAGE_BYTES:,} bytes.")
            return Reading(Media.from_bytes(textfile.content_of(file), kind, name=file.name), file, version)


def named(folder: Path, name: str) -> Path | None:
    """The folder's file of that name, or else one of that name in other letter case."""
    try:
        found = sorted(each for each in os.listdir(folder) if each.casefold() == name.casefold())
    except OSError:
        return None
    if not found:
        return None
    return folder / (name if name in found else found[0])


def _page(
    lines: Iterable[str], path: str, first: int, last: int | None, *, is_for_code: bool
) -> tuple[str, int | None]:
    """Code would take a page for the whole file, so it gets all that it asks for, or an error."""
    if last == -1:  # As other agents' tools write the last line.
        last = None
    if last is not None and last < max(first, 1):
        raise ToolError(f"end_line, {last}, comes before start_line, {first}.")
    page: list[str] = []
    size = number = 0
    for number, line in enumerate(lines, 1):
        if last is not None and number > last:
            return "".join(page), number
        if is_for_code and size > _CHARS_FOR_CODE:
            raise ToolError(f"{path} has over {_CHARS_FOR_CODE:,} characters there. Give start_line and end_line.")
        if page and not is_for_code and size + len(line) > _PAGE_CHARS:
            return f"{''.join(page)}[There is more. Read on with start_line={number}.]", number
        if number >= first:
            page.append(line)
            size += len(line)
    if number and not page:
        raise ToolError(f"{path} ends at line {number}.")
    return "".join(page) or "(empty file)", None
