"""Confining commands to their folder, with bubblewrap.

- A sandbox that cannot be made is an error. Commands never run unconfined instead.
- Whatever lies in a writable folder may have been written by an earlier command, and so cannot widen the sandbox.
- What git or this process runs outside the sandbox is read-only inside it.

The kernel refuses with ordinary errors, so ``Hints`` reads the output to suggest which limit was met. That only adds
a sentence to the result, and decides nothing.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from attrs import field, frozen

from agent_core import ConfigurationError
from agent_core.extend.plumbing import explains_arguments

from .. import protection
from ..protection import is_within, trusted_program
from ..store_files import own_files
from . import mounts, seccomp
from .mounts import Mounts, Survey

_TMP = Path("/tmp")
_ISOLATION = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
# Any other variable may hold a secret.
_INHERITED = re.compile(r"PATH|HOME|USER|LOGNAME|LANG|LANGUAGE|LC_\w+|TZ|TERM|CI|VIRTUAL_ENV|PYTHON[A-Z0-9]+|JAVA_HOME")
_FOR_THE_NETWORK = re.compile(r"(?i)(https?|all|no)_proxy")
_CACHES = {"TMPDIR": "/tmp", "XDG_CACHE_HOME": "/tmp/.cache", "npm_config_cache": "/tmp/.cache/npm"}
_ELSEWHERE = "Or run the commands in a container, by passing terminal() a Launcher as its sandbox."

_WRITE_REFUSED = re.compile(r"read-only file system|device or resource busy|\bEROFS\b|\bEBUSY\b", re.IGNORECASE)
_NO_CONNECTION = re.compile(
    r"network is unreachable|name resolution|not resolve|service not known|connection refused|"
    r"(failed to|couldn't|cannot|could not) connect|\b(ENOTFOUND|EAI_AGAIN|ENETUNREACH|ECONNREFUSED)\b",
    re.IGNORECASE,
)
_NOT_FOUND = re.compile(r"no such file|command not found|permission denied|\bENOENT\b|not a git repo", re.IGNORECASE)
_NO_PROCESS = re.compile(r"no such process", re.IGNORECASE)
_NOT_PERMITTED = re.compile(r"operation not permitted|\bEPERM\b", re.IGNORECASE)


def _existing_paths(given: Iterable[str | os.PathLike[str]] | os.PathLike[str]) -> tuple[Path, ...]:
    if isinstance(given, str | os.PathLike):
        given = [given]
    paths = tuple(Path(os.path.abspath(os.path.expanduser(path))) for path in given)
    for path in paths:
        if not path.exists():
            raise ConfigurationError(
                f"The sandbox cannot share {path}, which does not exist. Make it, or leave it out."
            )
    return paths


@explains_arguments
@frozen
class Sandbox:
    """The limits of ``terminal(cwd, sandbox=Sandbox())``, which bubblewrap enforces on Linux.

    A command can write in ``cwd``, in a private ``/tmp`` and in the ``writable`` paths, but not to git's hooks and
    config. It can read those, the system's programs and the ``readable`` paths. It has no network unless ``network``
    is true.
    """

    readable: tuple[Path, ...] = field(default=(), converter=_existing_paths)
    writable: tuple[Path, ...] = field(default=(), converter=_existing_paths)
    network: bool = False

    def __attrs_post_init__(self) -> None:
        if self.network not in (True, False):  # "no", or a list of hosts, would open all of it.
            raise ConfigurationError(f"A sandbox's network must be True or False, not {self.network!r}.")


class Bubblewrap:
    """A ``Launcher``. Making one proves that it works here, or raises ConfigurationError."""

    def __init__(self, sandbox: Sandbox, folder: Path) -> None:
        self._network = sandbox.network
        self._writable = [folder, *(path.resolve() for path in sandbox.writable)]
        self._readable = [path.resolve() for path in sandbox.readable]
        self._folder, self._listed = folder, [*self._writable[1:], *self._readable]
        self._worktree = mounts.worktree_data(folder, self._writable)
        unlisted = self._share_repository()
        self._program = self._find_program()
        self._private = tempfile.mkdtemp(prefix="agent-core-sandbox-")
        weakref.finalize(self, _remove, self._private, os.getpid())
        Path(self._private, "tmp").mkdir()
        if self._network:
            Path(self._private, "seccomp").write_bytes(seccomp.without_unix_sockets())
        self._shared = self._shared_mounts(sandbox, folder) | unlisted
        self._defaults = _CACHES | _git_identity(folder, self._writable)
        self._lock = threading.Lock()
        self._running = 0
        self._repositories: list[Path] = []
        self._read_only: Mounts = {}
        self._above_secrets: Mounts = {}
        self._prove(folder)
        protection.sandboxes.add(self)

    @contextmanager
    def __call__(self, command: str, cwd: Path, env: Mapping[str, str]) -> Iterator[Sequence[str]]:
        surveys = {folder: Survey.of(folder) for folder in {self._folder, *self._listed}}
        secrets = self._secrets(surveys[self._folder])
        with self._lock:
            if not self._running:  # A running command could swap a new folder for a link before it is mounted.
                self._protect([path for survey in surveys.values() for path in survey.repositories])
                self._above_secrets = mounts.pinned(secrets, self._writable, self._read_only_places())
            self._running += 1
        try:
            hidden = secrets + [path for survey in surveys.values() for path in survey.sockets]
            hidden += [path for path in own_files() if is_within(path, self._writable + self._readable)]
            covers: Mounts = dict.fromkeys(hidden, ("--ro-bind", os.devnull))
            shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
            places = self._shared | self._above_secrets | self._read_only | covers
            options = [*_mount_options(places), "--chdir", str(cwd)]
            yield [*self._environment(env), *self._bubblewrap(), *options, shell, "-c", "--", command]
        finally:
            with self._lock:
                self._remove_redirections()
                self._running -= 1

    def protects(self, path: Path) -> bool:
        if not is_within(path, self._writable):
            return False
        return ".git" in map(str.lower, path.parts) or is_within(path, self._read_only_places())

    def _read_only_places(self) -> list[Path]:
        return [place for place, (option, _) in self._read_only.items() if option == "--ro-bind-try"]

    def _share_repository(self) -> Mounts:
        """Makes a linked worktree's repository writable, as a ``.git`` in the folder is, unless the user listed it."""
        if self._worktree is None or is_within(self._worktree, self._listed):
            return {}
        repository = self._worktree.parent.parent
        self._writable.append(repository)
        # A bare repository often has its worktrees inside it.
        others = [path.parent for path in Survey.of(repository).repositories if repository in path.parent.parents]
        hidden: Mounts = {path: ("--tmpfs",) for path in others if not is_within(path, [self._folder, *self._listed])}
        return {repository: ("--bind", str(repository))} | hidden

    def _secrets(self, survey: Survey) -> list[Path]:
        """Those in the folder. What the user listed is shared on purpose."""
        found = mounts.secret_files(self._folder, survey, [*survey.repositories, *filter(None, [self._worktree])])
        shared = [path for path in self._listed if not self._folder.is_relative_to(path)]
        return [path for path in found if is_within(path, [self._folder]) and not is_within(path, shared)]

    def _find_program(self) -> str:
        if sys.platform != "linux":
            raise ConfigurationError(f"Sandbox() needs Linux, so run the agent there or in WSL 2. {_ELSEWHERE}")
        if program := trusted_program("bwrap", self._writable):
            return program
        raise ConfigurationError(
            f"Sandbox() needs bubblewrap. Install it, as with 'apt install bubblewrap'. {_ELSEWHERE}"
        )

    def _shared_mounts(self, sandbox: Sandbox, folder: Path) -> Mounts:
        listed: Mounts = {}
        for option, paths in (("--ro-bind", sandbox.readable), ("--bind", (folder, *sandbox.writable))):
            for path in paths:
                listed[path.resolve()] = (option, str(path.resolve()))
                if not is_within(path, self._writable + self._readable):  # It is listed by way of a link.
                    listed[path] = ("--symlink", str(path.resolve()))
        system = mounts.system()
        pythons = mounts.pythons(folder, self._writable)
        implied = system | {place: mount for place, mount in pythons.items() if not is_within(place, system)}
        implied = {place: mount for place, mount in implied.items() if not is_within(place, listed)}
        # The way to a shared folder under /tmp is read-only, so that a write beside it fails as it would elsewhere.
        ways = {_TMP / place.parts[2] for place in implied | listed if _TMP in place.parents}
        own: Mounts = {way: ("--tmpfs",) for way in ways if not is_within(way, listed)}
        own |= {Path("/proc"): ("--proc",), Path("/dev"): ("--dev",), _TMP: ("--bind", f"{self._private}/tmp")}
        return own | implied | listed

    def _protect(self, repositories: list[Path]) -> None:
        data = self._worktree if self._worktree and is_within(self._worktree, self._writable) else None
        if data:
            repositories += [data.parent.parent, data]
        self._repositories = [path for path in repositories if is_within(path.resolve(), self._writable)]
        paths = [path for repository in self._repositories for path in mounts.run_by_git(repository)]
        if data:  # The last two are the main worktree's.
            paths += [data / "gitdir", data.parent.parent / "HEAD", data.parent.parent / "index"]
        # This process imports from its own environment, outside the sandbox.
        for prefix in mounts.own_python():
            if prefix.resolve() not in self._listed:
                paths += mounts.parts_of(prefix, self._writable)
        self._read_only = mounts.read_only(paths + self._readable, self._writable)
        if data and not is_within(data, self._readable):  # The other worktrees' data stays read-only.
            self._read_only[data] = ("--bind-try", str(data))

    def _remove_redirections(self) -> None:
        """With a new file of this name, git would take its hooks and config from another folder."""
        for file in (repository / "commondir" for repository in self._repositories):
            if file not in self._read_only and self._read_only.get(file.parent, ("",))[0] == "--bind-try":
                with suppress(OSError):
                    file.unlink()

    def _environment(self, added: Mapping[str, str]) -> list[str]:
        """Bubblewrap's own environment can be read from inside, so it is cleared before bubblewrap starts."""
        kept = {*added, *filter(_INHERITED.fullmatch, os.environ)}
        if self._network:
            kept.update(filter(_FOR_THE_NETWORK.fullmatch, os.environ))
        removed = [word for name in os.environ if name not in kept for word in ("-u", name)]
        return ["/usr/bin/env", *removed, *(f"{k}={v}" for k, v in self._defaults.items() if k not in added)]

    def _bubblewrap(self) -> list[str]:
        if not self._network:
            return [self._program, *_ISOLATION]
        with_filter = ["/bin/sh", "-c", 'exec "$@" 3<"$0"', f"{self._private}/seccomp"]
        return [*with_filter, self._program, *_ISOLATION, "--share-net", "--seccomp", "3"]

    def _prove(self, folder: Path) -> None:
        with self("true", folder, {}) as argv:
            trial = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if trial.returncode:
            raise ConfigurationError(
                f"bubblewrap cannot make a sandbox here: {trial.stderr.strip()[-500:]}. It needs user namespaces. On "
                "Ubuntu 24.04, give /usr/bin/bwrap an AppArmor profile that allows them; in a container, allow them in "
                f"its seccomp profile. {_ELSEWHERE}"
            )


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker that exits leaves it to the others.
        shutil.rmtree(folder, ignore_errors=True)


