"""The index of a folder: its passages, their terms and their vectors, in one SQLite database.

- It holds nothing that cannot be made again, so one of another version is emptied, but for its paid vectors.
- A file's passages change in one transaction with its stamp, so an update can be stopped, or run in two processes.
- It holds no hidden, linked, backup or secret file. Every method blocks, and one thread at a time may call them.
"""

from __future__ import annotations

import hashlib
import logging
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from attrs import astuple

from agent_core import ConfigurationError, Embedder

from ..protection import open_exactly
from ..search_terms import any_of, index_terms, query_terms
from ..secrets import HEAD_BYTES, SecretFiles, holds_private_key
from ..store_files import is_store_file
from . import reader
from .decoding import NotTextError
from .passages import Passage, passages_of

logger = logging.getLogger("agent_tools")

_APPLICATION, _VERSION = 0x61646F63, 4
_TABLES = {
    "files": "TABLE IF NOT EXISTS files (path TEXT PRIMARY KEY, stamp TEXT, problem TEXT)",
    "passages": "TABLE IF NOT EXISTS passages (id INTEGER PRIMARY KEY, path, place, text, number, notice, digest, "
    "UNIQUE (path, number))",
    "vectors": "TABLE IF NOT EXISTS vectors (digest, model, vector, PRIMARY KEY (digest, model))",
    "words": "VIRTUAL TABLE IF NOT EXISTS words USING fts5(terms, tokenize=ascii)",
    "counts": "VIRTUAL TABLE IF NOT EXISTS counts USING fts5vocab(words, row)",
}
_COLUMNS = "path, place, text, number, notice"
# An editor's locks and backups would pass old text off as today's.
_PASSED_OVER = re.compile(r"(?is)(\.|~\$).*|.*(~|\.(bak|orig|tmp|wbk|xlk))|#.*#|node_modules|__pycache__")
_FILES_AT_ONCE, _SECONDS_AT_ONCE = 500, 2.0
_EMBEDDED_AT_ONCE = 256
# Up to here, every file is looked at before every search. Above, that may take a twentieth of the time.
_ALWAYS_SCANNED_FILES, _SCAN_SHARE = 2000, 0.05
_RACE_NS = 50_000_000
_SHORTLIST = 5000


