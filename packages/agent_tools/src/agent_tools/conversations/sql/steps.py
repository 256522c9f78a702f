"""A conversation's model calls, and the recorded bodies of their requests.

Each request repeats nearly all of the one before, so a body is cut into pieces, each stored once under its digest.
Where it is cut depends only on the text nearby, so a change touches few pieces. The list of a body's digests is cut and
stored in the same way, until one digest is left. A body's name is that digest and the number of such rounds.
"""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from agent_core import Usage

from ..info import Step
from ..recording import Record, without_keys
from . import usage
from .schema import TOKEN_COLUMNS, pieces

_PIECE_CHARS = 256
_BETWEEN_ITEMS, _BETWEEN_LINES = "},{", "\\n"


def cut_up(records: Sequence[Record]) -> tuple[list[Record], dict[str, str]]:
    """The records with their bodies' names among their columns, and the pieces by their digests."""
    found: dict[str, str] = {}
    named = [r._replace(columns=r.columns | {"body": _name(r.body, found)}) if r.body else r for r in records]
    return named, found


def _name(body: bytes, found: dict[str, str]) -> str:
    """Adds the body's pieces to ``found``, and gives its name."""
    try:
        data = without_keys(json.loads(body))
    except ValueError:  # A provider of the user's own may send anything.
        data = body.decode(errors="replace")
    text, rounds = json.dumps(data, ensure_ascii=False, separators=(",", ":")), 0
    while True:
        digests = []
        for piece in _pieces(text):
            digests.append(hashlib.blake2b(piece.encode(errors="surrogatepass"), digest_size=12).hexdigest())
            found[digests[-1]] = piece
        if len(digests) == 1:
            return f"{rounds}:{digests[0]}"
        text, rounds = _BETWEEN_ITEMS.join(digests), rounds + 1


def _pieces(text: str) -> Iterator[str]:
    """A piece ends after an item or a line whose checksum says so, which is the likelier the longer that is."""
    piece = ""
    for mark in (_BETWEEN_ITEMS, _BETWEEN_LINES):
        text = text.replace(mark, f"{mark}\0")  # JSON has no NUL.
    for bit in text.split("\0"):
        piece += bit
        if zlib.crc32(bit.encode(errors="surrogatepass")) % _PIECE_CHARS < len(bit):
            yield piece
            piece = ""
    if piece:
        yield piece


def _joined(name: str, texts: Mapping[str, str]) -> Any:
    rounds, _, text = name.partition(":")
    for _round in range(int(rounds) + 1):
        text = "".join(map(texts.__getitem__, text.split(_BETWEEN_ITEMS)))
    return json.loads(text)


def keep(connection: sa.Connection, key: str, found: Mapping[str, str]) -> None:
    """The conversation's head must be locked."""
    if not found:
        return
    stored = set(connection.scalars(sa.select(pieces.c.digest).where(pieces.c.conversation == key)))
    if new := [{"conversation": key, "digest": digest, "text": found[digest]} for digest in found.keys() - stored]:
        connection.execute(pieces.insert(), new)


def read(connection: sa.Connection, key: str) -> tuple[Step, ...]:
    recorded = sa.select(pieces.c.digest, pieces.c.text).where(pieces.c.conversation == key)
    texts = {row.digest: row.text for row in connection.execute(recorded)}
    return tuple(
        Step(
            model=row.name,
            agent=row.agent,
            purpose=row.purpose,
            usage=Usage(**{column: getattr(row, column) for column in TOKEN_COLUMNS}),
            cost=usage.dollars(row.cost),
            estimated_cost=usage.dollars(row.estimated_cost),
            started_at=row.at,
            seconds=row.duration,
            depth=row.depth or 0,
            error=row.error,
            read_body=row.body and partial(_joined, row.body, texts),
        )
        for row in usage.model_calls(connection, key)
    )