def _mount_options(places: Mounts) -> list[str]:
    """Outer places come first, so that inner ones lie over them."""
    options = [word for place in sorted(places) for word in (*places[place], str(place))]
    empty = [str(place) for place, mount in places.items() if mount == ("--tmpfs",)]
    return options + [word for place in [*empty, "/"] for word in ("--remount-ro", place)]


def _git_identity(folder: Path, writable: list[Path]) -> dict[str, str]:
    """Commits need the user's name, which is in a file that the sandbox hides."""
    identity: dict[str, str] = {}
    if git := trusted_program("git", writable):
        for key in ("name", "email"):
            asked = subprocess.run([git, "config", f"user.{key}"], cwd=folder, capture_output=True)
            if value := os.fsdecode(asked.stdout).strip():
                identity |= {f"GIT_{role}_{key.upper()}": value for role in ("AUTHOR", "COMMITTER")}
    return identity


class Hints:
    """The sandbox's limits in words for the model: in the tool's description, and after a command that met one."""

    def __init__(self, sandbox: Sandbox, folder: Path) -> None:
        writable = ", ".join(map(str, [folder, *sandbox.writable]))
        readable = ", ".join(map(str, [folder, *sandbox.writable, *sandbox.readable]))
        self._writes = f"lets you write only in {writable} and a private /tmp, and not to git's hooks or config"
        self._reads = f"shows only {readable} and the system's programs, without secret files such as .env"
        self._others = "hides other processes and gives no privileges"
        self._network = "allows no Unix sockets" if sandbox.network else "has no network, and no Unix sockets but yours"
        self.description = f"It runs in a sandbox, which {self._writes}. The sandbox {self._network}."

    def explain(self, output: str, failed: bool) -> str:
        limits = []
        if _WRITE_REFUSED.search(output) or (failed and _NOT_FOUND.search(output)):
            limits.append(self._writes)
        if failed and (not output or _NOT_FOUND.search(output)):
            limits.append(self._reads)
        if failed and (not output or _NO_CONNECTION.search(output) or _NOT_PERMITTED.search(output)):
            limits.append(self._network)
        if failed and (_NO_PROCESS.search(output) or _NOT_PERMITTED.search(output)):
            limits.append(self._others)
        if not limits:
            return ""
        return f"The sandbox may be the cause: it {'; it '.join(limits)}. Only the user can change that."