class Index:
    def __init__(self, root: Path, file: Path | None) -> None:
        self._root, self._file = os.path.join(root, ""), str(file or "")
        self._stamps: dict[str, str] = {}
        """Of the files and folders at the last scan, by their paths in the folder."""
        self._folders: list[str] = []
        self._next_scan = 0.0
        self._vectors: tuple[int, list[int], Any] | None = None
        self._counts: dict[str, int] = {}
        try:
            if file:
                file.parent.mkdir(parents=True, exist_ok=True)
                if not file.exists():
                    file.touch(0o600)  # It holds the documents' text.
            # Without a name, SQLite makes a temporary file.
            self._db = sqlite3.connect(self._file, timeout=60, check_same_thread=False)
            self._prepare()
            self._identity = file and _identity(self._file)
        except (OSError, sqlite3.Error) as error:
            advice = "Give another path, or delete it if it is a damaged index."
            raise ConfigurationError(f"{file} cannot be the index: {error}. {advice}") from None

    def _prepare(self) -> None:
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            if self._one("PRAGMA application_id") != _APPLICATION and self._one("SELECT count(*) FROM sqlite_master"):
                raise sqlite3.DatabaseError("it is another program's database")
            if self._one("PRAGMA user_version") != _VERSION:
                for name, definition in _TABLES.items():
                    if name != "vectors":
                        db.execute(f"DROP TABLE IF EXISTS {name}")
                    db.execute(f"CREATE {definition}")
                db.execute(f"PRAGMA application_id = {_APPLICATION}")
                db.execute(f"PRAGMA user_version = {_VERSION}")

    def _one(self, query: str, *values: Any) -> Any:
        return (self._db.execute(query, values).fetchone() or [0])[0]

    def close(self) -> None:
        self._db.close()

    def is_deleted(self) -> bool:
        return bool(self._file) and _identity(self._file) != self._identity

    def is_due(self) -> bool:
        """A folder's stamp shows at once that a file was added, renamed or deleted."""
        return time.monotonic() >= self._next_scan or not all(map(self.is_current, self._folders))

    def is_current(self, path: str) -> bool:
        try:
            return self._stamps.get(path) == _stamp(os.lstat(self._root + path))
        except OSError:
            return False

    def update(self) -> None:
        started, now = time.monotonic(), time.time_ns()
        stamps, folders, files = {}, [""], {}
        for folder in folders:
            with suppress(OSError):
                stamps[folder] = _stamp(os.lstat(self._root + folder))
                for name, status, is_folder in self._entries(folder):
                    if is_folder:
                        folders.append(f"{folder}{name}/")
                    else:
                        stamps[folder + name] = stamp = _stamp(status)
                        # A second change within one tick of the clock would leave the stamp as it is.
                        files[folder + name] = "" if abs(now - status.st_ctime_ns) < _RACE_NS else stamp
        known = dict(self._db.execute("SELECT path, stamp FROM files"))
        pause = (time.monotonic() - started) / _SCAN_SHARE if len(files) > _ALWAYS_SCANNED_FILES else 0
        self._store([(path, None, None, []) for path in known.keys() - files.keys()])
        secrets, batch, stored = SecretFiles(Path(self._root)), [], time.monotonic()
        for path, stamp in files.items():
            if not stamp or known.get(path) != stamp:
                batch.append(self._read(path, stamp, secrets))
                if len(batch) == _FILES_AT_ONCE or time.monotonic() > stored + _SECONDS_AT_ONCE:
                    self._store(batch)
                    batch, stored = [], time.monotonic()
        self._store(batch)
        self._stamps, self._folders, self._next_scan = stamps, folders, time.monotonic() + pause

    def _entries(self, folder: str) -> Iterator[tuple[str, os.stat_result, bool]]:
        with os.scandir(self._root + folder) as entries:
            for entry in entries:
                is_own = self._file and entry.path in (self._file, f"{self._file}-journal")
                if is_own or _PASSED_OVER.fullmatch(entry.name):
                    continue
                with suppress(OSError, UnicodeEncodeError):
                    entry.name.encode()  # SQLite could not store a name that is not text.
                    yield entry.name, os.lstat(entry), entry.is_dir(follow_symlinks=False)

    def _read(self, path: str, stamp: str, secrets: SecretFiles) -> tuple[str, str | None, str | None, list[Passage]]:
        file = self._root + path
        try:
            if os.path.islink(file) or not os.path.isfile(file) or is_store_file(file):
                raise NotTextError("it is a link, or not an ordinary file")
            with open(file, "rb", opener=open_exactly) as stream:
                head = stream.read(HEAD_BYTES)
                if secrets.by_name(file) or holds_private_key(head):
                    raise NotTextError("it may hold secrets")
                reader.check_size(os.fstat(stream.fileno()).st_size)
                return path, stamp, None, list(passages_of(head + stream.read(), path))
        except Exception as error:  # Whatever a library makes of one file, the others are read.
            problem = getattr(error, "strerror", None) or str(error)
            if not isinstance(error, NotTextError) and path not in self._stamps:
                logger.warning("%s is not searched: %s.", file, problem)
            # A missing extra, or a disk's failure, passes without the file changing.
            return path, stamp if isinstance(error, ValueError) else "", problem, []

    def _store(self, files: Sequence[tuple[str, str | None, str | None, list[Passage]]]) -> None:
        """Each has its path, its stamp or None if it is gone, why it was not read, and its passages."""
        with self._db as db:
            for path, stamp, problem, passages in files:
                db.execute("DELETE FROM files WHERE path = ?", [path])
                db.execute("DELETE FROM words WHERE rowid IN (SELECT id FROM passages WHERE path = ?)", [path])
                db.execute("DELETE FROM passages WHERE path = ?", [path])
                if stamp is not None:
                    db.execute("INSERT INTO files VALUES (?, ?, ?)", [path, stamp, problem])
                for each in passages:
                    row = *astuple(each), hashlib.sha256(each.text.encode()).digest()[:16]
                    id = db.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
                    place = "" if each.place.startswith(("line ", "lines ")) else each.place
                    terms = " ".join(index_terms(f"{os.path.splitext(path)[0]} {place} {each.text}"))
                    db.execute("INSERT INTO words (rowid, terms) VALUES (?, ?)", [id, terms])
                self._vectors, self._counts = None, {}

    def skipped(self) -> dict[str, str]:
        return dict(self._db.execute("SELECT path, problem FROM files WHERE problem NOT NULL ORDER BY path"))

    def between(self, path: str, first: int, last: int) -> list[Passage]:
        query = f"SELECT {_COLUMNS} FROM passages WHERE path = ? AND number BETWEEN ? AND ? ORDER BY number"
        return [Passage(*row) for row in self._db.execute(query, [path, first, last])]

    def by_words(self, query: str, limit: int, allows: Callable[[str], bool]) -> list[Passage]:
        """By BM25. Scoring takes most of the time, so in a large index only passages with a rarer term are scored."""
        terms = query_terms(query)
        for term in terms:
            if term not in self._counts and (count := self._one("SELECT doc FROM counts WHERE term = ?", term)):
                self._counts[term] = count
        terms = sorted(filter(self._counts.__contains__, terms), key=self._counts.__getitem__)
        totals = accumulate(self._counts[term] for term in terms)
        rare = [term for term, total in zip(terms, totals, strict=True) if total <= _SHORTLIST] or terms[:1]
        ranked = "SELECT rowid FROM words WHERE words MATCH ? {} ORDER BY bm25(words)"
        if rare != terms:
            shortlisted = ranked.format("AND +rowid IN (SELECT rowid FROM words WHERE words MATCH ?)")
            rows = self._db.execute(shortlisted, [any_of(terms), any_of(rare)])
            if len(found := self._first([id for (id,) in rows], limit, allows)) == limit:
                return found
        rows = self._db.execute(ranked.format(""), [any_of(terms)])
        return self._first([id for (id,) in rows], limit, allows)

    def by_meaning(self, query: str, limit: int, allows: Callable[[str], bool], embedder: Embedder) -> list[Passage]:
        import numpy

        def scaled(vectors: list[list[float]]) -> Any:
            array = numpy.array(vectors, numpy.float32)
            return array / (numpy.linalg.norm(array, axis=1, keepdims=True) + 1e-12)

        (wanted,) = scaled(embedder.embed([query], query=True))
        model, version = f"{embedder.name} {embedder.document_prefix} {len(wanted)}", self._one("PRAGMA data_version")
        if not self._vectors or self._vectors[0] != version:
            lacking = "SELECT DISTINCT digest, text FROM passages WHERE digest NOT IN (SELECT digest FROM vectors)"
            with self._db as db:
                db.execute(
                    "DELETE FROM vectors WHERE model != ? OR digest NOT IN (SELECT digest FROM passages)", [model]
                )
            missing = self._db.execute(lacking).fetchall()
            for start in range(0, len(missing), _EMBEDDED_AT_ONCE):
                digests, texts = zip(*missing[start : start + _EMBEDDED_AT_ONCE], strict=True)
                made = zip(digests, scaled(embedder.embed(texts)), strict=True)
                with self._db as db:
                    db.executemany("REPLACE INTO vectors VALUES (?, ?, ?)", [(d, model, v.tobytes()) for d, v in made])
            joined = "SELECT id, vector FROM passages JOIN vectors USING (digest) WHERE model = ?"
            rows = self._db.execute(joined, [model]).fetchall()
            matrix = numpy.frombuffer(b"".join(vector for _, vector in rows), numpy.float32).reshape(-1, len(wanted))
            self._vectors = version, [id for id, _ in rows], matrix
        _, ids, matrix = self._vectors
        return self._first([ids[position] for position in numpy.argsort(-(matrix @ wanted)).tolist()], limit, allows)

    def _first(self, ids: list[int], limit: int, allows: Callable[[str], bool]) -> list[Passage]:
        found: list[Passage] = []
        for id in ids:
            if len(found) == limit:
                break
            row = self._db.execute(f"SELECT {_COLUMNS} FROM passages WHERE id = ?", [id]).fetchone()
            if row and allows(row[0]):
                found.append(Passage(*row))
        return found


def _identity(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
