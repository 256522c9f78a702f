"""Tells the model about the sandbox. The kernel only gives an ordinary error, so the cause is read from the output."""

from __future__ import annotations

import re
from pathlib import Path

from . import Sandbox

_WRITE_REFUSED = re.compile(r"read-only file system|device or resource busy|\bEROFS\b|\bEBUSY\b", re.IGNORECASE)
_NO_CONNECTION = re.compile(
    r"network is unreachable|name resolution|not resolve|service not known|connection refused|"
    r"(failed to|couldn't|cannot|could not) connect|\b(ENOTFOUND|EAI_AGAIN|ENETUNREACH|ECONNREFUSED)\b",
    re.IGNORECASE,
)
_NOT_FOUND = re.compile(r"no such file|command not found|permission denied|\bENOENT\b|not a git repo", re.IGNORECASE)
_NO_PROCESS = re.compile(r"no such process", re.IGNORECASE)
_NOT_PERMITTED = re.compile(r"operation not permitted|\bEPERM\b", re.IGNORECASE)


class Hints:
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
