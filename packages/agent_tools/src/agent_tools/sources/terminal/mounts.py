"""Which files a sandbox shows, and which of them can be changed.

A path that a command could have written, such as a link or a pointer to a repository, is checked before it is shared.
"""

from __future__ import annotations

import glob
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from attrs import define, field

from ..protection import is_within
from ..secrets import SecretFiles, has_secret_name, head_of

Mounts: TypeAlias = dict[Path, tuple[str, ...]]
"""For each place in the sandbox, bubblewrap's option and its source."""

_PROGRAMS = "usr bin sbin lib lib32 lib64 libx32 nix/store"
# The rest of /etc holds passwords and keys, which root could read.
_SETTINGS = """alternatives ld.so.* passwd group nsswitch.conf hosts host.conf resolv.conf gai.conf localtime timezone
    os-release debian_version mime.types protocols services fonts terminfo locale.alias python3* perl java*
    ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates pki/ca-trust pki/tls/certs pki/tls/cert.pem crypto-policies
    maven/m2.conf"""
_PARTS_OF_PYTHON = ("bin", "lib", "lib64", "include", "ssl", "pyvenv.cfg")
# Each names programs that git runs, or the place where it finds their names.
_RUN_BY_GIT = ("hooks", "config", "config.worktree", "commondir", "modules", "worktrees")
_NOT_SURVEYED = {".git", "node_modules", "site-packages", "__pycache__"}
_MAX_SURVEYED_FOLDERS = 5_000
_MAX_READ_BYTES = 2**26


def system() -> Mounts:
    paths = [Path("/", name) for name in _PROGRAMS.split()]
    mounts: Mounts = {path: ("--symlink", os.readlink(path)) for path in paths if path.is_symlink()}
    paths += [path for pattern in _SETTINGS.split() for path in Path("/etc").glob(pattern)]
    return {path: ("--ro-bind-try", str(path)) for path in paths} | mounts


def own_python() -> list[Path]:
    return [Path(sys.prefix), Path(sys.base_prefix)]


def pythons(folder: Path, writable: Sequence[Path]) -> Mounts:
    """Ours, and those behind the project's virtual environments. Both are often in the home folder."""
    prefixes = own_python()
    configs = [Path(folder, name) for name in glob.glob("*/pyvenv.cfg", root_dir=folder, include_hidden=True)]
    for active in filter(None, map(os.environ.get, ["VIRTUAL_ENV", "CONDA_PREFIX"])):
        prefixes.append(Path(active))
        configs.append(Path(active, "pyvenv.cfg"))
    for config in filter(os.path.isfile, configs):
        with suppress(OSError):
            homes = re.findall(r"^home *= *(/.*?)\s*$", config.read_text("utf-8", "replace"), re.MULTILINE)
            # An earlier command may have written that line, so it counts only if it leads to a Python.
            prefixes += [Path(home).parent for home in homes if any(Path(home).parent.glob("lib*/py*3*/os.py"))]
    mounts: Mounts = {}
    for prefix in prefixes:
        real = prefix.resolve()
        if not is_within(real, writable):
            parts = [part for part in _PARTS_OF_PYTHON if os.path.exists(real / part)]
            mounts |= {place / part: ("--ro-bind-try", str(real / part)) for place in (prefix, real) for part in parts}
    return {place: mount for place, mount in mounts.items() if not is_within(place, writable)}


def parts_of(prefix: Path, writable: Sequence[Path]) -> list[Path]:
    """All of a Python installation, unless it shares its folder with the project."""
    real = prefix.resolve()
    if any(folder.is_relative_to(real) for folder in writable):
        return [real / part for part in _PARTS_OF_PYTHON]
    return [real]


@define
class Survey:
    """What needs special care in the shared folders."""

    repositories: list[Path] = field(factory=list)
    """Each is a ``.git`` folder, or a file that names one."""
    sockets: list[Path] = field(factory=list)
    secret_names: list[Path] = field(factory=list)

    @classmethod
    def of(cls, root: Path) -> Survey:
        survey, folders = cls(), [str(root)]
        if root.name == ".git":
            survey.repositories.append(root)
        for folder in folders:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name == ".git":
                        survey.repositories.append(Path(entry))
                    if entry.is_dir(follow_symlinks=False):
                        if entry.name not in _NOT_SURVEYED and len(folders) < _MAX_SURVEYED_FOLDERS:
                            folders.append(entry.path)
                    elif not entry.is_symlink() and not entry.is_file():
                        survey.sockets.append(Path(entry))
                    elif has_secret_name(entry.path):
                        survey.secret_names.append(Path(entry))
        survey.sockets = [path for path in survey.sockets + _listening_under(root) if _is_socket(path)]
        return survey


