"""Which files belong to a store of conversations. No tool may open them.

They hold every owner's conversations. And closing any descriptor of a file drops all of the process's POSIX locks
on it, which are how SQLite keeps other processes from deleting what it has committed.
"""

from __future__ import annotations

import os
import re
import weakref
from pathlib import Path

_COMPANION = re.compile(r"-(wal|shm|journal|run-[0-9a-f]+)$", re.IGNORECASE)

_databases: dict[int, str] = {}


def protect(database: str, store: object) -> None:
    """Keeps tools from an SQLite database for as long as ``store`` exists."""
    _databases[id(store)] = database
    weakref.finalize(store, _databases.pop, id(store)).atexit = False


def is_store_file(path: str | os.PathLike[str]) -> bool:
    """Whether a path leads to a store's database, or to a file that is or may be kept beside it. It opens nothing.

    Another process's store is known by its log, so any other SQLite database that is open in WAL mode counts too.
    """
    real = os.path.realpath(path)
    stem = _COMPANION.sub("", real)
    if os.path.exists(f"{stem}-wal") and os.path.exists(f"{stem}-shm"):
        return True
    ours = {_identity(file) for file in own_files()} - {None}
    return bool(ours and ours & {_identity(real), _identity(stem)})


class StoreFiles:
    """``is_store_file`` for the many files of one search. It passes most of them with two system calls."""

    def __init__(self) -> None:
        self._ours = {_identity(file) for file in own_files()} - {None}

    def __contains__(self, real_path: str) -> bool:
        has_log = os.access(f"{real_path}-wal", os.F_OK)
        may_be = has_log or _COMPANION.search(real_path) or (self._ours and _identity(real_path) in self._ours)
        return bool(may_be) and is_store_file(real_path)


def own_files() -> list[Path]:
    """The files that hold the data of this process's stores just now."""
    databases = {os.path.realpath(database) for database in _databases.copy().values()}
    names = [f"{database}{ending}" for database in databases for ending in ("", "-wal", "-shm", "-journal")]
    return [Path(name) for name in names if os.path.exists(name)]


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