def secret_files(folder: Path, survey: Survey, repositories: Iterable[Path]) -> list[Path]:
    """Where they really are. One that git has a copy of is left out: hiding it would only make it look changed."""
    secrets = SecretFiles(folder)
    found = {Path(os.path.realpath(path)) for path in survey.secret_names if os.path.isfile(path) and path in secrets}
    indexes = [head_of(repository / "index", _MAX_READ_BYTES) for repository in repositories] if found else []

    def is_in_git(file: Path) -> bool:
        # A command can write an index, but cannot put in it the hash of what it has not read.
        content = head_of(file, _MAX_READ_BYTES)
        hashes = [hashlib.new(kind, b"blob %d\0%b" % (len(content), content)).digest() for kind in ("sha1", "sha256")]
        return bool(content) and any(digest in index for digest in hashes for index in indexes)

    return [file for file in found if not is_in_git(file)]


def worktree_data(folder: Path, writable: Sequence[Path]) -> Path | None:
    """If the folder is a linked worktree, git's data for it: ``worktrees/NAME`` in the repository.

    The folder's ``.git`` file says where that is, but an earlier command may have written the file. So it counts only
    if the repository names this folder in return, at a place where commands cannot write.
    """

    def target_of(file: Path, prefix: bytes) -> Path:
        text = head_of(file, 4096).removeprefix(prefix).rstrip(b"\r\n").replace(b"\0", b"")
        return Path(os.path.realpath(file.parent / os.fsdecode(text)))

    pointer = folder / ".git"
    if os.path.islink(pointer) or not os.path.isfile(pointer):
        return None
    data = target_of(pointer, b"gitdir: ")
    repository = data.parent.parent
    is_repository = os.path.isfile(repository / "HEAD") and os.path.isdir(repository / "objects")
    may_be_forged = is_within(data, [folder]) or (is_within(data, writable) and not is_within(repository, writable))
    if data.parent.name != "worktrees" or not is_repository or may_be_forged:
        return None
    return data if target_of(data / "gitdir", b"") == pointer else None


def _is_socket(path: Path) -> bool:
    with suppress(OSError):
        return path.is_socket()
    return False


def _listening_under(root: Path) -> list[Path]:
    """The sockets that the kernel lists, which need not be in a folder that was surveyed."""
    with suppress(OSError):
        names = re.findall(r" (/.*)", os.fsdecode(Path("/proc/net/unix").read_bytes()))
        return [path for path in (Path(os.path.realpath(name)) for name in set(names)) if root in path.parents]
    return []


def run_by_git(repository: Path) -> Iterator[Path]:
    """The paths that decide which programs git runs outside the sandbox, and so must be read-only."""
    if not os.path.isdir(repository):
        yield repository
        return
    with suppress(OSError):  # Only what exists can be made read-only.
        (repository / "hooks").mkdir()
    shared = repository.parent.parent if repository.parent.name == "worktrees" else repository
    if b"worktreeconfig" in head_of(shared / "config", _MAX_READ_BYTES).lower():
        with suppress(OSError):
            (repository / "config.worktree").touch(exist_ok=False)
    for path in (repository / name for name in _RUN_BY_GIT):
        yield path
        if os.path.islink(path):  # A link can be replaced unless its folder is read-only.
            yield repository
    with suppress(OSError):
        yield from (hook for hook in (repository / "hooks").iterdir() if hook.is_symlink())


def pinned(paths: Iterable[Path], writable: Sequence[Path], read_only: Iterable[Path]) -> Mounts:
    """The folders above each path as mount points, which cannot be renamed to put another in their place."""
    above = {folder for path in paths for folder in path.parents if is_within(folder, writable)}
    fixed = list(read_only)
    return {folder: ("--bind-try", str(folder)) for folder in above if not is_within(folder, fixed)}


def read_only(paths: Iterable[Path], writable: Sequence[Path]) -> Mounts:
    places = {Path(os.path.realpath(path)) for path in paths}
    places = {place for place in places - set(writable) if is_within(place, writable) and os.path.exists(place)}
    return pinned(places, writable, places) | {place: ("--ro-bind-try", str(place)) for place in places}
